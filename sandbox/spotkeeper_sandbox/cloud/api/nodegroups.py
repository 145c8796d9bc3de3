"""EKS's managed node groups. Each is an Auto Scaling group, and a launch template that EKS makes for it."""

import re
from base64 import b64encode

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud import builder, members
from spotkeeper_sandbox.cloud.api import group_settings
from spotkeeper_sandbox.cloud.calls import AwsError, Call
from spotkeeper_sandbox.cloud.groups import Group
from spotkeeper_sandbox.cloud.values import ACCOUNT, ADMIN, Ending
from spotkeeper_sandbox.cloud.world import World

NAME = re.compile(r"[0-9A-Za-z][A-Za-z0-9_-]{0,62}")
RECORD = "Nodegroup"  # in a group's config: what EKS knows of it beyond the group's own description
RELEASE = ".0-20260101"  # after the Kubernetes version: the latest image


def _invalid(message: str) -> AwsError:
    return AwsError("InvalidParameterException", message)


def _all(world: World, cluster: str) -> dict[str, Group]:
    if cluster not in world.clusters:
        raise AwsError("ResourceNotFoundException", f"No cluster found for name: {cluster}.", 404)
    ours = [group for group in world.groups.values() if group.tag_values.get("eks:cluster-name") == cluster]
    return {each.tag_values["eks:nodegroup-name"]: each for each in ours if "eks:nodegroup-name" in each.tags}


def _named(world: World, params: Json) -> Group:
    name = params["nodegroupName"]
    if not (group := _all(world, params["clusterName"]).get(name)):
        raise AwsError("ResourceNotFoundException", f"No node group found for name: {name}.", 404)
    return group


def _described(world: World, group: Group) -> Json:
    cluster, name = (group.tag_values[f"eks:{each}-name"] for each in ("cluster", "nodegroup"))
    version = world.clusters[cluster].description["version"]
    mixed = group.config.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    spot = group.distribution.get("OnDemandPercentageAboveBaseCapacity") == 0
    found = {
        "clusterName": cluster,
        "nodegroupName": name,
        "nodegroupArn": world.arn("eks", f"nodegroup/{cluster}/{name}/id"),
        "status": "ACTIVE",
        "version": version,
        "releaseVersion": version + RELEASE,
        "amiType": "AL2023_x86_64_STANDARD",
        "nodeRole": f"arn:aws:iam::{ACCOUNT}:role/node",
        "instanceTypes": [
            each["InstanceType"] for each in mixed.get("Overrides", ()) if "InstanceType" in each
        ],
        "labels": {},
        "tags": {},
        **group.config.get(RECORD, {}),
        "capacityType": "SPOT" if spot else "ON_DEMAND",
        "subnets": group.config["VPCZoneIdentifier"].split(","),
        "scalingConfig": group.synced_sizes if world.timings.nodegroup_sync else group.sizes,
        "resources": {"autoScalingGroups": [{"name": group.name}]},
    }
    if "launchTemplate" not in found:
        found.setdefault("diskSize", 20)
    return found | ({"status": "DELETING"} if group.deleting else {})


def note(group: Group, **fields: object) -> None:
    group.config = group.config | {RECORD: group.config.get(RECORD, {}) | fields}


def identity(world: World, params: Json) -> tuple[str, dict[str, str]]:
    """A node group's ARN and tags, for IAM."""
    found = _described(world, _named(world, params))
    return found["nodegroupArn"], found["tags"]


def list_nodegroups(world: World, call: Call) -> Json:
    return {"nodegroups": list(_all(world, call.params["clusterName"]))}


def describe_nodegroup(world: World, call: Call) -> Json:
    return {"nodegroup": _described(world, _named(world, call.params))}


def _users_template(world: World, spec: Json | None) -> tuple[Json, Json]:
    """Its data, and how EKS describes it."""
    if spec is None:
        return {}, {}
    keys = {"id": "LaunchTemplateId", "name": "LaunchTemplateName", "version": "Version"}
    try:
        version = world.templates.resolve({keys[key]: value for key, value in spec.items()})
    except AwsError as error:
        raise _invalid(error.message) from error
    described = {"id": version.template_id, "name": version.name, "version": str(version.number)}
    return version.data, {"launchTemplate": described}


def _check_image(world: World, params: Json, data: Json) -> None:
    if "ImageId" in data and params.keys() & {"version", "releaseVersion"}:
        raise _invalid("You cannot specify a version when the launch template has a custom AMI.")
    if "ImageId" in data and params.get("amiType", "CUSTOM") != "CUSTOM":
        raise _invalid("You cannot specify an AMI type other than CUSTOM with a custom AMI.")


def _node_data(data: Json, labels: Json) -> Json:
    pairs = ",".join(f"{key}={value}" for key, value in labels.items())
    script = b64encode(f"#!/bin/sh\nexec kubelet --node-labels={pairs}\n".encode()).decode()
    return data | ({"UserData": script} if labels else {})


def _for_group(sizes: Json) -> Json:
    return {"MinSize": sizes["minSize"], "MaxSize": sizes["maxSize"], "DesiredCapacity": sizes["desiredSize"]}


