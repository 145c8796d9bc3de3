"""Print the SpotPool definition, as cluster/spotpool.yaml holds it."""

import yaml

from spotkeeper.nodes.spotpools import definition

print("# Generated from the settings model: make cluster/spotpool.yaml")
print(yaml.safe_dump(definition(), sort_keys=False, width=110), end="")
