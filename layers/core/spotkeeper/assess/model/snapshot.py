"""A cluster as it was read once."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from spotkeeper.drain.model.occupancy import Volume
from spotkeeper.kube.model.networks import Policies
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.model.selectors import Labels
from spotkeeper.kube.model.webhooks import Webhook
from spotkeeper.kube.model.workloads import Admission, Claim, Deployment, Namespace, ReplicaSet
from spotkeeper.values import Market, Offering

Name = tuple[str, str]  # a namespace and a name
_EMPTY = Namespace()


@dataclass(frozen=True, slots=True)
class MachineFacts:
    """What is known of a node from outside its Node."""

    market: Market | None = None
    launched_at: float | None = None
    offering: Offering | None = None
    price: float | None = None  # on spot, in US dollars an hour
    grace_seconds: int | None = None  # its pool's


@dataclass(frozen=True)
class Snapshot:
    """What could not be listed is empty, and `missing` names it."""

    now: float
    nodes: Mapping[str, Node]  # the newest first
    pods: Sequence[Pod]
    ready_at: Mapping[str, float] = field(default_factory=dict)  # by node
    machines: Mapping[str, MachineFacts] = field(default_factory=dict)  # by node
    restarted: Set[str] = frozenset()  # the pods, by UID, of which a container has restarted
    with_devices: Set[str] = frozenset()  # those with a resource claim
    unplaceable: frozenset[str] = frozenset()  # those whose topology rules need Nodes that were not read
    # Since when a pod's last container has run, by UID, where its conditions may not tell its start.
    running_since: Mapping[str, float] = field(default_factory=dict)
    last_tries: Set[str] = frozenset()  # the Jobs that one more failed pod would fail, by UID
    controllers: Mapping[str, ReplicaSet] = field(default_factory=dict)  # by UID
    deployments: Mapping[tuple[str, str, str], Deployment] = field(default_factory=dict)  # as workloads' keys
    namespaces: Mapping[str, Namespace] = field(default_factory=dict)
    namespace_labels: Mapping[str, Labels] = field(default_factory=dict)
    security_levels: Mapping[str, str] = field(default_factory=dict)
    accounts: frozenset[Name] | None = None
    claims: Mapping[Name, Claim] = field(default_factory=dict)
    volumes: Mapping[str, Volume] = field(default_factory=dict)
    volume_limits: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    webhooks: Sequence[Webhook] = ()
    policies: Policies = field(default_factory=Policies)
    unread_policies: frozenset[str] = frozenset()  # resources, of which some or all are not in `policies`
    missing: frozenset[str] = frozenset()  # resources, as RBAC names them
    # For each resource that may not be listed across the cluster, the namespaces in which it was.
    confined: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @property
    def sees_room(self) -> bool:
        return not self.missing & {"nodes", "pods"}

    def lacks(self, resource: str, namespace: str) -> bool:
        return resource in self.confined and namespace not in self.confined[resource]

    def namespace(self, name: str) -> Namespace:
        return self.namespaces.get(name, _EMPTY)

    def claims_of(self, pod: Pod) -> list[Claim]:
        return [self.claims.get((pod.namespace, name), Claim(shared=False)) for name in pod.claims]

    def volume(self, namespace: str, claim: str) -> Volume:
        found = self.claims.get((namespace, claim))
        return self.volumes.get(found.volume, Volume()) if found else Volume()

    def admission(self, pod: Pod) -> Admission:
        has_account = (
            self.accounts is None
            or (pod.namespace, pod.service_account) in self.accounts
            or self.lacks("serviceaccounts", pod.namespace)
        )
        return Admission(self.security_levels.get(pod.namespace, Admission().security_level), has_account)
