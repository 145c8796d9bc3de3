"""A pool at one moment: AWS's answers, corrected by what we know that they do not show yet."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from spotkeeper.capacity.model import groups
from spotkeeper.capacity.model.departures import RECLAIMS, Cause, Departure
from spotkeeper.capacity.model.groups import Group, Instance, Member, Strategy
from spotkeeper.capacity.model.headroom import Headroom
from spotkeeper.capacity.model.questions import Question, T, Unanswered
from spotkeeper.capacity.model.ratio import Ratio
from spotkeeper.capacity.model.state import PoolCache, PoolState, Replacement
from spotkeeper.settings import Settings, is_managed
from spotkeeper.values import Market, Offering

SETTLE_SECONDS = 3  # reads this soon after a write of ours are not trusted to show it
DOUBT_SECONDS = 15  # a call with no answer, and no visible effect by then, did not happen
LAG_SECONDS = 120  # after this, a read that contradicts our records is right
DENIED_SECONDS = 600  # how long the group buys for itself before we try a refused launch again


@dataclass(frozen=True)
class Listing:
    """A group and our records of it. Not enough to decide on."""

    group: Group
    now: float  # when the reading began
    state: PoolState
    cache: PoolCache
    departures: Mapping[str, Departure]

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def managed(self) -> bool:
        return self.group.managed

    @property
    def is_other_nodes(self) -> bool:
        """Whether it stands for a cluster's nodes of no pool."""
        return bool(groups.cluster_of_other_nodes(self.name))

    @cached_property
    def cluster(self) -> str:
        named = (departure.cluster for departure in self.departures.values())
        own = groups.cluster_of_other_nodes(self.name)
        return self.group.cluster or own or next(filter(None, named), self.cache.cluster)

    @property
    def uninstalling(self) -> bool:
        return self.now < self.state.uninstalling_until

    @property
    def gives_up_headroom(self) -> bool:
        return self.now < self.state.no_headroom_until


