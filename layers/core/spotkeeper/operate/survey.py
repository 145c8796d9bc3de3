"""The pools as a person wants to see them: with every member's instance, and how each launches."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.providers import fleet, instances
from spotkeeper.capacity.reader import read_pools
from spotkeeper.operate.stack import Stack

READERS = 8


def read_all(stack: Stack) -> list[Pool]:
    """Managed or not. The instances of all pools are read together."""
    pools = read_pools(stack.table, time.time())
    wanted = {pool.name: {*pool.group.members, *pool.departures, *pool.ledger.spares} for pool in pools}
    found = instances.read_instances(id for ids in wanted.values() for id in ids)
    return [
        replace(pool, instances={id: found[id] for id in wanted[pool.name] if id in found}) for pool in pools
    ]


def with_launchpads(pools: list[Pool]) -> tuple[list[Pool], dict[str, AwsError]]:
    """Those that could be read, and why each of the others could not."""

    def read(pool: Pool) -> Pool | AwsError:
        try:
            return replace(pool, launchpad=fleet.read_launchpad(pool.group))
        except AwsError as error:
            return error

    with ThreadPoolExecutor(READERS) as threads:
        answers = dict(zip((pool.name for pool in pools), threads.map(read, pools), strict=True))
    return (
        [pool for pool in answers.values() if isinstance(pool, Pool)],
        {name: error for name, error in answers.items() if isinstance(error, AwsError)},
    )
