"""Voluntary moves. Only reconcile makes them, since each step turns on what the cluster shows."""

from dataclasses import replace
from functools import partial
from itertools import islice

from spotkeeper.capacity import buying, shortage, swapping
from spotkeeper.capacity.hooks import Traffic
from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import DesiredOverride, Move
from spotkeeper.capacity.policy import backoff, moves, needs, overrides, swap
from spotkeeper.capacity.providers import groups, instances
from spotkeeper.capacity.reconciler import Step, Tending
from spotkeeper.drain import run
from spotkeeper.drain.api import marks
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.nodes import inventory
from spotkeeper.nodes.access import enter
from spotkeeper.telemetry import log

CHECKED_A_PASS = 20  # nodes whose pods are examined
CLUSTER_SECONDS = 3  # a silent cluster must not keep a notice waiting


def move_steps() -> list[Step]:
    return [
        resize,
        complete_launch_hooks,
        watch_replacements,
        give_up_moves,
        start_drains,
        Removals(),
        give_back,
        start_moves,
    ]


def _api(pool: Pool) -> Api:
    return enter(pool.cluster).within(CLUSTER_SECONDS)


def resize(tending: Tending) -> None:
    """Grow to the declared size, or let go of capacity that was never launched. Nodes leave by a drain."""
    pool, size = tending.pool, moves.declared_size(tending.pool)
    if not pool.acting or pool.problems or pool.ledger.loan or pool.ledger.ceiling or not pool.settled:
        return
    unlaunched = min(pool.size - size, pool.size - len(pool.members) - len(pool.coming))
    if size > pool.size:
        tending.save(replace(pool.ledger, wrote_at=pool.now))
        groups.set_desired(pool.name, size)
        log.info("resized", pool=pool.name, desired=size)
    elif unlaunched > 0 and not pool.group.weighted:
        tending.save(replace(pool.ledger, loan=DesiredOverride(base=pool.size - unlaunched, owed=unlaunched)))


def complete_launch_hooks(tending: Tending) -> None:
    pool = tending.pool
    found = inventory.nodes_of(_api(pool), pool.held_at_launch) if pool.held_at_launch else {}
    for id in (id for id, node in found.items() if nodes.is_ready(node)):
        for hook in (hook for hook in pool.launchpad.hooks if hook.awaits_node):
            groups.complete_hook(pool.name, hook.name, id)


def watch_replacements(tending: Tending) -> None:
    pool = tending.pool
    awaited = {
        id: spare for id, spare in pool.ledger.spares.items() if not spare.ready or spare in pool.waiting
    }
    if not awaited:
        return
    api = _api(pool)
    found = inventory.nodes_of(api, awaited)
    for id, node in found.items():
        with nodes.unless_deleted():
            inventory.label(api, node, awaited[id].market)
    seen = {id: replace(spare, ready=inventory.takes_pods(found.get(id))) for id, spare in awaited.items()}
    tending.save(replace(pool.ledger, spares=pool.ledger.spares | seen))
    for id in moves.never_joined(tending.pool):
        reason = f"the replacement was not Ready after {moves.JOIN_SECONDS // 60} minutes, and is terminated"
        _begin(tending, id, Move(cause=Cause.NEVER_JOINED, started_at=pool.now))
        shortage.count_failure(tending, id, reason)


def give_up_moves(tending: Tending) -> None:
    for id, move in tending.ledger.moves.items():
        pool = tending.pool
        if (why := moves.failure_of(pool, id)) or moves.is_needless(pool, id, move):
            log.warning("move_undone", pool=pool.name, instance_id=id, reason=why or "it is no longer needed")
            tending.save(moves.given_up(pool, id, why))
    for id, departure in tending.pool.departures.items():
        waits_its_turn = id not in tending.ledger.moves and departure.cause in moves.QUEUED
        tries_again = departure.refused and id in tending.ledger.moves
        if departure.drain_at and not departure.forced and (waits_its_turn or tries_again):
            unstarted = dict.fromkeys(("drain_at", "cordoned_at", "unrouted_at", "drained_at"))
            tending.amend(id, refused="", **unstarted)


def start_drains(tending: Tending) -> None:
    pool = tending.pool
    due = {id: move for id, move in pool.ledger.moves.items() if moves.may_drain(pool, id, move)}
    for id, move in due.items():
        new = Departure(
            instance_id=id, pool=pool.name, cluster=pool.cluster, cause=move.cause, noticed_at=pool.now
        )
        tending.note(tending.context.table.amend(pool.name, id, partial(_go_ahead, new))[1])
    if due:
        tending.context.wake_drain(pool.cluster)


