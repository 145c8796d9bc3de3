"""What a connected cluster holds: the files in cluster/, and the webhook."""

from pathlib import Path

import yaml

from spotkeeper.checks.findings import Permission
from spotkeeper.kube.client import Api, ClusterError, Patch
from spotkeeper.names import KUBERNETES_GROUP
from spotkeeper.shares.api.webhook import webhook_manifest
from spotkeeper.values import Json

_PACKAGED = Path(__file__).parent / "cluster"
FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[4] / "cluster"


def shipped() -> list[Json]:
    return [
        each
        for path in sorted(FOLDER.glob("*.yaml"))
        for each in yaml.safe_load_all(path.read_bytes())
        if each
    ]


def wanted(webhook_url: str) -> list[Json]:
    return [*shipped(), *([webhook_manifest(webhook_url)] if webhook_url else [])]


def permissions() -> tuple[Permission, ...]:
    """All that the manifests grant to the drain and reconcile functions."""
    manifests = shipped()
    bound = {
        each["roleRef"]["name"]
        for each in manifests
        if any(subject["name"] == KUBERNETES_GROUP for subject in each.get("subjects", ()))
    }
    rules = [
        rule for each in manifests if each["metadata"]["name"] in bound for rule in each.get("rules", ())
    ]
    found = (
        Permission(verb=verb, group=group, resource=resource, subresource=subresource, name=name)
        for rule in rules
        for group in rule["apiGroups"]
        for resource, _, subresource in (each.partition("/") for each in rule["resources"])
        for verb in rule["verbs"]
        for name in rule.get("resourceNames", [""])
    )
    return tuple(dict.fromkeys(found))


def title(manifest: Json) -> str:
    return f"{manifest['kind']} {manifest['metadata']['name']}"


def path(manifest: Json) -> str:
    """Each is of a named API group, and of a kind with a regular plural."""
    meta = manifest["metadata"]
    scope = f"/namespaces/{meta['namespace']}" if "namespace" in meta else ""
    return f"/apis/{manifest['apiVersion']}{scope}/{manifest['kind'].lower()}s/{meta['name']}"


def apply(api: Api, manifest: Json) -> str:
    """Says what it did."""
    before = api.find(path(manifest))
    after = api.patch(path(manifest), manifest, Patch.APPLY, fieldManager="spotkeeper", force="true")
    if before is None:
        return "created"
    return "unchanged" if _content(before) == _content(after) else "updated"


def _content(held: Json) -> Json:
    return {key: value for key, value in held.items() if key not in ("metadata", "status")}


def remove(api: Api, manifest: Json) -> bool:
    try:
        api.delete(path(manifest))
    except ClusterError as error:
        if error.status != 404:
            raise
        return False
    return True
