"""Removing nodes by choice: empty ones, then drifted ones, then one whose pods fit elsewhere for less."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from spotkeeper.values import Market
from spotkeeper_sandbox.cluster.objects import is_ready
from spotkeeper_sandbox.neighbours.karpenter import pods
from spotkeeper_sandbox.neighbours.karpenter.scheduler import Simulation
from spotkeeper_sandbox.neighbours.karpenter.settings import CAPACITY_TYPE, DO_NOT_DISRUPT
from spotkeeper_sandbox.neighbours.karpenter.state import NodeClaim, State


class Reason(StrEnum):
    EMPTY = "Empty"
    DRIFTED = "Drifted"
    UNDERUTILIZED = "Underutilized"


@dataclass(frozen=True)
class _Command:
    claim: NodeClaim
    replacements: Sequence[NodeClaim | None]  # None for a launch that failed
    began: float


class Disruption:
    def __init__(self, state: State) -> None:
        self.disrupted: list[tuple[str, Reason]] = []  # by node
        self._state = state
        self._commands: list[_Command] = []
        self._proposed: list[tuple[NodeClaim, Reason]] = []
        self._next_look = 0.0

    def step(self, now: float) -> None:
        self._commands = [command for command in self._commands if not self._settle(command, now)]
        if now < self._next_look:
            return
        timings, proposed = self._state.timings, self._proposed
        if proposed:
            self._proposed = []
            for claim, reason in proposed:
                if self._allowed() and (simulation := self._plan(claim, reason, now)):
                    self.start(claim, reason, simulation, now)
        elif found := self._propose(now):
            self._proposed = found
            self._next_look = now + (0 if found[0][1] is Reason.DRIFTED else timings.validation)
        else:
            self._next_look = now + timings.disruption_poll

    def obstacle(self, claim: NodeClaim, reason: Reason) -> str | None:
        state, node = self._state, self._state.node(claim)
        if not (node and claim.initialized) or claim.leaving:
            return "it is not initialized, or is leaving already"
        if node["metadata"].get("annotations", {}).get(DO_NOT_DISRUPT) == "true":
            return f"it has {DO_NOT_DISRUPT}"
        if reason is Reason.DRIFTED and state.pool.termination_grace is not None:
            return None
        budgets = list(state.budgets.objects.values())
        for pod in state.pods_on(claim):
            if state.is_protected(pod) or pods.is_blocked_now(pod, budgets):
                return f"{DO_NOT_DISRUPT} or a budget protects {pod['metadata']['name']}"
        return None

    def simulate_removal(self, claim: NodeClaim) -> Simulation | None:
        """None unless all of its pods find a place, and none on a node that is still in flight."""
        state = self._state
        simulation, name = state.simulate([claim]), state.name(claim)
        coming = {state.name(each) for each in state.claims if not each.initialized}
        unsure = [pod for host in simulation.existing if host.name in coming for pod in host.given]
        stranded = any(pod["spec"].get("nodeName") == name for pod in simulation.unplaced + unsure)
        return None if stranded else simulation

    def start(self, claim: NodeClaim, reason: Reason, simulation: Simulation, now: float) -> None:
        claim.marked = True
        self.disrupted.append((self._state.name(claim), reason))
        self._state.nominate(simulation)
        self._commands.append(
            _Command(claim, [self._state.launch(it.offerings, it.keys) for it in simulation.new], now)
        )

    def _settle(self, command: _Command, now: float) -> bool:
        living = [each for each in command.replacements if each and each.deleted_at is None]
        if len(living) < len(command.replacements) or now > command.began + self._state.timings.replacement:
            command.claim.marked = False
            return True
        if ready := all(each.initialized for each in living):
            command.claim.delete()
        return ready

    def _propose(self, now: float) -> list[tuple[NodeClaim, Reason]]:
        state = self._state
        claims = sorted(state.claims, key=lambda claim: len(state.pods_on(claim))) if self._allowed() else []
        for reason in Reason:
            found = []
            for claim in claims:
                if self._plan(claim, reason, now):
                    found.append((claim, reason))
                    if reason is not Reason.EMPTY:
                        break
            if found:
                return found
        return []

    def _plan(self, claim: NodeClaim, reason: Reason, now: float) -> Simulation | None:
        state = self._state
        if reason is Reason.DRIFTED:
            due = claim.drifted
        else:
            empty = not any(map(pods.is_reschedulable, state.pods_on(claim)))
            due = now >= claim.last_pod_event + state.pool.consolidate_after and empty == (
                reason is Reason.EMPTY
            )
        if not due or now < claim.nominated_until or self.obstacle(claim, reason):
            return None
        if reason is Reason.EMPTY:
            return Simulation()
        simulation = self.simulate_removal(claim)
        return simulation if simulation and (reason is Reason.DRIFTED or _saves(claim, simulation)) else None

    def _allowed(self) -> bool:
        state = self._state
        counted = [claim for claim in state.claims if claim.initialized and not claim.terminating]
        down = sum(claim.leaving or not is_ready(state.node(claim) or {}) for claim in counted)
        return down < math.ceil(len(counted) * state.pool.budget_percent / 100)


def _saves(claim: NodeClaim, simulation: Simulation) -> bool:
    """Narrows a replacement to what is cheaper. Spot for spot is behind a feature gate, which is off."""
    if len(simulation.new) != 1:
        return not simulation.new
    (host,) = simulation.new
    if claim.instance.market is Market.SPOT and Market.SPOT in host.domains(CAPACITY_TYPE):
        return False
    host.offerings = [each for each in host.offerings if each.price < claim.offering.price]
    return bool(host.offerings)
