"""Copies of a pod, written straight to etcd: the API server would take minutes over a large cluster's."""

import base64
import json
import socket
import uuid
from collections.abc import Sequence
from contextlib import closing
from http.client import HTTPConnection

from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.plane import ControlPlane

MOST_IN_A_TRANSACTION = 128  # etcd's limit


def copy_of(pod: Json, name: str, node: str) -> Json:
    """`pod` is as the API server gave it, so the copy has the same defaults and managed fields."""
    metadata = pod["metadata"] | {"name": name, "uid": str(uuid.uuid4()), "resourceVersion": ""}
    return pod | {"metadata": metadata, "spec": pod["spec"] | {"nodeName": node}}


def store(cluster: ControlPlane, pods: Sequence[Json]) -> None:
    with closing(HTTPConnection("etcd")) as etcd:
        etcd.sock = socket.socket(socket.AF_UNIX)
        etcd.sock.connect(str(cluster.kubeconfig.with_name("etcd:0")))
        for first in range(0, len(pods), MOST_IN_A_TRANSACTION):
            batch = pods[first : first + MOST_IN_A_TRANSACTION]
            etcd.request("POST", "/v3/kv/txn", json.dumps({"success": [_put(pod) for pod in batch]}))
            if not (reply := json.load(etcd.getresponse())).get("succeeded"):
                raise RuntimeError(f"etcd stored no pods: {reply}")


def _put(pod: Json) -> Json:
    entry = {"key": "/registry/pods/{namespace}/{name}".format(**pod["metadata"]), "value": json.dumps(pod)}
    return {"requestPut": {field: base64.b64encode(text.encode()).decode() for field, text in entry.items()}}
