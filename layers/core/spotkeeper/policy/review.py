"""Bringing the ledger up to date with what has happened to the instances that it names."""

from dataclasses import replace

from spotkeeper.model.base import Market
from spotkeeper.model.departures import Cause
from spotkeeper.model.ledger import Failure, Ledger, Move, Spare
from spotkeeper.policy import damping
from spotkeeper.policy.census import DOUBT_SECONDS, LAG_SECONDS, Pool
from spotkeeper.policy.loans import account
from spotkeeper.policy.needs import unanswered

LAUNCH_SECONDS = 300  # an instance that is not running by now never will be
UNWATCHED_SECONDS = 3600  # how long a replacement is awaited in a cluster that we cannot see


def review(pool: Pool) -> Ledger:
    for step in (account, _strike_interrupted, _drop_lost_spares, _rematch_spares, _forget_the_past):
        if (ledger := step(pool)) != pool.ledger:
            pool = replace(pool, ledger=ledger)
    return pool.ledger


def discard(ledger: Ledger, spare_id: str, now: float) -> Ledger:
    """It may have taken pods by now, so it leaves as any node does: by a drain."""
    return ledger.but(
        spares={id: spare for id, spare in ledger.spares.items() if id != spare_id},
        moves=ledger.moves | {spare_id: Move(cause=Cause.SURPLUS, started_at=now)},
    )


def _strike_interrupted(pool: Pool) -> Ledger:
    strikes = pool.ledger.strikes
    warned = [id for id, d in pool.departures.items() if d.cause in (Cause.SPOT, Cause.REBALANCE)]
    for id in set(warned) - set(pool.ledger.struck):
        if known := pool.instances.get(id) or pool.group.members.get(id):
            key = damping.offering(Market.SPOT, known.instance_type, known.zone)
            strikes = damping.strike(strikes, key, damping.INTERRUPTED, pool.now)
    return pool.ledger.but(strikes=strikes, struck=tuple(sorted(warned)))


def _drop_lost_spares(pool: Pool) -> Ledger:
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


def _after_loss(pool: Pool, ledger: Ledger, spare: Spare) -> Ledger:
    ledger = ledger.but(spares={id: other for id, other in ledger.spares.items() if id != spare.id})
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
        return ledger.but(denied=Failure(since=pool.now, tried_at=pool.now, reason=reason))
    key = damping.offering(spare.market, spare.instance_type, spare.zone)
    return ledger.but(strikes=damping.strike(ledger.strikes, key, damping.SOLD_OUT, pool.now))


def _rematch_spares(pool: Pool) -> Ledger:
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
            matched[spare.id] = spare.but(replaces=old.id)
    return pool.ledger.but(spares=pool.ledger.spares | matched)


def _forget_the_past(pool: Pool) -> Ledger:
    ledger, listed = pool.ledger, pool.group.members
    if pool.group.deleting:  # there is nothing left to put back
        ledger = ledger.but(loan=None, ceiling=None, paused=())

    def awaited(spare: Spare) -> bool:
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

    return ledger.but(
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
