"""Print what the Terraform module shares with `connect`, for terraform/cluster/definitions.json."""

import json

from spotkeeper import names
from spotkeeper.aws.table import typed
from spotkeeper.capacity.store import all_nodes_item
from spotkeeper.operate import enrolment, stack, twins
from spotkeeper.settings import TAG_SETTINGS, TRUE
from spotkeeper.values import Json


def definitions() -> Json:
    return {
        "//": "Generated: .venv/bin/python scripts/terraform_definitions.py > THIS",
        "prefix": names.PREFIX,
        "tags": {
            "managed": names.MANAGED_TAG,
            "cluster": names.CLUSTER_TAG,
            "twin": names.TWIN_TAG,
            "twin_of": names.TWIN_OF_TAG,
        },
        "settings": sorted(TAG_SETTINGS.keys() - {"cluster"}),
        "true": list(TRUE),
        "hook": {
            "name": names.HOOK,
            "transition": enrolment.TERMINATING,
            "seconds": enrolment.HOOK_SECONDS,
        },
        "kubernetes_groups": stack.GROUPS,
        "all_nodes_item": typed(**all_nodes_item("CLUSTER")),
        "twin": {
            "suffix": twins.SUFFIX,
            "longest_name": twins.LONGEST_NAME,
            "uncopied_tags": list(twins.TOOLS_TAGS),
        },
    }


if __name__ == "__main__":
    print(json.dumps(definitions(), indent=2))
