"""The groups that `connect` is given, and their settings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from spotkeeper.aws.session import Aws
from spotkeeper.capacity.model.groups import Group, cluster_of
from spotkeeper.capacity.providers import groups
from spotkeeper.capacity.store import Store
from spotkeeper.errors import SpotkeeperError
from spotkeeper.settings import Settings, read_settings
from spotkeeper.values import some


def named_groups(aws: Aws, cluster: str, names: Sequence[str]) -> Iterator[Group]:
    for name in dict.fromkeys(names):
        if (group := groups.find_group(aws, name, cluster)) is None:
            ours = some(
                g.nodegroup or g.name for g in groups.tagged_groups(aws, "") if cluster_of(g.tags) == cluster
            )
            known = f"those of {cluster} are: {ours}" if ours else f"none is tagged for {cluster}"
            raise SpotkeeperError(
                f"there is no Auto Scaling group {name} here, and no such node group; {known}"
            )
        if (named := cluster_of(group.tags)) and named != cluster:
            raise SpotkeeperError(f"the group {name} is tagged for the cluster {named}, not {cluster}")
        yield group


def settings_of(store: Store, group: Group) -> Settings:
    """With its SpotPool's, if the table can be read. Without them the worst is one hook too many."""
    spec = None
    with suppress(SpotkeeperError):
        spec = store.cache(group.name).spec
    return read_settings(group.name, group.tags, spec)[0]
