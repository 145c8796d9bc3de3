import json

import pytest

from spotkeeper.kube.client import KubeconfigError
from spotkeeper.kube.kubeconfig import from_secret


def kubeconfig(**user):
    return json.dumps(
        {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "it", "user": user}],
        }
    )


def test_a_secret_may_hold_a_token_but_not_a_command(tmp_path):
    assert from_secret(kubeconfig(token="t"), "it").server == "https://127.0.0.1:1"
    command = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "touch",
        "args": [f"{tmp_path}/ran"],
    }
    with pytest.raises(KubeconfigError, match="uses exec"):
        from_secret(kubeconfig(exec=command), "it")
    assert list(tmp_path.iterdir()) == []
