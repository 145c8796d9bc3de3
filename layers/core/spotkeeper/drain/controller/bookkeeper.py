"""Keeping the accounts of what each departing node costs its workloads, also after its Node has gone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from math import inf

from spotkeeper.drain.api import events
from spotkeeper.drain.api.replicas import Replicas
from spotkeeper.drain.controller.books import Book, Books, down_since
from spotkeeper.drain.controller.memory import NodeMemory
from spotkeeper.drain.model.accounts import Account, Key
from spotkeeper.drain.model.requests import EventKind, Origin
from spotkeeper.drain.policy import accounts
from spotkeeper.kube.client import Api
from spotkeeper.kube.informers import Informer, Informers
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.pods import Pod
from spotkeeper.losses import FOLLOW_SECONDS

LINGER_SECONDS = 1  # for one watch to show what another has
REAPED_SECONDS = 60  # Kubernetes collects the pods of a deleted Node within this time
NOTABLE_SECONDS = 5  # a workload that stays short for longer is told so at once, and again at the end
FLUSH_SECONDS = 2


@dataclass(eq=False)
class _Node:
    """What need not outlive this process."""

    book: Book
    resumed: bool
    marked_at: float  # when it was last seen marked
    deadline: float = inf  # of the machine, if it is known to go
    listed: Sequence[Pod] | None = None
    pods: dict[str, Pod] = field(default_factory=dict)  # that have not ended
    deleted: list[Pod] = field(default_factory=list)  # their last states, until they are taken in
    vanished: list[tuple[float, Pod]] = field(default_factory=list)  # with no word of an exit
    met: set[str] = field(default_factory=set)
    ended: set[str] = field(default_factory=set)
    samples: dict[Key, Pod] = field(default_factory=dict)
    told: set[tuple[Key, bool]] = field(default_factory=set)

    def is_left(self, now: float) -> bool:
        """Whether what happens to its pods from now on is no part of the departure."""
        dying = self.pods and self.deadline < self.marked_at + FOLLOW_SECONDS
        until = max(self.marked_at, self.deadline) + REAPED_SECONDS if dying else self.marked_at
        return now > until + LINGER_SECONDS


class Bookkeeper:
    def __init__(
        self,
        api: Api,
        informers: Informers,
        pods_on: Callable[[str], Informer[Pod]],
        books: Books,
        wake: Callable[[], None],
    ) -> None:
        self._api, self._pods_on, self._books, self._wake = api.within(FLUSH_SECONDS), pods_on, books, wake
        self._replicas = Replicas(informers)
        self._nodes: dict[str, _Node] = {}
        self._seen: dict[Key, object] = {}
        self._fault = ""
        self._teller = ThreadPoolExecutor(2, "events")
        self._telling: list[Future[None]] = []

    def look(self, marked: Mapping[str, NodeMemory], now: float) -> None:
        try:
            self._look(marked, now)
        except Exception as error:  # raised, a fault in the counting would cost the pods their last calls
            for memory in marked.values() if repr(error) != self._fault else ():
                memory.tell(EventKind.ERROR, detail=f"what is lost cannot be counted: {error!r}")
            self._fault = repr(error)

    def _look(self, marked: Mapping[str, NodeMemory], now: float) -> None:
        for name, memory in marked.items():
            self._note_mark(name, memory, now)
        books = {name: book for name, book in self._books.copy().items() if book.open or name in marked}
        self._nodes = {name: node for name, node in self._nodes.items() if name in books}
        followed: dict[Key, dict[str, _Node]] = defaultdict(dict)
        for name, book in books.items():
            node = self._node(name, book, now)
            self._look_at_node(name, node, now)
            for key, account in book.accounts.items():
                if accounts.is_followed(account, now):
                    followed[key][name] = node
        self._seen = {key: self._count(key, nodes, now) for key, nodes in followed.items()}
        for name, node in self._nodes.items():
            self._settle(name, node, now)
        if self._replicas.end_pass():
            self._wake()

    def close(self) -> None:
        for name, node in self._nodes.items():
            for account in node.book.read():
                self._tell(name, node, account, node.book.at)
        wait(self._telling, FLUSH_SECONDS)
        self._teller.shutdown(wait=False, cancel_futures=True)

    def _note_mark(self, name: str, memory: NodeMemory, now: float) -> None:
        request, progress = memory.request, memory.node.progress
        since, book = request.since or 0, self._books.get(name)
        if book is None or book.since != since:
            new = Book.of(request.cause, since, progress.accounts if progress else ())
            book = self._books[name] = new if book else self._books.setdefault(name, new)
        memory.book = book
        if now < (request.deadline or inf):  # word of the machine's end is not why it went
            book.cause = request.cause
        node = self._node(name, book, now)
        book.down_at = down_since(memory.node.raw)
        node.marked_at = now
        node.deadline = (request.deadline or inf) if request.origin is not Origin.CLI else inf
        if book.down_at is not None and now >= (request.deadline or inf):
            book.dead = True

    def _node(self, name: str, book: Book, now: float) -> _Node:
        if (node := self._nodes.get(name)) is None or node.book is not book:
            node = self._nodes[name] = _Node(book, resumed=bool(book.accounts), marked_at=now)
        return node

    def _look_at_node(self, name: str, node: _Node, now: float) -> None:
        if found := node.book.found:
            node.book.found = ()
            self._take_in(node, found, now)
        informer = self._pods_on(name)
        node.deleted += informer.take_deleted()
        if informer.loaded and (listed := informer.items) is not node.listed and not node.is_left(now):
            self._take_in(node, [*listed, *node.deleted, *informer.take_deleted()], now)
            node.listed, node.deleted, node.book.listed = listed, [], True
            for uid in node.pods.keys() - {pod.uid for pod in listed}:
                if now >= node.deadline or node.book.down_at is not None or node.book.dead:
                    node.vanished.append((now, node.pods.pop(uid)))
                    node.ended.add(uid)
                else:
                    self._end(node, node.pods[uid], with_machine=False)
        # Word of the machine's end may come just after the deletion of its pods.
        waiting = [(at, pod) for at, pod in node.vanished if now < at + LINGER_SECONDS and not node.book.dead]
        for _, pod in node.vanished[: len(node.vanished) - len(waiting)]:
            self._end(node, pod, with_machine=node.book.dead)
        node.vanished = waiting
        for pod in list(node.pods.values()) if node.book.dead else ():
            self._end(node, pod, with_machine=True)

    def _take_in(self, node: _Node, pods: Iterable[Pod], now: float) -> None:
        book, new = node.book, []
        for pod in pods:
            if pod.uid in node.ended or node.pods.get(pod.uid) is pod or not accounts.is_counted(pod):
                continue
            key, stop = accounts.key_of(pod), accounts.served_until(pod, book.since or now, book.down_at)
            # It ended before the departure, or before we took the count over.
            booked = book.accounts[key].loss if node.resumed and key in book.accounts else None
            history = pod.finished and (stop is None or bool(booked))
            history |= bool(book.dead and booked and booked.killed)
            if history and pod.uid not in node.pods:
                node.ended.add(pod.uid)
                continue
            book.accounts.setdefault(key, accounts.opened(pod))
            node.pods[pod.uid] = node.samples[key] = pod
            if pod.uid not in node.met and (pod.serving or stop is not None):
                node.met.add(pod.uid)
                new.append((pod, stop))
            if pod.finished:
                self._end(node, pod, with_machine=False)
        for key, found in grouped(new, lambda each: accounts.key_of(each[0])).items():
            account = book.accounts[key]
            counted = account.target is not None and accounts.is_followed(account, now)
            if accounts.has_replicas(key) and not counted:
                book.accounts[key] = accounts.met(account, found)

    def _end(self, node: _Node, pod: Pod, with_machine: bool) -> None:
        key = accounts.key_of(pod)
        node.book.accounts[key] = accounts.ended(node.book.accounts[key], pod, with_machine)
        node.pods.pop(pod.uid, None)
        node.ended.add(pod.uid)

    def _count(self, key: Key, nodes: Mapping[str, _Node], now: float) -> object:
        """Gives what it went by, so that the next pass can tell that nothing has changed."""
        before = {name: node.book.accounts[key] for name, node in nodes.items()}
        revisions = sorted({name for each in before.values() for name in (*each.here, *each.owing)})
        controllers = self._replicas.controllers(key, revisions)
        label = next((each.label for each in before.values() if each.label), None)
        if label is None and controllers is not None:
            sample = next((node.samples[key] for node in nodes.values() if key in node.samples), None)
            selected_by = {name for each in controllers.values() for name in each.selected_by}
            label = accounts.label_for(sample, selected_by) if sample else accounts.NO_LABEL
        pods = self._replicas.pods(key, label) if label else None
        if controllers is None or pods is None:
            return None
        dead = [name for name, node in nodes.items() if node.book.dead]
        if (before, controllers, pods, dead) != self._seen.get(key):
            wanted = {name: each.wanted for name, each in controllers.items()} or None
            resumed = self._seen.get(key) is None
            uid = next((each.workload_uid for each in controllers.values() if each.workload_uid), None)
            for name, after in accounts.advance(before, pods, wanted, now, dead, resumed).items():
                after = replace(after, label=label, uid=uid or after.uid)
                before[name] = nodes[name].book.accounts[key] = after
        return before, controllers, pods, dead

    def _settle(self, name: str, node: _Node, now: float) -> None:
        book, left = node.book, node.is_left(now)
        if left:
            node.pods.clear()
        unsettled = {accounts.key_of(pod) for pod in (*node.pods.values(), *(p for _, p in node.vanished))}
        for key, account in book.accounts.items():
            # A count that could not be made in all this time never will be.
            unread = self._seen.get(key) is None and now < node.marked_at + REAPED_SECONDS
            if left and account.here and not unread:
                account = book.accounts[key] = replace(account, here={})
            if accounts.is_followed(account, now):
                unsettled.add(key)
            if key not in unsettled or (account.missing and now > account.stopped_at + NOTABLE_SECONDS):
                self._tell(name, node, account, now)
        book.at, book.open = now, bool(unsettled or book.found) or not (book.listed or left)

    def _tell(self, name: str, node: _Node, account: Account, now: float) -> None:
        occasion = (account.key, bool(account.missing))
        if occasion in node.told or not (account.loss or account.missing):
            return
        if not (loss := accounts.loss_of(account, now)):
            return
        node.told.add(occasion)
        about = {"kind": loss.kind, "namespace": loss.namespace, "name": loss.name}
        about |= {"apiVersion": account.api_version, "uid": account.uid}
        reason = "ReplicasShort" if loss.still_short else "DisruptedByNodeDeparture"
        message = f"{loss} when the node {name} went away ({node.book.cause})"
        told = self._teller.submit(events.warn, self._api, about, reason, message, (name, node.book.since))
        self._telling = [*(each for each in self._telling if not each.done()), told]
