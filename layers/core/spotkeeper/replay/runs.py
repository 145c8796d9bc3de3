"""Every policy, and every amount of headroom, over one trace."""

import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from typing import Literal

import joblib

from spotkeeper.errors import SpotkeeperError
from spotkeeper.replay import groups, hindsight, keeper
from spotkeeper.replay.pods import last_call
from spotkeeper.replay.terms import REACTION, Outcome, Terms
from spotkeeper.replay.trace import Trace
from spotkeeper.settings import AUTO

Policy = Callable[[Trace, Terms], Outcome]
Start = Callable[[Policy, Terms], Callable[[], Outcome]]  # gives the way to wait for the outcome

POLICIES: dict[str, tuple[str, Policy]] = {
    "spotkeeper": ("spotkeeper", keeper.spotkeeper),
    "on_demand": ("all on-demand", groups.on_demand),
    "spot": ("plain spot group", groups.spot_group),
    "capacity_rebalance": ("Capacity Rebalance", groups.capacity_rebalance),
    "optimal": ("best with hindsight", hindsight.optimal),
}
FEW_CHANGES = 400  # a trace with no more is replayed before other processes would have started


@dataclass(frozen=True)
class Replay:
    trace: Trace
    terms: Terms
    outcomes: dict[str, Outcome]
    otherwise: Outcome  # spotkeeper's, with AZRebalance the other way
    curve: Sequence[Outcome]  # spotkeeper's, for each amount of headroom

    @classmethod
    def run(cls, trace: Trace, terms: Terms, curve: bool | None = None) -> "Replay":
        """By default there is a curve where headroom is asked for, or could help."""
        late = REACTION + terms.boot + terms.start > last_call(terms).awaiting
        unplaced = REACTION + terms.boot > last_call(terms).alone
        wanted = bool(terms.headroom or late or unplaced) if curve is None else curve
        points = [replace(terms, headroom=each) for each in amounts(terms)] if wanted else []
        other = replace(terms, az_rebalance=not terms.az_rebalance)
        bare = replace(terms, headroom=0)
        with _workers(trace) as start:
            # The longest first, so that no core is left alone with one at the end.
            ours = {
                each: start(keeper.spotkeeper, each) for each in dict.fromkeys((*points[::-1], terms, other))
            }
            rest = {
                name: start(policy, bare) for name, (_, policy) in POLICIES.items() if name != "spotkeeper"
            }
            found = {each: outcome() for each, outcome in ours.items()}
            outcomes = {"spotkeeper": found[terms]} | {name: outcome() for name, outcome in rest.items()}
        return cls(trace, terms, outcomes, found[other], [found[each] for each in points])

    def regret(self, outcome: Outcome) -> float:
        return outcome.cost / self.outcomes["optimal"].cost


def amounts(terms: Terms) -> list[int | Literal["auto"]]:
    """None, a tenth, a quarter, a half and the whole of the pool, and what was asked for."""
    asked = 0 if terms.headroom == AUTO else terms.headroom
    return [*sorted({0, asked, *(-(-terms.nodes // part) for part in (10, 4, 2, 1))}), AUTO]


@contextmanager
def _workers(trace: Trace) -> Iterator[Start]:
    cores = joblib.cpu_count()
    if cores == 1 or trace.changes <= FEW_CHANGES:
        yield lambda policy, terms: partial(policy, trace, terms)
        return
    quiet = (signal.SIGINT, signal.SIG_DFL)  # at Ctrl-C they end without a traceback each
    workers = ProcessPoolExecutor(cores, get_context("spawn"), signal.signal, quiet)
    try:
        yield lambda policy, terms: workers.submit(policy, trace, terms).result
    except BrokenProcessPool as error:
        raise SpotkeeperError("a process of the replay was killed, perhaps for lack of memory") from error
    finally:
        workers.shutdown(cancel_futures=True)
