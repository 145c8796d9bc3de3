"""Telling a workload's owners how to keep its pods' stops from failing requests."""

from spotkeeper.drain.api.events import warn
from spotkeeper.drain.model.decisions import Advice
from spotkeeper.drain.policy.accounts import key_of
from spotkeeper.kube.client import Api
from spotkeeper.kube.model.pods import Pod


def advise(api: Api, pod: Pod, advice: Advice) -> bool:
    """As an Event on the released pod's Deployment."""
    namespace, kind, name = key_of(pod)
    about = {
        "apiVersion": pod.deployment_kind.api_version,
        "kind": kind,
        "namespace": namespace,
        "name": name,
    }
    if pod.release:
        about["uid"] = pod.release.deployment_uid
    warn(api, about, "StoppedInService", f"{pod.name}: {advice}", pod.owner_uid)
    return True
