"""What the stack itself costs, by the us-east-1 list prices of docs/deploying.md#what-the-stack-costs."""

from collections.abc import Sequence

from spotkeeper.history.model import Entry, Usage
from spotkeeper.values import HOUR, HOURS_A_MONTH

STACK_A_MONTH, POOL_A_MONTH = 8.72, 0.62
DEPARTURE = 1.67 / 200  # the functions' time
EVENTFUL_HOUR = 10 * 0.30 / HOURS_A_MONTH  # the metrics that only a departure sends


def stack_cost(hours: float, pools: Usage, entries: Sequence[Entry]) -> float:
    standing = (STACK_A_MONTH * hours + POOL_A_MONTH * pools.hours) / HOURS_A_MONTH
    return standing + DEPARTURE * len(entries) + EVENTFUL_HOUR * len({each.at // HOUR for each in entries})
