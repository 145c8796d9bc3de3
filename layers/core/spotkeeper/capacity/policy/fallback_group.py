"""A pool's side of its twin or fallback group: how many nodes it claims there. lending.py is the other side.

    claimed = carried + those that stand in for what its own group lacks + those that a move waits for

A carried node is part of the pool's size that its own group does not ask for. One is made when that group is
lowered while a node stands in: by an autoscaler that gives up on failed launches, or by our move to the twin.
It returns to spot by a raise of the group, which makes it a stand-in again until the new node takes pods.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from spotkeeper.capacity.model.actions import Report, SetDesired, Visit
from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.plan import AT_ONCE, DONE, Plan, later
from spotkeeper.capacity.model.pool import LAG_SECONDS, Pool
from spotkeeper.capacity.model.questions import (
    Blockers,
    Fallback,
    FallbackGroup,
    Instances,
    Needed,
    Nodes,
    Refreshing,
    RoomIsSpokenFor,
)
from spotkeeper.capacity.model.ratio import most_moves
from spotkeeper.capacity.model.state import FallbackGrant, FallbackRequest, PoolState
from spotkeeper.capacity.policy import (
    backoff,
    blocked,
    fitness,
    lending,
    next_moves,
    on_demand,
    twin_share,
    under_way,
)
from spotkeeper.capacity.policy.observe import observe


def find(pool: Pool) -> FallbackGroup:
    """The group that the pool has nodes in, or else the one that it names."""
    claim = pool.state.fallback_nodes
    return pool.ask(Fallback(about=(claim.group if claim else pool.settings.stand_in,)))


def loan_of(pool: Pool, found: FallbackGroup) -> FallbackGrant | None:
    """None until the group has answered the pool's latest claim."""
    claim, books = pool.state.fallback_nodes, found.state.lending
    loan = books.loans.get(pool.name) if books else None
    return loan if claim and loan and loan.claimed_at == claim.at else None


def track_claim(pool: Pool) -> Plan:
    state, claim = pool.state, pool.state.fallback_nodes
    if claim is None:
        return _pair_up(pool) if pool.twinned and pool.acting else DONE
    dropped = Plan(state=replace(state, fallback_nodes=None))
    # An apply may have removed either tag, so the claim stands until reconcile forgets one of the two.
    if not pool.managed:
        return dropped if pool.group.deleting else DONE
    found = find(pool)
    if found.group is None or not found.group.managed:
        asleep = found.group and not found.group.deleting and found.state.lending
        return later(f"{claim.group} has lost its tag") if asleep else dropped
    if found.behind or loan_of(pool, found) is None:
        return _visit(claim)
    return plan if (plan := _take_answer(pool)).acts else later(f"it has nodes in {claim.group}")


def send_claim(pool: Pool) -> Plan:
    """One that was made in this pass."""
    claim = pool.state.fallback_nodes
    return _visit(claim) if claim and claim.at >= pool.now and not loan_of(pool, find(pool)) else DONE


def _visit(claim: FallbackRequest) -> Plan:
    return Plan(actions=[Visit(pool=claim.group, steps=(observe, lending.answer_claims), then=_take_answer)])


def _take_answer(pool: Pool) -> Plan:
    found, claim = find(pool), pool.state.fallback_nodes
    if claim is None or (loan := loan_of(pool, found)) is None:
        return DONE
    return DONE if (state := _tracked(pool, claim, loan, found)) == pool.state else Plan(state=state)


def _pair_up(pool: Pool) -> Plan:
    found = find(pool)
    if fitness.unfit(pool, found):
        return later("its twin cannot be used")
    return Plan(state=claiming(pool, found, 0), again_in=AT_ONCE)


def _tracked(pool: Pool, claim: FallbackRequest, loan: FallbackGrant, found: FallbackGroup) -> PoolState:
    """With what others have done to either group's size."""
    state, size = pool.state, pool.size if claim.size is None else claim.size
    carried = max(0, min(claim.carried + loan.wanted - claim.nodes, loan.wanted))
    least = found.group.min_size if found.group else 0
    most = found.group.max_size if found.group and not fitness.unfit(pool, found) else 0
    claim = replace(
        claim, nodes=loan.wanted, carried=carried, size=size, granted=loan.nodes, most=most, least=least
    )
    awaited = claim.raised_at is not None and pool.size < size and pool.now < claim.raised_at + LAG_SECONDS
    if pool.current and not awaited:
        kept = _newly_carried(pool, claim, found)
        if carried + kept > claim.nodes:  # one that it had given back, and that has not gone yet
            claim = replace(claim, nodes=carried + kept, at=_after(claim, pool))
        if kept and not any(move.cause is Cause.RATIO for move in state.moves.values()):
            state = on_demand.after_fallback(pool)
        claim = replace(claim, carried=carried + kept, size=pool.size, raised_at=None)
    named = found.group is not None and found.group.is_named(pool.settings.stand_in)
    if claim.twin != (named and pool.twinned):
        claim = replace(claim, twin=not claim.twin, at=_after(claim, pool))
    over = not (claim.twin or claim.nodes or loan.nodes) and loan.claimed_at == claim.at
    return replace(state, fallback_nodes=None if over else claim)


