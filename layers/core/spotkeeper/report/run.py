"""Reading a period's history: the days that are kept, and the latest from what they will be made of."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.store import CLOSED_INDEX, NO_INDEX, Store
from spotkeeper.errors import SpotkeeperError
from spotkeeper.history.archive import Archive
from spotkeeper.history.policy import recent_days
from spotkeeper.report.model import Period, Report
from spotkeeper.report.policy.summary import report_of
from spotkeeper.values import DAY


def read_report(store: Store, stack: str, period: Period, now: float) -> Report:
    """The days after the period are read too: a departure is kept under the day on which it closed."""
    archive, first, recent = Archive(store), int(period.start // DAY), recent_days(now)
    kept = archive.days(first, recent[-1])
    cut = {int(at // DAY) for at in (period.start, period.end) if at % DAY}
    due = [number for number in recent if number >= first and (number in cut or number not in kept)]
    try:
        with ThreadPoolExecutor(len(recent)) as threads:
            fresh = threads.map(partial(archive.work_out, start=period.start, end=period.end), due)
            kept |= {day.number: day for day in fresh}
    except AwsError as error:
        if error.code not in NO_INDEX:
            raise
        raise SpotkeeperError(
            f"the stack {stack} keeps no history yet: its table lacks the index `{CLOSED_INDEX}`, or is "
            "still building it. Deploy this release, and try again in a few minutes"
        ) from error
    leaving = store.departures().values()
    under_way = sum(each.wants_drain and period.start <= each.noticed_at < period.end for each in leaving)
    return report_of(stack, store.table.aws.region, period, kept.values(), under_way)
