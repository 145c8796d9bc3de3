"""The provider of an EKS managed node group, whose Auto Scaling group is EKS's to change."""

from spotkeeper.capacity.model.groups import Abilities, LaunchConfig, Strategy
from spotkeeper.capacity.providers.autoscaling import Provider

OWN_HOOK = "Terminate-LC-Hook"  # EKS completes it, after a drain of its own


class NodeGroupProvider(Provider):
    def abilities(self, config: LaunchConfig) -> Abilities:
        hooks = tuple(hook for hook in super().abilities(config).hooks if hook != OWN_HOOK)
        obstacle = "it is an EKS managed node group"
        return Abilities(strategy=Strategy.HANDS_OFF, obstacle=obstacle, hooks=hooks, editable=False)
