"""Every policy over one trace, as JSON or for a terminal."""

from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table

from spotkeeper.capacity.model.notices import NOTICE_SECONDS
from spotkeeper.replay import groups, hindsight, keeper
from spotkeeper.replay.terms import DRAIN, REACTION, SCHEDULE, Outcome, Terms
from spotkeeper.replay.trace import DAY, Trace

POLICIES = {
    "spotkeeper": ("spotkeeper", keeper.spotkeeper),
    "on_demand": ("all on-demand", groups.on_demand),
    "spot": ("plain spot group", groups.spot_group),
    "capacity_rebalance": ("Capacity Rebalance", groups.capacity_rebalance),
    "optimal": ("best with hindsight", hindsight.optimal),
}


@dataclass(frozen=True)
class Replay:
    trace: Trace
    terms: Terms
    outcomes: dict[str, Outcome]

    @classmethod
    def run(cls, trace: Trace, terms: Terms) -> "Replay":
        return cls(trace, terms, {name: policy(trace, terms) for name, (_, policy) in POLICIES.items()})

    @property
    def heading(self) -> str:
        name = f"{self.trace.name} (generated, not recorded)" if self.trace.generated else self.trace.name
        zones, days = len(self.trace.zones), self.trace.seconds / DAY
        return f"{name}: {days:.1f} days, {zones} zones, {self.terms.nodes} nodes, {self.terms.boot:g} s boot"

    @property
    def regret(self) -> float:
        return self.outcomes["spotkeeper"].cost / self.outcomes["optimal"].cost

    @property
    def assumptions(self) -> list[str]:
        terms = self.terms
        balance = (
            "AZRebalance is on, so spotkeeper keeps the zones even; the other rows are not held to that."
            if terms.az_rebalance
            else "The group's AZRebalance is suspended, so nodes may gather in one zone (see --az-rebalance)."
        )
        return [
            "This is a simulation of one instance type. Nothing in it ran on AWS.",
            *(["The trace holds only 0 and 1; a 1 is read as enough for the pool."] * (self.trace.most == 1)),
            f"A notice comes {NOTICE_SECONDS} s before each drop, and no earlier recommendation. From then "
            "the zone sells nothing that it would take back.",
            f"A launch follows its cause by {REACTION} s, and the node serves {terms.boot:g} s later. "
            f"A voluntary drain takes {DRAIN} s. Reconcile, and a group's retries, run every {SCHEDULE} s.",
            f"On-demand can always be had, at {terms.price_ratio:g} times spot's price; the pool declares "
            f"{terms.on_demand_percent}% of it. A node is paid for from launch to end, overlap included.",
            balance,
            "Hindsight is the least that full capacity can cost with every drop known in advance "
            "and any number of nodes moving at once.",
        ]


def document(replay: Replay) -> dict[str, object]:
    trace = replay.trace
    return {
        "trace": {
            "name": trace.name,
            "generated": trace.generated,
            "seconds": trace.seconds,
            "zones": [*trace.zones],
        },
        **vars(replay.terms),
        "policies": {
            name: {
                "availability": round(outcome.availability, 8),
                "cost": round(outcome.cost, 8),
                "seconds_short": round(outcome.seconds_short, 3),
                "interruptions": outcome.interruptions,
                "moves": outcome.moves,
            }
            for name, outcome in replay.outcomes.items()
        },
        "cost_over_optimal": round(replay.regret, 6),
        "assumptions": replay.assumptions,
    }


def share_of_time(outcome: Outcome) -> str:
    """Never rounded up to 100%."""
    return f"{min(outcome.availability, 0.9999) if outcome.seconds_short else 1:.2%}"


def show(replay: Replay) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(replay.heading + "\n", style="bold", soft_wrap=True)
    table = Table("policy", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("full capacity", "cost", "interruptions", "nodes moved"):
        table.add_column(heading, justify="right")
    for name, outcome in replay.outcomes.items():
        counts = f"{outcome.interruptions:,}", f"{outcome.moves:,}"
        figures = share_of_time(outcome), f"{outcome.cost:.1%}", *counts
        table.add_row(POLICIES[name][0], *figures, style="bold" if name == "spotkeeper" else None)
    console.print(table)
    console.print(
        f"\nCost is against all on-demand. spotkeeper pays {replay.regret:.3f} times what hindsight does."
    )
    console.print("\nAssumptions", style="bold")
    bullets = Table.grid(padding=(0, 1))
    for assumption in replay.assumptions:
        bullets.add_row("-", assumption)
    console.print(bullets)