def _newly_carried(pool: Pool, claim: FallbackRequest, found: FallbackGroup) -> int:
    """Within a bound, since one program may keep raising what another keeps lowering."""
    gone = Counter(move.cause for id, move in pool.state.moves.items() if id not in pool.members)
    lowered, moved = _in_nodes(pool, found, (claim.size or 0) - pool.size), gone[Cause.RATIO]
    lowered = max(lowered - gone[Cause.SIZE], min(lowered, moved))  # nothing stands in for what we shed
    standing = max(0, claim.granted - claim.carried)  # one that was only asked for stands in for nothing
    if lowered > standing and (not pool.size or pool.size < len(pool.group.members)):
        return 0  # an autoscaler takes back only what did not launch, so this is a scale-down
    # A node that was claimed for a move is the move's, whatever the pool has lost since.
    idle = max(standing - _in_nodes(pool, found, pool.deficit), min(standing, moved))
    most = _in_nodes(pool, found, pool.group.max_size - pool.size) + twin_share.twin_target(pool) * claim.twin
    return max(0, min(lowered, idle, most - claim.carried))


def claiming(pool: Pool, found: FallbackGroup, nodes: int) -> PoolState:
    assert found.group is not None
    claim = pool.state.fallback_nodes or FallbackRequest(
        group=found.group.name, size=pool.size, twin=pool.twinned
    )
    claim = replace(claim, nodes=nodes, carried=min(claim.carried, nodes), at=_after(claim, pool))
    return replace(pool.state, fallback_nodes=claim)


def _after(claim: FallbackRequest, pool: Pool) -> float:
    """A claim is known by its time, so no two may have the same."""
    return max(pool.stamp, claim.at + 0.001)


