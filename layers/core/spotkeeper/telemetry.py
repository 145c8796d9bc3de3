"""The logs and metrics that the dashboard and the alarms read.

A log line's `message` is a fixed word to filter on; `pool`, `cluster`, `instance_id` and `reason` are fields.
"""

import json
import sys
from enum import StrEnum

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

NAMESPACE = SERVICE = "spotkeeper"

log = Logger(service=SERVICE)


class Metric(StrEnum):
    NOTICES = "Notices"
    COMPENSATION_FAILED = "CompensationFailed"
    CAPACITY_SHORT = "CapacityShort"
    SPOT_BOUGHT = "SpotBought"
    ON_DEMAND_BOUGHT = "OnDemandBought"
    SECONDS_TO_CORDON = "SecondsToCordon"
    SECONDS_TO_REPLACEMENT = "SecondsToReplacement"
    SECONDS_TO_EMPTY = "SecondsToEmpty"
    PODS_CUT_OFF = "PodsCutOff"
    DEADLINE_MISSED = "DeadlineMissed"
    CLUSTER_UNREACHABLE = "ClusterUnreachable"
    POOL_ERRORS = "PoolErrors"
    CHECKS_FAILED = "ChecksFailed"
    RECONCILE_RUNS = "ReconcileRuns"
    ON_DEMAND_TARGET = "OnDemandTarget"
    ON_DEMAND_ACTUAL = "OnDemandActual"
    RATIO_DRIFT = "RatioDrift"
    SAVINGS_PER_HOUR = "SavingsPerHour"
    SPOT_PODS_TARGET = "SpotPodsTarget"
    SPOT_PODS_ACTUAL = "SpotPodsActual"


def measure(values: dict[Metric, float], **dimensions: str) -> None:
    """Emit at once, under `service` alone and, where given, under `service` and the dimensions too.

    Functions run for minutes and may be killed, so nothing waits for the handler's end.
    """
    metrics = EphemeralMetrics(namespace=NAMESPACE, service=SERVICE)
    if dimensions:
        metrics.add_dimensions(service=SERVICE, **dimensions)
    for metric, value in values.items():
        unit = MetricUnit.Seconds if metric.startswith("Seconds") else MetricUnit.Count
        metrics.add_metric(name=metric, unit=unit, value=value)
    # One write: print() ends its line apart, and another thread's line would run into this one.
    sys.stdout.write(json.dumps(metrics.serialize_metric_set(), separators=(",", ":")) + "\n")
    sys.stdout.flush()
