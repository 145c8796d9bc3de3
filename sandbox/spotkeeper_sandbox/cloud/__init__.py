"""AWS on one loopback endpoint: our own strict EC2, Auto Scaling and EKS, and moto for the rest."""

from spotkeeper_sandbox.cloud.calls import AwsError, Call, Dropped, Need
from spotkeeper_sandbox.cloud.facade import Cloud
from spotkeeper_sandbox.cloud.values import ACCOUNT, Ending, Identity, Instance, Timings, VirtualClock

__all__ = [
    "ACCOUNT",
    "AwsError",
    "Call",
    "Cloud",
    "Dropped",
    "Ending",
    "Identity",
    "Instance",
    "Need",
    "Timings",
    "VirtualClock",
]
