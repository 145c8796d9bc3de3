"""Reading what a step asks for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from spotkeeper.aws import prices
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model import questions
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import Question
from spotkeeper.capacity.providers import groups, instances, nodegroups
from spotkeeper.capacity.providers.balancers import Balancers
from spotkeeper.telemetry import log
from spotkeeper.values import Market


class NodeSource(Protocol):
    """A pool's Nodes, for the functions that may enter its cluster."""

    def answer(self, pool: Pool, question: Question[Any]) -> object: ...

    def label(self, pool: Pool, markets: Mapping[str, Market]) -> None: ...


class Answers:
    def __init__(self, context: Context, nodes: NodeSource | None) -> None:
        self._context, self.nodes = context, nodes
        self._balancers = Balancers(context.aws, context.executor)

    def answer(self, pool: Pool, question: Question[Any]) -> object:
        aws, store = self._context.aws, self._context.store
        match question:
            case questions.VcpuPrices(about=types):
                with suppress(AwsError):  # the fleet's own lowest price is the next best
                    return prices.vcpu_prices(aws, [*types])
                return {}
            case questions.Reclaims():
                return instances.marked_for_reclaim(aws)
            case questions.Refreshing():
                return groups.is_refreshing(aws, pool.name) or self._is_updating(pool)
            case questions.Attached(about=ids):
                return {id for id, verbs in self._activities(pool, ids).items() if "Attaching" in verbs}
            case questions.EndedAsMembers(about=ids):
                found = self._activities(pool, ids).items()
                return {id for id, verbs in found if "Terminating" in verbs and "Detaching" not in verbs}
            case questions.Instances(about=ids):
                return instances.read_instances(aws, ids)
            case questions.History(about=ids):
                return {id: store.history(id) for id in ids}
            case questions.Targets(about=ids):
                return self._targets(pool, ids)
            case questions.Fallback(about=(name,)):
                return self._context.reader.fallback(pool, name)
            case questions.RoomIsSpokenFor():
                near = {name for name, cache in store.caches().items() if cache.cluster == pool.cluster}
                others = (state for name, state in store.states().items() if name in near - {pool.name})
                return any(state.awaits_room for state in others)
            case questions.FallbackRequests():
                claims = {name: state.fallback_nodes for name, state in store.states().items()}
                return {name: claim for name, claim in claims.items() if claim and claim.group == pool.name}
        assert self.nodes is not None
        return self.nodes.answer(pool, question)

    def _is_updating(self, pool: Pool) -> bool:
        aws, claim = self._context.aws, pool.state.fallback_nodes
        other = groups.read_group(aws, claim.group) if claim else None
        return nodegroups.is_updating(aws, pool.group) or nodegroups.is_updating(aws, other)

    def _activities(self, pool: Pool, ids: Sequence[str]) -> dict[str, set[str]]:
        """The pool's other steps wait for this answer, so a failure only leaves the doubt standing."""
        try:
            return groups.read_activities(self._context.aws, pool.name, ids)
        except AwsError as error:
            log.warning("activities_unknown", pool=pool.name, reason=str(error))
            return {}

    def _targets(self, pool: Pool, ids: Sequence[str]) -> object:
        try:
            if ids:
                return self._balancers.read(ids)
            return self._balancers.find({*pool.group.members, *pool.departures}, pool.now)
        except AwsError as error:
            log.warning("targets_unknown", pool=pool.name, reason=str(error))
            return None
