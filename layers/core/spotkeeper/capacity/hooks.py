"""Terminate hooks: held with heartbeats while the node drains, then completed once."""

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import endings
from spotkeeper.capacity.providers import balancers, groups
from spotkeeper.capacity.reconciler import Tending
from spotkeeper.telemetry import log

HEARTBEAT_SECONDS = 10  # the shortest timeout that a hook can have is 30 s
LIST_SECONDS = 60
CONTROLLER_SECONDS = 30  # for a load balancer's controller to act on the node's exclusion label
DEREGISTER_SECONDS = 3600 + CONTROLLER_SECONDS  # the longest delay that a target group can have


class Traffic:
    """Whether a drained instance still has connections through a load balancer."""

    def __init__(self) -> None:
        self._targets: dict[str, dict[str, str]] = {}
        self._read_at = self._listed_at = 0.0

    def lingers(self, pool: Pool, departure: Departure) -> bool:
        id, since = departure.instance_id, departure.unrouted_at or departure.drained_at or pool.now
        if pool.now > since + DEREGISTER_SECONDS:
            return False
        try:
            self._read(pool)
        except AwsError as error:
            log.warning("targets_unknown", pool=pool.name, instance_id=id, reason=str(error))
            return pool.now < since + CONTROLLER_SECONDS
        states = {
            arn: found[id] for arn, found in self._targets.items() if found.get(id, "unused") != "unused"
        }
        # The group deregisters from its own target groups, and waits, when the instance is terminated.
        awaited = states.keys() - pool.group.target_groups if pool.now < since + CONTROLLER_SECONDS else ()
        return bool(awaited) or any(state.endswith("draining") for state in states.values())

    def _read(self, pool: Pool) -> None:
        """Once a pass; and of the account's many target groups, mostly just those with a node of ours."""
        if pool.now == self._read_at:
            return
        ours = {*pool.group.members, *pool.departures}
        arns = [arn for arn, found in self._targets.items() if not ours.isdisjoint(found)]
        listing = pool.now > self._listed_at + LIST_SECONDS
        self._targets = balancers.read_targets(balancers.instance_target_groups() if listing else arns)
        self._read_at, self._listed_at = pool.now, pool.now if listing else self._listed_at


class Hooks:
    def __init__(self) -> None:
        self._beats: dict[str, float] = {}
        self._traffic = Traffic()

    def __call__(self, tending: Tending) -> None:
        pool = tending.pool
        # EKS completes a managed node group's hook after a drain of its own.
        theirs = {"Terminate-LC-Hook"} if pool.group.eks_managed else set()
        names = [
            h.name for h in pool.launchpad.hooks if not (h.at_launch or h.has_listener or h.name in theirs)
        ]
        for departure in endings.held_by_hook(pool):
            id = departure.instance_id
            drained = departure.drained_at and not self._traffic.lingers(pool, departure)
            if drained or not names or endings.is_past_saving(pool, departure):
                tending.save(tending.ledger)
                for name in names:
                    groups.complete_hook(pool.name, name, id)
                    log.info("hook_completed", pool=pool.name, instance_id=id, hook=name)
                tending.amend(id, hook_completed_at=pool.now)
            elif pool.now >= self._beats.get(id, 0) + HEARTBEAT_SECONDS:
                for name in names:
                    groups.hold_hook(pool.name, name, id)
                self._beats[id] = pool.now
