"""One managed group, its cluster and the three functions, with a record of what must never happen."""

import json
import logging
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial

import pytest

from spotkeeper.capacity.announcer import Announcer
from spotkeeper.capacity.context import Context, Environment
from spotkeeper.errors import SpotkeeperError
from spotkeeper.jobs.compensate import compensate
from spotkeeper.jobs.drain import drain
from spotkeeper.jobs.reconcile import reconcile
from spotkeeper.kube import nodes
from spotkeeper.kube.client import ClusterError
from spotkeeper.kube.model.pods import RELEASED
from spotkeeper.names import DRAINING
from spotkeeper.telemetry import log
from spotkeeper_sandbox.cloud import AwsError, Cloud, Ending, Timings
from spotkeeper_sandbox.cluster.objects import deployment, template
from tests.chaos.blame import Owner, Zones
from tests.chaos.scheduler import START, Killed, Process, Scheduler
from tests.chaos.wiring import QuickTable, wire

POOL, ROLE = "pool", "spotkeeper"
BOOT_SECONDS, SCHEDULE_SECONDS, TIMEOUT_SECONDS = 20, 60, 270
ENVIRONMENT = Environment(table_name="state", drain_function="drain")
SIZES = ("MinSize", "MaxSize", "DesiredCapacity")
FUNCTIONS = {"drain": drain, "compensate": compensate, "reconcile": lambda context, _: reconcile(context)}
TARGETS = {
    "EC2 Spot Instance Interruption Warning": ("drain", "compensate"),
    "EC2 Instance-terminate Lifecycle Action": ("drain", "compensate"),
    "EC2 Instance Launch Unsuccessful": ("compensate",),
    "shutting-down": ("drain", "compensate"),
    "terminated": ("drain",),
}


class Silent(Announcer):
    """The real one publishes from a thread of its own, and nothing depends on its events."""

    def announce(self, milestone, detail):
        pass


