"""What would be stranded in a pool if spotkeeper stopped now."""

from spotkeeper.capacity.model.pool import Pool


def leftovers(pool: Pool) -> list[str]:
    """In words. A shortage, or a node queued for maintenance, is the group's own and is not listed."""
    ledger = pool.ledger
    begun = (
        id for id, departure in pool.departures.items() if departure.wants_drain or departure.cordoned_at
    )
    found = [f"{id} is still leaving" for id in sorted({*begun, *ledger.moves})]
    found += [f"{spare.id} is bought and in no group" for spare in pool.waiting]
    found += [f"its {process} process is suspended" for process in ledger.paused]
    changes = (
        (ledger.purchases, "a launch has no answer yet"),
        (ledger.loan, "its desired capacity is not back at its owner's value"),
        (ledger.ceiling, "its maximum is raised"),
    )
    return [f"{pool.name}: {each}" for each in (*found, *(words for made, words in changes if made))]
