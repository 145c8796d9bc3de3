"""Every step of a pool's plan, in the order of their urgency."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from spotkeeper.capacity.model.plan import AT_ONCE, Action, Plan, Stake, Step
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import Question, Unanswered
from spotkeeper.capacity.policy import (
    blocked,
    desired,
    endings,
    fallback_group,
    headroom,
    hooks,
    launches,
    lending,
    max_size,
    moves,
    notices,
    observe,
    processes,
    protection,
    shortage,
    spending,
    swap,
)

# These need no cluster, so compensate takes them too.
KEEP_WHOLE: Sequence[Step] = (
    notices.record_notices_in_doubt,
    spending.note_failed_launches,
    observe.observe,
    notices.record_missed_notices,
    launches.resend_launches,
    launches.await_wave,
    launches.launch_replacements,
    launches.launch_headroom,
    headroom.make_room,
    swap.leave_to_group,
    swap.swap_members,
    swap.await_deregistration,
    observe.leave_to_owner,
    desired.restore_desired,
    protection.keep_protection,
    processes.resume_processes,
    max_size.restore_max_size,
    lending.lend,
    fallback_group.track_claim,
    shortage.watch_the_group,
    fallback_group.send_claim,
    shortage.await_capacity,
    hooks.limit_deadlines,
    hooks.complete_terminate_hooks,
    hooks.await_hooks,
    notices.record_rest_of_wave,
    swap.note_replacements,
)
ALL: Sequence[Step] = (
    *KEEP_WHOLE,
    endings.terminate_outlived,
    endings.terminate_orphans,
    endings.close_departures,
    desired.resize,
    hooks.complete_launch_hooks,
    moves.watch_replacements,
    spending.note_failed_stand_ins,
    moves.give_up_moves,
    blocked.review_blocked,
    moves.start_drains,
    moves.remove_drained,
    moves.shed_surplus,
    fallback_group.shed_carried,
    fallback_group.give_back,
    moves.start_moves,
    fallback_group.claim_for_moves,
    fallback_group.send_claim,
    launches.launch_for_moves,
    endings.await_departures,
)
# When one of these has work, compensate gives the lease up to reconcile.
PRESSING = (
    endings.terminate_outlived,
    endings.close_departures,
    hooks.complete_launch_hooks,
    moves.remove_drained,
)


def decide(step: Step, pool: Pool, answer: Callable[[Pool, Question[Any]], object]) -> Plan:
    while True:
        try:
            return step(pool)
        except Unanswered as asked:
            pool.answers[asked.question] = answer(pool, asked.question)


def preview(pool: Pool, steps: Sequence[Step] = ALL) -> list[Plan]:
    """What each step would do now, with no call made. One that has a question is taken to have work."""
    plans = []
    for step in steps:
        try:
            plans.append(step(pool))
        except Unanswered:
            plans.append(Plan(actions=[Action()], again_in=AT_ONCE))
    return plans


def is_urgent(pool: Pool, plans: Sequence[Plan]) -> bool:
    return pool.managed and any(plan.stake is Stake.URGENT for plan in plans)


def awaited_starts(pool: Pool, plans: Sequence[Plan]) -> tuple[str, ...]:
    """The pending instances, if the pool has nothing to do until one of them runs."""
    due = [plan for plan in plans if plan.due]
    return due[0].starting if len(due) == 1 and not notices.is_in_wave(pool) else ()


def is_idle(pool: Pool) -> bool:
    return all(not plan.acts and plan.again_in == inf for plan in preview(pool))
