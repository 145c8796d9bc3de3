"""A spot market on a virtual clock: machines boot, get notices and die. It decides nothing."""

import heapq
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from spotkeeper.capacity.model.notices import NOTICE_SECONDS
from spotkeeper.replay.terms import SCHEDULE, Outcome, Terms
from spotkeeper.replay.trace import Trace
from spotkeeper.values import Market


@dataclass(eq=False)
class Machine:
    id: str
    market: Market
    zone: str
    launched_at: float
    ready: bool = False
    deadline: float | None = None


class World:
    def __init__(self, trace: Trace, terms: Terms) -> None:
        self.terms = terms
        self.zones = tuple(trace.zones)
        self.now = 0.0
        self.machines: dict[str, Machine] = {}
        self.moves = 0
        self.on_notice: Callable[[list[Machine]], object] = lambda _: None
        self.on_ready: Callable[[Machine], object] = lambda _: None
        self.on_end: Callable[[Machine], object] = lambda _: None
        self._seconds = trace.seconds
        self._ids = count()
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._chance = random.Random(0)
        self._held: dict[str, dict[str, Machine]] = {zone: {} for zone in self.zones}
        self._serving: Counter[Market] = Counter()
        self._history = [(0.0, 0, 0)]
        self._paid = 0.0
        self._interruptions = 0
        # A zone that is about to shrink sells nothing that it would have to take back without a full notice.
        self._room = {}
        for zone, capacity in trace.for_pool(terms.nodes).items():
            room = capacity.lowest(ahead=NOTICE_SECONDS)
            self._room[zone] = int(room.values[0])
            for start, value in zip(room.starts[1:].tolist(), room.values[1:].tolist(), strict=True):
                self.at(start, partial(self._resize, zone, value))

    def at(self, moment: float, act: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (moment, next(self._ids), act))

    def next_minute(self) -> float:
        return (self.now // SCHEDULE + 1) * SCHEDULE

    def free(self, zone: str) -> int:
        return self._room[zone] - len(self._held[zone])

    def launch(self, market: Market, zone: str, boot: float | None = None) -> Machine | None:
        if market is Market.SPOT and self.free(zone) <= 0:
            return None
        machine = Machine(f"i-{next(self._ids):09}", market, zone, self.now)
        self.machines[machine.id] = machine
        if market is Market.SPOT:
            self._held[zone][machine.id] = machine
        self.at(self.now + (self.terms.boot if boot is None else boot), partial(self._boot, machine))
        return machine

    def launch_evenly(self, market: Market, boot: float | None = None) -> Machine | None:
        """As a group does: in the emptiest zone that can supply it."""
        counts = Counter(machine.zone for machine in self.machines.values() if machine.deadline is None)
        launches = (self.launch(market, zone, boot) for zone in sorted(self.zones, key=counts.__getitem__))
        return next(filter(None, launches), None)

    def populate(self, fall_back: bool, even: bool = False) -> None:
        """The pool as the trace begins, already serving."""
        for number in range(self.terms.nodes):
            home = self.zones[number % len(self.zones)]
            if number >= self.terms.on_demand_nodes:
                spot = self.launch(Market.SPOT, home, 0) if even else self.launch_evenly(Market.SPOT, 0)
                if spot or not fall_back:
                    continue
            self.launch(Market.ON_DEMAND, home, boot=0)

    def end(self, machine: Machine) -> None:
        if self.machines.pop(machine.id, None):
            self._held[machine.zone].pop(machine.id, None)
            self._paid += self._bill(machine)
            if machine.ready:
                self._serve(machine, -1)
            self.on_end(machine)

    def run(self) -> Outcome:
        while self._agenda and self._agenda[0][0] < self._seconds:
            self.now, _, act = heapq.heappop(self._agenda)
            act()
        self.now = self._seconds
        times, spot, on_demand = map(np.array, zip(*self._history, strict=True))
        paid = self._paid + sum(map(self._bill, self.machines.values()))
        times = np.append(times, self.now)
        return Outcome(self.terms, times, spot, on_demand, paid, self._interruptions, self.moves)

    def _bill(self, machine: Machine) -> float:
        price = self.terms.spot_price if machine.market is Market.SPOT else 1
        return (self.now - machine.launched_at) * price

    def _boot(self, machine: Machine) -> None:
        if machine.id in self.machines:
            machine.ready = True
            self._serve(machine, 1)
            self.on_ready(machine)

    def _serve(self, machine: Machine, change: int) -> None:
        self._serving[machine.market] += change
        self._history.append((self.now, self._serving[Market.SPOT], self._serving[Market.ON_DEMAND]))

    def _resize(self, zone: str, room: int) -> None:
        self._room[zone] = room
        if self.free(zone) < 0:
            victims = self._chance.sample(list(self._held[zone].values()), -self.free(zone))
            for machine in victims:
                del self._held[zone][machine.id]
                machine.deadline = self.now + NOTICE_SECONDS
                self.at(machine.deadline, partial(self.end, machine))
            self._interruptions += len(victims)
            self.on_notice(victims)
