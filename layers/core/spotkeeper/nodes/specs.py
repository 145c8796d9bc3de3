"""What a pool's SpotPool says while the table cannot, for the functions that may enter its cluster."""

from contextlib import suppress

from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.errors import SpotkeeperError
from spotkeeper.names import familiar
from spotkeeper.nodes.clusters import Clusters
from spotkeeper.nodes.spotpools import group_of, read_spotpools
from spotkeeper.values import Json


def read_spec(context: Context, clusters: Clusters, home: notices.Home) -> Json | None:
    with suppress(SpotkeeperError):
        spotpools = read_spotpools(clusters.enter(home.cluster))
        names = (home.pool, familiar(home.pool))
        return next((each.get("spec", {}) for each in spotpools if group_of(each) in names), None)
    return notices.recorded_spec(context, home)
