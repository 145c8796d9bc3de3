"""The holder of a pool's lease: its reads and actions, on AWS."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any

from spotkeeper.capacity import notices
from spotkeeper.capacity.answers import Answers
from spotkeeper.capacity.apply import PoolReconciler
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model import actions
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.groups import Instance, LaunchFailure
from spotkeeper.capacity.model.plan import Action, Step
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import Question
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.providers import instances, provider_of
from spotkeeper.capacity.reader import Reading
from spotkeeper.errors import LeaseHeld, SpotkeeperError
from spotkeeper.values import without

RENEW_SECONDS = 2
MANY, DESCRIBED_SECONDS = 200, 5  # instances that take more than one call, and how long those then stand
HEARTBEAT_SECONDS = 10  # the shortest timeout that a hook can have is 30 s
WAVE_SECONDS = 1.5
LULL_SECONDS = 0.4


@dataclass
class Holder(PoolReconciler):
    context: Context
    name: str
    identity: str
    state: PoolState  # as it was last saved
    answers: Answers
    told: LaunchFailure | None
    reading: Reading | None = None  # begun before the lease was taken, and to serve as the first read

    def __post_init__(self) -> None:
        self._described: Mapping[str, Instance] = {}
        self._described_at = -inf
        self._beats: dict[str, float] = {}
        self.changed_at = self.now()
        self._saved_at = self.reading.listing.now if self.reading else self.changed_at

    def now(self) -> float:
        return self.context.clock.now()

    def read(self) -> Pool:
        reader = self.context.reader
        # A swap reads again after each 20 nodes, which in a storm would describe every instance each time.
        now, recent = self.now(), self.now() < self._described_at + DESCRIBED_SECONDS
        known = self._described if recent and len(self._described) > MANY else None
        if reading := self.reading:
            self.reading, pool = None, reader.pool(reading.listing, known=reading.instances, told=self.told)
        else:
            pool = reader.pool(reader.listing(self.name, self.state), known=known, told=self.told)
        self._described, self._described_at = pool.instances, self._described_at if known else now
        self.save(self.state)
        return pool

    def answer(self, pool: Pool, question: Question[Any]) -> object:
        return self.answers.answer(pool, question)

    def save(self, state: PoolState) -> None:
        now = self.now()
        if state != self.state:
            self.changed_at = now
        elif now < self._saved_at + RENEW_SECONDS:
            return
        self.context.store.save(self.name, self.identity, state, now)
        self.state, self._saved_at = state, now

    def perform(self, action: Action) -> Step | None:
        context, pool = self.context, self.pool
        provider = provider_of(context.aws, pool.group)
        match action:
            case actions.Launch(requests=requests, resent=resent):
                with context.executor(len(requests)) as threads:
                    results = threads.map(partial(provider.launch, resent, pool.now), requests)
                    return partial(action.then, list(results))
            case actions.Visit():
                self._visit(action)
                pool.answers.clear()  # what was read of the other pool is out of date
                return action.then
            case actions.Adopt(ids=ids):
                provider.adopt(ids)
            case actions.Tag(ids=ids):
                provider.tag(ids, pool.cluster)  # the table knows too, so a refusal stops nothing
                self.save(self.state)  # its tries can outlast the lease
            case actions.Remove(ids=ids):
                provider.remove(ids, action.shrink, action.keep_running)
            case actions.Terminate(id=id):
                instances.terminate(context.aws, id)
            case actions.SetDesired() | actions.SetMaxSize() | actions.SetProcess():
                provider.configure(action)
            case actions.SetProtection():
                provider.protect(action, context.clock)
                self.save(self.state)  # its tries can outlast the lease
            case actions.AnswerHooks(id=id, complete=complete):
                if complete or pool.now >= self._beats.get(id, -inf) + HEARTBEAT_SECONDS:
                    for hook in action.hooks:
                        provider.answer_hook(id, hook, complete)
                    self._beats[id] = pool.now
            case _:
                self._record_or_tell(action)
        return None

    def _record_or_tell(self, action: Action) -> None:
        context, pool = self.context, self.pool
        match action:
            case actions.Record(notice=notice):
                self._note(notices.record(context, notice, pool.name, pool.cluster))
            case actions.Amend(id=id, change=change, new=new):
                name = new.pool if new else pool.name
                self._note(context.store.amend(name, id, lambda known: change(known) if known else new)[1])
            case actions.Close(departure=departure) if context.store.close(departure, action.history):
                self.pool = replace(pool, departures=without(pool.departures, departure.instance_id))
                for each in action.then:
                    self.perform(each)
            case actions.AwaitWave():
                self._await_wave()
            case actions.LabelNodes(markets=markets) if self.answers.nodes:
                self.answers.nodes.label(pool, markets)
            case actions.WakeDrain(cluster=cluster):
                context.wake_drain(cluster)
            case actions.Report():
                context.announcer.report(action, pool=self.name)
            case actions.Notify(departure=departure):
                context.announcer.notify(departure)
            case actions.Alert(departure=departure, reason=reason):
                context.announcer.alert(departure, reason)
            case actions.Fail(error=error):
                raise error

    def _visit(self, visit: actions.Visit) -> None:
        store = self.context.store
        with suppress(LeaseHeld):
            state = store.acquire(visit.pool, self.identity, self.now())
            try:
                for error in replace(self, name=visit.pool, state=state, told=None).run_pass(visit.steps):
                    raise error
            except SpotkeeperError:
                store.release(visit.pool, self.identity, self.now())
                raise
            store.release(visit.pool, self.identity, self.now())

    def _note(self, departure: Departure | None) -> None:
        if departure and departure.pool == self.name:
            self.pool = self.pool.with_departure(departure)

    def _await_wave(self) -> None:
        seen, until = self.pool.departures.keys(), self.now() + WAVE_SECONDS
        while self.now() < until:
            self.context.clock.sleep(LULL_SECONDS)
            earlier, seen = seen, self.context.store.departures(self.name).keys()
            if seen == earlier:
                break
        if seen != self.pool.departures.keys():
            self.read_again()