@dataclass(frozen=True)
class Pool(Listing):
    settings: Settings
    bad_settings: tuple[str, ...]
    instances: Mapping[str, Instance]  # at least the new, bought and leaving
    launch_config: groups.LaunchConfig
    abilities: groups.Abilities
    launch_failure: groups.LaunchFailure | None
    stamp: float  # the time to give a write: later than `now`, by the steps that went before
    answers: dict[Question[Any], Any]

    def ask(self, question: Question[T]) -> T:
        if question not in self.answers:
            raise Unanswered(question)
        answer: T = self.answers[question]
        return answer

    def with_departure(self, departure: Departure) -> "Pool":
        return replace(self, departures={**self.departures, departure.instance_id: departure})

    @property
    def acting(self) -> bool:
        """Whether we may start anything here. What was begun is finished or undone regardless."""
        return self.managed and not self.settings.dry_run

    @cached_property
    def problems(self) -> tuple[str, ...]:
        """Bad settings. They stop voluntary moves, never the handling of a notice."""
        found = list(self.bad_settings)
        types = [option.instance_type for option in self.launch_config.options]
        for key, chosen, offered in (
            ("zones", self.settings.zones, self.group.zones),
            ("instance-types", self.settings.instance_types, types if all(types) else ()),
        ):
            if chosen and offered and not set(chosen) & set(offered):
                expected = f"expected some of the group's own: {', '.join(offered)}"
                found.append(f"pool {self.name}: {key} is {', '.join(chosen)!r}; {expected}")
        for key, name in (("fallback-group", self.settings.fallback_group), ("twin", self.settings.twin)):
            if self.group.is_named(name):
                found.append(f"pool {self.name}: {key} names the pool itself; expected another group")
        return tuple(found)

    @cached_property
    def cluster(self) -> str:
        tagged = (groups.cluster_of(each.tags) for each in self.instances.values())
        return self.group.cluster or next(filter(None, tagged), None) or super().cluster

    @property
    def obstacle(self) -> str | None:
        """Why we cannot launch for it now."""
        denied = self.state.denied
        refusal = denied.reason if denied and self.now < denied.tried_at + DENIED_SECONDS else None
        return self.abilities.obstacle or refusal

    @property
    def strategy(self) -> Strategy:
        refused = self.obstacle and not self.abilities.obstacle
        return Strategy.DETACH if refused else self.abilities.strategy

    @property
    def we_can_buy(self) -> bool:
        return self.managed and not self.obstacle

    @cached_property
    def our_hooks(self) -> tuple[groups.Hook, ...]:
        """The terminate hooks that we hold and complete."""
        return tuple(hook for hook in self.abilities.hooks if hook.awaits_drain(self.settings))

    @cached_property
    def ratio(self) -> Ratio:
        own = self.group.on_demand_percent
        if own is None:
            on_spot = not self.group.options and Market.SPOT in map(self.market_of, self.members)
            own = 0 if on_spot or self.launch_config.spot_in_template else 100
        base, percent = self.settings.on_demand_base, self.settings.on_demand_percent
        return Ratio(self.group.on_demand_base if base is None else base, own if percent is None else percent)

    @cached_property
    def members(self) -> dict[str, Member]:
        """Those that the group counts, doomed or not."""
        listed = self.group.members
        members = {id: m for id, m in listed.items() if m.counts and id not in self.state.removed}
        for id, new in self.state.replacements.items():
            if id not in listed and id not in self.state.removed and self._recent(new.attached_at):
                members[id] = Member(id=id, zone=new.zone, instance_type=new.instance_type)
        return members

    @cached_property
    def staying(self) -> dict[str, Member]:
        """Members that nothing will take from us."""
        return {id: member for id, member in self.members.items() if not self.doomed(id)}

    @cached_property
    def waiting(self) -> list[Replacement]:
        """Bought, and not attached yet."""
        return [new for new in self.state.replacements.values() if new.attached_at is None]

    @property
    def size(self) -> int:
        """Desired capacity as its owner set it."""
        return self.state.desired_override.original if self.state.desired_override else self.group.desired

    @property
    def lent(self) -> int:
        return self.state.lending.lent if self.state.lending else 0

    @cached_property
    def headroom(self) -> Headroom | None:
        """None where it keeps no room."""
        setting, size = self.settings.headroom, self.settings.size
        most = self.group.max_size + self.carried - self.lent
        if not setting or size == 0 or most <= (size or 0) or self.gives_up_headroom:
            return None
        ours = not self.abilities.obstacle  # the settings that narrow the choice bind only our launches
        options = self.options if ours else self.launch_config.options
        types = len({each.instance_type for each in options}) + any(each.requirements for each in options)
        return Headroom(
            setting=setting,
            size=size,
            total=self.whole_size - self.lent,
            least=self.group.min_size - self.lent,
            most=most,
            offerings=max(1, types) * max(1, len(self.usable_zones if ours else self.zones)),
            steered=ours and self.settings.on_demand_fallback,
        )

    def offering_of(self, instance_id: str) -> Offering | None:
        """Of a member on spot."""
        member = self.members.get(instance_id)
        on_spot = member is not None and self.market_of(instance_id) is Market.SPOT
        return Offering(member.instance_type, member.zone) if member and on_spot else None

    @cached_property
    def offerings(self) -> Counter[Offering]:
        """The spot capacity in each: now or once the moves under way are done, whichever is more."""
        after = self.offerings_after_moves
        return self._by_offering(self.state.replaced) | after if self.state.moves else after

    @cached_property
    def offerings_after_moves(self) -> Counter[Offering]:
        bought = (Offering(new.instance_type, new.zone) for new in self.waiting if new.market is Market.SPOT)
        counts = self._by_offering({*self.state.replaced, *self.state.moves})
        counts.update(bought)
        return counts

    def _by_offering(self, leaving: Container[str]) -> Counter[Offering]:
        counts = Counter[Offering]()
        for id, member in self.staying.items():
            if id not in leaving and (offering := self.offering_of(id)):
                counts[offering] += member.weight
        return counts

    @property
    def uses_spot(self) -> bool:
        return self.ratio.percent < 100 or Market.SPOT in map(self.market_of, self.members)

    @property
    def lacks_on_demand(self) -> bool:
        """Whether only another group can stand in when its spot runs out."""
        return self.uses_spot and self.abilities.strategy in (Strategy.DETACH, Strategy.HANDS_OFF)

    @property
    def twinned(self) -> bool:
        """Whether a twin holds its on-demand part. For any other group, a twin is only a fallback."""
        return bool(self.settings.twin) and self.group.eks_managed

    @property
    def carried(self) -> int:
        """Its nodes in another group that its own desired capacity does not count."""
        return self.state.fallback_nodes.carried if self.state.fallback_nodes else 0

    @property
    def whole_size(self) -> int:
        return self.size + self.carried

    @cached_property
    def gap(self) -> int:
        """Capacity that the group lacks, or will lack once the doomed are gone."""
        return self.size - sum(m.weight for id, m in self.staying.items() if id not in self.state.replaced)

    @cached_property
    def coming(self) -> list[tuple[str, Market]]:
        """What each instance on its way replaces, and its market."""
        asked = [(old, each.market) for each in self.state.launch_requests for old in each.replaces]
        return [(new.replaces, new.market) for new in self.waiting] + asked

    @cached_property
    def answered(self) -> set[str]:
        """The instances that have a replacement, or one on its way."""
        return {old for old, _ in self.coming} | set(self.state.replaced)

    @cached_property
    def deficit(self) -> int:
        """The part of the gap that nothing is on its way to fill."""
        return self.gap - sum(not self.moving(old) for old, _ in self.coming)

    @cached_property
    def on_demand(self) -> int:
        staying = (m for id, m in self.staying.items() if id not in self.state.replaced)
        return sum(member.weight for member in staying if self.market_of(member.id) is Market.ON_DEMAND)

    @cached_property
    def zone_counts(self) -> Counter[str]:
        return Counter(member.zone for member in self.members.values())

    @cached_property
    def zones_after_swaps(self) -> Counter[str]:
        return Counter(member.zone for id, member in self.members.items() if id not in self.state.replaced)

    @cached_property
    def current(self) -> bool:
        """Whether this read shows every change of ours to the members."""
        listed, added, removed = self.group.members, self.state.replacements, self.state.removed
        unseen = (id not in listed and self._recent(new.attached_at) for id, new in added.items())
        lingering = (id in listed and listed[id].counts and self._recent(at) for id, at in removed.items())
        return not any(unseen) and not any(lingering)

    @property
    def settled(self) -> bool:
        in_doubt = self.state.desired_override is not None and self.state.desired_override.in_doubt
        return self.current and not in_doubt and self.now >= self.state.wrote_at + SETTLE_SECONDS

    @cached_property
    def has_notice(self) -> bool:
        """Whether an instance is being taken from it. One that is dead and replaced is history."""
        forced = (each for each in self.departures.values() if each.forced)
        leaving = {d.instance_id for d in forced if not (d.cause is Cause.HOOK and d.drained_at)}
        return any(id in self.members or self.is_alive(id) for id in leaving)

    @cached_property
    def options(self) -> tuple[groups.LaunchOption, ...]:
        return groups.usable_options(self.settings, self.launch_config.options)

    @property
    def zones(self) -> tuple[str, ...]:
        """The group's, in the order of its subnets."""
        return tuple(self.launch_config.subnets) or self.group.zones

    @property
    def usable_zones(self) -> tuple[str, ...]:
        return groups.usable_zones(self.settings, self.zones)

    @property
    def rebalances(self) -> bool:
        """Whether the group terminates nodes, undrained, to even out its zones."""
        return not self.suspended_by_owner("AZRebalance")

    def backs_off(self, *keys: str) -> bool:
        return any(key in self.state.backoffs and self.now < self.state.backoffs[key].until for key in keys)

    def is_blocked(self, instance_id: str, cause: Cause) -> bool:
        """Whether its pods were found to forbid a move of this kind."""
        known = self.state.blocked.get(instance_id)
        if known is None or known.refused or not known.reasons:
            return False
        # Maintenance may do what a move by choice may not.
        return cause is not Cause.MAINTENANCE or known.cause is cause

    def is_alive(self, instance_id: str) -> bool:
        return instance_id in self.instances and self.instances[instance_id].alive

    def suspended_by_owner(self, process: str) -> bool:
        just_resumed = self.now < self.state.resumed.get(process, 0) + DOUBT_SECONDS
        return process in self.group.suspended and process not in self.state.suspended and not just_resumed

    def market_of(self, instance_id: str) -> Market | None:
        known = self.instances.get(instance_id) or self.state.replacements.get(instance_id)
        return known.market if known else self.cache.markets.get(instance_id)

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
        return instance_id in self.state.moves and instance_id in self.staying

    def _recent(self, moment: float | None) -> bool:
        return moment is not None and self.now < moment + LAG_SECONDS
