"""Changing a group's members and size. Each call is journalled first, and all that we borrow is put back."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.model.state import DesiredOverride
from spotkeeper.capacity.policy import needs, observe, overrides, swap
from spotkeeper.capacity.policy.swap import BATCH, Swap
from spotkeeper.capacity.providers import groups, instances
from spotkeeper.capacity.reconciler import Tending
from spotkeeper.errors import SpotkeeperError
from spotkeeper.names import CLUSTER_TAG, POOL_TAG
from spotkeeper.telemetry import Metric, log, measure


def swap_members(tending: Tending, emptied: Collection[str] = ()) -> None:
    for id in swap.sort_spares(tending.pool, emptied)[1]:
        tending.save(observe.discard(tending.ledger, id, tending.pool.now))
    while plan := swap.plan_swap(tending.pool, emptied):
        if swap.upsets_zones(tending.pool, plan):
            pause(tending, "AZRebalance")
        _carry_out(tending, plan)
        tending.look()


def _carry_out(tending: Tending, plan: Swap) -> None:
    pool, now = tending.pool, tending.context.clock.now()
    tag_as_ours(pool.name, pool.cluster, [id for id in plan.detach + plan.forgiven if pool.detachable(id)])
    intent = {"attaching": plan.attach, "detaching": plan.detach, "terminating": plan.terminate}
    loan = replace(
        pool.ledger.loan or DesiredOverride(base=pool.size),
        at=now,
        **{k: tuple(v) for k, v in intent.items()},
    )
    ceiling = swap.raised_ceiling(pool, plan.raise_to) if plan.raise_to else pool.ledger.ceiling
    tending.save(replace(pool.ledger, loan=loan, ceiling=ceiling, wrote_at=now))

    # The outcome is saved once, at the end: until then the intent above covers a kill.
    ledger = tending.ledger
    try:
        if plan.raise_to:
            groups.set_maximum(pool.name, plan.raise_to)
        calls = [("detach", plan.detach), *(("terminate", [id]) for id in plan.terminate)]
        calls.insert(len(calls) if plan.remove_first else 0, ("attach", plan.attach))
        for kind, ids in (call for call in calls if call[1]):
            if kind == "attach":
                groups.attach(pool.name, ids)
                ledger = overrides.after_attach(ledger, ids, now)
            else:
                _remove(tending, ids, decrement=True)
                ledger = overrides.after_removal(ledger, ids, True, now)
        for id in plan.forgiven:
            _remove(tending, [id], decrement=False)
            ledger = overrides.after_removal(ledger, [id], False, now)
    except AwsError as error:
        if error.refused and ledger.loan:
            ledger = replace(ledger, loan=overrides.without_doubt(ledger.loan))
        tending.save(overrides.closed_if_repaid(ledger))
        raise
    tending.save(overrides.closed_if_repaid(ledger))
    log.info(
        "swapped", pool=pool.name, attached=plan.attach, removed=plan.detach + plan.terminate + plan.forgiven
    )


def _remove(tending: Tending, ids: list[str], decrement: bool) -> None:
    if tending.pool.detachable(ids[0]):  # it keeps running, and serving, until its deadline
        groups.detach(tending.name, ids, decrement)
    else:
        groups.terminate(ids[0], decrement)


def tag_as_ours(pool: str, cluster: str, instance_ids: list[str]) -> bool:
    """Detaching removes the group's tag. The table knows too, so a refusal stops nothing."""
    with suppress(AwsError):
        if instance_ids:
            instances.tag(instance_ids, {POOL_TAG: pool, CLUSTER_TAG: cluster})
        return True
    return False


def leave_to_group(tending: Tending) -> None:
    """Detach without decrement: the group launches at once, not after the instance has died."""
    pool = tending.pool
    if pool.current and (ids := needs.left_to_group(pool)[:BATCH]):
        tending.save(pool.ledger)
        tag_as_ours(pool.name, pool.cluster, ids)
        now = tending.context.clock.now()
        groups.detach(pool.name, ids, decrement=False)
        tending.save(overrides.after_removal(tending.ledger, ids, False, now))
        log.info("left_to_group", pool=pool.name, instance_ids=ids, reason=pool.buyer[1])


def note_replacements(tending: Tending) -> None:
    for old, new in tending.ledger.replaced.items():
        departure, spare = tending.pool.departures.get(old), tending.ledger.spares.get(new)
        if departure and departure.replacement != new:
            at = (spare and spare.attached_at) or tending.pool.now
            tending.amend(old, replacement=new, replaced_at=at)
            if departure.forced:
                measure({Metric.SECONDS_TO_REPLACEMENT: at - departure.noticed_at})


def put_back(tending: Tending) -> None:
    """Desired capacity, the maximum and suspended processes, each as soon as that is safe."""
    if not tending.pool.managed:
        _leave_to_owner(tending)
        return
    if (desired := overrides.desired_to_set(tending.pool)) is not None:
        _set_desired(tending, desired)
    for process in swap.processes_to_resume(tending.pool):
        groups.resume(tending.name, process)
        ledger = tending.ledger
        if process == "Terminate" and ledger.loan:
            ledger = overrides.closed_if_repaid(replace(ledger, loan=replace(ledger.loan, lowered=False)))
        paused = tuple(other for other in ledger.paused if other != process)
        tending.save(replace(ledger, paused=paused, resumed=ledger.resumed | {process: tending.pool.now}))
    if (ceiling := tending.ledger.ceiling) and overrides.ceiling_is_due(tending.pool):
        groups.set_maximum(tending.name, ceiling.was)
        tending.save(replace(tending.ledger, ceiling=None, wrote_at=tending.context.clock.now()))
    elif overrides.ceiling_is_void(tending.pool):
        tending.save(replace(tending.ledger, ceiling=None))


def _leave_to_owner(tending: Tending) -> None:
    """Without the tag IAM lets us put nothing back, so say once what is left."""
    ledger = tending.ledger
    left = [f"resume {process}" for process in ledger.paused]
    left += [f"set the maximum to {ledger.ceiling.was}"] if ledger.ceiling else []
    left += [f"set desired capacity to {ledger.loan.base}"] if ledger.loan and ledger.loan.owed else []
    tending.save(replace(ledger, loan=None, ceiling=None, paused=()))
    if left:
        raise SpotkeeperError(
            f"{tending.name} lost its managed tag in mid-change; please {' and '.join(left)}"
        )


def _set_desired(tending: Tending, desired: int) -> None:
    loan, now = tending.ledger.loan, tending.context.clock.now()
    assert loan is not None
    # A launch of the group's own may have landed since our read. It must not cost a node that nobody drained.
    guarded = desired < loan.base + loan.owed and pause(tending, "Terminate")
    intent = replace(loan, setting=desired, at=now, lowered=loan.lowered or guarded)
    tending.save(replace(tending.ledger, loan=intent, wrote_at=now))
    try:
        groups.set_desired(tending.name, desired)
    except AwsError as error:
        if error.refused:
            tending.save(replace(tending.ledger, loan=overrides.without_doubt(intent)))
        raise


def pause(tending: Tending, process: str) -> bool:
    """Suspend one of the group's processes, unless its owner has."""
    pool, ledger = tending.pool, tending.ledger
    if pool.suspended_by_owner(process):
        return False
    if process not in ledger.paused:
        tolerated = max(1, swap.zone_spread(pool)) if process == "AZRebalance" else ledger.tolerated_spread
        tending.save(replace(ledger, paused=(*ledger.paused, process), tolerated_spread=tolerated))
    groups.suspend(pool.name, process)
    return True
