"""What a pool's steps ask of its Nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from spotkeeper.capacity.model import questions
from spotkeeper.capacity.model.departures import DRAIN_SECONDS
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.drain import examination
from spotkeeper.drain.api import marks
from spotkeeper.kube import nodes
from spotkeeper.kube.informers import Informers
from spotkeeper.nodes import inventory, labels
from spotkeeper.nodes.clusters import Clusters
from spotkeeper.values import Json, Market

CLUSTER_SECONDS = 3  # a silent cluster must not keep a notice waiting


@dataclass(frozen=True)
class NodeAnswers:
    clusters: Clusters

    def answer(self, pool: Pool, question: questions.Question[Any]) -> object:
        api = self.clusters.enter(pool.cluster).within(CLUSTER_SECONDS)
        found = inventory.nodes_of(api, question.about)
        if isinstance(question, questions.Blockers):
            read = Informers(api)
            return {
                id: examination.blockers(
                    api, nodes.name_of(node), id not in question.asked_for, DRAIN_SECONDS, read
                )
                for id, node in found.items()
            }
        if isinstance(question, questions.Warnings):
            return {id: examination.warnings(api, nodes.name_of(node)) for id, node in found.items()}
        if isinstance(question, questions.Needed):
            return [id for id, node in found.items() if examination.lacks_room(api, nodes.name_of(node))]
        if isinstance(question, questions.Emptied):
            cordoned = (id for id, node in found.items() if marks.own_request_of(node))
            empty = {id for id in cordoned if examination.is_empty(api, found[id])}
            return [id for id in question.about if id in empty or id not in found]
        return {id: _status(node, pool.market_of(id)) for id, node in found.items()}

    def label(self, pool: Pool, markets: Mapping[str, Market]) -> None:
        api = self.clusters.enter(pool.cluster)
        for id, node in inventory.nodes_of(api.within(CLUSTER_SECONDS), markets).items():
            with nodes.unless_deleted():
                labels.describe_like_others(api, node, markets[id])


def _status(node: Json, market: Market | None) -> questions.NodeStatus:
    labelled = market is None or labels.is_described(node, market)
    return questions.NodeStatus(
        ready=nodes.is_ready(node), takes_pods=inventory.takes_pods(node), labelled=labelled
    )
