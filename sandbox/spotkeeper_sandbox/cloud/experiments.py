"""The life of Fault Injection Service's experiments, of which only the spot interruption is modelled.

    pending --> initiating --> running --> completed
       +------------+--> failed | stopped | cancelled

It completes once EC2 has been asked, with the instance still running. Nothing is checked before it initiates.
"""

from dataclasses import dataclass, field

from spotkeeper.values import Json, Market
from spotkeeper_sandbox.cloud.agenda import Agenda
from spotkeeper_sandbox.cloud.calls import AwsError, Need
from spotkeeper_sandbox.cloud.iam import Principals
from spotkeeper_sandbox.cloud.machines import Machines
from spotkeeper_sandbox.cloud.values import ACCOUNT, NOTICE_SECONDS

ACTION = "aws:ec2:send-spot-instance-interruptions"
SERVICE = "fis.amazonaws.com"
ACTIVE = ("pending", "initiating", "running")


@dataclass
class Experiment:
    id: str
    template: Json  # a copy, which outlives the template
    seconds: float  # its durationBeforeInterruption
    created_at: float
    status: str = "pending"
    reason: str = ""
    action_error: str = ""
    targets: list[str] = field(default_factory=list)


class Experiments:
    def __init__(self, agenda: Agenda, machines: Machines, principals: Principals) -> None:
        self._agenda, self._machines, self._principals = agenda, machines, principals
        self.templates: dict[str, Json] = {}
        self.all: dict[str, Experiment] = {}
        self.lever_engaged = False

    def active(self) -> list[Experiment]:
        return [each for each in self.all.values() if each.status in ACTIVE]

    def tick(self) -> None:
        due, timings = self._agenda.due, self._agenda.timings
        for each in self.active():
            begins = each.created_at + timings.experiment
            if self.lever_engaged:
                each.status, each.reason = "cancelled", "The safety lever is engaged."
            if each.status == "pending" and due((each.created_at + begins) / 2):
                each.status = "initiating"
            if each.status == "initiating" and due(begins):
                self._begin(each)
            if each.status == "running" and due(begins + each.seconds - NOTICE_SECONDS):
                alive = [id for id in each.targets if self._machines.all[id].alive]
                self._machines.interrupt(alive, timings.experiment_notice, "terminate", announce=True)
                self._machines.by_experiment.update(alive)
                each.status, each.reason = "completed", "Experiment completed."

    def _begin(self, experiment: Experiment) -> None:
        try:
            experiment.targets = self._resolve(experiment)
        except AwsError as error:
            experiment.status, experiment.reason = "failed", "Experiment failed due to an action error."
            experiment.action_error = error.message
        else:
            experiment.status = "running"
            self._machines.recommend_rebalance(experiment.targets)

    def _resolve(self, experiment: Experiment) -> list[str]:
        role = self._principals.named(experiment.template["roleArn"].rpartition("/")[2])
        source = {"aws:SourceAccount": ACCOUNT}
        source["aws:SourceArn"] = self._agenda.arn("fis", f"experiment/{experiment.id}")
        if not role.trusts(SERVICE, source):
            raise AwsError("AccessDenied", f"Unable to assume the role {role.arn}.")
        arns = [arn for each in experiment.template["targets"].values() for arn in each["resourceArns"]]
        found = self._machines.find(arn.rpartition("/")[2] for arn in arns)
        needs = [Need("ec2:DescribeInstances")]
        for each in found:
            tags = {f"aws:ResourceTag/{key}": value for key, value in each.tags.items()}
            arn = self._agenda.arn("ec2", f"instance/{each.id}")
            needs.append(Need("ec2:SendSpotInstanceInterruptions", arn, tags))
        if denied := next((need for need in needs if not role.may(need)), None):
            raise AwsError("AccessDenied", role.denial(denied))
        if not all(each.market is Market.SPOT and each.state == "running" for each in found):
            raise AwsError("InvalidTarget", "A target is not a running Spot Instance.")
        return [each.id for each in found]
