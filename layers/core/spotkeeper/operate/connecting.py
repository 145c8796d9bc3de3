"""`connect`: let the stack into a cluster, and opt groups in."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

import tenacity

from spotkeeper.capacity.enrolments import enrol
from spotkeeper.capacity.model.groups import Group, other_nodes
from spotkeeper.capacity.model.pool import Listing, Pool
from spotkeeper.capacity.model.state import PoolCache, PoolState
from spotkeeper.capacity.store import Store
from spotkeeper.checks.findings import Check, Checklist, Finding, Level
from spotkeeper.errors import SpotkeeperError
from spotkeeper.guard.registration import guard_manifest
from spotkeeper.headroom import api as headroom
from spotkeeper.headroom.policy.targets import is_node_pool
from spotkeeper.kube.client import Api
from spotkeeper.operate import enrolment, guarding, manifests, releases, twins
from spotkeeper.operate.enrolment import Confirm, Edit
from spotkeeper.operate.login import Login
from spotkeeper.operate.named_groups import named_groups, settings_of
from spotkeeper.operate.stack import Stack
from spotkeeper.shares.api.webhook import webhook_manifest
from spotkeeper.values import Value

ACCESS_SECONDS = 45  # EKS takes a while to honour a new entry, and the API server remembers a refusal


class Choices(Value):
    """None leaves one to its default, or to a question."""

    hook: bool | None = None
    all_nodes: bool | None = None
    twin: bool | None = None
    follow_spot: bool | None = None
    observe: bool | None = None


class Connection:
    def __init__(self, login: Login, cluster: str, group_names: Sequence[str]) -> None:
        self._login, self._aws, self._cluster, self._group_names = login, login.aws, cluster, group_names
        self.failed: list[Finding] = []  # why the stack cannot use the cluster
        self.observed: list[str] = []  # the named groups that are a dry run
        self.left_out = ""  # the nodes that only --all-nodes would cover

    def connect(self, stack: Stack, choices: Choices, confirm: Confirm, offer: Confirm) -> Iterator[Edit]:
        """Nothing changes until every name is known to be right. Nodes come last, once drains can work.

        `offer` asks about what goes beyond protecting the named groups.
        """
        stack.require_to_serve(self._cluster)
        choices = _within_release(stack, choices)
        api, chosen = (
            self._login.enter(self._cluster),
            list(named_groups(self._aws, self._cluster, self._group_names)),
        )
        for each in chosen if choices.observe is not None else ():
            _require_tag_to_decide(stack.store, each, bool(choices.observe))
        if roles := stack.access_entries(self._cluster):
            enrolment.require_access_entries(self._aws, self._cluster)
        url = stack.webhook_url(self._cluster)
        yield from manifests.apply_all(api, manifests.wanted(url))
        if url is None:
            yield from manifests.remove(api, webhook_manifest(""))
        for role, group in roles.items():
            yield enrolment.grant(self._aws, self._cluster, role, group)
        for at, each in enumerate(chosen):
            _reopen(stack.store, each.name)
            if choices.observe is not None:  # first, so that the group is not live for a moment
                yield from enrolment.observe(self._aws, each, choices.observe)
                each = chosen[at] = enrolment.as_observed(each, choices.observe)
            yield from enrolment.opt_in(
                self._aws, each, self._cluster, settings_of(stack.store, each), choices.hook
            )
            enrol(self._aws, stack.store, each, self._cluster, settings_of(stack.store, each))
        for each in chosen:
            pool = _as_opted_in(stack, each, self._cluster)
            if pool.settings.dry_run:
                self.observed.append(each.nodegroup or each.name)
            yield from twins.offer(self._aws, pool, choices.twin, confirm)
            yield from enrolment.offer_to_follow_spot(self._aws, pool, choices.follow_spot, offer)
        _reopen(stack.store, other_nodes(self._cluster))
        if not (choices.observe or releases.is_first(stack.outputs)):
            yield from self._cover(stack, api, choices.all_nodes, offer)
        self.failed = self._verify(stack, "drain")
        yield from self._register_guard(stack, api)

    def _cover(self, stack: Stack, api: Api, all_nodes: bool | None, offer: Confirm) -> Iterator[Edit]:
        undecided = all_nodes is None and self._cluster not in stack.store.whole_clusters()
        if undecided and (nodes := guarding.left_out(stack, api)):
            all_nodes = offer(f"Another tool drains these nodes of no pool: {nodes}. Cover all nodes?")
            self.left_out = "" if all_nodes else nodes
        yield from guarding.cover_all_nodes(stack, self._cluster, all_nodes)
        if all_nodes is False:  # reconcile may never come to this cluster again
            headroom.remove(api, is_node_pool)

    def _register_guard(self, stack: Stack, api: Api) -> Iterator[Edit]:
        """One that does not work would only make each eviction wait for it."""
        url = stack.guard_url(self._cluster)
        if url and not self.failed:
            self.failed = self._verify(stack, "guard") or guarding.try_out(api, self._cluster, url)
        if url and not self.failed:
            yield manifests.apply(api, guard_manifest(url))
            return
        yield from guarding.unregister(api)
        if url:
            yield Edit(did="skipped", what="the guard's registration")

    @tenacity.retry(
        retry=tenacity.retry_if_result(
            lambda failed: any(f.check in (Check.LOGIN, Check.RBAC) for f in failed)
        ),
        stop=tenacity.stop_after_delay(ACCESS_SECONDS),
        wait=tenacity.wait_fixed(2),
        retry_error_callback=lambda last: last.outcome and last.outcome.result(),
    )
    def _verify(self, stack: Stack, function: str) -> list[Finding]:
        """What the function itself finds wrong with the cluster."""
        rights = releases.permissions(stack.outputs)
        found = stack.ask(function, Checklist(clusters=(self._cluster,), permissions=rights))
        return [finding for finding in found if finding.level is Level.FAILURE]


def _within_release(stack: Stack, choices: Choices) -> Choices:
    """The first release takes the tags of these for mistakes, and neither observes nor covers other nodes."""
    if not releases.is_first(stack.outputs):
        return choices
    if choices.observe or choices.all_nodes or choices.twin or choices.follow_spot:
        raise SpotkeeperError(
            f"the stack {stack.name} is of release {releases.FIRST}: deploy this release before you give "
            "--observe, --all-nodes, --twin or --follow-spot"
        )
    return replace(choices, twin=False, follow_spot=False)


def _require_tag_to_decide(store: Store, group: Group, observed: bool) -> None:
    if settings_of(store, enrolment.as_observed(group, observed)).dry_run != observed:
        raise SpotkeeperError(
            f"the SpotPool of {group.name} sets dryRun, which overrides a tag: change it there"
        )


def _as_opted_in(stack: Stack, group: Group, cluster: str) -> Pool:
    """A read may not show its new tags yet."""
    tagged = replace(group, tags=group.tags | enrolment.opt_in_tags(group, cluster))
    pool = stack.reader.pool(Listing(tagged, time.time(), PoolState(), PoolCache(), {}))
    return replace(pool, settings=settings_of(stack.store, group))


def _reopen(store: Store, pool: str) -> None:
    """An undo holds a pool's moves back for minutes. That lapses by itself, so this may fail."""
    holder = uuid4().hex
    with suppress(SpotkeeperError):
        state = store.state(pool)
        if max(state.uninstalling_until, state.no_headroom_until) > time.time():
            state = store.acquire(pool, holder, time.time())
            store.save(pool, holder, replace(state, uninstalling_until=0, no_headroom_until=0), time.time())
            store.release(pool, holder, time.time())
