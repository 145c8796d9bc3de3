"""What a step decides: the state to save, the actions to take after that, and when to come back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum, auto
from math import inf

from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.values import Value

AT_ONCE = 0
POLL_SECONDS = 3  # a function waits this long for a step. Anything later is left to the schedule
SCHEDULE_SECONDS = 60


class Stake(IntEnum):
    NONE = auto()
    BEGUN = auto()  # something would be stranded if spotkeeper stopped now
    URGENT = auto()  # capacity or a hook hangs on the next few seconds, so a function must stay


class Action(Value):
    done: PoolState | None = None  # the state once it has been taken
    refused: PoolState | None = None  # the state if AWS answers that it did not do it


class Plan(Value):
    state: PoolState | None = None
    actions: Sequence[Action] = ()
    again_in: float = inf
    why: str = ""  # what it does, or what it waits for
    stake: Stake = Stake.NONE
    starting: tuple[str, ...] = ()  # pending instances, where nothing else can end its wait

    @property
    def acts(self) -> bool:
        return self.state is not None or bool(self.actions)

    @property
    def due(self) -> bool:
        return self.acts or self.again_in <= POLL_SECONDS

    def after(self, state: PoolState, *actions: Action) -> "Plan":
        """This plan, which was made on a state that is not saved yet, with what goes with that state."""
        return replace(self, state=self.state or state, actions=(*actions, *self.actions))


Step = Callable[[Pool], Plan]
DONE = Plan()


def poll(why: str, stake: Stake = Stake.NONE) -> Plan:
    return Plan(again_in=POLL_SECONDS, why=why, stake=stake)


def later(why: str, seconds: float = SCHEDULE_SECONDS) -> Plan:
    """Leave it to the schedule."""
    return Plan(again_in=max(seconds, POLL_SECONDS + 1), why=why)


def unfinished(why: str, *, urgent: bool = False, soon: bool = False) -> Plan:
    """Wait for something that we began."""
    again_in = POLL_SECONDS if urgent or soon else SCHEDULE_SECONDS
    return Plan(again_in=again_in, why=why, stake=Stake.URGENT if urgent else Stake.BEGUN)
