"""spotkeeper in a replay. Every decision is made by `policy`; this only carries them out in the world."""

import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TypeVar

from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.model.groups import (
    Group,
    Instance,
    Launched,
    LaunchError,
    LaunchOption,
    Member,
    Template,
)
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.ratio import most_moves
from spotkeeper.capacity.model.state import LaunchRequest, PoolCache, PoolState
from spotkeeper.capacity.policy import backoff, launches, moves, swap
from spotkeeper.capacity.policy.needs import needs
from spotkeeper.capacity.policy.observe import observe
from spotkeeper.capacity.policy.placement import Candidate
from spotkeeper.names import MANAGED_TAG
from spotkeeper.replay.terms import DRAIN, REACTION, Outcome, Terms
from spotkeeper.replay.trace import Trace
from spotkeeper.replay.world import Machine, World
from spotkeeper.values import Market

T = TypeVar("T")
TYPE = "traced.large"


def spotkeeper(trace: Trace, terms: Terms) -> Outcome:
    return Keeper(World(trace, terms)).world.run()


class Keeper:
    def __init__(self, world: World) -> None:
        self.world = world
        world.populate(fall_back=True, even=world.terms.az_rebalance)
        self.group = Group(
            name="replay",
            max_size=2 * world.terms.nodes,
            desired=world.terms.nodes,
            zones=world.zones,
            tags={MANAGED_TAG: "true"},
            members={id: _member(machine) for id, machine in world.machines.items()},
            options=(LaunchOption(template=Template(id="replay", version="1"), instance_type=TYPE),),
            on_demand_percent=world.terms.on_demand_percent,
            suspended=frozenset() if world.terms.az_rebalance else frozenset({"AZRebalance"}),
        )
        self.ledger = PoolState()
        self.roster = PoolCache()
        self.departures: dict[str, Departure] = {}
        self.instances = {id: _instance(machine) for id, machine in world.machines.items()}
        self._last_read: Pool | None = None
        self._chance = random.Random(0)
        self._due: set[tuple[float, Callable[[], None]]] = set()
        world.on_notice = lambda machines: world.at(world.now + REACTION, partial(self._compensate, machines))
        world.on_ready, world.on_end = self._joined, self._ended
        self._schedule()

    @property
    def pool(self) -> Pool:
        """A pool remembers its sums, so one is kept until something changes."""
        last, now = self._last_read, self.world.now
        if not (
            last and last.now == now and last.ledger is self.ledger and last.departures is self.departures
        ):
            last = Pool(self.group, now, self.ledger, self.roster, self.departures, self.instances)
            self._last_read = last
        return last

    def _compensate(self, machines: list[Machine]) -> None:
        self.departures = self.departures | {
            machine.id: self._departure(machine.id, Cause.SPOT, deadline=machine.deadline)
            for machine in machines
            if machine.id in self.instances
        }
        self.ledger = observe(self.pool)
        for id, move in self.ledger.moves.items():
            if moves.is_needless(self.pool, id, move):
                self.ledger = moves.given_up(self.pool, id)
                self.departures = _without(self.departures, [id])
        self._buy()
        self._swap()
        self._schedule()

    def _once(self, moment: float, act: Callable[[], None]) -> None:
        def run() -> None:
            self._due.remove((moment, act))
            act()

        if (moment, act) not in self._due:
            self._due.add((moment, act))
            self.world.at(moment, run)

    def _schedule(self) -> None:
        self._once(self.world.next_minute(), self._reconcile)

    def _reconcile(self) -> None:
        """Minutes that would start nothing, at the ratio or while spot is held off, pass without asking."""
        if backoff.spot_held_off(self.ledger.strikes, self.world.now):
            self._schedule()
            return
        pool = self.pool
        if pool.ledger.moves or pool.on_demand != pool.ratio.on_demand_target(pool.size):
            self._schedule()
        # The first move buys alone, which spares planning the rest through every minute of an outage.
        if self._start_moves(1):
            self._buy()
            if self.ledger.moves and self._start_moves(most_moves(pool.size) - len(self.ledger.moves)):
                self._buy()

    def _start_moves(self, most: int) -> bool:
        """Reconcile asks the policy again after each move. Asking before the last of a batch is as good."""
        pool = self.pool
        batch = [] if most < 1 or moves.hindrance(pool) else list(islice(moves.wanted_moves(pool), most))
        while len(batch) > 1:
            but_last = replace(pool, ledger=replace(pool.ledger, moves=pool.ledger.moves | dict(batch[:-1])))
            if not moves.hindrance(but_last) and any(moves.wanted_moves(but_last)):
                break
            batch.pop()
        if batch:
            self.ledger = replace(pool.ledger, moves=pool.ledger.moves | dict(batch))
        return bool(batch)

    def _buy(self) -> None:
        pool = self.pool
        wanted = needs(pool)
        ladders = launches.ladders(pool, pool.ground, wanted) if wanted else []
        climbing = {need.replaces: iter(ladder) for need, ladder in zip(wanted, ladders, strict=True)}
        while climbing:
            fleets: dict[Candidate | None, list[str]] = defaultdict(list)
            for old, ladder in climbing.items():
                fleets[next(ladder, None)].append(old)
            for attempt, olds in fleets.items():
                for old in olds[: self._launch(attempt, olds)] if attempt else olds:
                    del climbing[old]
                    if attempt is None:  # on-demand can always be had, so this was a move to spot
                        self.ledger = moves.called_off(self.pool, old, "spot is sold out")

    def _launch(self, attempt: Candidate, olds: list[str]) -> int:
        """A fleet: it draws on any of its zones, and reports them sold out if it falls short."""
        zones, launched = [zone for _, zone in attempt.slots], []
        for _ in olds:
            stocked = [zone for zone in zones if attempt.market is Market.ON_DEMAND or self.world.free(zone)]
            if machine := stocked and self.world.launch(attempt.market, self._chance.choice(stocked)):
                self.instances[machine.id] = _instance(machine)
                launched.append(Launched(id=machine.id, instance_type=TYPE, zone=machine.zone))
        errors = [
            LaunchError(code="InsufficientInstanceCapacity", message="", instance_type=TYPE, zone=zone)
            for zone in (zones if len(launched) < len(olds) else ())
        ]
        now = self.world.now
        purchase = LaunchRequest(
            token="", market=attempt.market, replaces=tuple(olds), request={}, zones={}, at=now
        )
        self.ledger = launches.after_answer(self.ledger, purchase, launched, errors, now)
        if attempt.market is Market.ON_DEMAND and not all(map(self.pool.moving, olds)):
            self.ledger = launches.after_fallback(self.pool)
        return len(launched)

    def _joined(self, machine: Machine) -> None:
        if spare := self.ledger.spares.get(machine.id):
            spares = _without(self.ledger.spares, [spare.id])
            if spare.attached_at is None:
                spares[spare.id] = replace(spare, ready=True)
            self.ledger = replace(self.ledger, spares=spares)
            if self.ledger.moves:
                self._once(self.world.now, self._start_drains)

    def _start_drains(self) -> None:
        now = self.world.now
        due = {
            id: self._departure(id, move.cause, drain_at=now)
            for id, move in self.ledger.moves.items()
            if moves.may_drain(self.pool, id, move)
        }
        if due:
            self.departures = self.departures | due
            self.world.at(now + DRAIN, partial(self._drained, due))

    def _drained(self, due: dict[str, Departure]) -> None:
        emptied = [id for id, departure in due.items() if self.departures.get(id) is departure]
        self._swap(*emptied)
        self.world.moves += len(emptied)
        for id in emptied:
            self.world.end(self.world.machines[id])
        # Reconcile stays while a move is under way, so the next one does not wait for the minute.
        self._once(self.world.now + REACTION, self._reconcile)

    def _swap(self, *emptied: str) -> None:
        """Attach and detach succeed at once here, so none of their bookkeeping stays in the ledger."""
        joining, unwanted = swap.sort_spares(self.pool, emptied)
        ledger, now = self.ledger, self.world.now
        leaving = [ledger.spares[id].replaces for id in joining]
        members = {id: _member(self.world.machines[id]) for id in joining}
        booting = {
            id: replace(ledger.spares[id], attached_at=now) for id in joining if not ledger.spares[id].ready
        }
        self.group = replace(self.group, members=_without(self.group.members, leaving) | members)
        self.ledger = replace(
            ledger,
            spares=_without(ledger.spares, joining + leaving + unwanted) | booting,
            moves=_without(ledger.moves, leaving),
            wrote_at=now,
        )
        for id in unwanted:
            self.world.end(self.world.machines[id])

    def _ended(self, machine: Machine) -> None:
        del self.instances[machine.id]
        self.departures = _without(self.departures, [machine.id])
        if self.ledger.moves:
            self._once(self.world.now, self._start_drains)

    def _departure(self, id: str, cause: Cause, **times: float | None) -> Departure:
        departure = Departure(
            instance_id=id, pool="replay", cluster="", cause=cause, noticed_at=self.world.now
        )
        return replace(departure, **times)


def _without(records: dict[str, T], ids: list[str]) -> dict[str, T]:
    return {id: record for id, record in records.items() if id not in ids}


def _member(machine: Machine) -> Member:
    return Member(id=machine.id, zone=machine.zone, instance_type=TYPE)


def _instance(machine: Machine) -> Instance:
    return Instance(
        id=machine.id, instance_type=TYPE, zone=machine.zone, market=machine.market, state="running"
    )
