"""The record of the nodes that cannot be moved: why, for how long that stays true, and what it costs.

A node that is on record is passed over, so the search for one that can go always gets further. The record is
checked apart from that search, the oldest entries first. An entry goes when its blockers have, or when its
move is no longer wanted. A count of refused drains stays for as long as its node does.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from spotkeeper.capacity.model.actions import log_of
from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.groups import Instance
from spotkeeper.capacity.model.plan import AT_ONCE, DONE, POLL_SECONDS, Action, Plan, later
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import Blockers, StillBlocked
from spotkeeper.capacity.model.state import Blocked, PoolState
from spotkeeper.capacity.policy import backoff, desired, wanted_moves
from spotkeeper.values import HOURS_A_MONTH, Market, Value, without

CHECKED_A_PASS = 20  # nodes whose pods are examined, of those on record and again of the others
RECHECK_SECONDS = 30
# The record shares an item of 400 KB, which is written at each step.
MOST_NODES, MOST_CHARACTERS, LONGEST_REASON = 500, 40_000, 400
NOT_REPLACED = (Cause.SIZE, Cause.SURPLUS, Cause.FALLBACK_OVER)  # nothing would be paid for in their place

Prices = Mapping[tuple[Market, str, str], float]  # US dollars an hour, by market, type and zone


class BlockedMove(Value):
    instance_id: str
    cause: Cause
    market: Market | None
    instance_type: str
    cost_per_month: float | None  # US dollars that the move would save; None where a price is unknown
    blockers: tuple[str, ...]
    more_blockers: int

    @property
    def cost(self) -> str:
        if self.cost_per_month is None:
            return "its price is unknown"
        return f"costs ${self.cost_per_month:,.2f} a month" if self.cost_per_month else "costs nothing extra"

    @property
    def lines(self) -> tuple[str, ...]:
        return (*self.blockers, *[f"and {self.more_blockers} more"] * bool(self.more_blockers))


def examine(pool: Pool, causes: Mapping[str, Cause], kind: type[Blockers]) -> dict[str, Sequence[str]] | None:
    """Each node's blockers. None once this pass has examined its share."""
    asked_for = tuple(id for id, cause in causes.items() if cause is Cause.MAINTENANCE)
    question = kind(about=tuple(causes), asked_for=asked_for)
    if (
        sum(len(each.about) for each in pool.answers if type(each) is kind and each != question)
        >= CHECKED_A_PASS
    ):
        return None
    found = pool.ask(question)
    # It may be about to join; and if no member has a Node, we may be looking at the wrong cluster.
    needs_node = {id for id in pool.members if causes.get(id) not in (Cause.SURPLUS, Cause.MAINTENANCE)}
    return {id: found.get(id, ["it has no Node"] * (id in needs_node)) for id in causes}


def entry(pool: Pool, id: str, cause: Cause, instance: Instance | None = None) -> Blocked:
    """With no reasons yet. `instance` describes one that is another group's."""
    known = instance or pool.instances.get(id) or pool.group.members.get(id)
    return Blocked(
        cause=cause,
        market=instance.market if instance else pool.market_of(id),
        instance_type=known.instance_type if known else "",
        zone=known.zone if known else "",
        at=pool.now,
        refusals=pool.state.refusals(id),
    )


def noting(state: PoolState, entries: Mapping[str, Blocked]) -> PoolState:
    """With these entries in place of the old, and cut to size."""
    merged = {id: each for id, each in {**state.blocked, **entries}.items() if each.reasons or each.refusals}
    kept = dict([*merged.items()][-MOST_NODES:])
    total = sum(min(len(reason), LONGEST_REASON) for each in kept.values() for reason in each.reasons)
    share = MOST_CHARACTERS // len(kept) if total > MOST_CHARACTERS else MOST_CHARACTERS
    return replace(state, blocked={id: _cut(each, share) for id, each in kept.items()})


def _cut(known: Blocked, characters: int) -> Blocked:
    longest = min(characters, LONGEST_REASON)
    reasons = [each if len(each) <= longest else f"{each[: longest - 3]}..." for each in known.reasons]
    fitting = sum(length <= characters for length in accumulate(map(len, reasons)))
    return replace(known, reasons=tuple(reasons[:fitting]), more=known.more + len(reasons) - fitting)


