"""The audit's last part: a sample of the pools, and a record of each day that is over.

It takes no lease and nothing waits for it. A day that fails is written by any audit of the next six days.
"""

from collections.abc import Sequence

from spotkeeper.aws.prices import read_prices
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.reader import Depth
from spotkeeper.history import policy
from spotkeeper.history.archive import Archive
from spotkeeper.history.model import Sample
from spotkeeper.telemetry import log
from spotkeeper.values import Prices


def keep_history(context: Context) -> None:
    for work in (_take_sample, _close_days):
        try:
            work(context, Archive(context.store))
        except AwsError as error:
            log.warning("history_not_kept", reason=str(error))


def _take_sample(context: Context, archive: Archive) -> None:
    reader, now = context.reader, context.clock.now()
    pools, usage = [], {}
    for listing in (each for each in reader.listings() if each.managed):
        try:
            pools.append(reader.pool(listing, Depth.IF_NEEDED))
        except AwsError as error:
            log.warning("savings_unknown", pool=listing.name, reason=str(error))
            usage[listing.name] = policy.unread_hour(listing)
    prices = _read_prices(context, pools)
    usage |= {pool.name: policy.hour_of(pool, prices) for pool in pools}
    archive.save_sample(Sample(at=now, pools=usage, all_nodes=bool(context.whole_clusters())))


def _read_prices(context: Context, pools: Sequence[Pool]) -> Prices:
    members = (member for pool in filter(policy.needs_prices, pools) for member in pool.members.values())
    types = sorted({member.instance_type for member in members} - {""})
    try:
        return read_prices(context.aws, types, context.executor)
    except AwsError as error:
        log.warning("savings_unknown", reason=str(error))
        return Prices()


def _close_days(context: Context, archive: Archive) -> None:
    due = policy.settled_days(context.clock.now())
    kept = archive.days(due[0], due[-1])
    for number in due:
        if number not in kept:
            archive.save_day(archive.work_out(number))
