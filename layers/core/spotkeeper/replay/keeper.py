"""spotkeeper in a replay: the functions' own steps, on a group in which every call succeeds at once."""

import random
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

from spotkeeper.capacity.apply import PoolReconciler
from spotkeeper.capacity.model import actions, groups, questions
from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.model.groups import Group, Instance, LaunchError, LaunchResult, Member
from spotkeeper.capacity.model.notices import forced_notice
from spotkeeper.capacity.model.plan import Action, Step
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import LaunchRequest, PoolCache, PoolState
from spotkeeper.capacity.policy import steps
from spotkeeper.capacity.policy.notices import with_notice
from spotkeeper.names import CLUSTER_TAG, MANAGED_TAG
from spotkeeper.replay.pods import last_call
from spotkeeper.replay.terms import DRAIN, REACTION, SCHEDULE, Outcome, Terms
from spotkeeper.replay.trace import Trace
from spotkeeper.replay.world import Machine, World
from spotkeeper.settings import DEFAULTS, Settings
from spotkeeper.values import Market, Offering, without

TEMPLATE = groups.Template(id="replay", version="1")
ABILITIES, CACHE = groups.Abilities(strategy=groups.Strategy.SWAP), PoolCache()
REFRESHING = questions.Refreshing()
JOINED = questions.NodeStatus(ready=True, takes_pods=True, labelled=True)


def spotkeeper(trace: Trace, terms: Terms) -> Outcome:
    return Keeper(World(trace, terms)).world.run()


