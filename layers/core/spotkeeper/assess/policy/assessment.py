"""The report on a snapshot."""

from collections.abc import Iterator, Mapping, Sequence

from spotkeeper import names
from spotkeeper.assess.model.report import (
    Assessment,
    Forecast,
    Recommendation,
    Timing,
    TimingSource,
    Verdict,
    WorkloadReport,
)
from spotkeeper.assess.model.snapshot import MachineFacts, Snapshot
from spotkeeper.assess.model.terms import AssessmentTerms, Scope
from spotkeeper.assess.policy import rights, scenarios, timings
from spotkeeper.assess.policy.allotment import Supply
from spotkeeper.assess.policy.explanations import HEADROOM
from spotkeeper.assess.policy.forecasts import Forecaster, in_unseen_zones
from spotkeeper.assess.policy.hazards import ARCHITECTURE, Hazards
from spotkeeper.assess.policy.profiles import Profile, groups_of, profiles_of
from spotkeeper.assess.policy.reuse import SideBySide, Simulations
from spotkeeper.assess.policy.scenarios import Scenario
from spotkeeper.drain.model.occupancy import is_placeholder
from spotkeeper.drain.model.requests import ReplacementStatus
from spotkeeper.drain.policy import accounts
from spotkeeper.drain.policy.verdicts import reason_to_leave
from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import count, some

ON_REBALANCE = "on-rebalance=replace"
_PROMPTLY_REPLACED = ("Deployment", "Rollout", "ReplicaSet", "Job", "Pod")


def assess(snapshot: Snapshot, terms: AssessmentTerms, side_by_side: SideBySide | None = None) -> Assessment:
    snapshot = scenarios.with_supposed_nodes(snapshot)
    profiles = profiles_of(snapshot, terms)
    _check_names(profiles, snapshot, terms)
    groups, losses = groups_of(profiles, snapshot), scenarios.scenarios_of(snapshot, terms)
    supply = Supply(snapshot, groups)
    hazards = Hazards(supply)
    forecaster = Forecaster(supply, groups, Simulations(terms, side_by_side), hazards)
    forecasts = {scope: forecaster.forecasts(own, scope) for scope, own in losses.items()}
    if terms.node is None and Scope.ZONE not in forecasts:
        forecasts[Scope.ZONE] = {each: in_unseen_zones(own) for each, own in forecasts[Scope.NODE].items()}
    boots = {scenario.name: scenario.boot for own in losses.values() for scenario in own}

    def report(profile: Profile) -> WorkloadReport:
        own = {scope: each[profile] for scope, each in forecasts.items()}
        forecast = own.get(terms.scope, own[Scope.NODE])
        is_judged = forecast.lost and forecast.verdict is not Verdict.UNKNOWN
        guesses = _guesses(profile, forecast, boots[forecast.lost], snapshot, hazards) if is_judged else ()
        return _report(profile, forecast, own, tuple(guesses))

    workloads = sorted(
        (report(each) for each in profiles if not terms.namespaces or each.namespace in terms.namespaces),
        key=lambda each: (each.forecast(terms.scope).severity, (each.zone or each.node).severity, str(each)),
    )
    usual = timings.boot_of(snapshot.nodes.values(), snapshot, terms.boot)
    return Assessment(
        scope=terms.scope,
        nodes=len(snapshot.nodes),
        spot_nodes=len(losses[Scope.NODE]),
        boot=max(boots.values(), key=lambda each: each.seconds, default=usual),
        workloads=tuple(workloads),
        recommendations=tuple(_recommendations(workloads, losses, snapshot)),
        missing_rights=tuple(f"list {each}" for each in sorted(snapshot.missing)),
        complete=not _unlisted(snapshot, terms),
        notes=tuple(_notes(snapshot, terms)),
    )


def _unlisted(snapshot: Snapshot, terms: AssessmentTerms) -> str:
    """Where pods were asked for and could not be listed."""
    if (read := snapshot.confined.get("pods")) is None:
        return ""
    if asked := terms.namespaces or snapshot.namespace_labels:
        return some(name for name in asked if name not in read)
    return f"any namespace but {some(sorted(read))}"


def _check_names(profiles: Sequence[Profile], snapshot: Snapshot, terms: AssessmentTerms) -> None:
    known = set(map(str, profiles))
    if unknown := sorted({*terms.start.by_name, *terms.stop.by_name} - known):
        raise SpotkeeperError(f"found no running workload {some(unknown)}: name it as NAMESPACE/NAME")
    if snapshot.namespace_labels and (
        unknown := sorted({*terms.namespaces} - snapshot.namespace_labels.keys())
    ):
        raise SpotkeeperError(f"the cluster has no namespace {some(unknown)}")