def create_nodegroup(world: World, call: Call) -> Json:
    params, cluster, name = call.params, call.params["clusterName"], call.params["nodegroupName"]
    if name in _all(world, cluster):
        raise AwsError("ResourceInUseException", f"NodeGroup already exists with name {name}", 409)
    data, template = _users_template(world, params.get("launchTemplate"))
    sizes = {"minSize": 1, "maxSize": 2, "desiredSize": 2} | params.get("scalingConfig", {})
    version = world.clusters[cluster].description["version"]
    faults = {
        "The nodegroup name is not valid.": not NAME.fullmatch(name),
        "Disk size and remote access must be in the launch template.": template
        and params.keys() & {"diskSize", "remoteAccess"},
        "Instance types cannot be given twice.": "InstanceType" in data and params.get("instanceTypes"),
        "The version must be the cluster's.": params.get("version", version) != version,
        "The scaling configuration is not valid.": not sizes["minSize"]
        <= sizes["desiredSize"]
        <= sizes["maxSize"]
        or sizes["maxSize"] < 1,
    }
    if fault := next((message for message, applies in faults.items() if applies), None):
        raise _invalid(fault)
    _check_image(world, params, data)
    spot, own = params.get("capacityType") == "SPOT", f"eks-{name}-{world.new_uuid()}"
    types = params.get("instanceTypes") or [data.get("InstanceType", "t3.medium")]
    data_of_nodes = _node_data(data, params.get("labels", {}))
    request = builder.launch_settings(world, own, types, 0 if spot else 100, 0, data_of_nodes) | {
        "AutoScalingGroupName": own,
        **_for_group(sizes),
        "VPCZoneIdentifier": ",".join(params["subnets"]),
        "Tags": builder.tags(cluster, False, name, {}),  # a node group's own tags go nowhere else
    }
    made = Call(
        "autoscaling", "CreateAutoScalingGroup", builder.as_nodegroup(request, spot), ADMIN, world.now
    )
    group_settings.create_auto_scaling_group(world, made)
    kept = {key: value for key, value in params.items() if key not in ("clientRequestToken", "scalingConfig")}
    custom = {"amiType": "CUSTOM", "releaseVersion": data["ImageId"]} if "ImageId" in data else {}
    note(
        world.group(own),
        **{"instanceTypes": [] if "InstanceType" in data else types} | kept | template | custom,
    )
    return {"nodegroup": _described(world, world.group(own)) | {"status": "CREATING"}}


def _idle(world: World, params: Json) -> tuple[Group, Json]:
    group = _named(world, params)
    if (found := _described(world, group))["status"] != "ACTIVE":
        raise AwsError("ResourceInUseException", f"The node group is {found['status']}.", 409)
    return group, found


def _update(world: World, kind: str) -> Json:
    return {"update": {"id": world.new_uuid(), "status": "InProgress", "type": kind}}


def _relaunch_with(world: World, group: Group, found: Json) -> None:
    spec = group.config.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    template = world.templates.find(
        {"LaunchTemplateId": spec["LaunchTemplateSpecification"]["LaunchTemplateId"]}
    )
    named = found.get("launchTemplate")
    data = _users_template(world, named and {"id": named["id"], "version": named["version"]})[0]
    template.add(_node_data(template.versions[-1].data | data, found["labels"]))


def _resize(world: World, group: Group, sizes: Json) -> None:
    request = {"AutoScalingGroupName": group.name, **_for_group(sizes)}
    try:
        group_settings.update_auto_scaling_group(
            world, Call("autoscaling", "UpdateAutoScalingGroup", request, ADMIN, world.now)
        )
    except AwsError as error:
        raise _invalid(error.message) from error
    group.synced_sizes = sizes


def update_nodegroup_config(world: World, call: Call) -> Json:
    params, (group, found) = call.params, _idle(world, call.params)
    labels, taints = params.get("labels", {}), params.get("taints", {})
    if "scalingConfig" in params:  # a size that it leaves out is set to EKS's copy, however old
        _resize(world, group, found["scalingConfig"] | params["scalingConfig"])
    kept = {key: value for key, value in found["labels"].items() if key not in labels.get("removeLabels", ())}
    added = taints.get("addOrUpdateTaints", [])
    changed = {(each["key"], each["effect"]) for each in (*added, *taints.get("removeTaints", ()))}
    others = [each for each in found.get("taints", ()) if (each["key"], each["effect"]) not in changed]
    note(group, labels=kept | labels.get("addOrUpdateLabels", {}), taints=others + added)
    if labels:
        _relaunch_with(world, group, _described(world, group))
    return _update(world, "ConfigUpdate")


def update_nodegroup_version(world: World, call: Call) -> Json:
    """The model of EKS sees the status, and replaces the nodes."""
    params, (group, found) = call.params, _idle(world, call.params)
    data, template = _users_template(world, params.get("launchTemplate"))
    if template and template["launchTemplate"]["id"] != found.get("launchTemplate", {}).get("id"):
        raise _invalid("The launch template must be the one that the node group was made with.")
    _check_image(world, params, data)
    version = params.get("version", found["version"])
    if version not in (found["version"], world.clusters[params["clusterName"]].description["version"]):
        raise _invalid("The version must be the node group's or the cluster's.")
    release = data.get("ImageId") or params.get("releaseVersion", version + RELEASE)
    if "ImageId" not in data and version == found["version"] and release < found["releaseVersion"]:
        raise _invalid("A node group cannot be rolled back to an earlier AMI version.")
    note(group, version=version, releaseVersion=release, status="UPDATING", **template)
    _relaunch_with(world, group, _described(world, group))
    return _update(world, "VersionUpdate")


def delete_nodegroup(world: World, call: Call) -> Json:
    """Its nodes leave through EKS's hook, and so are drained."""
    group = _named(world, call.params)
    group.deleting, group.min, group.max, group.desired = True, 0, 0, 0
    for member in group.active():
        members.terminate(world, group, member, Ending.API_CALL, call.principal)
    return {"nodegroup": _described(world, group)}
