"""Readiness gates: added to a new pod by a webhook, and closed while its target is new."""

import base64
import json

from spotkeeper.kube.client import Api, Patch
from spotkeeper.values import Json
from spotkeeper_sandbox.balancing.bindings import GATE_LABEL, gate_of, service_of
from spotkeeper_sandbox.balancing.view import View
from spotkeeper_sandbox.cluster.kubelet import pod_path
from spotkeeper_sandbox.cluster.objects import selects
from spotkeeper_sandbox.web import PUBLIC_AUTHORITY, Request


def webhook(url: str) -> Json:
    authority = base64.b64encode(PUBLIC_AUTHORITY.cert_pem.bytes()).decode()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    hook = {
        "name": "mpod.elbv2.k8s.aws",
        "clientConfig": {"url": url, "caBundle": authority},
        "rules": [rule],
        "namespaceSelector": {"matchLabels": {GATE_LABEL: "enabled"}},
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return {**kind, "metadata": {"name": "aws-load-balancer-webhook"}, "webhooks": [hook]}


def inject(view: View, call: Request) -> tuple[int, str]:
    review = json.loads(call.body)
    request, services = review.pop("request"), view.services
    pod = request["object"]
    gates = list(pod["spec"].get("readinessGates", []))
    for binding in view.bindings:
        selector = services.get(service_of(binding), {}).get("spec", {}).get("selector")
        here = binding["metadata"]["namespace"] == request["namespace"]
        chosen = here and selector and selects({"matchLabels": selector}, pod["metadata"].get("labels", {}))
        if chosen and binding["spec"]["targetType"] == "ip":
            gates.append({"conditionType": gate_of(binding)})
    patch = json.dumps([{"op": "add", "path": "/spec/readinessGates", "value": gates}]).encode()
    response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
    return 200, json.dumps(review | {"response": response | {"patch": base64.b64encode(patch).decode()}})


def set_gate(api: Api, pod: Json, binding: Json, healthy: bool) -> None:
    gate, status = gate_of(binding), str(healthy)
    known = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    if {"conditionType": gate} in pod["spec"].get("readinessGates", []) and known.get(gate) != status:
        body = {"status": {"conditions": [{"type": gate, "status": status}]}}
        api.patch(f"{pod_path(pod)}/status", body, Patch.STRATEGIC)
