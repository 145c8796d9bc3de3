"""Asking EC2 whether a launch would be allowed, without launching."""

from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.capacity.model.groups import Template
from spotkeeper.capacity.providers.fleet import template_data
from spotkeeper.values import Json

TRIES = 6  # RunInstances has a bucket of five calls


def rehearse(aws: Aws, request: Json) -> None:
    """Raises unless the fleet request is permitted.

    A fleet launches with its caller's rights, which a fleet's dry run leaves unchecked and this one checks.
    """
    _dry_run(aws, "create_fleet", request)
    for config in request["LaunchTemplateConfigs"]:
        _dry_run(aws, "run_instances", _one_instance(aws, config, request["TagSpecifications"]))


def _one_instance(aws: Aws, config: Json, tags: list[Json]) -> Json:
    spec, override = config["LaunchTemplateSpecification"], config["Overrides"][0]
    request: Json = {"LaunchTemplate": spec, "MinCount": 1, "MaxCount": 1, "TagSpecifications": tags}
    if "InstanceType" in override:
        request["InstanceType"] = override["InstanceType"]
    if subnet := override.get("SubnetId"):
        # EC2 takes a subnet for the instance or for its interfaces, never both.
        template = Template(id=spec["LaunchTemplateId"], version=spec["Version"])
        if interfaces := template_data(aws, template).get("NetworkInterfaces"):
            groups = interfaces[0].get("Groups", [])
            request["NetworkInterfaces"] = [{"DeviceIndex": 0, "SubnetId": subnet, "Groups": groups}]
        else:
            request["SubnetId"] = subnet
    return request


def _dry_run(aws: Aws, operation: str, request: Json) -> None:
    try:
        aws.call("ec2", operation, tries=TRIES, DryRun=True, **request)
    except AwsError as error:
        if error.code != "DryRunOperation":
            raise
