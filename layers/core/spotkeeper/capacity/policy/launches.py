"""Buying: all open needs together, each down its list of candidates until one launches.

request saved --answer--> a replacement, or the next candidate, or nothing left to try
      +--- no answer: it stays saved, and is looked for by its tag and then sent again with its token
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product, repeat

from spotkeeper.capacity.model.actions import AwaitWave, Fail, Launch, Report
from spotkeeper.capacity.model.departures import Milestone
from spotkeeper.capacity.model.groups import Instance, LaunchError, LaunchResult
from spotkeeper.capacity.model.plan import DONE, Action, Plan, unfinished
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import VcpuPrices
from spotkeeper.capacity.model.state import Failure, LaunchRequest, PoolState, Replacement
from spotkeeper.capacity.policy import (
    headroom,
    launch_errors,
    moves,
    needs,
    next_moves,
    on_demand,
    shortage,
    spending,
)
from spotkeeper.capacity.policy.fleet_request import request_for
from spotkeeper.capacity.policy.placement import Candidate, Prices, Tried, WantedNode, candidates_for
from spotkeeper.capacity.policy.spreading import Choice
from spotkeeper.metrics import Metric
from spotkeeper.settings import Placement
from spotkeeper.values import Market

UNANSWERED_SECONDS = 20

Results = Sequence[LaunchResult]


@dataclass(frozen=True)
class Search:
    need: WantedNode
    candidates: Sequence[Candidate]  # yet to be tried
    errors: Mapping[Market, Sequence[LaunchError]]

    @property
    def reason(self) -> str:
        causes = [launch_errors.explain(market, errors) for market, errors in self.errors.items()]
        if (self.need.urgent or not self.need.replaces) and Market.ON_DEMAND not in self.need.markets:
            causes.append("on-demand-fallback is off")
        return "; ".join(causes) or "every offering that it may use failed recently"

    def after(self, market: Market, errors: Sequence[LaunchError]) -> "Search":
        closed = market if launch_errors.closes_market(errors) else None
        left = [each for each in self.candidates[1:] if each.market is not closed]
        return Search(self.need, left, {**self.errors, market: [*self.errors.get(market, ()), *errors]})


def resend_launches(pool: Pool) -> Plan:
    if not (requests := pool.state.launch_requests):
        return DONE

    def then(results: Results, pool: Pool) -> Plan:
        (state, news), plan = _recorded(pool, requests, results), DONE
        for request, result in zip(requests, results, strict=True):
            if not result.answered and pool.now > request.at + UNANSWERED_SECONDS:
                reason = f"EC2 does not answer: {result.trouble}"
                plan = shortage.fall_short(replace(pool, state=state), reason, request.replaces)
                break
        return replace(plan, actions=[*plan.actions, *_trouble(results)]).after(state, *news)

    launch = Launch(requests=requests, then=then, resent=True)
    return replace(unfinished("a launch has no answer yet", urgent=True), actions=[launch])


def await_wave(pool: Pool) -> Plan:
    """Notices come in waves, and one fleet call serves a wave."""
    several = not pool.state.failure and sum(bool(need.replaces) for need in needs.urgent(pool)) > 1
    return Plan(actions=[AwaitWave()]) if several else DONE


def launch_replacements(pool: Pool) -> Plan:
    return _launch(pool, needs.urgent(pool))


def launch_headroom(pool: Pool) -> Plan:
    return _launch(pool, headroom.needs(pool))


def launch_for_moves(pool: Pool) -> Plan:
    wanted = [
        next_moves.need_of(pool, old, move, move.market)
        for old, move in pool.state.moves.items()
        if move.market and pool.moving(old) and old not in pool.answered and pool.acting and pool.we_can_buy
    ]
    return _launch(pool, wanted)


def _launch(pool: Pool, wanted: Sequence[WantedNode]) -> Plan:
    if not wanted:
        return DONE
    allowed, why = spending.allowed(pool, wanted)
    if not allowed:
        return _do_without(pool, [(need, why) for need in wanted])
    wanted = allowed
    types = tuple(option.instance_type for option in pool.options)
    cheapest = pool.settings.placement is Placement.CHEAPEST and all(types)
    prices = pool.ask(VcpuPrices(about=types)) if cheapest else {}
    ranked = zip(wanted, candidates_for(pool, wanted, prices), strict=True)
    return _try_next(pool, [Search(need, found, {}) for need, found in ranked], prices)


def _try_next(pool: Pool, searches: Sequence[Search], prices: Prices, tried: Tried = ()) -> Plan:
    """One fleet call for each distinct candidate, all at once."""
    batches: dict[Candidate, list[Search]] = defaultdict(list)
    for search in (search for search in searches if search.candidates):
        batches[search.candidates[0]].append(search)
    if not batches or not pool.we_can_buy:
        return _give_up(pool, searches)
    requests = [
        request_for(pool, candidate, [search.need.replaces for search in batch])
        for candidate, batch in batches.items()
    ]

    def then(results: Results, pool: Pool) -> Plan:
        state, news = _recorded(pool, requests, results)
        left, failed = [search for search in searches if not search.candidates], {*tried}
        for (candidate, batch), result in zip(batches.items(), results, strict=True):
            left += [each.after(candidate.market, result.errors) for each in batch[len(result.launched) :]]
            if len(result.launched) < len(batch):
                failed |= _ruled_out(pool, candidate, result.errors)
        if (trouble := _trouble(results)) or not left:
            return Plan(state=state, actions=[*news, *trouble])
        pool = replace(pool, state=state)
        if pool.headroom:  # where the next may go depends on where the others have landed
            ranked = candidates_for(pool, [each.need for each in left], prices, failed)
            left = [replace(each, candidates=found) for each, found in zip(left, ranked, strict=True)]
        return _try_next(pool, left, prices, failed).after(state, *news)

    return Plan(
        state=replace(pool.state, launch_requests=(*pool.state.launch_requests, *requests)),
        actions=[Launch(requests=requests, then=then)],
        why="launch " + " and ".join(f"{len(each.replaces)} {each.market}" for each in requests),
    )


def _ruled_out(pool: Pool, candidate: Candidate, errors: Sequence[LaunchError]) -> set[tuple[Market, Choice]]:
    everywhere = product(range(len(pool.options)), pool.zones)
    choices = everywhere if launch_errors.closes_market(errors) else candidate.choices
    return {(candidate.market, choice) for choice in choices}


def _give_up(pool: Pool, searches: Sequence[Search]) -> Plan:
    for search in searches if pool.we_can_buy else ():
        errors = [error for listed in search.errors.values() for error in listed]
        # Where AWS had capacity and still refused every request of ours, the group may yet be able to launch.
        if errors and not any(map(launch_errors.is_shortage, errors)):
            denied = Failure(since=pool.now, tried_at=pool.now, reason=search.reason)
            pool = replace(pool, state=replace(pool.state, denied=denied))
    if not pool.we_can_buy:
        told = Report(message="launch_not_permitted", fields={"reason": pool.obstacle}, level="warning")
        return Plan(state=pool.state, actions=[told])
    return _do_without(pool, [(search.need, search.reason) for search in searches])


def _do_without(pool: Pool, unmet: Sequence[tuple[WantedNode, str]]) -> Plan:
    first, reason = unmet[0]
    if first.urgent:
        return shortage.fall_short(pool, reason, [need.replaces for need, _ in unmet])
    if not first.replaces:
        return headroom.do_without(pool, reason)
    return moves.call_off(pool, {need.replaces: reason for need, reason in unmet})


def _recorded(pool: Pool, sent: Sequence[LaunchRequest], results: Results) -> tuple[PoolState, list[Action]]:
    state, bought, now = pool.state, dict[str, Replacement](), pool.stamp
    for request, result in zip(sent, results, strict=True):
        if not result.answered:
            continue
        # Should a fleet ever give more than was asked, the rest is still ours to account for.
        for new, old in zip(result.launched, chain(request.replaces, repeat("")), strict=False):
            if new.id not in state.replacements:
                bought[new.id] = _replacement(new, old, now)
        state = launch_errors.after_errors(state, request.market, result.errors, now)
        unanswered = tuple(other for other in state.launch_requests if other.token != request.token)
        state = replace(state, launch_requests=unanswered, denied=None if result.launched else state.denied)
    state = replace(state, replacements=bought | state.replacements)
    by_choice = (
        pool.moving(new.replaces) or headroom.is_room(pool, new)
        for new in bought.values()
        if new.market is Market.ON_DEMAND
    )
    if not all(by_choice):
        state = on_demand.after_buying(replace(pool, state=state))
    return state, [_announced(pool, new) for new in bought.values()]


def _replacement(new: Instance, old: str, now: float) -> Replacement:
    id, market, kind = new.id, new.market, new.instance_type
    return Replacement(id=id, market=market, instance_type=kind, zone=new.zone, replaces=old, bought_at=now)


def _announced(pool: Pool, new: Replacement) -> Action:
    where = {"pool": pool.name, "cluster": pool.cluster, "instance_id": new.replaces, "replacement": new.id}
    what = {"market": new.market.value, "instance_type": new.instance_type, "zone": new.zone}
    metric = Metric.SPOT_BOUGHT if new.market is Market.SPOT else Metric.ON_DEMAND_BOUGHT
    return Report(message=Milestone.REPLACEMENT_BOUGHT, fields=where | what, metric=metric)


def _trouble(results: Results) -> list[Action]:
    return [Fail(error=result.trouble) for result in results if result.trouble]
