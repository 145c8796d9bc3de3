"""A replay's results, as JSON or for a terminal."""

from math import ceil, floor

from rich import box
from rich.console import Console
from rich.table import Table

from spotkeeper.replay.pods import last_call
from spotkeeper.replay.runs import POLICIES, Replay
from spotkeeper.replay.terms import DRAIN, REACTION, SCHEDULE, Outcome, Terms
from spotkeeper.values import NOTICE_SECONDS, count

_OPTIONS = {True: "AWS's default", False: "--no-az-rebalance"}


def heading(replay: Replay) -> str:
    trace, terms = replay.trace, replay.terms
    name = f"{trace.name} (generated, not recorded)" if trace.generated else trace.name
    types = f"{len(trace.types)} types in " * (len(trace.types) > 1)
    unit, seconds = trace.unit
    return (
        f"{name}: {trace.seconds / seconds:.1f} {unit}, {types}{count(len(trace.zones), 'zone')}, "
        f"{count(terms.nodes, 'node')}\n{terms.start:g} s start, {terms.grace} s grace, "
        f"{terms.boot:g} s boot, AZRebalance {_balance(terms)}, headroom {terms.headroom}"
    )


def _verdict(replay: Replay) -> str:
    ours, other = replay.outcomes["spotkeeper"], replay.otherwise
    return (
        "Available is the time in which every pod served, and cost is against all on-demand. "
        f"With AZRebalance {_balance(ours.terms)}, "
        f"spotkeeper pays {replay.regret(ours):.3f} times what hindsight does.\n"
        f"With it {_balance(other.terms)} ({_OPTIONS[other.terms.az_rebalance]}), it would cost "
        f"{other.cost:.1%}, or {replay.regret(other):.3f} times hindsight, "
        f"with {other.interruptions:,} interruption{'s' * (other.interruptions != 1)} "
        f"and {_lost(other)} pod-seconds lost."
    )


def _assumptions(replay: Replay) -> list[str]:
    terms, call = replay.terms, last_call(replay.terms)
    balance = (
        "AZRebalance is on, as AWS makes a group, so spotkeeper keeps the zones even, with on-demand "
        "where a zone has no spot. The other rows are not held to that."
        if terms.az_rebalance
        else "AZRebalance is suspended, so the pool follows spot and its nodes may gather in one zone."
    )
    types = count(len(replay.trace.types), "instance type")
    patience = f", or {call.awaiting:g} s if its successor will serve by then" * (call.awaiting > call.alone)
    return [
        f"This is a simulation of {types}. Nothing in it ran on AWS.",
        *(["The trace holds only 0 and 1; a 1 is read as enough for the pool."] * (replay.trace.most == 1)),
        f"A notice comes {NOTICE_SECONDS} s before each drop, and no earlier recommendation. From then "
        "that type and zone sells nothing that it would take back.",
        f"A launch follows its cause by {REACTION} s, and the node is Ready {terms.boot:g} s later. "
        f"A voluntary drain takes {terms.start + DRAIN:g} s. "
        f"Reconcile, and a group's retries, run every {SCHEDULE} s.",
        f"One pod fills a node, and serves {terms.start:g} s after it gets one. Under spotkeeper it serves "
        f"until {call.alone:g} s after the notice{patience}. In the two groups it is evicted at the notice, "
        "and only spotkeeper keeps headroom.",
        f"On-demand can always be had, at {terms.price_ratio:g} times spot's price; the pool declares "
        f"{terms.on_demand_percent}% of it. A node is paid for from launch to end, overlap included.",
        balance,
        "Hindsight is the least that full capacity can cost with every drop known in advance, "
        "any number of nodes moving at once, and pods that move in no time.",
    ]


def document(replay: Replay) -> dict[str, object]:
    trace = replay.trace
    return {
        "trace": {
            "name": trace.name,
            "generated": trace.generated,
            "seconds": trace.seconds,
            "zones": trace.zones,
            "types": len(trace.types),
        },
        **vars(replay.terms),
        "policies": {name: _figures(outcome) for name, outcome in replay.outcomes.items()},
        "cost_over_optimal": round(replay.regret(replay.outcomes["spotkeeper"]), 6),
        "otherwise": {
            "az_rebalance": replay.otherwise.terms.az_rebalance,
            **_figures(replay.otherwise),
            "cost_over_optimal": round(replay.regret(replay.otherwise), 6),
        },
        "curve": [{"headroom": each.terms.headroom, **_figures(each)} for each in replay.curve],
        "assumptions": _assumptions(replay),
    }


def _figures(outcome: Outcome) -> dict[str, float]:
    return {
        "availability": _availability(outcome, digits=8),
        "cost": round(outcome.cost, 8),
        "pod_seconds_lost": round(outcome.pod_seconds_lost, 3),
        "seconds_short": round(outcome.seconds_short, 3),
        "interruptions": outcome.interruptions,
        "moves": outcome.moves,
    }


def _balance(terms: Terms) -> str:
    return "on" if terms.az_rebalance else "suspended"


def _availability(outcome: Outcome, digits: int) -> float:
    """Rounded down, so that a loss never reads as none."""
    whole: int = 10**digits
    return min(floor(outcome.availability * whole), whole - bool(outcome.seconds_short)) / whole


def share_of_time(outcome: Outcome) -> str:
    return f"{_availability(outcome, digits=4):.2%}"


def _lost(outcome: Outcome) -> str:
    return f"{max(ceil(round(outcome.pod_seconds_lost, 6)), int(outcome.seconds_short > 0)):,}"


def _table(title: str, rows: dict[str, Outcome], chosen: Outcome) -> Table:
    table = Table(title, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in ("available", "pod-seconds lost", "cost", "interruptions", "moves"):
        table.add_column(name, justify="right")
    for name, outcome in rows.items():
        counts = f"{outcome.interruptions:,}", f"{outcome.moves:,}"
        figures = share_of_time(outcome), _lost(outcome), f"{outcome.cost:.1%}", *counts
        table.add_row(name, *figures, style="bold" if outcome is chosen else None)
    return table


def show(replay: Replay) -> None:
    console, ours = Console(markup=False, highlight=False, emoji=False), replay.outcomes["spotkeeper"]
    console.print(heading(replay) + "\n", style="bold")
    console.print(_table("policy", {POLICIES[name][0]: each for name, each in replay.outcomes.items()}, ours))
    if replay.curve:
        console.print()
        console.print(
            _table("spotkeeper with", {f"headroom {e.terms.headroom}": e for e in replay.curve}, ours)
        )
    console.print("\n" + _verdict(replay))
    console.print("\nAssumptions", style="bold")
    bullets = Table.grid(padding=(0, 1))
    for assumption in _assumptions(replay):
        bullets.add_row("-", assumption)
    console.print(bullets)