def _in_nodes(pool: Pool, found: FallbackGroup, capacity: int) -> int:
    return max(0, -(-capacity // fitness.weight(pool.group, found)))


def nodes_needed(pool: Pool, found: FallbackGroup, lacking: int) -> int:
    """While the pool's own group lacks so much capacity."""
    claim = pool.state.fallback_nodes
    unseen = max(0, (claim.size or 0) - pool.size) if claim and claim.raised_at else 0
    return pool.carried + _in_nodes(pool, found, lacking + unseen) + len(under_way.to_twin(pool))


def claim_for_moves(pool: Pool) -> Plan:
    if not under_way.to_twin(pool) or not _is_tracked(pool):
        return DONE
    found, claim = find(pool), pool.state.fallback_nodes
    if claim is None or (nodes := nodes_needed(pool, found, pool.deficit)) <= claim.nodes:
        return DONE
    return Plan(state=claiming(pool, found, nodes), why=f"grow {claim.group} by {nodes - claim.nodes}")


def has_room_for_moves(pool: Pool) -> bool:
    """Whether every node that the pool has claimed of its twin takes pods."""
    found, claim = find(pool), pool.state.fallback_nodes
    if claim is None or found.group is None or not _is_tracked(pool):
        return False
    members = (id for id, each in found.group.members.items() if each.counts and id not in found.state.moves)
    ready = sum(node.takes_pods for node in pool.ask(Nodes(about=(*members,))).values())
    return ready >= nodes_needed(pool, found, pool.deficit)


def _is_tracked(pool: Pool) -> bool:
    claim = pool.state.fallback_nodes
    if not (claim and pool.managed and pool.current and claim.size == pool.size):
        return False
    found = find(pool)
    return bool(found.group and found.group.managed and loan_of(pool, found))


def shed_carried(pool: Pool) -> Plan:
    """Carried nodes that the pool is too large by go as they are, with no launch in their place."""
    claim, wanted = pool.state.fallback_nodes, twin_share.carried_surplus(pool)
    if claim is None or wanted <= 0 or not pool.acting or next_moves.hindrance(pool):
        return DONE
    if not _is_tracked(pool) or pool.ask(Refreshing()):
        return DONE
    free, news = _free_to_go(pool, found := find(pool), wanted)
    if news.acts or (nodes := min(wanted, len(free) - max(0, claim.granted - claim.nodes))) <= 0:
        return news
    state = replace(pool.state, fallback_nodes=replace(claim, carried=claim.carried - nodes))
    return _fewer(replace(pool, state=state), found, claim.nodes - nodes)


def give_back(pool: Pool) -> Plan:
    """Ask for fewer nodes once the pool's own take pods, and make room on spot for those that are carried."""
    claim = pool.state.fallback_nodes
    if claim is None or not claim.nodes or pool.has_notice or not _is_tracked(pool):
        return DONE
    found = find(pool)
    spare = claim.nodes - nodes_needed(pool, found, pool.deficit)
    if (spare <= 0 and _too_many(pool, claim) <= 0) or pool.backs_off(backoff.SPOT, backoff.SPOT_OUT):
        return DONE
    nodes = pool.ask(Nodes(about=(*pool.staying,)))
    serving = sum(each.weight for id, each in pool.staying.items() if id in nodes and nodes[id].takes_pods)
    if (spare := claim.nodes - nodes_needed(pool, found, pool.size - serving)) > 0:
        unlaunched = max(0, claim.nodes - claim.granted) + found.unlaunched
        if unlaunched:
            return Plan(state=claiming(pool, found, claim.nodes - min(spare, unlaunched)))
    elif claim.granted > claim.nodes or serving < pool.size or next_moves.hindrance(pool):
        return DONE
    free, news = _free_to_go(pool, found, spare if spare > 0 else most_moves(pool.whole_size))
    if news.acts or len(free) <= claim.granted - claim.nodes or not free:
        return news
    if spare > 0:
        return _fewer(pool, found, claim.nodes - min(spare, len(free)))
    # Nothing need be bought for a borrowed node whose pods have room elsewhere.
    if not claim.twin and len(pool.ask(Needed(about=(*free,)))) < len(free):
        if pool.ask(RoomIsSpokenFor()):
            return later("another pool may need the room that there is")
        fewer = replace(claim, carried=claim.carried - 1)
        return _fewer(replace(pool, state=replace(pool.state, fallback_nodes=fewer)), found, claim.nodes - 1)
    return _make_room_on_spot(pool, claim, found, min(len(free), _too_many(pool, claim)))


def _too_many(pool: Pool, claim: FallbackRequest) -> int:
    return min(twin_share.twin_excess(pool), claim.carried - claim.least) if claim.twin else claim.carried


def _fewer(pool: Pool, found: FallbackGroup, nodes: int) -> Plan:
    assert found.group is not None
    told = Report(message="returning_to_spot", fields={"fallback_group": found.group.name, "nodes": nodes})
    return Plan(state=claiming(pool, found, nodes), actions=[told])


def _make_room_on_spot(pool: Pool, claim: FallbackRequest, found: FallbackGroup, most: int) -> Plan:
    weight = fitness.weight(pool.group, found)
    nodes = min(most, most_moves(pool.whole_size), (pool.group.max_size - pool.size) // weight)
    if nodes <= 0 or not pool.acting or pool.state.desired_override or pool.ask(Refreshing()):
        return DONE
    size = pool.size + nodes * weight
    raised = replace(claim, carried=claim.carried - nodes, size=size, raised_at=pool.stamp)
    return Plan(
        state=replace(pool.state, fallback_nodes=raised, wrote_at=pool.stamp),
        actions=[
            SetDesired(size=size, refused=pool.state),
            Report(message="resized", fields={"desired": size}),
        ],
        why=f"launch {nodes} on spot in place of nodes of {claim.group}",
    )


def _free_to_go(pool: Pool, found: FallbackGroup, wanted: int) -> tuple[Sequence[str], Plan]:
    """Nodes of the fallback group that may be drained, and a plan that records what blocks the others.

    It is this pool that pays for them.
    """
    members = found.group.members if found.group else {}
    serving = [id for id, member in members.items() if member.lifecycle == "InService"]
    state, cause = _with_refusals(pool, found.state, serving), Cause.FALLBACK_OVER
    sides = (replace(pool, state=state), replace(pool, state=found.state))
    open_to = [id for id in serving if not any(next_moves.is_held_back(each, id, cause) for each in sides)]
    chosen = dict.fromkeys(open_to[: min(blocked.CHECKED_A_PASS, 2 * wanted + 2)], cause)
    if (examined := blocked.examine(pool, chosen, Blockers) if chosen else {}) is None:
        return [], later("more nodes are to be examined")
    if held := [id for id, reasons in examined.items() if reasons]:
        entries = {
            id: replace(blocked.entry(pool, id, cause, instance), reasons=(*examined[id],))
            for id, instance in pool.ask(Instances(about=(*held,))).items()
        }
        state = blocked.noting(state, entries)
    news = Plan(state=state, actions=blocked.news(pool.state, state), again_in=AT_ONCE)
    return [id for id in examined if id not in held], DONE if state == pool.state else news


def _with_refusals(pool: Pool, theirs: PoolState, serving: Sequence[str]) -> PoolState:
    """The fallback group's reconciler knows which drains were refused."""
    kept = {
        id: each
        for id, each in pool.state.blocked.items()
        if each.cause is not Cause.FALLBACK_OVER or id in serving or id in pool.members
    }
    refused = {
        id: each
        for id, each in theirs.blocked.items()
        if id in serving and id not in kept and each.refused and each.cause is Cause.FALLBACK_OVER
    }
    return blocked.noting(replace(pool.state, blocked=kept), refused)
