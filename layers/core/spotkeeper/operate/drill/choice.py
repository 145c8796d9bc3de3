"""Whether a node may be drilled, and what that is expected to cost."""

from collections.abc import Sequence
from dataclasses import replace

from spotkeeper.assess import run as assessment
from spotkeeper.assess import words
from spotkeeper.assess.model.report import Verdict, WorkloadReport
from spotkeeper.assess.model.terms import AssessmentTerms
from spotkeeper.capacity.model.groups import OTHER_NODES, Instance, Strategy, other_nodes
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import PoolCache, PoolState
from spotkeeper.capacity.reader import Depth
from spotkeeper.checks.findings import Check, Checklist, Level
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube import nodes
from spotkeeper.names import familiar
from spotkeeper.nodes import inventory
from spotkeeper.operate.drill import findings
from spotkeeper.operate.stack import Stack
from spotkeeper.values import count, some

MOST_NAMED = 30


def choose(stack: Stack, name: str, real: bool) -> tuple[Pool, Instance]:
    """Refuses a drill that would only do harm. Changes nothing."""
    pools, _ = stack.read_pools()
    id = stack.instance_named(name, pools)
    pool = next((pool for pool in pools if pool.managed and id in {*pool.members, *pool.departures}), None)
    if pool and id in pool.instances:
        pool = stack.reader.pool(pool, known=pool.instances)
    else:
        pool = _outside_pools(stack, id)
    refusals = (
        (pool.has_notice or id in pool.departures or pool.state.moves, "a node of it is leaving already"),
        (pool.settings.dry_run, "dry-run is on, so the node would not be drained"),
        (pool.state.failure, "it is short of capacity"),
        (pool.managed and pool.strategy is Strategy.BLOCKED, pool.obstacle),
        (pool.instances[id].state != "running", f"{id} is not running"),
        (not pool.cluster, "no tag names its cluster"),
    )
    if why := next((why for applies, why in refusals if applies), None):
        raise SpotkeeperError(f"no drill in {place(pool)} now: {why}")
    access = Checklist(clusters=(pool.cluster,), members={pool.cluster: {pool.name: (id,)}}, guarded=True)
    found = stack.ask("drain", access)
    found += stack.ask("compensate", Checklist(pools=(pool.name,))) if pool.managed else []
    # The guard matters only to a second handler, which hears of none but a real drill.
    harmless = (Check.GUARD,) if real else (Check.GUARD, Check.SECOND_HANDLER)
    for each in found:
        if each.level is Level.FAILURE and each.check not in harmless:
            raise SpotkeeperError(
                f"no drill, since it would fail: {each.function}: {each.message}; {each.fix}"
            )
    return pool, pool.instances[id]


def _outside_pools(stack: Stack, id: str) -> Pool:
    """Only a cluster can say that a node of no pool is its own."""
    unreachable = ""
    for cluster in stack.store.whole_clusters():
        try:
            is_there = inventory.nodes_of(stack.login.enter(cluster), [id])
        except SpotkeeperError as error:
            unreachable += f"; {error}"
            continue
        if is_there and (instance := stack.instance(id)):
            listing = stack.reader.listing(other_nodes(cluster), PoolState())
            listing = replace(listing, cache=PoolCache(cluster=cluster))
            return stack.reader.pool(listing, Depth.NEVER, known={id: instance})
    raise SpotkeeperError(
        f"{id} is in no managed group, nor in a cluster that is connected with --all-nodes{unreachable}"
    )


def place(pool: Pool) -> str:
    return pool.cluster if pool.name.endswith(OTHER_NODES) else familiar(pool.name)


def warnings(stack: Stack, pool: Pool, old: Instance, notice: float, real: bool) -> list[str]:
    """What the drill is about to cost. Refuses one that would cost more than a real notice does."""
    node, notes = None, []
    expected: Sequence[WorkloadReport] = ()
    try:
        api = stack.login.enter(pool.cluster)
        if node := inventory.nodes_of(api, [old.id]).get(old.id):
            terms = AssessmentTerms(node=nodes.name_of(node), notice=notice)
            report = assessment.assess(api, terms, lambda _: stack.aws, {old.id: pool.settings})
            expected = [each for each in report.workloads if each.node.lost]
            notes += [f"Note that you may not {', '.join(report.missing_rights)}."] * bool(
                report.missing_rights
            )
    except SpotkeeperError as error:
        notes.append(f"What it stops, and whether other nodes have room, is unknown: {error}.")
    if handicap := not real and findings.handicap(pool, node):
        notes.insert(0, f"Note that {handicap}.")
    unplaced = sorted(str(each) for each in expected if each.node.lacks_room)
    if handicap and unplaced:
        raise SpotkeeperError(
            f"no drill in {place(pool)} now: {handicap}, and no other node has room for "
            f"{some(unplaced)}; add a node first"
        )
    if unplaced:
        notes.append(f"These have no room until a new node is Ready: {some(unplaced, MOST_NAMED)}.")
    return notes + _verdicts(expected)


def _verdicts(expected: Sequence[WorkloadReport]) -> list[str]:
    if not (unsafe := [each for each in expected if each.verdict is not Verdict.SAFE]):
        return [f"The drill is expected to cost its {count(len(expected), 'workload')} nothing."] * bool(
            expected
        )
    fails = any(each.verdict is not Verdict.UNKNOWN for each in unsafe)
    lines = [f"  {each}: {each.node}, as {each.reason}{words.guesses(each)}." for each in unsafe]
    more = [f"  And {len(lines) - MOST_NAMED} more."] * (len(lines) > MOST_NAMED)
    heading = "The drill is expected to fail:" if fails else "The drill may fail:"
    return [heading, *lines[:MOST_NAMED], *more]
