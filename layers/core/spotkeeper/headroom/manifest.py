"""A shape as a Deployment of pause pods. cluster/headroom.yaml has their namespace and priority."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from hashlib import sha256
from itertools import product

from spotkeeper.headroom.model import ONE_POD, PODS, PlaceholderSpec
from spotkeeper.kube.model.markets import KARPENTER_MARKET
from spotkeeper.kube.model.scheduling import HOSTNAME, NODE_NAME, PREFERRED, REQUIRED
from spotkeeper.kube.model.selectors import Requirement, Selector
from spotkeeper.names import HEADROOM, INSTANCE_TYPE_LABEL, PREFIX, ZONE_LABEL
from spotkeeper.values import Json, Market, Offering

IMAGE = "registry.k8s.io/pause:3.10"
SHAPE_LABEL, APART_LABEL = PREFIX + "placeholder", PREFIX + "placeholder-apart"
POOL_ANNOTATION, PODS_ANNOTATION = PREFIX + "pool", PREFIX + "stands-for-pods"
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
    "runAsNonRoot": True,
    "runAsUser": 65535,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def name_of(shape: PlaceholderSpec) -> str:
    """Its template never changes, so no placeholder is ever rolled."""
    return "room-" + sha256(json.dumps(asdict(shape)).encode()).hexdigest()[:12]


def deployment(shape: PlaceholderSpec, replicas: int) -> Json:
    name, amounts = name_of(shape), dict(shape.requests)
    labels = {"app.kubernetes.io/name": HEADROOM, SHAPE_LABEL: name}
    annotations = {POOL_ANNOTATION: shape.pool, PODS_ANNOTATION: str(amounts.pop(PODS) // ONE_POD)}
    quantities = {key: f"{value}m" if key == "cpu" else str(value // 1000) for key, value in amounts.items()}
    container = {
        "name": "pause",
        "image": IMAGE,
        "resources": {"requests": quantities, "limits": quantities},
        "securityContext": _RESTRICTED,
    }
    pods = {
        "metadata": {
            "labels": labels | {APART_LABEL: str(shape.apart).lower(), "sidecar.istio.io/inject": "false"},
            "annotations": annotations | {"linkerd.io/inject": "disabled"},
        },
        "spec": {
            "containers": [container],
            "priorityClassName": HEADROOM,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "tolerations": [asdict(taint) for taint in shape.tolerated],
            "affinity": _affinity(shape),
        },
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {SHAPE_LABEL: name}}, "template": pods},
    }


def _affinity(shape: PlaceholderSpec) -> Json:
    """cluster-autoscaler takes one node for its whole group, and might never grow it for a strict rule."""
    away, terms, nodes = _ways_around(shape.away), list(shape.terms), Json()
    if shape.strict and away:
        terms.insert(0, (*away, Selector.of({KARPENTER_MARKET: Market.ON_DEMAND})))
    elif away:
        weights = zip((100, 50), away, strict=True)
        nodes[PREFERRED] = [{"weight": weight, "preference": _term([each])} for weight, each in weights]
    if required := [term for term in map(_term, product(*terms)) if term["matchExpressions"]]:
        nodes[REQUIRED] = {"nodeSelectorTerms": required}
    others = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {APART_LABEL: "true"}}}
    return {"nodeAffinity": nodes} | ({"podAntiAffinity": {REQUIRED: [others]}} if shape.apart else {})


def _ways_around(offering: Offering | None) -> list[Selector]:
    """In the order in which Karpenter is to try them."""
    avoided = ((ZONE_LABEL, offering.zone), (INSTANCE_TYPE_LABEL, offering.instance_type)) if offering else ()
    return [Selector((Requirement(key, "NotIn", (value,)),)) for key, value in avoided]


def _term(selectors: Iterable[Selector]) -> Json:
    rules = dict.fromkeys(rule for selector in selectors for rule in selector.requirements)
    # A node's name is a field and no label, and new nodes have other names.
    return {"matchExpressions": [asdict(rule) for rule in rules if rule.key != NODE_NAME]}