def after_refusal(pool: Pool, state: PoolState, id: str, why: str) -> PoolState:
    new = entry(pool, id, state.moves[id].cause)
    return noting(state, {id: replace(new, reasons=(why,), refused=True, refusals=new.refusals + 1)})


def news(before: PoolState, after: PoolState) -> list[Action]:
    """A log line for each node whose first blocker is new."""
    old = {id: each.reasons[:1] for id, each in before.blocked.items()}
    return [
        log_of(id, "move_blocked", cause=each.cause, reason="; ".join(each.reasons))
        for id, each in after.blocked.items()
        if each.reasons and each.reasons[:1] != old.get(id)
    ]


def standing(pool: Pool) -> dict[str, Blocked]:
    """The entries that hold up a move that is still wanted, each under the cause that it is wanted for."""
    entries = {id: each for id, each in pool.state.blocked.items() if each.reasons}
    wanted: dict[str, Cause] = {}
    for id, cause in _wanted(pool) if entries else ():
        if id in entries and (id not in wanted or cause is entries[id].cause):
            wanted[id] = cause
    return {id: replace(entries[id], cause=cause) for id, cause in wanted.items()}


def _wanted(pool: Pool) -> Iterator[tuple[str, Cause]]:
    yield from ((id, move.cause) for id, move in pool.state.moves.items() if id not in pool.members)
    if pool.managed and desired.surplus(pool):
        yield from ((id, Cause.SURPLUS) for id in wanted_moves.removable(pool))
    if pool.acting:
        yield from ((id, cause) for cause, id, _, _ in wanted_moves.wishes(pool))
    if (added := pool.state.fallback_nodes) and added.nodes > bool(added.returning):
        others = ((id, each.cause) for id, each in pool.state.blocked.items() if id not in pool.group.members)
        yield from ((id, cause) for id, cause in others if cause is Cause.FALLBACK_OVER)


def review_blocked(pool: Pool) -> Plan:
    state, entries = pool.state, standing(pool)
    counted = {id: each for id, each in state.blocked.items() if each.refusals and id in pool.members}
    if (kept := (counted if pool.managed else {}) | entries) != state.blocked:
        return Plan(state=replace(state, blocked=kept), again_in=AT_ONCE)
    if not entries:
        return DONE
    wait = later("nodes cannot be moved")
    ripe = pool.now - max(RECHECK_SECONDS, POLL_SECONDS * len(entries))
    due = sorted((id for id in entries if entries[id].at <= ripe), key=lambda id: entries[id].at)
    causes = {id: entries[id].cause for id in due[:CHECKED_A_PASS]}
    if not due or pool.has_notice or (found := examine(pool, causes, StillBlocked)) is None:
        return wait
    state = noting(state, {id: _rechecked(entries[id], reasons, pool.now) for id, reasons in found.items()})
    # Trying a surplus again buys nothing, and each hour of waiting is paid for.
    freed = (id for id in found if causes[id] is Cause.SURPLUS and not found[id] and not entries[id].refused)
    state = replace(state, backoffs=without(state.backoffs, *map(backoff.node, freed)))
    return replace(wait, state=state, actions=news(pool.state, state))


def _rechecked(known: Blocked, reasons: Sequence[str], now: float) -> Blocked:
    if known.refused and not reasons:
        return replace(known, at=now)
    return replace(known, at=now, reasons=tuple(reasons), more=0, refused=False)


def report(entries: Mapping[str, Blocked], prices: Prices) -> tuple[BlockedMove, ...]:
    """The dearest first."""
    found = (
        BlockedMove(
            instance_id=id,
            cause=each.cause,
            market=each.market,
            instance_type=each.instance_type,
            cost_per_month=_cost(each, prices),
            blockers=each.reasons,
            more_blockers=each.more,
        )
        for id, each in entries.items()
    )
    return tuple(sorted(found, key=lambda each: (-(each.cost_per_month or 0), each.instance_id)))


def _cost(known: Blocked, prices: Prices) -> float | None:
    to_spot = known.cause is Cause.RATIO and known.market is Market.ON_DEMAND
    if not to_spot and known.cause not in NOT_REPLACED:
        return 0
    paid = prices.get((known.market, known.instance_type, known.zone)) if known.market else None
    instead = prices.get((Market.SPOT, known.instance_type, known.zone)) if to_spot else 0
    return None if paid is None or instead is None else round(max(0, paid - instead) * HOURS_A_MONTH, 2)
