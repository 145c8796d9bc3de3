"""Every pool of the account and region, read in bulk and without a lease. Nothing here writes."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.groups import Group
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import PoolCache, PoolState
from spotkeeper.capacity.providers import fleet, groups, instances
from spotkeeper.capacity.reconciler import with_launch_failure, worth_describing
from spotkeeper.capacity.store import Store
from spotkeeper.names import PREFIX


def read_pools(table: Store, now: float) -> list[Pool]:
    """The groups that have a tag of ours, and those that we have records of, managed or not."""
    with ThreadPoolExecutor() as threads:
        ledgers, rosters = threads.submit(table.ledgers), threads.submit(table.rosters)
        leaving = threads.submit(table.departures)
        found = {group.name: group for group in groups.tagged_groups(PREFIX)}
    departures: dict[str, dict[str, Departure]] = defaultdict(dict)
    for id, departure in leaving.result().items():
        departures[departure.pool][id] = departure
    return [
        Pool(
            found.get(name) or Group(name=name),
            now,
            ledgers.result().get(name, PoolState()),
            rosters.result().get(name, PoolCache()),
            departures[name],
        )
        for name in sorted({*found, *ledgers.result(), *rosters.result(), *departures})
    ]


def with_instances(pool: Pool, suspects: Iterable[str] = ()) -> Pool:
    wanted = {*(worth_describing(pool) if pool.managed else ()), *suspects} - pool.instances.keys()
    return replace(pool, instances={**pool.instances, **instances.read_instances(wanted)})


def with_launch_facts(pool: Pool) -> Pool:
    """These cost calls for each group, so they are read only where they can change what we conclude."""
    off_target = pool.deficit > 0 or pool.on_demand != pool.ratio.on_demand_target(pool.size)
    hooked = any(member.lifecycle == "Pending:Wait" for member in pool.members.values())
    if not pool.managed or not (off_target or hooked or pool.settings.instance_types):
        return pool
    return with_launch_failure(replace(pool, launchpad=fleet.read_launchpad(pool.group)))
