"""Spending is bounded: launches that give no lasting node back off, and a pool grows only so far."""

from collections.abc import Iterator, Sequence

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.plan import DONE, Action, Plan
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import Instances, Nodes
from spotkeeper.capacity.policy import backoff, fallback_group, shortage
from spotkeeper.capacity.policy.backoff import LAUNCHES
from spotkeeper.capacity.policy.moves import JOIN_SECONDS
from spotkeeper.capacity.policy.placement import WantedNode
from spotkeeper.names import PURCHASE_TAG

YOUNG_SECONDS = 600
# One machine may simply be faulty, so the first failure holds nothing back for long.
FAILED_LAUNCH = backoff.Curve(first=2, longest=1800, growth=8)
_COUNTED = backoff.Curve(first=1, longest=1)  # its record is kept for longer than any that it stands for


def note_failed_launches(pool: Pool) -> Plan:
    """Before `observe`, which forgets a replacement that has ended."""
    state, actions = pool.state, list[Action]()
    for id, replaces, what in _failed(pool) if pool.acting else ():
        if (key := f"{LAUNCHES}/{id}") in state.backoffs:
            continue
        state = backoff.extend(state, key, _COUNTED, pool.now)
        state = backoff.extend(state, LAUNCHES, FAILED_LAUNCH, pool.now)
        state = backoff.extend(state, backoff.MOVES, backoff.FAILED_MOVE, pool.now)
        actions += shortage.counted_as_failed(pool, replaces, f"the replacement {id} {what}")
    return Plan(state=state, actions=actions, why="count the launches that failed") if actions else DONE


def _failed(pool: Pool) -> Iterator[tuple[str, str, str]]:
    """Each with the instance that it was bought for, or itself, and what became of it."""
    for id, instance in pool.instances.items():
        new, departure = pool.state.replacements.get(id), pool.departures.get(id)
        taken = (departure and departure.cause is not Cause.DIED) or "Spot" in instance.state_reason
        if taken or id in pool.state.moves or (id in pool.state.removed and not departure):
            continue
        died_at = departure.noticed_at if departure else pool.now
        young = (
            new or (departure and PURCHASE_TAG in instance.tags)
        ) and died_at < instance.launched_at + YOUNG_SECONDS
        missed = pool.deficit > 0 or id in pool.answered or (new and new.attached_at is None)  # no scale-down
        if young and not instance.alive and missed:
            yield id, new.replaces if new else id, f"ended soon after its launch ({instance.state_reason})"
        elif new and not new.ready and new.attached_at is None and pool.now > new.bought_at + JOIN_SECONDS:
            yield id, new.replaces, f"was not Ready after {JOIN_SECONDS // 60} minutes"


def note_failed_stand_ins(pool: Pool) -> Plan:
    state, claim, actions = pool.state, pool.state.fallback_nodes, list[Action]()
    if not (claim and claim.granted and state.failure and pool.now > state.failure.since + JOIN_SECONDS):
        return DONE
    found = fallback_group.find(pool)
    own = found.state.lending.own if found.state.lending else ()
    members = found.group.members if found.group else {}
    lent = [id for id in members if members[id].counts and id not in own]
    nodes = pool.ask(Nodes(about=(*lent,)))
    absent = [id for id in lent if not (id in nodes and nodes[id].ready)]
    for id, instance in pool.ask(Instances(about=(*absent,))).items() if absent else ():
        if (
            pool.now > instance.launched_at + JOIN_SECONDS
            and (key := f"{LAUNCHES}/{id}") not in state.backoffs
        ):
            state = backoff.extend(state, key, _COUNTED, pool.now)
            why = f"{id} of {claim.group} was not Ready after {JOIN_SECONDS // 60} minutes"
            actions += shortage.counted_as_failed(pool, id, why)
    return Plan(state=state, actions=actions, why="count the stand-ins that failed") if actions else DONE


def most_nodes(pool: Pool) -> int:
    """Those under a notice aside."""
    return 2 * pool.size + 1


def allowed(pool: Pool, wanted: Sequence[WantedNode]) -> tuple[Sequence[WantedNode], str]:
    """Those that may be bought now, and why the others may not."""
    if pool.backs_off(LAUNCHES):
        seconds = pool.state.backoffs[LAUNCHES].until - pool.now
        return [], f"new nodes keep failing, so the next is bought in {seconds:.0f} s"
    return wanted[: _room(pool)], f"the pool has {most_nodes(pool)} nodes, the most for its size"


def _room(pool: Pool) -> int:
    outside = sum(
        id not in pool.members and pool.is_alive(id) and not pool.doomed(id) for id in pool.state.moves
    )
    return max(0, most_nodes(pool) - len(pool.staying) - len(pool.coming) - outside)
