"""SpotPool objects: their definition, generated from the settings model, and their status."""

from datetime import UTC, datetime
from urllib.parse import quote

from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.settings import Settings
from spotkeeper.values import Json

GROUP, VERSION = "spotkeeper.io", "v1alpha1"
SPOTPOOLS = f"/apis/{GROUP}/{VERSION}/spotpools"


def read_spotpools(api: Api) -> list[Json]:
    """Oldest first. A cluster without the definition has none."""
    try:
        found = list(api.items(SPOTPOOLS))
    except ClusterError as error:
        if error.status == 404:
            return []
        raise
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
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    new["lastTransitionTime"] = old["lastTransitionTime"] if old.get("status") == new["status"] else now
    wanted = {**dict.fromkeys(_FIGURES), **figures, "conditions": [new]}
    if any(status.get(key) != value for key, value in wanted.items()):
        api.patch(f"{SPOTPOOLS}/{quote(spotpool['metadata']['name'])}/status", {"status": wanted})


_FIGURES = {
    "target": "Target",
    "actual": "Actual",
    "onDemandTarget": "On-Demand-Target",
    "onDemand": "On-Demand",
}


def definition() -> Json:
    """cluster/spotpool.yaml holds this, and a test keeps the two the same."""
    schema = Settings.model_json_schema()
    settings = {name: _structural(field, schema["$defs"]) for name, field in schema["properties"].items()}
    group = {
        "type": "string",
        "maxLength": 255,
        "description": "the Auto Scaling group; by default, this name",
    }
    texts = ("type", "status", "reason", "message", "lastTransitionTime")
    condition = {name: {"type": "string"} for name in texts} | {"observedGeneration": {"type": "integer"}}
    status: Json = {name: {"type": "integer"} for name in _FIGURES}
    status["conditions"] = {"type": "array", "items": _object(condition)}
    ready = '.status.conditions[?(@.type=="Ready")]'
    columns = [
        *(
            {"name": title, "type": "integer", "jsonPath": f".status.{name}"}
            for name, title in _FIGURES.items()
        ),
        {"name": "Ready", "type": "string", "jsonPath": f"{ready}.status"},
        {"name": "Reason", "type": "string", "jsonPath": f"{ready}.reason"},
        {"name": "Message", "type": "string", "jsonPath": f"{ready}.message", "priority": 1},
    ]
    whole = _object({"spec": _object({"group": group, **settings}), "status": _object(status)})
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"spotpools.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {"kind": "SpotPool", "plural": "spotpools", "singular": "spotpool"},
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": whole},
                }
            ],
        },
    }


def _object(properties: Json) -> Json:
    return {"type": "object", "properties": properties}


def _structural(field: Json, definitions: Json) -> Json:
    """The API server takes no references or unions. A default would override the group's tags."""
    inner = definitions[field["$ref"].rpartition("/")[2]] if "$ref" in field else field.get("anyOf", [{}])[0]
    flat = {k: v for k, v in (inner | field).items() if k not in ("$ref", "anyOf", "default", "title")}
    if "exclusiveMinimum" in flat:
        flat |= {"minimum": flat["exclusiveMinimum"], "exclusiveMinimum": True}
    return flat
