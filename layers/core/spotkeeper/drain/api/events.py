"""Kubernetes Events, which `kubectl describe` shows under the object that they are about."""

from contextlib import suppress
from hashlib import sha256

from spotkeeper.kube.client import Api, ClusterError, timestamp
from spotkeeper.values import Json

LONGEST_MESSAGE = 1000


def warn(api: Api, about: Json, reason: str, message: str, occasion: object) -> None:
    """`about` is an object reference. An `occasion` gets one Event, however many processes tell of it."""
    now, digest = timestamp(), sha256(repr((about["kind"], reason, occasion)).encode()).hexdigest()
    event = {
        "metadata": {"name": f"{about['name'][:200].rstrip('.-')}.{digest[:16]}"},
        "involvedObject": about,
        "type": "Warning",
        "reason": reason,
        "message": message[:LONGEST_MESSAGE],
        "source": {"component": "spotkeeper"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with suppress(ClusterError):  # an Event is a courtesy, and must not fail a drain
        api.create(f"/api/v1/namespaces/{about.get('namespace', 'default')}/events", event)
