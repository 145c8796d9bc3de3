"""Buying what a pool needs: all of its open needs together, each down its ladder of fleet requests."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from uuid import uuid4

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import shortage
from spotkeeper.capacity.announcer import Milestone
from spotkeeper.capacity.model.groups import Launched, LaunchError
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import LaunchRequest
from spotkeeper.capacity.policy import launches, moves, needs
from spotkeeper.capacity.policy.placement import Candidate, Ground, Need, usable_options
from spotkeeper.capacity.providers import fleet, instances
from spotkeeper.capacity.reconciler import Tending
from spotkeeper.names import CLUSTER_TAG, MANAGED_TAG, POOL_TAG, PURCHASE_TAG
from spotkeeper.settings import Placement, own_tags
from spotkeeper.telemetry import Metric, log, measure
from spotkeeper.values import Market

GATHER_SECONDS = 1.5  # notices come in waves, and one fleet call serves a wave
LULL_SECONDS = 0.4
REPLAY_SECONDS = 600  # AWS does not say how long it honours a token; after this, tags alone tell
UNANSWERED_SECONDS = 20

Answer = tuple[list[Launched], list[LaunchError]]


@dataclass
class Errand:
    need: Need
    ladder: list[Candidate]
    errors: dict[Market, list[LaunchError]] = field(default_factory=dict)

    @property
    def reason(self) -> str:
        causes = [launches.explain(market, errors) for market, errors in self.errors.items()]
        if self.need.urgent and Market.ON_DEMAND not in self.need.markets:
            causes.append("on-demand-fallback is off")
        return "; ".join(causes) or "every offering that it may use failed recently"


def finish_purchases(tending: Tending) -> None:
    """Learn what an unanswered fleet request bought."""
    for purchase in tending.ledger.purchases:
        try:
            answer = _recover(purchase, tending.pool.now)
        except AwsError as error:
            if tending.pool.now > purchase.at + UNANSWERED_SECONDS:
                shortage.fall_short(tending, f"EC2 does not answer: {error}", list(purchase.replaces))
            raise
        _record(tending, [(purchase, answer)])


def _recover(purchase: LaunchRequest, now: float) -> Answer:
    found = {
        instance.id: Launched(id=instance.id, instance_type=instance.instance_type, zone=instance.zone)
        for instance in instances.bought_with(purchase.token)
    }
    if len(found) >= len(purchase.replaces) or now > purchase.at + REPLAY_SECONDS:
        return list(found.values()), []
    launched, errors = fleet.launch(purchase)
    return list((found | {new.id: new for new in launched}).values()), errors


def buy(tending: Tending) -> None:
    if sum(bool(need.urgent and need.replaces) for need in needs.needs(tending.pool)) > 1:
        _gather(tending)
    if not (wanted := needs.needs(tending.pool)):
        return
    ground = _ground(tending.pool)
    errands = list(map(Errand, wanted, launches.ladders(tending.pool, ground, wanted)))
    while any(errand.ladder for errand in errands) and tending.pool.we_can_buy:
        errands = _try_next_rungs(tending, ground, errands)
    for errand in errands if tending.pool.we_can_buy else ():
        errors = [error for listed in errand.errors.values() for error in listed]
        tending.save(launches.after_ladder(tending.ledger, errors, errand.reason, tending.pool.now))
    if not tending.pool.we_can_buy:
        log.warning("launch_not_permitted", pool=tending.name, reason=tending.pool.buyer[1])
        return
    for errand in errands:
        if not errand.need.urgent:
            _call_off(tending, errand)
    if failed := [errand for errand in errands if errand.need.urgent]:
        shortage.fall_short(tending, failed[0].reason, [errand.need.replaces for errand in failed])


def _gather(tending: Tending) -> None:
    context, seen = tending.context, tending.pool.departures.keys()
    until = context.clock.now() + GATHER_SECONDS
    while context.clock.now() < until and not tending.ledger.failure:
        context.clock.sleep(LULL_SECONDS)
        earlier, seen = seen, context.table.departures(tending.name).keys()
        if seen == earlier:
            break
    if seen != tending.pool.departures.keys():
        tending.look()


def _ground(pool: Pool) -> Ground:
    types = [option.instance_type for option in usable_options(pool.settings, pool.ground.options)]
    if pool.settings.placement is Placement.CHEAPEST and all(types):
        with suppress(AwsError):  # the fleet's own lowest price is the next best
            return replace(pool.ground, vcpu_prices=fleet.read_vcpu_prices(types))
    return pool.ground


def _try_next_rungs(tending: Tending, ground: Ground, errands: list[Errand]) -> list[Errand]:
    """One fleet call for each distinct rung, all at once. Gives the errands that got nothing."""
    together: dict[Candidate, list[Errand]] = defaultdict(list)
    left = [errand for errand in errands if not errand.ladder]
    for errand in (errand for errand in errands if errand.ladder):
        together[errand.ladder.pop(0)].append(errand)
    orders = [
        purchase_for(tending.pool, ground, attempt, tuple(errand.need.replaces for errand in batch))
        for attempt, batch in together.items()
    ]
    tending.save(replace(tending.ledger, purchases=(*tending.ledger.purchases, *orders)))
    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(fleet.launch, purchase) for purchase in orders]

    answers, unanswered = [], None
    for purchase, batch, call in zip(orders, together.values(), calls, strict=True):
        try:
            launched, errors = call.result()
        except AwsError as error:
            unanswered = error
            continue
        answers.append((purchase, (launched, errors)))
        if len(launched) < len(batch) and launches.is_passing(errors):
            unanswered = AwsError(launches.explain(purchase.market, errors), "RequestLimitExceeded")
        for errand in batch[len(launched) :]:
            errand.errors.setdefault(purchase.market, []).extend(errors)
            if launches.closes_market(errors):
                errand.ladder = [rung for rung in errand.ladder if rung.market is not purchase.market]
            left.append(errand)
    _record(tending, answers)
    if unanswered:
        raise unanswered
    return left


def purchase_for(pool: Pool, ground: Ground, attempt: Candidate, replaces: tuple[str, ...]) -> LaunchRequest:
    token, subnets = uuid4().hex, pool.launchpad.subnets
    options = usable_options(pool.settings, ground.options)
    ours = {MANAGED_TAG: "true", POOL_TAG: pool.name, CLUSTER_TAG: pool.cluster, PURCHASE_TAG: token}
    theirs = {
        key: value
        for key, value in pool.group.propagated_tags.items()
        if not key.startswith("aws:") and not own_tags({key: value})
    }
    zones = {zone for _, zone in attempt.slots}
    request = fleet.fleet_request(
        [(options[index], zone, subnets.get(zone, "")) for index, zone in attempt.slots],
        attempt.market,
        len(replaces),
        tags=theirs | ours,
        cheapest=pool.settings.placement is Placement.CHEAPEST,
        max_price=pool.settings.max_spot_price or pool.group.max_spot_price,
        avoided_types=launches.avoided_types(ground, attempt.market, zones) if attempt.heeds_strikes else [],
    )
    return LaunchRequest(
        token=token,
        market=attempt.market,
        replaces=replaces,
        request=request,
        zones={subnet: zone for zone, subnet in subnets.items()},
        at=pool.now,
    )


def _record(tending: Tending, answers: list[tuple[LaunchRequest, Answer]]) -> None:
    before = ledger = tending.ledger
    for purchase, (launched, errors) in answers:
        ledger = launches.after_answer(ledger, purchase, launched, errors, tending.context.clock.now())
    bought = [spare for id, spare in ledger.spares.items() if id not in before.spares]
    if any(spare.market is Market.ON_DEMAND and not tending.pool.moving(spare.replaces) for spare in bought):
        ledger = launches.after_fallback(replace(tending.pool, ledger=ledger))
    tending.save(ledger)
    for spare in bought:
        detail = spare.dump(include={"market", "instance_type", "zone"})
        where = {"pool": tending.name, "cluster": tending.pool.cluster, "instance_id": spare.replaces}
        tending.context.announcer.announce(
            Milestone.REPLACEMENT_BOUGHT, where | detail | {"replacement": spare.id}
        )
        measure({Metric.SPOT_BOUGHT if spare.market is Market.SPOT else Metric.ON_DEMAND_BOUGHT: 1})


def _call_off(tending: Tending, errand: Errand) -> None:
    log.info("move_called_off", pool=tending.name, instance_id=errand.need.replaces, reason=errand.reason)
    tending.save(moves.called_off(tending.pool, errand.need.replaces, errand.reason))
