"""The one reader of a whole pool. Nothing here writes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from threading import Lock

from cachetools import TTLCache, cached

from spotkeeper.aws.session import Aws
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.groups import Group, Instance, LaunchConfig, LaunchFailure, Strategy
from spotkeeper.capacity.model.pool import Listing, Pool
from spotkeeper.capacity.model.questions import FallbackGroup
from spotkeeper.capacity.model.served import Served
from spotkeeper.capacity.model.state import PoolCache, PoolState
from spotkeeper.capacity.providers import fleet, groups, instances, provider_of, stand_ins
from spotkeeper.capacity.store import Store
from spotkeeper.clock import Clock, NewExecutor
from spotkeeper.names import PREFIX
from spotkeeper.settings import read_settings

CONFIG_SECONDS = 30


class Depth(Enum):
    """A group's launch config and failed launches cost several calls. When are they read?"""

    NEVER = auto()
    IF_NEEDED = auto()  # where they can change what we conclude
    ALWAYS = auto()


@dataclass(frozen=True)
class Reading:
    """All but the last part of a pool's read."""

    listing: Listing
    instances: Mapping[str, Instance]


class Reader:
    def __init__(self, aws: Aws, store: Store, clock: Clock, executor: NewExecutor, served: Served) -> None:
        self._served = served
        self._aws, self._store, self._clock, self._executor = aws, store, clock, executor
        recent = cached(TTLCache(1024, CONFIG_SECONDS, clock.now), _launch_terms, Lock())
        self.launch_config = recent(partial(fleet.read_launch_config, aws, executor=executor))
        lately = cached(TTLCache(1024, CONFIG_SECONDS, clock.now), _node_terms, Lock())
        self._node_spec = lately(partial(stand_ins.read_node_spec, aws))

    def listings(self) -> list[Listing]:
        """The groups that have a tag of ours, and those that we have records of, managed or not."""
        now, store = self._clock.now(), self._store
        with self._executor(3) as threads:
            states, caches = threads.submit(store.states), threads.submit(store.caches)
            leaving = threads.submit(store.departures)
            found = {
                group.name: group
                for group in filter(self._served.own, groups.tagged_groups(self._aws, PREFIX))
            }
        departures: dict[str, dict[str, Departure]] = defaultdict(dict)
        for id, departure in leaving.result().items():
            departures[departure.pool][id] = departure
        return [
            Listing(
                found.get(name) or Group(name=name),
                now,
                states.result().get(name, PoolState()),
                caches.result().get(name, PoolCache()),
                departures[name],
            )
            for name in sorted({*found, *states.result(), *caches.result(), *departures})
        ]

    def listing(self, name: str, state: PoolState) -> Listing:
        now = self._clock.now()
        with self._executor(2) as threads:
            departures = threads.submit(self._store.departures, name)
            cache = threads.submit(self._store.cache, name)
            group = self._served.own(groups.read_group(self._aws, name)) or Group(name=name, deleting=True)
        return Listing(group, now, state, cache.result(), departures.result())

    def fallback(self, pool: Pool, name: str) -> FallbackGroup:
        if (group := groups.find_group(self._aws, name, pool.cluster)) is None:
            return FallbackGroup(group=None)
        with self._executor(3) as threads:
            state = threads.submit(self._store.state, group.name)
            theirs, ours = (threads.submit(self._node_spec, each) for each in (group, pool.group))
            cache = self._store.cache(group.name)
        return FallbackGroup(
            group=group,
            cluster=group.cluster or cache.cluster,
            settings=read_settings(group.name, group.tags, cache.spec)[0],
            state=state.result(),
            nodes=theirs.result(),
            pools_nodes=ours.result(),
        )

    def instances(
        self, listing: Listing, also: Iterable[str] = (), known: Mapping[str, Instance] | None = None
    ) -> dict[str, Instance]:
        """`also` names more instances to describe, and `known` are some that the caller has read."""
        group, state, known = listing.group, listing.state, known or {}
        # A member's market never changes, so EC2 is asked only about the new, the bought and the leaving.
        unusual = {id for id, m in group.members.items() if id not in listing.cache.markets or not m.counts}
        wanted = {*also, *listing.departures, *state.replacements, *state.moves}
        wanted |= unusual if group.managed else set()
        return {**known, **instances.read_instances(self._aws, wanted - known.keys())}

    def pool(
        self,
        listing: Listing,
        depth: Depth = Depth.ALWAYS,
        *,
        also: Iterable[str] = (),
        known: Mapping[str, Instance] | None = None,
        told: LaunchFailure | None = None,
    ) -> Pool:
        group, state, cache = listing.group, listing.state, listing.cache
        with self._executor(1) as threads:
            deep = depth is Depth.ALWAYS and group.managed
            reading = threads.submit(self.launch_config, group) if deep else None
            found = self.instances(listing, also, known)
        config = reading.result() if reading else LaunchConfig(options=group.options)
        settings, bad = read_settings(group.name, group.tags, cache.spec)
        pool = Pool(
            group,
            listing.now,
            state,
            cache,
            listing.departures,
            settings=settings,
            bad_settings=bad,
            instances=found,
            launch_config=config,
            abilities=provider_of(self._aws, group).abilities(config),
            launch_failure=None,
            stamp=self._clock.now(),
            answers={},
        )
        if depth is Depth.NEVER or not group.managed:
            return pool
        if depth is Depth.IF_NEEDED:
            return self.pool(listing, known=found) if _is_eventful(pool) else pool
        if pool.deficit <= 0 or (len(pool.members) >= pool.size and pool.strategy is Strategy.SWAP):
            return pool
        failures = filter(None, (told, groups.last_launch_failure(self._aws, group.name)))
        return replace(pool, launch_failure=max(failures, key=lambda failure: failure.at, default=None))


def _launch_terms(group: Group) -> str:
    return repr((group.name, group.options, group.subnets))


def _node_terms(group: Group) -> str:
    return repr((group.name, group.options, group.tags))


def _is_eventful(pool: Pool) -> bool:
    off_target = pool.deficit > 0 or pool.on_demand != pool.ratio.on_demand_target(pool.size)
    hooked = any(member.lifecycle == "Pending:Wait" for member in pool.members.values())
    chooses = pool.settings.instance_types or pool.settings.headroom
    return off_target or hooked or bool(chooses or pool.departures or pool.state.moves)
