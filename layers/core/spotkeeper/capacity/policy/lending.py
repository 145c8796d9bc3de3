"""A fallback group's side: it lends nodes to the pools that claim them, and shrinks by a drain.

Only the holder of the group's own lease changes its size, so pools that share it cannot miscount each other.

- Its desired capacity is always its owner's part plus the loans. Whoever lowers it ends loans first, and a
  raise by anyone else is the owner's, except in a twin, all of whose nodes are its pool's.
- A raise of ours is sent until a read shows it. It is absolute, so sending it again adds nothing.
"""

from collections.abc import Mapping
from dataclasses import replace

from spotkeeper.capacity.model.actions import Report, SetDesired
from spotkeeper.capacity.model.departures import Milestone
from spotkeeper.capacity.model.overrides import DesiredOverride
from spotkeeper.capacity.model.plan import AT_ONCE, DONE, Plan, later, unfinished
from spotkeeper.capacity.model.pool import SETTLE_SECONDS, Pool
from spotkeeper.capacity.model.questions import FallbackRequests
from spotkeeper.capacity.model.state import FallbackGrant, FallbackGrants, FallbackRequest
from spotkeeper.metrics import Metric

MOST_REMEMBERED = 500  # of the members that it had before its first loan


def lend(pool: Pool) -> Plan:
    """At rest with no loans, nothing is asked: a pool that makes a claim then takes the step itself."""
    at_work = pool.departures or pool.state.moves or pool.state.replacements or pool.state.failure
    return answer_claims(pool) if pool.state.lending or (at_work and pool.ratio.percent == 100) else DONE


def answer_claims(pool: Pool) -> Plan:
    state = pool.state
    if not pool.managed:  # IAM lets us change nothing; the books are kept for when the tag is back
        return Plan(state=replace(state, lending=None)) if state.lending and pool.group.deleting else DONE
    claims = pool.ask(FallbackRequests())
    if not (claims or state.lending):
        return DONE
    if not pool.current or state.desired_override:
        return unfinished("its size is changing", soon=True)
    books = state.lending or FallbackGrants(size=pool.size, own=tuple(pool.members)[:MOST_REMEMBERED])
    books = _shared_out(pool, _with_claims(_as_read(pool, books), claims))
    kept = books if books.loans or books.raised_from is not None else None
    if kept != state.lending:
        return Plan(state=replace(state, lending=kept), again_in=AT_ONCE)
    return _resize(pool, books)


def _as_read(pool: Pool, books: FallbackGrants) -> FallbackGrants:
    """With what has become of desired capacity since, by our drains or by anyone else."""
    reachable = min(books.size, pool.group.max_size)
    if books.raised_from is not None and books.raised_from <= pool.size < reachable:
        return books
    change, loans = pool.size - books.size, dict(books.loans)
    for unwanted_only in (True, False):
        for name, loan in loans.items():
            gone = max(0, min(-change, loan.unwanted if unwanted_only else loan.nodes))
            wanted = loan.wanted if unwanted_only else loan.wanted - gone
            loans[name], change = replace(loan, nodes=loan.nodes - gone, wanted=wanted), change + gone
    return replace(books, size=pool.size, raised_from=None, loans=loans)


def _with_claims(books: FallbackGrants, claims: Mapping[str, FallbackRequest]) -> FallbackGrants:
    loans = dict(books.loans)
    for name, claim in sorted(claims.items()):
        loan = loans.get(name)
        if loan is None and claim.size is None:  # the first release kept the count with the pool
            taken = claim.floor + sum(each.nodes for each in loans.values())
            held = max(0, min(claim.nodes, books.size - taken))
            loan = FallbackGrant(
                nodes=held, wanted=held, claimed_at=claim.at
            )  # a pool that lacks more claims again
        loan = loan or FallbackGrant()
        if loan.claimed_at != claim.at:
            loan = replace(loan, wanted=claim.nodes, claimed_at=claim.at, twin=claim.twin)
        loans[name] = loan
    for name in loans.keys() - claims.keys():
        # A twin's nodes are part of a pool's size, so they stay when that pool is managed no more.
        if loans[name].twin or not loans[name].nodes:
            del loans[name]
        else:
            loans[name] = replace(loans[name], wanted=0)
    return replace(books, loans=loans)


def _shared_out(pool: Pool, books: FallbackGrants) -> FallbackGrants:
    """A node that one pool is done with goes to another that waits, or to the owner's minimum."""
    loans = dict(books.loans)
    owners = books.size - books.lent
    for name, loan in loans.items():
        if loan.twin and owners > 0:
            loans[name], owners = replace(loan, nodes=loan.nodes + owners, wanted=loan.wanted + owners), 0
    for name in loans:
        for other in loans:
            if passed := min(loans[name].unwanted, loans[other].unmet):
                loans[name] = replace(loans[name], nodes=loans[name].nodes - passed)
                loans[other] = replace(loans[other], nodes=loans[other].nodes + passed)
        if books.size <= pool.group.min_size and loans[name].unwanted:
            loans[name] = replace(loans[name], nodes=loans[name].wanted)
    return replace(books, loans=loans)


def _resize(pool: Pool, books: FallbackGrants) -> Plan:
    state, loans, size = pool.state, dict(books.loans), books.size
    news = []
    for name, loan in loans.items() if pool.acting else ():
        if (more := min(loan.unmet, pool.group.max_size - size)) > 0:
            loans[name], size = replace(loan, nodes=loan.nodes + more), size + more
            fields = {"pool": name, "cluster": pool.cluster, "fallback_group": pool.name, "desired": size}
            told = Report(message=Milestone.REPLACEMENT_BOUGHT, fields=fields, metric=Metric.ON_DEMAND_BOUGHT)
            news.append(replace(told, value=more))
    wait = unfinished("it is being grown", urgent=True)
    if news or (books.raised_from is not None and pool.now >= state.wrote_at + SETTLE_SECONDS):
        lowest = books.size if books.raised_from is None else books.raised_from
        books = replace(books, size=size, raised_from=lowest, loans=loans)
        grow = SetDesired(size=min(size, pool.group.max_size))
        return replace(wait, state=replace(state, lending=books, wrote_at=pool.stamp), actions=[grow, *news])
    if books.raised_from is not None:
        return wait
    unwanted = min(books.unwanted, size - pool.group.min_size)
    if pool.acting and pool.settled and (plan := _let_go(pool, unwanted)).acts:
        return plan
    return later("its nodes are lent") if books.loans else DONE


def _let_go(pool: Pool, most: int) -> Plan:
    """Of nodes that were never launched, and so need no drain."""
    if (unlaunched := min(most, pool.size - len(pool.members) - len(pool.coming))) <= 0:
        return DONE
    size = pool.size - unlaunched
    if pool.abilities.editable:
        override = DesiredOverride(original=size, added=unlaunched)
        return Plan(state=replace(pool.state, desired_override=override))
    # EKS's hook drains a node that lands meanwhile.
    return Plan(state=replace(pool.state, wrote_at=pool.stamp), actions=[SetDesired(size=size)])
