"""SpotPool objects, and their status."""

from urllib.parse import quote

from spotkeeper.kube.client import Api, timestamp
from spotkeeper.kube.nodes import unless_deleted
from spotkeeper.values import Json

GROUP, VERSION = "spotkeeper.io", "v1alpha1"
SPOTPOOLS = f"/apis/{GROUP}/{VERSION}/spotpools"


def read_spotpools(api: Api) -> list[Json]:
    """Oldest first. A cluster without the definition has none."""
    found: list[Json] = []
    with unless_deleted():
        found += api.items(SPOTPOOLS)
    return sorted(found, key=lambda each: (each["metadata"]["creationTimestamp"], each["metadata"]["name"]))


def group_of(spotpool: Json) -> str:
    return str(spotpool.get("spec", {}).get("group") or spotpool["metadata"]["name"]).strip()


def report(api: Api, spotpool: Json, ready: bool, reason: str, message: str, **figures: int) -> None:
    """Write the status, if it differs."""
    status = spotpool.get("status", {})
    old: Json = next(iter(status.get("conditions", ())), {})
    new = {
        "type": "Ready",
        "status": str(ready),
        "reason": reason,
        "message": message,
        "observedGeneration": spotpool["metadata"]["generation"],
    }
    new["lastTransitionTime"] = old["lastTransitionTime"] if old.get("status") == str(ready) else timestamp()
    wanted = {**dict.fromkeys(FIGURES), **figures, "conditions": [new]}
    if any(status.get(key) != value for key, value in wanted.items()):
        api.patch(f"{SPOTPOOLS}/{quote(spotpool['metadata']['name'])}/status", {"status": wanted})


FIGURES = {
    "target": "Target",
    "actual": "Actual",
    "onDemandTarget": "On-Demand-Target",
    "onDemand": "On-Demand",
}
