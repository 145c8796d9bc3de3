"""A pool at one moment: AWS's answers, corrected by what we know that they do not show yet."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import chain

from spotkeeper.capacity.model.departures import RECLAIMS, Cause, Departure
from spotkeeper.capacity.model.groups import Group, Instance, LaunchConfig, LaunchFailure, Member
from spotkeeper.capacity.model.ratio import Ratio
from spotkeeper.capacity.model.state import PoolCache, PoolState, Replacement
from spotkeeper.capacity.policy.placement import Ground
from spotkeeper.names import CLUSTER_TAG
from spotkeeper.settings import Settings, is_managed, own_tags, read_settings
from spotkeeper.values import Market

SETTLE_SECONDS = 3  # reads this soon after a write of ours are not trusted to show it
DOUBT_SECONDS = 15  # a call with no answer, and no visible effect by then, did not happen
LAG_SECONDS = 120  # after this, a read that contradicts our records is right
DENIED_SECONDS = 600  # how long the group buys for itself before we try a refused launch again


class Strategy(StrEnum):
    """Who launches the replacement for a node that has had its notice."""

    WE = "swap"
    GROUP_ON_DETACH = "detach"
    GROUP_UNASKED = "rebalance"  # Capacity Rebalance; we step in when its launch fails
    ITS_OWNER = "hands-off"  # we may not change its members
    NOBODY = "blocked"


def cluster_of(tags: Mapping[str, str]) -> str:
    """The cluster that a group's or an instance's tags name, or ""."""
    named = {**tags, **dict(own_tags(tags))}
    for key in (CLUSTER_TAG, "eks:cluster-name", "aws:eks:cluster-name", "KubernetesCluster"):
        if name := named.get(key, "").strip():
            return name
    prefix = "kubernetes.io/cluster/"
    claims = sorted((value != "owned", key) for key, value in tags.items() if key.startswith(prefix))
    return claims[0][1].removeprefix(prefix).strip() if claims else ""


def buyer_of(group: Group, launchpad: LaunchConfig) -> tuple[Strategy, str]:
    """And why it is not us."""
    prepared_at_launch = any(hook.at_launch and not hook.awaits_node for hook in launchpad.hooks)
    obstacles = (
        (group.eks_managed, Strategy.ITS_OWNER, "it is an EKS managed node group"),
        (bool(group.operator), Strategy.ITS_OWNER, f"only {group.operator} may change it"),
        ("Launch" in group.suspended, Strategy.NOBODY, "its Launch process is suspended"),
        (group.weighted, Strategy.GROUP_ON_DETACH, "it counts weights, not instances"),
        (not group.options, Strategy.GROUP_ON_DETACH, "it uses a launch configuration"),
        (group.reserved, Strategy.GROUP_ON_DETACH, "it launches into capacity reservations"),
        (group.warm_pool, Strategy.GROUP_ON_DETACH, "it has a warm pool"),
        (launchpad.spot_in_template, Strategy.GROUP_ON_DETACH, "its launch template fixes the spot market"),
        (prepared_at_launch, Strategy.GROUP_ON_DETACH, "it has a launch hook"),
    )
    ours = (Strategy.GROUP_UNASKED if group.capacity_rebalance else Strategy.WE, "")
    return next(((buyer, why) for applies, buyer, why in obstacles if applies), ours)


@dataclass(frozen=True)
class Pool:
    group: Group
    now: float
    ledger: PoolState = field(default_factory=PoolState)
    roster: PoolCache = field(default_factory=PoolCache)
    departures: Mapping[str, Departure] = field(default_factory=dict)
    instances: Mapping[str, Instance] = field(default_factory=dict)  # at least the new, bought and leaving
    launchpad: LaunchConfig = field(default_factory=LaunchConfig)
    launch_failure: LaunchFailure | None = None

    @property
    def name(self) -> str:
        return self.group.name

    @cached_property
    def managed(self) -> bool:
        return is_managed(self.group.tags) and not self.group.deleting

    @property
    def acting(self) -> bool:
        """Whether we may start anything here. What was begun is finished or undone regardless."""
        return self.managed and not self.settings.dry_run

    @cached_property
    def _read_settings(self) -> tuple[Settings, tuple[str, ...]]:
        return read_settings(self.name, self.group.tags, self.roster.declared)

    @property
    def settings(self) -> Settings:
        return self._read_settings[0]

    @cached_property
    def problems(self) -> tuple[str, ...]:
        """Bad settings. They stop voluntary moves, never the handling of a notice."""
        found = list(self._read_settings[1])
        types = [option.instance_type for option in self.launchpad.options or self.group.options]
        for key, chosen, offered in (
            ("zones", self.settings.zones, self.group.zones),
            ("instance-types", self.settings.instance_types, types if all(types) else ()),
        ):
            if chosen and offered and not set(chosen) & set(offered):
                expected = f"expected some of the group's own: {', '.join(offered)}"
                found.append(f"pool {self.name}: {key} is {', '.join(chosen)!r}; {expected}")
        if self.settings.fallback_group == self.name:
            found.append(f"pool {self.name}: fallback-group names the pool itself; expected another group")
        return tuple(found)

    @cached_property
    def cluster(self) -> str:
        hints = chain(
            (cluster_of(instance.tags) for instance in self.instances.values()),
            (departure.cluster for departure in self.departures.values()),
        )
        return cluster_of(self.group.tags) or next(filter(None, hints), self.roster.cluster)

    @cached_property
    def buyer(self) -> tuple[Strategy, str]:
        buyer, why = buyer_of(self.group, self.launchpad)
        denied = self.ledger.denied
        if not why and denied and self.now < denied.tried_at + DENIED_SECONDS:
            return Strategy.GROUP_ON_DETACH, denied.reason
        return buyer, why

    @property
    def we_can_buy(self) -> bool:
        return self.managed and not self.buyer[1]

    @cached_property
    def ratio(self) -> Ratio:
        own = self.group.on_demand_percent
        if own is None:
            spot = self.launchpad.spot_in_template or (
                not self.group.options and Market.SPOT in map(self.market_of, self.members)
            )
            own = 0 if spot else 100
        base, percent = self.settings.on_demand_base, self.settings.on_demand_percent
        return Ratio(self.group.on_demand_base if base is None else base, own if percent is None else percent)

    @cached_property
    def members(self) -> dict[str, Member]:
        """Those that the group counts, doomed or not."""
        listed = self.group.members
        members = {id: m for id, m in listed.items() if m.counts and id not in self.ledger.removed}
        for id, spare in self.ledger.spares.items():
            if id not in listed and id not in self.ledger.removed and self._recent(spare.attached_at):
                members[id] = Member(id=id, zone=spare.zone, instance_type=spare.instance_type)
        return members

    @cached_property
    def staying(self) -> dict[str, Member]:
        """Members that nothing will take from us."""
        return {id: member for id, member in self.members.items() if not self.doomed(id)}

    @cached_property
    def waiting(self) -> list[Replacement]:
        """Bought, and not attached yet."""
        return [spare for spare in self.ledger.spares.values() if spare.attached_at is None]

    @property
    def size(self) -> int:
        """Desired capacity as its owner set it."""
        return self.ledger.loan.base if self.ledger.loan else self.group.desired

    @cached_property
    def gap(self) -> int:
        """Capacity that the group lacks, or will lack once the doomed are gone."""
        return self.size - sum(m.weight for id, m in self.staying.items() if id not in self.ledger.replaced)

    @cached_property
    def coming(self) -> list[tuple[str, Market]]:
        """What each instance on its way replaces, and its market."""
        asked = [(old, order.market) for order in self.ledger.purchases for old in order.replaces]
        return [(spare.replaces, spare.market) for spare in self.waiting] + asked

    @cached_property
    def deficit(self) -> int:
        """The part of the gap that nothing is on its way to fill."""
        return self.gap - sum(not self.moving(old) for old, _ in self.coming)

    @cached_property
    def on_demand(self) -> int:
        staying = (m for id, m in self.staying.items() if id not in self.ledger.replaced)
        return sum(member.weight for member in staying if self.market_of(member.id) is Market.ON_DEMAND)

    @cached_property
    def zone_counts(self) -> Counter[str]:
        return Counter(member.zone for member in self.members.values())

    def zones_after_swaps(self) -> Counter[str]:
        return Counter(member.zone for id, member in self.members.items() if id not in self.ledger.replaced)

    @cached_property
    def current(self) -> bool:
        """Whether this read shows every change of ours to the members."""
        listed = self.group.members
        unseen = (id not in listed and self._recent(s.attached_at) for id, s in self.ledger.spares.items())
        lingering = (
            id in listed and listed[id].counts and self._recent(at) for id, at in self.ledger.removed.items()
        )
        return not any(unseen) and not any(lingering)

    @property
    def settled(self) -> bool:
        in_doubt = self.ledger.loan is not None and self.ledger.loan.in_doubt
        return self.current and not in_doubt and self.now >= self.ledger.wrote_at + SETTLE_SECONDS

    @property
    def has_notice(self) -> bool:
        """Whether an instance is being taken from it. One that is dead and replaced is history."""
        leaving = (
            id
            for id, departure in self.departures.items()
            if departure.forced and not (departure.cause is Cause.HOOK and departure.drained_at)
        )
        return any(
            id in self.members or (id in self.instances and self.instances[id].alive) for id in leaving
        )

    @property
    def held_at_launch(self) -> list[str]:
        """Members that wait in a launch hook for us to say that their node is Ready."""
        ours = self.acting and any(hook.awaits_node for hook in self.launchpad.hooks)
        return [id for id, member in self.members.items() if ours and member.lifecycle == "Pending:Wait"]

    @property
    def ground(self) -> Ground:
        zones = tuple(self.launchpad.subnets) or self.group.zones
        options = self.launchpad.options or self.group.options
        rebalances = not self.suspended_by_owner("AZRebalance")
        return Ground(self.settings, zones, options, rebalances, self.ledger.strikes, self.now)

    def suspended_by_owner(self, process: str) -> bool:
        ours = process in self.ledger.paused or self.now < self.ledger.resumed.get(process, 0) + DOUBT_SECONDS
        return process in self.group.suspended and not ours

    def market_of(self, instance_id: str) -> Market | None:
        known = self.instances.get(instance_id) or self.ledger.spares.get(instance_id)
        return known.market if known else self.roster.markets.get(instance_id)

    def doomed(self, instance_id: str) -> bool:
        departure, instance = self.departures.get(instance_id), self.instances.get(instance_id)
        return bool(departure and departure.forced) or bool(instance and instance.ending)

    def detachable(self, instance_id: str) -> bool:
        """Whether a doomed member may leave the group alive: IAM lets us end it outside only if tagged."""
        departure, instance = self.departures.get(instance_id), self.instances.get(instance_id)
        if not self.doomed(instance_id) or instance is None:
            return self.doomed(instance_id)
        reclaimed = departure and departure.cause in RECLAIMS and self.now < (departure.deadline or 0)
        return bool(reclaimed) or instance.ending or is_managed(instance.tags)

    def moving(self, instance_id: str) -> bool:
        """Whether it is a healthy member that we have chosen to replace or remove."""
        return instance_id in self.ledger.moves and instance_id in self.staying

    def _recent(self, moment: float | None) -> bool:
        return moment is not None and self.now < moment + LAG_SECONDS
