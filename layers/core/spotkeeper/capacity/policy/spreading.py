"""With headroom, spot is spread over types and zones, so that little room covers the loss of any one.

Purchases go to the emptiest offerings, and none past its limit. Moves undo what the group, or a shortage,
has gathered in one. model/headroom.py has the arithmetic, and headroom.py buys the room.
"""

from collections import Counter
from collections.abc import Sequence

from spotkeeper.capacity.model.headroom import Headroom, two_largest
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import backoff
from spotkeeper.capacity.policy.sizing import declared_size
from spotkeeper.settings import AUTO
from spotkeeper.values import Market, Offering

Choice = tuple[int, str]  # an index into the pool's `options`, and a zone


class OfferingCounts:
    """The spot nodes in each offering, as a round of purchases is planned."""

    def __init__(self, pool: Pool, room: Headroom, purchases: int) -> None:
        self._room, self._leaving = room, pool.offerings - pool.offerings_after_moves
        self._pool, self._counts, self._left = pool, pool.offerings_after_moves.copy(), purchases

    def emptiest(
        self, choices: Sequence[Choice], *, moving: bool, urgent: bool, away_from: Offering | None
    ) -> tuple[Choice, ...]:
        """Of one zone, for EC2 to pick from. Some are left for the purchases that follow."""
        limited = self._pool.settings.on_demand_fallback or not (urgent or moving)
        # A move that counted on another's launch would have to be undone if that one failed.
        sure = self._pool.offerings_after_moves if moving else self._counts
        largest, second = two_largest(sure)
        held = {}
        for choice in choices:
            nodes = self._counts[target := self._offering(choice)]
            leaving = self._leaving[target] * moving
            limit = self._room.limit_beside(second if sure[target] == largest else largest)
            relieves = not away_from or (nodes < self._counts[away_from] and not leaving)
            if relieves and not (limited and nodes + leaving >= limit):
                held[choice] = nodes
        least = min(held.values(), default=0)
        level = [choice for choice in held if held[choice] == least]
        share = max(1, len(level) // self._left)
        return tuple(choice for choice in level if choice[1] == level[0][1])[:share]

    def bought(self, choices: Sequence[Choice]) -> None:
        """One purchase is planned. Any of its spot choices may get the node."""
        self._counts.update({*map(self._offering, choices)})
        self._left -= 1

    def _offering(self, choice: Choice) -> Offering:
        """A request by attributes names no type, so it may get the zone's most common one."""
        index, zone = choice
        named = Offering(self._pool.options[index].instance_type, zone)
        if named.instance_type:
            return named
        return next((each for each, _ in self._counts.most_common() if each.zone == zone), named)


def crowded(pool: Pool) -> Offering | None:
    """The largest offering, if less room would do with one of its nodes elsewhere."""
    room, counts = pool.headroom, pool.offerings_after_moves
    if room is None or not counts:
        return None
    [(offering, nodes)] = counts.most_common(1)
    enough = 1 if room.setting == AUTO else room.setting
    return offering if nodes > enough or over_limit(pool, offering, nodes) else None


def over_limit(pool: Pool, offering: Offering, nodes: int) -> bool:
    """Whether an offering with so many nodes must give one up even to on-demand."""
    room = pool.headroom
    if room is None or not pool.settings.on_demand_fallback:
        return False
    if room.auto and room.size is not None:
        return nodes > room.limit and room.total - nodes < room.size
    alone = pool.offerings_after_moves.keys() <= {offering}
    return nodes > (room.limit_beside(0) if alone else room.limit)


def likeliest_first(pool: Pool, ids: Sequence[str]) -> list[str]:
    """Where zones must stay even, a node returns to spot in its own. So the zones take turns."""
    records, types = pool.state.backoffs, [option.instance_type for option in pool.options]

    def out_until(zone: str) -> float:
        found = (records.get(backoff.offering(Market.SPOT, name, zone)) for name in types)
        return min((each.until if each else 0 for each in found), default=0)

    zones = {zone: out_until(zone) for zone in pool.zone_counts}
    return sorted(ids, key=lambda id: (pool.state.refusals(id), zones[pool.members[id].zone]))


def is_sized(pool: Pool) -> bool:
    """Whether other moves need not wait for the size. A lead that cannot be drained must not hold them up."""
    room, excess = pool.headroom, pool.size - declared_size(pool)
    if room is None or not room.auto or room.size is None or excess <= 0:
        return not excess
    return room.total - room.size <= min(room.size, two_largest(pool.offerings)[0])


def may_shrink_by(pool: Pool, instance_id: str, leaving: Sequence[str]) -> bool:
    """Whether the largest offering is as well covered without this member as the declared size has it."""
    room = pool.headroom
    if room is None or not room.auto or room.confined:
        return True
    gone = [*leaving, instance_id]
    counts = pool.offerings - Counter(filter(None, map(pool.offering_of, gone)))
    size = room.size or 0
    return room.total - len(gone) >= min(size + two_largest(counts)[0], 2 * size, room.most)


def least_on_demand(pool: Pool) -> int:
    """What its offerings cannot hold, were spot to be had in them all. A covered pool has enough."""
    room = pool.headroom
    if room is None or not pool.settings.on_demand_fallback:
        return 0
    rest = max(0, room.total - room.offerings * room.limit)
    due = any(over_limit(pool, *each) for each in pool.offerings_after_moves.items())
    return rest if due or pool.state.moves else min(rest, pool.on_demand)


def uncovered(pool: Pool) -> Offering | None:
    """The largest offering, if less room lies outside it than was asked for."""
    room = pool.headroom
    if room is None or not pool.offerings_after_moves:
        return None
    [(offering, nodes)] = pool.offerings_after_moves.most_common(1)
    short = room.total - nodes < room.size if room.auto and room.size is not None else nodes > room.limit
    return offering if short else None


def least_in_twin(pool: Pool, moving: int) -> int:
    """A node group launches where it likes, so the twin gives back only what would fit in any offering.

    With its largest offering full, a launch may still land in an emptier zone. One is tried now and then.
    """
    room, counts = pool.headroom, pool.offerings_after_moves
    if room is None or not pool.settings.on_demand_fallback:
        return 0
    free = room.limit - two_largest(counts)[0]
    if free == 0 and not moving and not pool.backs_off(backoff.CROWDED):
        free = any(pool.zone_counts[zone] < room.limit for zone in pool.zones)
    needed = min(room.total, pool.group.max_size) - room.limit
    most = min(needed, room.size) if room.auto and room.size is not None else needed
    return max(0, min(pool.carried + moving - free, most))
