"""Settings of the account that decide whether a launch works: IAM's part, and EBS encryption."""

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.agenda import moment
from spotkeeper_sandbox.cloud.calls import AwsError, Call
from spotkeeper_sandbox.cloud.values import ACCOUNT
from spotkeeper_sandbox.cloud.world import World

SPOT_ROLE, SPOT_SERVICE = "AWSServiceRoleForEC2Spot", "spot.amazonaws.com"


def concerns_us(call: Call) -> bool:
    """Of IAM, the spot service's role and reading instance profiles. Other roles are moto's."""
    named = {call.params.get("RoleName"), call.params.get("AWSServiceName")}
    return call.operation == "GetInstanceProfile" or bool(named & {SPOT_ROLE, SPOT_SERVICE})


def _role(name: str, path: str = "/") -> Json:
    arn = f"arn:aws:iam::{ACCOUNT}:role{path}{name}"
    return {"RoleName": name, "Path": path, "Arn": arn, "CreateDate": moment(0)}


def get_instance_profile(world: World, call: Call) -> Json:
    """Every profile exists, and holds the role of its own name."""
    name = call.params["InstanceProfileName"]
    return {"InstanceProfile": {"InstanceProfileName": name, "Roles": [_role(name)]}}


def get_role(world: World, call: Call) -> Json:
    if not world.market.has_spot_role:
        raise AwsError("NoSuchEntity", f"The role with name {SPOT_ROLE} cannot be found.", 404)
    return {"Role": _role(SPOT_ROLE, f"/aws-service-role/{SPOT_SERVICE}/")}


def create_service_linked_role(world: World, call: Call) -> Json:
    if world.market.has_spot_role:
        raise AwsError("InvalidInput", f"Service role name {SPOT_ROLE} has been taken in this account.")
    world.market.has_spot_role = True
    return get_role(world, call)


def delete_service_linked_role(world: World, call: Call) -> Json:
    get_role(world, call)
    world.market.has_spot_role = False
    return {"DeletionTaskId": world.new_uuid()}


def get_ebs_encryption_by_default(world: World, call: Call) -> Json:
    return dict(world.ebs)


get_ebs_default_kms_key_id = get_ebs_encryption_by_default


def enable_ebs_encryption_by_default(world: World, call: Call) -> Json:
    world.ebs["EbsEncryptionByDefault"] = call.operation.startswith("Enable")
    return dict(world.ebs)


disable_ebs_encryption_by_default = enable_ebs_encryption_by_default


def modify_ebs_default_kms_key_id(world: World, call: Call) -> Json:
    world.ebs["KmsKeyId"] = call.params["KmsKeyId"]
    return dict(world.ebs)
