"""A spot market on a virtual clock: machines boot, get notices and die. It decides nothing."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from spotkeeper.replay.agenda import Agenda
from spotkeeper.replay.pods import Pods
from spotkeeper.replay.terms import SCHEDULE, Outcome, Terms
from spotkeeper.replay.trace import Steps, Trace
from spotkeeper.values import NOTICE_SECONDS, Market, Offering


@dataclass(eq=False)
class Machine:
    id: str
    market: Market
    offering: Offering
    launched_at: float
    ready: bool = False
    deadline: float | None = None


class World(Agenda):
    def __init__(self, trace: Trace, terms: Terms) -> None:
        super().__init__()
        self.terms, self.zones, self.types = terms, trace.zones, trace.types
        self.pods = Pods(self, terms)
        self.machines: dict[str, Machine] = {}
        self.moves = 0
        self.on_notice: Callable[[list[Machine]], object] = lambda _: None
        self.on_ready: Callable[[Machine], object] = lambda _: None
        self.on_end: Callable[[Machine], object] = lambda _: None
        self._seconds = trace.seconds
        self._ids = count()
        self._chance = random.Random(0)
        offerings = [Offering(name, zone) for zone in self.zones for name in self.types]
        self._held: dict[Offering, dict[str, Machine]] = {offering: {} for offering in offerings}
        self._serving: Counter[Market] = Counter()
        self._history = [(0.0, 0, 0)]
        self._paid = 0.0
        self._interruptions = 0
        # An offering that is about to shrink sells nothing that it would take back without a full notice.
        self._room = dict.fromkeys(offerings, 0)
        for offering, capacity in trace.for_pool(terms.most_nodes).items():
            room = capacity.lowest(ahead=NOTICE_SECONDS)
            self._room[offering] = int(room.values[0])
            for start, value in zip(room.starts[1:].tolist(), room.values[1:].tolist(), strict=True):
                self.at(start, partial(self._resize, offering, value))

    def next_minute(self) -> float:
        return (self.now // SCHEDULE + 1) * SCHEDULE

    def free(self, offering: Offering) -> int:
        return self._room[offering] - len(self._held[offering])

    def has_spot(self) -> bool:
        return any(map(self.free, self._room))

    def launch(self, market: Market, offering: Offering, boot: float | None = None) -> Machine:
        machine = Machine(f"i-{next(self._ids):09}", market, offering, self.now)
        self.machines[machine.id] = machine
        if market is Market.SPOT:
            self._held[offering][machine.id] = machine
        self.at(self.now + (self.terms.boot if boot is None else boot), partial(self._boot, machine))
        return machine

    def launch_spot(self, zones: list[str], boot: float | None = None) -> Machine | None:
        """As a group does: in the emptiest of these zones that has any, and there any type."""
        counts = Counter(each.offering.zone for each in self.machines.values() if each.deadline is None)
        for zone in sorted(zones, key=counts.__getitem__):
            if stocked := [each for name in self.types if self.free(each := Offering(name, zone))]:
                return self.launch(Market.SPOT, stocked[len(self.machines) % len(stocked)], boot)
        return None

    def populate(self, fall_back: bool, even: bool = False) -> None:
        """The pool as the trace begins, already serving."""
        for number in range(self.terms.nodes):
            home = self.zones[number % len(self.zones)]
            on_spot = number >= self.terms.on_demand_nodes
            if not on_spot or (not self.launch_spot([home] if even else self.zones, 0) and fall_back):
                self.launch(Market.ON_DEMAND, Offering(self.types[0], home), boot=0)

    def end(self, machine: Machine) -> None:
        if self.machines.pop(machine.id, None):
            self._held[machine.offering].pop(machine.id, None)
            self._paid += self._bill(machine)
            self.pods.remove_node(machine.id)
            if machine.ready:
                self._serve(machine, -1)
            self.on_end(machine)

    def run(self) -> Outcome:
        self.run_until(self._seconds)
        times, spot, on_demand = map(np.array, zip(*self._history, strict=True))
        paid = self._paid + sum(map(self._bill, self.machines.values()))
        pods = Steps(*map(np.array, zip(*self.pods.history, strict=True)))
        times = np.append(times, self.now)
        return Outcome(self.terms, times, spot, on_demand, pods, paid, self._interruptions, self.moves)

    def _bill(self, machine: Machine) -> float:
        price = self.terms.spot_price if machine.market is Market.SPOT else 1
        return (self.now - machine.launched_at) * price

    def _boot(self, machine: Machine) -> None:
        if machine.id in self.machines:
            machine.ready = True
            self._serve(machine, 1)
            self.pods.add_node(machine.id)
            self.on_ready(machine)

    def _serve(self, machine: Machine, change: int) -> None:
        self._serving[machine.market] += change
        self._history.append((self.now, self._serving[Market.SPOT], self._serving[Market.ON_DEMAND]))

    def _resize(self, offering: Offering, room: int) -> None:
        self._room[offering] = room
        if self.free(offering) < 0:
            victims = self._chance.sample(list(self._held[offering].values()), -self.free(offering))
            for machine in victims:
                del self._held[offering][machine.id]
                machine.deadline = self.now + NOTICE_SECONDS
                self.at(machine.deadline, partial(self.end, machine))
            self._interruptions += len(victims)
            self.on_notice(victims)