class Keeper(PoolReconciler):
    def __init__(self, world: World) -> None:
        self.world, terms = world, world.terms
        options = tuple(groups.LaunchOption(template=TEMPLATE, instance_type=name) for name in world.types)
        self._config, self._last_call = groups.LaunchConfig(options=options), last_call(terms)
        sized = Settings.model_construct(size=terms.nodes, headroom=terms.headroom)
        self.settings = sized if terms.headroom else DEFAULTS
        world.populate(fall_back=True, even=terms.az_rebalance)
        group = Group(
            name="replay",
            max_size=terms.nodes + terms.most_nodes,
            desired=terms.nodes,
            zones=(*world.zones,),
            tags={MANAGED_TAG: "true", CLUSTER_TAG: "replay"},
            members={id: _member(machine) for id, machine in world.machines.items()},
            options=options,
            on_demand_percent=terms.on_demand_percent,
            suspended=frozenset() if terms.az_rebalance else frozenset({"AZRebalance"}),
        )
        self._group, self._state, self._departures = group, PoolState(), dict[str, Departure]()
        self._instances = {id: _instance(machine) for id, machine in world.machines.items()}
        self._chance = random.Random(0)
        self._due: set[float] = set()
        world.on_notice = lambda machines: world.at(world.now + REACTION, partial(self._warned, machines))
        world.on_ready, world.on_end = lambda _: self._wake(world.now), self._ended
        self.pool = self.read()
        self._wake(REACTION if terms.headroom else world.next_minute())

    def now(self) -> float:
        return self.world.now

    def read(self) -> Pool:
        now = self.world.now
        listed = (self._group, now, self._state, CACHE, self._departures, self.settings, ())
        return Pool(*listed, self._instances, self._config, ABILITIES, None, now, {REFRESHING: False})

    def answer(self, pool: Pool, question: questions.Question[Any]) -> object:
        match question:
            case questions.Nodes(about=ids):
                return {id: JOINED for id in ids if (new := self.world.machines.get(id)) and new.ready}
            case questions.Emptied(about=ids):
                return ids
        return dict.fromkeys(question.about, ())  # no blocker, history, load balancer or lost notice

    def save(self, state: PoolState) -> None:
        self._state = state

    def perform(self, action: Action) -> Step | None:
        group, world = self._group, self.world
        match action:
            case actions.Launch(requests=requests):
                return partial(action.then, [*map(self._launch, requests)])
            case actions.Adopt(ids=ids):
                members = group.members | {id: _member(world.machines[id]) for id in ids}
                self._group = replace(group, members=members, desired=group.desired + len(ids))
            case actions.Remove(ids=ids):
                members = without(group.members, *ids)
                self._group = replace(
                    group, members=members, desired=group.desired - len(ids) * action.shrink
                )
                for id in () if action.keep_running else ids:
                    world.moves += 1
                    world.end(world.machines[id])
            case actions.Terminate(id=id):
                world.end(world.machines[id])
            case actions.Amend(id=id):
                self._amend(id, action.change(self._departures[id]) if id in self._departures else action.new)
            case actions.Close(departure=departure):
                self._amend(departure.instance_id, None)
            case actions.WakeDrain():
                self._drain([id for id, each in self._departures.items() if each.drain_at == world.now])
        return None

    def _reconcile(self) -> None:
        """The world says when it changes, so only a change of ours is followed up before the schedule."""
        now, before = self.world.now, self._group
        self._due.discard(now)
        self.run_pass(steps.ALL)
        if self._group is not before:
            self._wake(now + REACTION)
        elif (wait := min(0 if each.acts else each.again_in for each in steps.preview(self.pool))) < inf:
            self._wake(max(self.world.next_minute(), -(-(now + wait) // SCHEDULE) * SCHEDULE))

    def _wake(self, moment: float) -> None:
        if moment not in self._due:
            self._due.add(moment)
            self.world.at(moment, self._reconcile)

    def _launch(self, request: LaunchRequest) -> LaunchResult:
        """A fleet: it draws on any of its offerings, and reports them sold out if it falls short."""
        [config] = request.request["LaunchTemplateConfigs"]
        asked = [Offering(each["InstanceType"], each["AvailabilityZone"]) for each in config["Overrides"]]
        launched = []
        for _ in request.replaces:
            if stocked := [
                each for each in asked if request.market is Market.ON_DEMAND or self.world.free(each)
            ]:
                machine = self.world.launch(request.market, self._chance.choice(stocked))
                launched.append(self._instances.setdefault(machine.id, _instance(machine)))
        errors = [
            LaunchError(code="InsufficientInstanceCapacity", message="", instance_type=name, zone=zone)
            for name, zone in (asked if len(launched) < len(request.replaces) else ())
        ]
        return LaunchResult(launched=launched, errors=errors)

    def _warned(self, machines: list[Machine]) -> None:
        ids = [machine.id for machine in machines if machine.id in self.world.machines]
        for id in ids:
            notice = forced_notice(id, Cause.SPOT, self.world.now - REACTION)
            self._amend(id, with_notice(self._departures.get(id), notice, "replay", ""))
        self.world.pods.drain(ids, self._last_call)
        self._wake(self.world.now)

    def _drain(self, ids: list[str]) -> None:
        world = self.world
        for id in ids:
            world.pods.cordon(id)
        world.at(world.now + world.terms.start + DRAIN, partial(self._drained, ids, world.now))

    def _drained(self, ids: list[str], began: float) -> None:
        world = self.world
        draining = [id for id in ids if id in self._departures and self._departures[id].drain_at == began]
        for id in filter(world.pods.is_empty, draining):
            self._amend(id, replace(self._departures[id], drained_at=world.now))
            self._wake(world.now)
        if waiting := [id for id in draining if not world.pods.is_empty(id)]:
            world.at(world.now + REACTION, partial(self._drained, waiting, began))

    def _ended(self, machine: Machine) -> None:
        self._instances[machine.id] = replace(self._instances[machine.id], state="terminated")
        if departure := self._departures.get(machine.id):
            self._amend(machine.id, replace(departure, cleared_at=self.world.now))
        self._wake(self.world.now + (0 if machine.deadline else REACTION))

    def _amend(self, id: str, departure: Departure | None) -> None:
        known = self._departures.get(id)
        if (
            known
            and known.wants_drain
            and not (departure and departure.wants_drain)
            and id in self.world.machines
        ):
            self.world.pods.uncordon(id)
        self._departures = self._departures | {id: departure} if departure else without(self._departures, id)
        if departure is None and id not in self.world.machines:
            del self._instances[id]
        self.pool = replace(self.pool, departures=self._departures)


def _member(machine: Machine) -> Member:
    return Member(id=machine.id, zone=machine.offering.zone, instance_type=machine.offering.instance_type)


def _instance(new: Machine) -> Instance:
    name, zone = new.offering
    return Instance(id=new.id, instance_type=name, zone=zone, market=new.market, state="running")
