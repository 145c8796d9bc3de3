"""The arithmetic of a share.

A declaration lays out a row of slots, each spot or on-demand, such that the first n slots have the right
split for every n. Pods fill the row from the front and leave it from the back, so one order serves scale-up,
scale-down and a StatefulSet's ordinals.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice

from spotkeeper.names import DELETION_COST
from spotkeeper.shares.model.shares import MIN_ON_DEMAND, SPOT_PERCENT, BadShare, Counts, Declared, Slot
from spotkeeper.values import Market

MOST_PODS = 150_000  # in the largest cluster that Kubernetes supports
# Ours are the costs just below this, so they can be told from a user's. Pods with no cost leave first.
TOP_COST = 1_000_000_000


def read_declared(labels: Mapping[str, str], annotations: Mapping[str, str]) -> Declared:
    percent = _whole(SPOT_PERCENT, labels.get(SPOT_PERCENT, ""), 100, "%")
    texts = [place[MIN_ON_DEMAND] for place in (labels, annotations) if MIN_ON_DEMAND in place]
    minimums = {_whole(MIN_ON_DEMAND, text, MOST_PODS) for text in texts}
    if len(minimums) > 1:
        raise BadShare(f"{MIN_ON_DEMAND} is both a label and an annotation, with different values; keep one")
    return Declared(percent, max(minimums, default=0))


def _whole(key: str, text: str, most: int, unit: str = "") -> int:
    found = re.fullmatch(r"([0-9]{1,9})(\.0+)?", text.strip().strip("\ufeff\"'").removesuffix(unit).strip())
    if not found or int(found[1]) > most:
        raise BadShare(f"{key} is {text[:20]!a}; expected a whole number from 0 to {most}")
    return int(found[1])


def on_demand_target(declared: Declared, pods: int) -> int:
    """Spot is rounded down, so a lone pod is on on-demand unless all were asked to be on spot."""
    return max(min(pods, declared.min_on_demand), pods - pods * declared.spot_percent // 100)


def market_at(declared: Declared, rank: int) -> Market:
    grows = on_demand_target(declared, rank) > on_demand_target(declared, rank - 1)
    return Market.ON_DEMAND if grows else Market.SPOT


def free_ranks(declared: Declared, market: Market, held: frozenset[int] = frozenset()) -> Iterator[int]:
    """A market's vacant ranks, lowest first. Past the slots that it has, its pods are the first to go."""
    if declared.spot_percent == (0 if market is Market.SPOT else 100):
        slots = range(1, declared.min_on_demand + 1) if market is Market.ON_DEMAND else ()
        yield from (rank for rank in slots if rank not in held)
    else:
        yield from (r for r in range(1, MOST_PODS) if r not in held and market_at(declared, r) is market)
    yield from (rank for rank in count(MOST_PODS) if rank not in held)


def slot_for(declared: Declared, counts: Counts, turn: int) -> Slot:
    """The slot of the pod that arrives after `turn` others have joined those that were counted."""
    on_demand, market = counts.on_demand, Market.SPOT
    for pods in range(counts.total + 1, counts.total + turn + 2):
        market = Market.ON_DEMAND if on_demand < on_demand_target(declared, pods) else Market.SPOT
        on_demand += market is Market.ON_DEMAND
    on_market = on_demand if market is Market.ON_DEMAND else counts.total + turn + 1 - on_demand
    # Pods whose ranks are not known are taken to hold the lowest.
    ahead = on_market - 1 - (counts.on(market) if counts.ranks else 0)
    return Slot(market, next(islice(free_ranks(declared, market, counts.ranks), ahead, None)))


def counts_of(slots: Iterable[Slot]) -> Counts:
    slots = list(slots)
    markets = Counter(slot.market for slot in slots)
    ranks = frozenset(slot.rank for slot in slots if slot.rank)
    return Counts(markets[Market.SPOT], markets[Market.ON_DEMAND], ranks)


def cost_of(rank: int) -> str:
    return str(TOP_COST - rank)


def rank_of(annotations: Mapping[str, str]) -> int | None:
    """None where the pod has no deletion cost of ours."""
    cost = annotations.get(DELETION_COST, "")
    return TOP_COST - int(cost) if re.fullmatch("999[0-9]{6}", cost) else None


def has_own_cost(annotations: Mapping[str, str]) -> bool:
    return DELETION_COST in annotations and rank_of(annotations) is None