def _go_ahead(new: Departure, known: Departure | None) -> Departure:
    if known and (known.forced or known.cause is new.cause):
        return replace(known, drain_at=new.noticed_at)
    return replace(new, drain_at=new.noticed_at, window=known and known.window)


class Removals:
    """Terminates the nodes that moves have emptied, each by name."""

    def __init__(self) -> None:
        self._traffic = Traffic()

    def __call__(self, tending: Tending) -> None:
        emptied = self._emptied(tending.pool)
        if not emptied:
            return
        swapping.swap_members(tending, emptied)
        for id in emptied:
            pool, move = tending.pool, tending.ledger.moves.get(id)
            if move is None or id in pool.ledger.removed or not pool.current:
                continue
            if id not in pool.group.members:
                instances.terminate(id)
            elif not moves.may_remove_alone(pool, id, move):
                continue
            else:
                shrinks = move.cause in moves.SHRINKING
                upsets = swap.zone_spread(pool, leaving=[id]) > max(1, swap.zone_spread(pool))
                if shrinks and upsets and not pool.group.eks_managed:
                    swapping.pause(tending, "AZRebalance")
                groups.terminate(id, decrement=shrinks)
            tending.save(overrides.after_removal(tending.ledger, [id], False, tending.context.clock.now()))

    def _emptied(self, pool: Pool) -> list[str]:
        drained = {
            id: departure
            for id, departure in pool.departures.items()
            if departure.drained_at and not departure.forced and not departure.refused
            if id in pool.ledger.moves and id not in pool.ledger.removed
        }
        if not drained:
            return []
        # The record may be old: someone can have uncordoned the node, and pods can have come back.
        api = _api(pool)
        found = inventory.nodes_of(api, drained)
        return [
            id
            for id, departure in drained.items()
            if id not in found
            or (marks.request_of(found[id]) and run.is_empty(api, nodes.name_of(found[id])))
            if not self._traffic.lingers(pool, departure)
        ]


def give_back(tending: Tending) -> None:
    """Shed what a loan left over, and return the fallback group's nodes once our own take pods."""
    pool = tending.pool
    newest = [spare.id for spare in reversed(pool.ledger.spares.values())]
    choices = sorted(moves.candidates(pool), key=lambda id: id not in newest)
    if pool.managed and overrides.surplus(pool):
        for id in islice((id for id in choices if not _barred(pool, id)), CHECKED_A_PASS):
            if _begin_if_free(tending, id, Move(cause=Cause.SURPLUS, started_at=pool.now)):
                break
    if pool.ledger.lending and (fallback := shortage.review_lending(tending)):
        found = inventory.nodes_of(_api(pool), pool.staying)
        if all(inventory.takes_pods(found.get(id)) for id in pool.staying):
            shortage.return_a_node(tending, fallback)


def _barred(pool: Pool, instance_id: str) -> bool:
    return backoff.barred(pool.ledger.strikes, moves.node_key(instance_id), pool.now)


def start_moves(tending: Tending) -> None:
    for checked in range(CHECKED_A_PASS):
        pool = tending.pool
        wanted = None if moves.hindrance(pool) or not pool.acting else next(moves.wanted_moves(pool), None)
        if wanted is None or (checked == 0 and groups.is_refreshing(pool.name)):
            break
        _begin_if_free(tending, *wanted)
    if any(not need.urgent for need in needs.needs(tending.pool)):
        buying.buy(tending)


def _begin_if_free(tending: Tending, instance_id: str, move: Move) -> bool:
    """Nothing is bought for a node whose pods would forbid its drain."""
    pool, api = tending.pool, _api(tending.pool)
    node = inventory.nodes_of(api, [instance_id]).get(instance_id)
    if node:
        obstacles = run.blockers(api, nodes.name_of(node))
    else:  # it may be about to join; and if no member has a Node, we may be looking at the wrong cluster
        obstacles = [] if move.cause in (Cause.SURPLUS, Cause.MAINTENANCE) else ["it has no Node"]
    if not obstacles:
        _begin(tending, instance_id, move)
        return True
    log.info("move_blocked", pool=pool.name, instance_id=instance_id, reason=obstacles[0])
    strikes = backoff.strike(pool.ledger.strikes, moves.node_key(instance_id), backoff.SOLD_OUT, pool.now)
    tending.save(
        replace(pool.ledger, strikes=strikes, held_back=f"{instance_id} was not moved: {obstacles[0]}")
    )
    return False


def _begin(tending: Tending, instance_id: str, move: Move) -> None:
    tending.save(replace(tending.ledger, moves=tending.ledger.moves | {instance_id: move}, held_back=""))
    log.info("move_started", pool=tending.name, instance_id=instance_id, cause=move.cause, market=move.market)
