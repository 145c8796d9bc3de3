"""Simulating no case whose outcome is known from another's."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, TypeVar

from spotkeeper.assess.model.terms import AssessmentTerms
from spotkeeper.assess.policy import simulation
from spotkeeper.assess.policy.cases import Case
from spotkeeper.assess.policy.changes import Change
from spotkeeper.assess.policy.simulation import SimulationResult
from spotkeeper.kube.model.objects import grouped

T = TypeVar("T")
R = TypeVar("R")
SideBySide = Callable[[Callable[[], list[Any]], Callable[[], list[Any]]], tuple[list[Any], list[Any]]]


class Simulations:
    def __init__(self, terms: AssessmentTerms, side_by_side: SideBySide | None = None) -> None:
        self._terms, self._side_by_side = terms, side_by_side
        self._ours: dict[
            Hashable, dict[tuple[float, float], SimulationResult]
        ] = {}  # and then by their starts
        self._theirs: dict[Hashable, SimulationResult] = {}

    def in_halves(
        self, items: Iterable[T], key: Callable[[T], Hashable], work: Callable[[T], R]
    ) -> dict[T, R]:
        """In two processes, if allowed. Items of one key reuse each other's results, so stay together."""
        if self._side_by_side is None:
            return {each: work(each) for each in items}
        alike = list(grouped(items, key).values())
        first, second = ([item for each in alike[start::2] for item in each] for start in (0, 1))
        done = self._side_by_side(lambda: [*map(work, first)], lambda: [*map(work, second)])
        return dict(zip(first + second, chain(*done), strict=True))

    def prepare(self, cases: Sequence[Case]) -> None:
        if self._side_by_side is None:
            return

        def both(case: Case) -> tuple[SimulationResult, SimulationResult]:
            return self.with_spotkeeper(case), self.without_spotkeeper(case)

        for case, (ours, theirs) in self.in_halves(cases, lambda case: case.key, both).items():
            profile, known = case.group.profiles[0], self._ours.setdefault((case.key, (), None), {})
            if not any(ours is each for each in known.values()):  # else it was a slower one's
                known[profile.start.seconds, profile.fastest] = ours
            self._theirs[case.key, profile.start.seconds] = theirs

    def with_spotkeeper(
        self, case: Case, changes: tuple[Change, ...] = (), exactly: bool = False
    ) -> SimulationResult:
        """What is safe is so with a quicker start too. It is over sooner, which only `exactly` tells."""
        profile = case.group.profiles[0]
        # Which of its obstacles a change lifts is not among a workload's traits.
        alike = self._ours.setdefault((case.key, changes, profile.obstacle if changes else None), {})
        starts = profile.start.seconds, profile.fastest
        if starts not in alike:
            slower = (each for (start, _), each in alike.items() if start >= starts[0] and each.is_safe)
            if not (exactly or case.victims) and (safe := next(slower, None)):
                return safe
            alike[starts] = simulation.with_spotkeeper(case, self._terms, changes)
        return alike[starts]

    def without_spotkeeper(self, case: Case) -> SimulationResult:
        key = case.key, case.group.profiles[0].start.seconds
        if key not in self._theirs:
            self._theirs[key] = simulation.without_spotkeeper(case, self._terms)
        return self._theirs[key]
