"""EKS's side of a managed node group: reading one, and keeping a twin like it."""

from collections.abc import Iterator

from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.capacity.model.groups import Group
from spotkeeper.names import MADE_BY_TAG
from spotkeeper.values import Json


def read_nodegroup(aws: Aws, cluster: str, name: str) -> Json | None:
    try:
        reply = aws.call("eks", "describe_nodegroup", clusterName=cluster, nodegroupName=name)
    except AwsError as error:
        if error.code == "ResourceNotFoundException":
            return None
        raise
    return dict(reply["nodegroup"])


def of_group(aws: Aws, group: Group | None) -> Json | None:
    return read_nodegroup(aws, group.cluster, group.nodegroup) if group and group.eks_managed else None


def is_updating(aws: Aws, group: Group | None) -> bool:
    """An update raises the group's size for a while, and gives up if anyone else changes it."""
    found = of_group(aws, group)
    return found is not None and found["status"] == "UPDATING"


def is_ours(twin: Json) -> bool:
    """One that `connect` made. Any other is Terraform's or eksctl's to change."""
    return MADE_BY_TAG in twin.get("tags", {})


def image_of(nodegroup: Json) -> Json:
    """As CreateNodegroup and UpdateNodegroupVersion take it. A custom image comes with the template alone."""
    found = {}
    if template := nodegroup.get("launchTemplate"):
        found["launchTemplate"] = {"id": template["id"], "version": template["version"]}
    keys = () if nodegroup.get("amiType") == "CUSTOM" else ("version", "releaseVersion")
    return found | {key: nodegroup[key] for key in keys}


def _release(nodegroup: Json) -> tuple[list[int], list[int]]:
    def numbers(text: str) -> list[int]:
        return [int(part) for part in text.replace("-", ".").split(".") if part.isdecimal()]

    image = image_of(nodegroup)
    return numbers(image.get("version", "")), numbers(image.get("releaseVersion", ""))


def updates(source: Json, twin: Json) -> Iterator[tuple[str, str, Json]]:
    """What the twin is behind in, the call that brings it up, and that call's request."""
    wanted, held = image_of(source), image_of(twin)
    if _release(source) < _release(twin):  # EKS rolls nothing back
        wanted |= {key: held[key] for key in ("version", "releaseVersion") if key in held}
    if wanted != held and not lasting_differences(source, twin):
        yield "template, image or version", "update_nodegroup_version", wanted
    labels, own = _users_labels(source), _users_labels(twin)
    taints, own_taints = source.get("taints", []), twin.get("taints", [])
    keys = [(each["key"], each["effect"]) for each in taints]
    changes: dict[str, Json] = {
        "labels": {
            "addOrUpdateLabels": {key: value for key, value in labels.items() if own.get(key) != value},
            "removeLabels": [key for key in own if key not in labels],
        },
        "taints": {
            "addOrUpdateTaints": [each for each in taints if each not in own_taints],
            "removeTaints": [each for each in own_taints if (each["key"], each["effect"]) not in keys],
        },
    }
    request = {kind: {key: value for key, value in each.items() if value} for kind, each in changes.items()}
    if (most := source["scalingConfig"]["maxSize"]) > twin["scalingConfig"]["maxSize"]:
        request["scalingConfig"] = {"maxSize": most}
    if request := {kind: each for kind, each in request.items() if each}:
        yield "labels, taints or maximum", "update_nodegroup_config", request


def _users_labels(nodegroup: Json) -> Json:
    """eksctl adds one that names the node group."""
    labels = nodegroup.get("labels", {})
    return {key: value for key, value in labels.items() if not key.startswith("alpha.eksctl.io/")}


def lasting_differences(source: Json, twin: Json) -> list[str]:
    """What no update can change."""

    def fixed(nodegroup: Json) -> Json:
        template = nodegroup.get("launchTemplate", {}).get("id")
        return {"launch template": template, "role": nodegroup["nodeRole"], "AMI type": nodegroup["amiType"]}

    return [what for what, value in fixed(source).items() if fixed(twin)[what] != value]


def follow(aws: Aws, group: Group, twin_group: Group | None) -> str | None:
    """Start the next update of a twin of ours, and say of what. EKS takes one at a time."""
    source, twin = of_group(aws, group), of_group(aws, twin_group)
    if not (source and twin and is_ours(twin)) or {source["status"], twin["status"]} != {"ACTIVE"}:
        return None
    for what, operation, request in updates(source, twin):
        if twin_group and "scalingConfig" in request:  # or EKS writes its own copy of these, which may be old
            request["scalingConfig"] |= {"minSize": twin_group.min_size, "desiredSize": twin_group.desired}
        aws.call("eks", operation, clusterName=group.cluster, nodegroupName=twin["nodegroupName"], **request)
        return what
    return None
