"""When Karpenter buys: once a batch of triggers has gone quiet."""

from spotkeeper_sandbox.neighbours.karpenter.pods import is_provisionable
from spotkeeper_sandbox.neighbours.karpenter.state import State
from spotkeeper_sandbox.neighbours.objects import KARPENTER_TAINT, has_taint


class Provisioner:
    def __init__(self, state: State) -> None:
        self._state = state
        self._due: dict[str, float] = {}  # pods and nodes to look at, by UID
        self._batch: dict[str, float] = {}  # when each joined it

    def notice(self, uid: str) -> None:
        self._due[uid] = 0

    def step(self, now: float) -> None:
        state, timings = self._state, self._state.timings
        for uid in [uid for uid, at in self._due.items() if at <= now]:
            del self._due[uid]
            if self._triggers(uid):
                self._batch.setdefault(uid, now)
                self._due[uid] = now + timings.retrigger
        times = self._batch.values()
        if times and now >= min(max(times) + timings.batch_idle, min(times) + timings.batch_most):
            self._batch.clear()
            simulation = state.simulate()
            state.nominate(simulation)
            list(state.workers.map(lambda host: state.launch(host.offerings, host.keys), simulation.new))

    def _triggers(self, uid: str) -> bool:
        if node := self._state.nodes.objects.get(uid):
            return has_taint(node, KARPENTER_TAINT)
        pod = self._state.pods.objects.get(uid)
        return pod is not None and is_provisionable(pod)