class World(ExitStack):
    """`group` are the arguments of `Cloud.add_group`. With `pods`, a Deployment has one on each node."""

    def __init__(self, table, cluster, *, pods=False, **group):
        super().__init__()
        self.cluster = cluster
        self.clock = Scheduler()
        self.cloud = Cloud(self.clock, Timings.realistic())
        self.cloud.add_role(ROLE, [{"Statement": {"Effect": "Allow", "Action": "*", "Resource": "*"}}])
        self.seats = {}
        self.story = []
        self.wrongs = []
        self.writes = []
        self.kill_after = None  # so many writes, or a write of that name
        self.ambushes = {}  # what happens right after the write of that number or name
        self.killed_at = None
        self.bought_at = START
        self.delays = lambda event: [0.2]  # one for each time that an event is delivered
        self._zones = Zones()
        self._seen_until = {}  # the moment that each process's last read of the group showed
        self._table = QuickTable(table, self.wrote)
        self.node_reads = {}

        self._empty()
        members = self.cloud.add_group(POOL, **group)
        self.owner = Owner(self.sizes())
        for instance in members:
            self._join(instance.id)
        if pods:
            self._deploy(len(members))
        wire(self, self.enter_context(pytest.MonkeyPatch.context()))
        self._catch_tracebacks()
        self.callback(self.clock.close)
        self.cloud.subscribe(self._hear)
        self.every(1, self.cloud.tick)
        self.every(SCHEDULE_SECONDS, partial(self.invoke, "reconcile", {}))

    def _empty(self):
        api = self.cluster.api
        for path in ("deployments", "replicasets"):
            api.delete(f"/apis/apps/v1/namespaces/default/{path}")
        api.delete("/api/v1/namespaces/default/pods", {"gracePeriodSeconds": 0})
        api.delete("/api/v1/nodes")

    def _deploy(self, replicas):
        spread = {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
        }
        spec = {"topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": "web"}}}]}
        self.cluster.apply(deployment("web", replicas, template("web", cpu="1", spec=spec)))
        self.cluster.settle("default")

    def _catch_tracebacks(self):
        handler = logging.Handler(logging.WARNING)

        def emit(record):
            self.tell(f"{record.msg}: {getattr(record, 'reason', '')}")
            if record.exc_info and record.exc_info[0]:
                self.wrongs.append(f"a traceback was logged: {record.exc_info[1]!r}")

        handler.emit = emit
        log.addHandler(handler)
        self.callback(log.removeHandler, handler)

    def every(self, seconds, act):
        def loop():
            while True:
                act()
                self.clock.sleep(seconds)

        self._start("world", loop)

    def _start(self, name, work, after=0):
        def guarded():
            try:
                work()
            except SpotkeeperError as error:
                self.tell(f"failed: {error}")
            except Exception as error:
                logging.getLogger(__name__).exception("%s crashed", name)
                self.wrongs.append(f"{name} crashed: {error!r}")

        self.clock.spawn(Process(name), guarded, after)

    def tell(self, line):
        who = self.clock.process.name if self.clock.process else "engine"
        self.story.append(f"{self.clock.now() - START:7.2f} {who:10} {line}")

    # The functions

    def invoke(self, name, event, after=0):
        def run():
            until = self.clock.now() + TIMEOUT_SECONDS
            FUNCTIONS[name](Context(ENVIRONMENT, until, self.clock, Silent()), event)

        self._start(name, run, after)

    def send(self, service, method, request):
        process, operation = self.clock.process, method.title().replace("_", "")
        if service == "dynamodb":
            return self._table.use(process, method, request)
        if service == "lambda":
            self.invoke(request["FunctionName"], json.loads(request["Payload"]), after=0.1)
            self.wrote(process, "Invoke")
            return {"StatusCode": 202}
        if operation == "DescribeAutoScalingGroups" and "AutoScalingGroupNames" in request:
            reply = self.cloud.call(service, operation, request, ROLE)
            self._seen_until[process] = self.clock.now() - self.cloud.timings.group_lag
            return reply
        if operation.startswith("Describe"):
            return self.cloud.call(service, operation, request, ROLE)
        return self._change(process, service, operation, request)

    def _change(self, process, service, operation, request):
        sizes, spread, known = self.sizes(), self._zone_spread(), len(self.cloud.instances())
        outcome = ""
        try:
            reply = self.cloud.call(service, operation, request, ROLE)
        except Exception as error:
            outcome = f" ({str(error) or 'no reply'})"
            raise
        finally:
            self.owner.we_wrote(
                operation, sizes, self.sizes(), self.clock.now(), self._seen_until.get(process, START)
            )
            self._zones.we_changed(spread, self._zone_spread(), self.clock.now())
            bought = [f"{each.id} {each.market} {each.zone}" for each in self.cloud.instances()[known:]]
            self.bought_at = self.clock.now() if bought else self.bought_at
            shown = (
                bought
                if operation == "CreateFleet"
                else list(request.values())[: 1 if service == "ec2" else 3]
            )
            self.tell(f"{operation} {shown}{outcome}: {self._picture()}")
        self.wrote(process, operation)
        return reply

    def wrote(self, process, what):
        self.writes.append(f"{process.name}: {what}")
        if ambush := self.ambushes.pop(len(self.writes), None) or self.ambushes.pop(what, None):
            self._start("world", ambush)
        if self.kill_after in (len(self.writes), what):
            self.tell(f"KILLED after {what}")
            process.dead, self.killed_at = True, self.clock.now()
            raise Killed if self.clock.process else ClusterError("the function is dead")

    def kill_at(self, write):
        """Let time pass until a function has made that write and died."""
        self.kill_after = write
        while self.killed_at is None:
            assert self.clock.now() < START + 3600, f"no function got as far as {write}"
            self.clock.sleep(1)
        self.kill_after = None

    # The outside world

    def _hear(self, event):
        detail = event["detail"]
        if detail.get("state") == "running":
            self._start("world", partial(self._join, detail["instance-id"]), BOOT_SECONDS)
        elif detail.get("state") == "shutting-down":
            self._witness_death(self.cloud.instance(detail["instance-id"]))
        for name in TARGETS.get(detail.get("state") or event["detail-type"], ()):
            for delay in self.delays(event):
                self.invoke(name, event, delay)

    def _join(self, instance_id):
        if (instance := self.cloud.instance(instance_id)).alive:
            labels = {"topology.kubernetes.io/zone": instance.zone}
            self.cluster.add_node(instance_id, labels=labels, provider_id=instance.provider_id)
            self.node_reads = {}

    def _witness_death(self, instance):
        self.tell(f"{instance.id} ends: {instance.ending} {instance.ended_by}: {self._picture()}")
        node = self.cluster.api.find(f"/api/v1/nodes/{instance.id}")
        served = self.cluster.kill_node(instance.id) if node else []
        self.node_reads = {}
        rebalanced = instance.ending is Ending.ZONE_REBALANCE and self._zones.upset_by_us
        shed = instance.ending is Ending.SCALE_IN and not self.owner.asked_for_scale_in()
        ours = instance.ended_by == ROLE or rebalanced or shed
        drained = node and node["spec"].get("unschedulable") and not served
        if ours and node and not drained and instance.reclaim_at is None:
            self.wrongs.append(f"{instance.id} was healthy and undrained, and ended by {instance.ending}")
        self._zones.observe(self._zone_spread())

    def _zone_spread(self):
        zones = Counter(dict.fromkeys(self.cloud.group(POOL)["AvailabilityZones"], 0))
        zones.update(member.zone for member in self.cloud.instances(POOL))
        return max(zones.values()) - min(zones.values())

    def sizes(self):
        group = self.cloud.group(POOL)
        return {key: group[key] for key in SIZES}

    def _picture(self):
        zones = "".join(sorted(member.zone[-1] for member in self.cloud.instances(POOL)))
        return "min {} max {} desired {}, zones {}".format(*self.sizes().values(), zones)

    def edit(self, **sizes):
        """The owner's write, if it is within the owner's own limits and AWS takes it."""
        before = self.sizes()
        if self.owner.allows(sizes):
            with suppress(AwsError):
                self.cloud.call(
                    "autoscaling", "UpdateAutoScalingGroup", {"AutoScalingGroupName": POOL, **sizes}
                )
                self.owner.wrote(
                    sizes,
                    before,
                    self.sizes(),
                    self.clock.now(),
                    max(self._seen_until.values(), default=START),
                )
                self.tell(f"the owner sets {sizes}: {self._picture()}")

    def tag(self, setting, value):
        tag = {"ResourceId": POOL, "Key": f"spotkeeper.io/{setting}", "Value": str(value)}
        self.cloud.call("autoscaling", "CreateOrUpdateTags", {"Tags": [tag]})
        self.tell(f"the owner sets {setting}={value}")

    def spot_members(self):
        return [each for each in self.cloud.instances(POOL) if each.market == "spot" and each.alive]

    # The verdict

    def unrest(self):
        """All that is not as its owner would have it."""
        found = list(self.wrongs)
        group = self.cloud.group(POOL)
        members = {each.id for each in self.cloud.instances(POOL)}
        alive = {each.id for each in self.cloud.instances() if each.alive}
        found += [f"{each} runs outside the group" for each in alive - members]
        if len(members & alive) != group["DesiredCapacity"]:
            found.append(f"{len(members & alive)} live members for a size of {group['DesiredCapacity']}")
        found += [
            f"{key} is {group[key]}, and its owner set {self.owner.sizes[key]}"
            for key in SIZES
            if not self.owner.accepts(key, group[key])
        ]
        found += [f"{each['ProcessName']} is left suspended" for each in group["SuspendedProcesses"]]
        for node in self.cluster.api.items(nodes.NODES):
            name, spec = node["metadata"]["name"], node["spec"]
            marked = spec.get("unschedulable") or any(t["key"] == DRAINING for t in spec.get("taints", []))
            if marked or name not in alive:
                found.append(f"the node {name} is left {'cordoned' if marked else 'behind'}")
        return found + [f"{pod['metadata']['name']} is left released" for pod in self.cluster.pods(RELEASED)]

    def verify(self, faults):
        assert not faults, "\n".join([*faults, "", *self.story])

    def after_runs(self, runs, since):
        """Just before the run that follows so many scheduled runs."""
        return START + ((since - START) // SCHEDULE_SECONDS + runs + 1) * SCHEDULE_SECONDS - 0.5

    def sleep_through_runs(self, runs, since):
        self.clock.sleep(max(0, self.after_runs(runs, since) - self.clock.now()))
