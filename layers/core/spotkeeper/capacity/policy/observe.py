"""Bringing the ledger up to date with what has happened to the instances that it names."""

from dataclasses import replace

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.pool import DOUBT_SECONDS, LAG_SECONDS, Pool
from spotkeeper.capacity.model.state import Failure, Move, PoolState, Replacement
from spotkeeper.capacity.policy import backoff
from spotkeeper.capacity.policy.needs import unanswered
from spotkeeper.capacity.policy.overrides import account
from spotkeeper.values import Market

LAUNCH_SECONDS = 300  # an instance that is not running by now never will be
UNWATCHED_SECONDS = 3600  # how long a replacement is awaited in a cluster that we cannot see


def observe(pool: Pool) -> PoolState:
    for step in (account, _strike_interrupted, _drop_lost_spares, _rematch_spares, _forget_the_past):
        if (ledger := step(pool)) != pool.ledger:
            pool = replace(pool, ledger=ledger)
    return pool.ledger


def discard(ledger: PoolState, spare_id: str, now: float) -> PoolState:
    """It may have taken pods by now, so it leaves as any node does: by a drain."""
    return replace(
        ledger,
        spares={id: spare for id, spare in ledger.spares.items() if id != spare_id},
        moves=ledger.moves | {spare_id: Move(cause=Cause.SURPLUS, started_at=now)},
    )


def _strike_interrupted(pool: Pool) -> PoolState:
    strikes = pool.ledger.strikes
    warned = [id for id, d in pool.departures.items() if d.cause in (Cause.SPOT, Cause.REBALANCE)]
    for id in set(warned) - set(pool.ledger.struck):
        if known := pool.instances.get(id) or pool.group.members.get(id):
            key = backoff.offering(Market.SPOT, known.instance_type, known.zone)
            strikes = backoff.strike(strikes, key, backoff.INTERRUPTED, pool.now)
    return replace(pool.ledger, strikes=strikes, struck=tuple(sorted(warned)))


def _drop_lost_spares(pool: Pool) -> PoolState:
    ledger = pool.ledger
    in_doubt = ledger.loan.attaching if ledger.loan else ()
    for spare in (spare for spare in pool.waiting if spare.id not in in_doubt):
        instance = pool.instances.get(spare.id)
        running = instance is not None and instance.state == "running"
        if pool.doomed(spare.id):  # its own departure sees it off, and what it replaced is open again
            ledger = _after_loss(pool, ledger, spare)
        elif not pool.managed or (not running and pool.now > spare.bought_at + LAUNCH_SECONDS):
            ledger = discard(ledger, spare.id, pool.now)
    return ledger


def _after_loss(pool: Pool, ledger: PoolState, spare: Replacement) -> PoolState:
    ledger = replace(ledger, spares={id: other for id, other in ledger.spares.items() if id != spare.id})
    instance = pool.instances.get(spare.id)
    if not instance or not instance.ending:
        if not instance or not instance.alive:  # stopped outside any group, where nothing would remove it
            return discard(ledger, spare.id, pool.now)
        return ledger
    cause = instance.state_reason
    if cause.startswith("Client.") and "InitiatedShutdown" not in cause:
        reason = (
            f"{spare.id} ended right after launch ({cause}); "
            "if its volumes use a KMS key of yours, add that to the stack's KmsKeyArns"
        )
        return replace(ledger, denied=Failure(since=pool.now, tried_at=pool.now, reason=reason))
    key = backoff.offering(spare.market, spare.instance_type, spare.zone)
    return replace(ledger, strikes=backoff.strike(ledger.strikes, key, backoff.SOLD_OUT, pool.now))


def _rematch_spares(pool: Pool) -> PoolState:
    """An instance bought for a need that has passed is the quickest answer to a new notice."""
    idle = [
        spare
        for spare in pool.waiting
        if not pool.moving(spare.replaces)
        and not (spare.replaces in pool.members and pool.doomed(spare.replaces))
        and spare.replaces not in pool.ledger.removed
    ]
    matched = {}
    for old in (pool.members[departure.instance_id] for departure in unanswered(pool)):
        fitting = (spare for spare in idle if spare.zone == old.zone or old.id not in pool.roster.pinned)
        if spare := next(fitting, None):
            idle.remove(spare)
            matched[spare.id] = replace(spare, replaces=old.id)
    return replace(pool.ledger, spares=pool.ledger.spares | matched)


def _forget_the_past(pool: Pool) -> PoolState:
    ledger, listed = pool.ledger, pool.group.members
    if pool.group.deleting:  # there is nothing left to put back
        ledger = replace(ledger, loan=None, ceiling=None, paused=())

    def awaited(spare: Replacement) -> bool:
        if spare.attached_at is None:
            return True
        if spare.id not in listed or not pool.managed:
            return pool.managed and spare.id in pool.members
        return not spare.ready and pool.now < spare.attached_at + UNWATCHED_SECONDS

    def unfinished(id: str, move: Move) -> bool:
        instance = pool.instances.get(id)
        if id in pool.departures or id in pool.members:
            return True
        outside = move.cause is Cause.SURPLUS and id not in ledger.removed
        return outside and (not instance.ending if instance else pool.now < move.started_at + LAG_SECONDS)

    return replace(
        ledger,
        spares={id: spare for id, spare in ledger.spares.items() if awaited(spare)},
        moves={id: move for id, move in ledger.moves.items() if unfinished(id, move)},
        replaced={
            old: new
            for old, new in ledger.replaced.items()
            if old in ledger.moves or pool.doomed(old) or (old in pool.departures and old not in pool.members)
        },
        removed={
            id: at
            for id, at in ledger.removed.items()
            # One that still counts long after was put back by someone.
            if (pool.now < at + LAG_SECONDS if id in listed and listed[id].counts else id in pool.departures)
        },
        whole_at=ledger.wrote_at if len(pool.members) >= pool.size else ledger.whole_at,
        resumed={process: at for process, at in ledger.resumed.items() if pool.now < at + DOUBT_SECONDS},
        failure=ledger.failure if pool.acting and (pool.deficit > 0 or ledger.purchases) else None,
    )
