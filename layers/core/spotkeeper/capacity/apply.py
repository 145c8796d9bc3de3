"""Taking a pool's steps: decide, save the state, and only then act. The functions and `replay` share this."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from spotkeeper.capacity.model.actions import Adopt, Remove, SetProcess, SetProtection
from spotkeeper.capacity.model.plan import AT_ONCE, Action, Plan, Step
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import Question
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy.observe import observe
from spotkeeper.capacity.policy.steps import decide
from spotkeeper.errors import LeaseHeld, SpotkeeperError

STAMP_SECONDS = 0.05  # a pool remembers its sums, so it is not copied for less


class PoolReconciler(ABC):
    pool: Pool  # it always shows what we have written

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def read(self) -> Pool: ...

    @abstractmethod
    def answer(self, pool: Pool, question: Question[Any]) -> object: ...

    @abstractmethod
    def save(self, state: PoolState) -> None: ...

    @abstractmethod
    def perform(self, action: Action) -> Step | None:
        """Gives the step that an action with an answer leads on to."""

    def run_pass(self, steps: Sequence[Step]) -> list[SpotkeeperError]:
        """One step's trouble does not hold up the next."""
        self.pool, errors = self.read(), list[SpotkeeperError]()
        for step in steps:
            with _collecting(errors):
                if step is not observe:
                    self.take(step)
                elif state := decide(step, self.pool, self.answer).state:
                    # Saved with the next intent, which spares a launch one round trip.
                    self.pool = replace(self.pool, state=state)
        with _collecting(errors):
            self.save(self.pool.state)
        return errors

    def take(self, step: Step) -> None:
        while True:
            if (now := self.now()) > self.pool.stamp + STAMP_SECONDS:
                self.pool = replace(self.pool, stamp=now)
            if not (plan := decide(step, self.pool, self.answer)).acts:
                return
            self.apply(plan)
            if plan.again_in != AT_ONCE:
                return
            if any(isinstance(action, Adopt | Remove) for action in plan.actions):
                self.read_again()

    def apply(self, plan: Plan) -> None:
        self._keep(plan.state or self.pool.state)  # even if unchanged: it proves that the lease is still ours
        outcome = None
        for action in plan.actions:
            try:
                if then := self.perform(action):
                    self.take(then)
            except SpotkeeperError as error:
                # Whatever became of a safeguard, it is on record, and the calls after it were not made.
                known = error.refused or isinstance(action, SetProcess | SetProtection)
                if outcome := (action.refused if known else None) or outcome:
                    self._keep(outcome)
                raise
            outcome = action.done or outcome
        if outcome:
            self._keep(outcome)

    def read_again(self) -> None:
        self.pool = replace(self.read(), answers=self.pool.answers)
        self.take(observe)

    def _keep(self, state: PoolState) -> None:
        self.save(state)
        if state is not self.pool.state:
            self.pool = replace(self.pool, state=state)


@contextmanager
def _collecting(errors: list[SpotkeeperError]) -> Iterator[None]:
    try:
        yield
    except LeaseHeld:
        raise  # the state is no longer ours to write
    except SpotkeeperError as error:
        errors.append(error)
