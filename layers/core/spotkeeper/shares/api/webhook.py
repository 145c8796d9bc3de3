"""How a cluster is told to call admit."""

import hmac
from base64 import b64encode

from spotkeeper.shares.model.shares import SPOT_PERCENT
from spotkeeper.values import Json

WEBHOOK_NAME = "spotkeeper"
WEBHOOK = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{WEBHOOK_NAME}"
TIMEOUT_SECONDS = 10  # covers a cold start


def webhook_path(secret: str, cluster: str) -> str:
    """One cluster's path tells nothing of another's, or of the secret."""
    return f"/admit/{cluster}/{hmac.digest(secret.encode(), cluster.encode(), 'sha256').hex()}"


def webhook_manifest(url: str, ca_bundle: str | None = None) -> Json:
    """`url` ends in the cluster's path. `ca_bundle` is PEM text, for a certificate that is not public."""
    trust = {"caBundle": b64encode(ca_bundle.encode()).decode()} if ca_bundle else {}
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "scope": "Namespaced"}
    hook = {
        "name": "admit.spotkeeper.io",
        "clientConfig": {"url": url, **trust},
        "admissionReviewVersions": ["v1"],
        "rules": [{"operations": ["CREATE"], **pods}],
        "objectSelector": {"matchExpressions": [{"key": SPOT_PERCENT, "operator": "Exists"}]},
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "reinvocationPolicy": "Never",
        "timeoutSeconds": TIMEOUT_SECONDS,
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": WEBHOOK_NAME},
        "webhooks": [hook],
    }
