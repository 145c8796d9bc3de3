"""cluster-autoscaler's names and defaults, and what the model records."""

from dataclasses import dataclass

USER = "system:serviceaccount:kube-system:cluster-autoscaler"
ROLE = "cluster-autoscaler"
ANNOTATION = "cluster-autoscaler.kubernetes.io/"
CANDIDATE = "DeletionCandidateOfClusterAutoscaler"
PRIORITY_CUTOFF = -10
UTILIZATION_THRESHOLD = 0.5
MAX_DELETIONS, MAX_DRAINS = 10, 1
REQUEST_BURST = 10


@dataclass(frozen=True)
class AutoscalerTimings:
    """In seconds. `unneeded=math.inf` leaves only the scale-downs that are asked for."""

    scan: float = 10  # --scan-interval
    new_pods: float = 2  # it buys nothing while every pending pod is younger
    cache: float = 60  # between its reads of the groups
    provision: float = 900  # --max-node-provision-time
    backoff: float = 300  # --initial-node-group-backoff-duration
    unneeded: float = 600  # --scale-down-unneeded-time
    unready: float = 1200  # --scale-down-unready-time
    after_add: float = 600  # --scale-down-delay-after-add
    recheck: float = 300  # --unremovable-node-recheck-timeout
    after_taint: float = 5  # --node-delete-delay-after-taint
    request_gap: float = 0.2  # --kube-client-qps
    eviction_retry: float = 10
    eviction: float = 120  # --max-pod-eviction-time
    termination: float = 600  # --max-graceful-termination-sec
    headroom: float = 30  # how much longer than that it waits for pods to go
    poll: float = 5  # between its looks at them


@dataclass(frozen=True)
class ScaleUp:
    group: str
    before: int  # as it had cached it
    after: int
    time: float


@dataclass(frozen=True)
class ScaleDown:
    node: str
    began: float
    ended: float
    failure: str = ""  # why the node stays
