"""Where a drill's notice comes from: the command itself, or EC2 by way of Fault Injection Service."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Protocol
from uuid import uuid4

from spotkeeper.aws import fis, messages
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.drills import AWAITED_SECONDS
from spotkeeper.capacity.model.groups import Instance
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import endings
from spotkeeper.capacity.providers import instances
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube import nodes
from spotkeeper.names import NODE_POOL_LABEL
from spotkeeper.nodes import inventory
from spotkeeper.operate import enrolment
from spotkeeper.operate.stack import Stack
from spotkeeper.values import NOTICE_SECONDS, Json, Market

UNHEARD_SECONDS = 30
ROLE_OUTPUT = "DrillRoleArn"
_SEE_LOGS = "run `spotkeeper doctor`, and read their logs"


class Source(Protocol):
    experiment: str  # its id, where there is one

    def send(self) -> None: ...

    def check(self, waited: float) -> None:
        """While the stack has recorded no notice. Raises once it never will."""

    def call_off(self) -> None:
        """If it is not too late."""

    def end(self) -> str | None:
        """At the deadline. Says how the instance was ended, unless that is for EC2 to do."""


class Simulated:
    """Sent to the functions directly, since only AWS may put an event of aws.ec2 on the bus."""

    experiment = ""

    def __init__(self, stack: Stack, pool: Pool, old: Instance, notice: float) -> None:
        self._stack, self._pool, self._old, self._notice = stack, pool, old, notice

    def send(self) -> None:
        # So that the stack may end it, should we be stopped.
        if self._pool.managed and not self._pool.group.eks_managed:
            enrolment.tag_instances(self._stack.aws, [self._old.id])
        event = _warning_event(self._stack, self._old, time.time() + self._notice - NOTICE_SECONDS)
        for name in ("drain", "compensate"):
            messages.start_function(self._stack.aws, self._stack.functions[name], event)

    def check(self, waited: float) -> None:
        if waited > UNHEARD_SECONDS:
            raise SpotkeeperError(f"the functions recorded no notice: {_SEE_LOGS}")

    def call_off(self) -> None:
        pass

    def end(self) -> str:
        try:
            instances.terminate(self._stack.aws, self._old.id)
        except AwsError as error:
            if error.transient:
                raise
            if not self._pool.managed:
                return self._leave_to_its_owner(error)
            return f"left to the stack, which terminates it {endings.OUTLIVED_SECONDS} s later: {error.code}"
        return "terminated, as EC2 would"

    def _leave_to_its_owner(self, refusal: AwsError) -> str:
        """Nobody may terminate an instance of Auto Mode, which ends it once its Node is deleted."""
        with suppress(SpotkeeperError):
            api = self._stack.login.enter(self._pool.cluster)
            node = inventory.nodes_of(api, [self._old.id]).get(self._old.id)
            if node and NODE_POOL_LABEL in node["metadata"].get("labels", {}):
                api.delete(nodes.node_path(nodes.name_of(node)))
                return "its Node was deleted, so that its owner terminates it"
        return f"left running, since EC2 would not terminate it: {refusal.code}"


def _warning_event(stack: Stack, instance: Instance, at: float) -> Json:
    return {
        "version": "0",
        "id": str(uuid4()),
        "detail-type": "EC2 Spot Instance Interruption Warning",
        "source": "aws.ec2",
        "account": stack.account,
        "time": datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "region": stack.aws.region,
        "resources": [f"arn:{stack.partition}:ec2:{instance.zone}:instance/{instance.id}"],
        "detail": {"instance-id": instance.id, "instance-action": "terminate"},
    }


class Real:
    experiment = ""

    def __init__(self, stack: Stack, old: Instance, warn: Callable[[str], None]) -> None:
        """Refuses what Fault Injection Service could not do. Changes nothing."""
        self._stack, self._aws, self._id, self._warn = stack, stack.aws, old.id, warn
        self._noticed_after: float | None = None
        if old.market is not Market.SPOT:
            raise SpotkeeperError(
                f"{old.id} is on-demand, and EC2 interrupts only spot: name a spot node, or leave out --real"
            )
        with _explained():
            fis.check_offered(self._aws)
        if ROLE_OUTPUT not in stack.outputs:
            raise SpotkeeperError(
                f"the stack {stack.name} has no role for the experiment: deploy this release's template, "
                "which has one in the commercial and GovCloud regions"
            )

    def send(self) -> None:
        stack, aws = self._stack, self._aws
        arn = f"arn:{stack.partition}:ec2:{aws.region}:{stack.account}:instance/{self._id}"
        with _explained(), fis.template(aws, stack.outputs[ROLE_OUTPUT], arn, self._warn) as template:
            try:
                self.experiment = fis.start(aws, template)
            except AwsError as error:
                if error.refused:
                    raise
                see = f"see `spotkeeper status {self._id}`"
                raise SpotkeeperError(
                    f"the experiment may have started all the same: {see}: {error}"
                ) from error

    def check(self, waited: float) -> None:
        state = None
        with suppress(AwsError):  # it has started, so a right that is missing must not end the watch
            state = fis.state(self._aws, self.experiment)
        with suppress(AwsError):
            if self._noticed_after is None and instances.notices_of(self._aws, {self._id}).get(self._id):
                self._noticed_after = waited
        if self._noticed_after is not None:
            if waited > self._noticed_after + UNHEARD_SECONDS:
                raise SpotkeeperError(
                    f"EC2 gave {self._id} its notice and will end it, but the functions recorded none: "
                    f"drain its node now with `spotkeeper drain`; then {_SEE_LOGS}"
                )
        elif state and state.broke_off:
            how = "failed" if state.status == "failed" else f"was {state.status}"
            raise SpotkeeperError(
                f"the experiment {self.experiment} {how}, and {self._id} has had no notice: {state.reason}"
            )
        elif waited > AWAITED_SECONDS:
            self.call_off()
            raise SpotkeeperError(
                f"the experiment {self.experiment} gave no notice in {AWAITED_SECONDS} s, and was told to "
                f"stop: see `aws fis get-experiment --id {self.experiment}`"
            )

    def call_off(self) -> None:
        try:
            fis.stop(self._aws, self.experiment)
        except AwsError as error:
            if error.code != "ValidationException":  # it is over
                self._warn(f"the experiment {self.experiment} could not be stopped: {error}")

    def end(self) -> None:
        return None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except AwsError as error:
        if error.denied:
            fix = 'grant what docs/security.md lists under "Drills"'
            raise SpotkeeperError(f"no real drill, since you lack a right: {error}; {fix}") from error
        if error.code == "ServiceQuotaExceededException":
            fix = "wait for other experiments to end, or delete templates"
            raise SpotkeeperError(f"no real drill, since a quota is used up: {error}; {fix}") from error
        raise
