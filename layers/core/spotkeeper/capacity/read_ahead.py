"""A reclaim's shortest way to its fleet request: four round trips, each of calls side by side.

1. The pools' caches, which say whose instance it is.
2. The group, whose tags may forbid any write. The pool's state, and the instance's records.
3. The lease, the notice's record, and the rest of the pool.
4. The intent.

So the pool is read before its lease is taken. That read counts only if nobody has held the lease since it
began. If somebody has, or a call fails, the pool is read again under the lease.
"""

from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import drills, notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import RECLAIMS, Departure
from spotkeeper.capacity.model.notices import Notice
from spotkeeper.capacity.model.pool import Listing
from spotkeeper.capacity.model.state import PoolCache, PoolState
from spotkeeper.capacity.reader import Reading
from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json


class ReadAhead:
    def __init__(self, context: Context, notice: Notice) -> None:
        self._context, self._notice = context, notice
        self._begun: tuple[Future[PoolState | None], Future[Json], Future[bool]] | None = None
        self.identity = uuid4().hex  # for every try at the lease: one that got no answer may have taken it
        self.may_hold_lease = False
        self._reading: Reading | None = None

    def begin(self, threads: Executor, pool: str, cache: PoolCache) -> None:
        """The second round trip, but for the group."""
        store, notice = self._context.store, self._notice
        if notice.cause in RECLAIMS and not cache.settings.dry_run:
            self._cache, self._since = cache, self._context.clock.now()
            self._begun = (
                threads.submit(store.idle_state, pool, self._since),
                threads.submit(store.departure_item, pool, notice.instance_id),
                threads.submit(drills.is_expected, store.table, notice.instance_id, notice.at),
            )

    def record(self, home: notices.Home) -> bool:
        """The third. False if the notice has yet to be recorded."""
        if self._begun is None:
            return False
        try:
            state, item, drill = (self._begun[0].result(), self._begun[1].result(), self._begun[2].result())
        except SpotkeeperError:
            return False
        known = notices.Records(item, drill)
        with suppress(AwsError):
            # In a wave most find the lease taken, and so leave the rate limits to its holder.
            if state and home.group:
                self._record_and_read(home, known, Listing(home.group, self._since, state, self._cache, {}))
            else:
                self._record(home, known)
            return True
        return False

    def take_reading(self) -> Reading | None:
        """Given once, and only with the lease."""
        reading, self._reading = self._reading, None
        return reading

    def _record(self, home: notices.Home, known: notices.Records) -> Departure | None:
        return notices.record(self._context, self._notice, home.pool, home.cluster, known=known)

    def _record_and_read(self, home: notices.Home, known: notices.Records, listing: Listing) -> None:
        context, id = self._context, self._notice.instance_id
        store, reader, self.may_hold_lease = context.store, context.reader, True
        leaving = (id, *listing.state.warned, *listing.state.replaced)  # the departures are not read yet
        with context.executor(4) as threads:
            lease = threads.submit(store.acquire_idle, home.pool, self.identity, self._since)
            departures = threads.submit(store.departures, home.pool)
            instances = threads.submit(reader.instances, listing, leaving)
            config = threads.submit(reader.launch_config, listing.group)
            departure = self._record(home, known)
        with suppress(SpotkeeperError):
            config.result()  # which the reader keeps
            recorded = {**departures.result(), **({id: departure} if departure else {})}
            listing = replace(listing, state=lease.result(), departures=recorded)
            self._reading = Reading(listing, instances.result())