def _guesses(
    profile: Profile, forecast: Forecast, boot: Timing, snapshot: Snapshot, hazards: Hazards
) -> Iterator[str]:
    rests_on = {"start": profile.start}
    rests_on |= {"boot": boot} if forecast.lacks_room else {}
    rests_on |= {} if profile.kind in _PROMPTLY_REPLACED else {"stop": profile.stop}
    if forecast.seconds is not None:
        yield from (
            f"a {what} of {t.seconds:g} s" for what, t in rests_on.items() if t.source is TimingSource.GUESSED
        )
    if profile.apart:
        yield "that the many workloads which share its budget or rules stay as they are"
    if others := hazards.strangers(profile, ARCHITECTURE):
        yield f"that its image also runs on {some(others)}"
    if rights.unread(profile, snapshot, rests_on.get("boot")):
        yield "that nothing which may not be listed changes it"


def _report(
    profile: Profile, forecast: Forecast, forecasts: Mapping[Scope, Forecast], guesses: tuple[str, ...]
) -> WorkloadReport:
    return WorkloadReport(
        namespace=profile.namespace,
        name=profile.name,
        kind=profile.kind,
        verdict=forecast.verdict,
        seconds=forecast.seconds,
        reason=forecast.reason,
        fix=forecast.fix,
        serving=profile.serving,
        start=profile.start,
        guesses=guesses,
        node=forecasts[Scope.NODE],
        zone=forecasts.get(Scope.ZONE),
    )


def _recommendations(
    workloads: Sequence[WorkloadReport], losses: Mapping[Scope, Sequence[Scenario]], snapshot: Snapshot
) -> Iterator[Recommendation]:
    for scope, own in losses.items():
        if not (
            helped := [each.forecast(scope) for each in workloads if each.forecast(scope).needs_headroom]
        ):
            continue
        prices = {scenario: _price(scenario, snapshot) for scenario in own}
        largest = max(own, key=lambda scenario: (len(scenario.nodes), prices[scenario] or 0))
        nodes, price = len(largest.nodes), prices[largest]
        yield Recommendation(
            setting=HEADROOM[scope], scope=scope, workloads=len(helped), nodes=nodes, dollars_per_hour=price
        )
        # It is a pool's setting, and Karpenter's nodes are in no pool.
        bought = {scenario.name for scenario in own if scenario.replacement is ReplacementStatus.COMING}
        if scope is Scope.NODE and (moved := sum(each.lost in bought for each in helped)):
            yield Recommendation(
                setting=ON_REBALANCE,
                scope=scope,
                workloads=moved,
                nodes=1,
                dollars_per_hour=price,
                standing=False,
            )


def _price(scenario: Scenario, snapshot: Snapshot) -> float | None:
    prices = [snapshot.machines.get(name, MachineFacts()).price for name in scenario.nodes]
    return None if None in prices else round(sum(filter(None, prices)), 4)


def _notes(snapshot: Snapshot, terms: AssessmentTerms) -> Iterator[str]:
    markets = [scenarios.market_of(node, snapshot) for node in snapshot.nodes.values()]
    if terms.node is None and not terms.all_spot:
        if unknown := markets.count(None):
            yield f"nothing tells the market of {count(unknown, 'node')}, so each counts as spot"
        elif markets and not scenarios.spot_nodes(snapshot, terms):
            yield "no node is spot; --all-spot shows what would happen if all were"
    if held := [pod for pod in snapshot.pods if pod.namespace == names.HEADROOM and pod.live]:
        pending = sum(not pod.node for pod in held)
        yield (
            f"headroom is set already: {len(held) - pending} of its {count(len(held), 'placeholder')} "
            "have a node, and count as room"
        )
    if idle := sorted(
        "/".join(accounts.key_of(pod)[::2])
        for pod in snapshot.pods
        if pod.live and is_placeholder(pod) and pod.namespace != names.HEADROOM and not reason_to_leave(pod)
    ):
        yield f"with a priority below 0, these count as room and not as workloads: {some(idle)}"
    if not snapshot.sees_room:
        yield "without all nodes and pods, every node counts as full and no workload as safe"
    if unlisted := _unlisted(snapshot, terms):
        yield f"you may not list pods in {unlisted}, so workloads are left out"
