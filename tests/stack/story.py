"""One broad run of the stack, with a pool for each fate. The tests read what it left behind."""

import json
import threading
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from scripts.build_layer import ROOT
from spotkeeper.kube.model.pods import Pod
from spotkeeper.names import KUBECONFIG_SECRETS
from spotkeeper_sandbox.cloud import Cloud, Timings
from spotkeeper_sandbox.cloud.values import ACCOUNT
from spotkeeper_sandbox.cluster.objects import budget, deployment, pod, service, template
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.sandbox import GROUP_LABEL, Sandbox
from spotkeeper_sandbox.stack.patterns import matches
from spotkeeper_sandbox.stack.template import Template
from spotkeeper_sandbox.waiting import until
from spotkeeper_sandbox.web import Request, Server
from tests.guard.estate import review

SLACK_PATH = "/services/T0/B0/hush-slack"
KUBE_TOKEN = "hush-kubeconfig"
KOPS = "kops.example.test"
GRACE = 5
ON_SALE = ["m5.large", "m5d.large"]  # with one type, a pool would fall back and later move another node
NO_SPOT, SOLD_OUT = "m5a.large", "m6i.large"
# The first three are named for what the pre-drain function does.
POOLS = {
    "awaited": {"types": ON_SALE, "max_size": 1},
    "failing": {"types": [NO_SPOT]},
    "hanging": {"types": [SOLD_OUT]},
    "left-running": {"types": [SOLD_OUT], "tags": {"spotkeeper.io/drain-uncompensated": "never"}},
    "moved": {"types": ON_SALE, "on_demand_percent": 100, "tags": {"spotkeeper.io/on-demand-percent": "0"}},
    "not-eks": {"types": ON_SALE, "cluster": KOPS},
    "hooked": {
        "types": ON_SALE,
        "min_size": 0,
        "tags": {"spotkeeper.io/hook-seconds": "30"},
        "LifecycleHookSpecificationList": [
            {"LifecycleHookName": "spotkeeper", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
        ],
    },
}
NOTICES = {"awaited": 120, "failing": 120, "not-eks": 120, "hanging": 30, "left-running": 25}


class Story:
    def __init__(self, cluster):
        self.events, self.calls, self.slack, self.tokens = [], [], [], set()
        self.pre_drains, self.returned_at, self.stops, self.old = {}, {}, {}, {}
        self._over = threading.Event()
        with ExitStack() as self._exits:
            self._start(cluster)
            self._build()
            self._watch()
            self._ask_the_guard()
            self._make_trouble()
            self._collect()
        self.cloud.reset()  # or moto would show our secrets and queue to the process's next cloud

    def details(self, kind, pool):
        found = (event["detail"] for event in self.events if event["detail-type"] == kind)
        return [detail for detail in found if detail["pool"] == pool]

    def _start(self, cluster):
        self._kops = self._exits.enter_context(ControlPlane("kops"))
        server = Server(self._answer)
        self._exits.callback(server.close)
        self._exits.callback(self._over.set)
        with Cloud() as earlier:  # a stack's parameters exist before it does
            secret = self._put_secret(earlier, "slack", f"{server.url}{SLACK_PATH}\n")
        parameters = {
            "SlackSecretArn": secret,
            "PreDrainFunctionArn": f"arn:aws:lambda:us-east-1:{ACCOUNT}:function:pre-drain",
            "PreDrainSeconds": "600",
        }
        sandbox = self.sandbox = self._exits.enter_context(
            Sandbox(cluster, webhook=True, timings=Timings(health_check=1), parameters=parameters)
        )
        self.logs, self.cloud = sandbox.logs, sandbox.cloud
        self._exits.enter_context(self.cloud.intercept(after=self.calls.append))
        self.logs.listeners.append(lambda line: print(line.function, line.fields))
        folder = Path(__file__).with_name("pre_drain")
        sandbox.add_function("pre-drain", folder, timeout=600, environment={"URL": server.url})

    def _put_secret(self, cloud, name, text):
        return cloud.client("secretsmanager").create_secret(Name=name, SecretString=text)["ARN"]

    def _answer(self, request):
        body = json.loads(request.body)
        if request.target == SLACK_PATH:
            self.slack.append(body)
            return (500 if " of failing " in body["text"] else 200), "{}"
        pool = body["pool"]
        self.pre_drains.setdefault(pool, []).append(body)
        self._over.wait({"awaited": 4, "hanging": 600}.get(pool, 0))
        self.returned_at[pool] = time.time()
        return (500 if pool == "failing" else 200), "{}"

    def _build(self):
        sandbox, cluster = self.sandbox, self.sandbox.cluster
        kops = sandbox.clusters[KOPS] = self._kops
        kops.kubectl("apply", "-f", ROOT / "cluster")
        self._put_secret(self.cloud, f"spotkeeper/kubeconfig/{KOPS}", kops.member_kubeconfig.read_text())
        for pool, options in POOLS.items():
            (self.old[pool],) = sandbox.add_group(pool, 1, **{"on_demand_percent": 0, "zones": 1, **options})
            pods = template(pool, grace=GRACE, spec={"nodeSelector": {GROUP_LABEL: pool}})
            if pool == "hooked":
                cluster.apply(pod(pool, pods), budget(pool, minAvailable=1))
            else:
                sandbox.clusters[options.get("cluster", "demo")].apply(
                    deployment(pool, 1, pods), service(pool)
                )
        sandbox.add_group("mistyped", 1, tags={"spotkeeper.io/on-demand-percent": "most"})
        for name, percent in {"shared": "0", "misdeclared": "half"}.items():
            spec = {"nodeSelector": {GROUP_LABEL: "mistyped"}}
            labels = {"spotkeeper.io/spot-percent": percent}
            cluster.apply(deployment(name, 1, template(name, labels=labels, spec=spec)))
        (self._guarded,) = sandbox.add_group(
            "guarded", 1, on_demand_percent=100, tags={"spotkeeper.io/headroom": "1"}
        )
        cluster.apply(
            deployment("guarded", 1, template("guarded", spec={"nodeSelector": {GROUP_LABEL: "guarded"}}))
        )
        cluster.settle()
        kops.settle()

        refused = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [
                {
                    "name": "it",
                    "cluster": {
                        "server": cluster.url,
                        "certificate-authority-data": cluster.certificate_authority,
                    },
                }
            ],
            "users": [{"name": "it", "user": {"token": KUBE_TOKEN}}],
        }
        for name, text in {"refused": json.dumps(refused), "garbled": f"token: [{KUBE_TOKEN}"}.items():
            for secret in KUBECONFIG_SECRETS.values():
                self._put_secret(self.cloud, secret.format(cluster=name), text)
            sandbox.add_group(name, 1, cluster=name)

    def _watch(self):
        sandbox, cloud = self.sandbox, self.cloud
        cloud.subscribe(lambda event: event["source"] == "spotkeeper" and self.events.append(event))
        self._follow_dns_example()

        self._outcomes, self._alarms = map(self._subscribe, ("OutcomeTopicArn", "AlarmTopicArn"))

        authenticate = sandbox.cluster.authenticate
        sandbox.cluster.authenticate = lambda token: self.tokens.add(token) or authenticate(token)

        def note_stop(_, item):
            metadata = item["metadata"] if item else {}
            if "deletionTimestamp" in metadata and item["spec"].get("nodeName"):
                stop = (time.time(), metadata["deletionGracePeriodSeconds"])
                self.stops.setdefault(Pod.parse(item).labels.get("app"), stop)  # a placeholder has none

        mirror = sandbox.cluster.mirror("/api/v1/pods", note_stop)
        mirror.start()
        self._exits.callback(mirror.close)

    def _subscribe(self, topic):
        queue = self.cloud.client("sqs").create_queue(QueueName=topic)["QueueUrl"]
        self.cloud.client("sns").subscribe(
            TopicArn=self.sandbox.stack.outputs[topic],
            Protocol="sqs",
            Endpoint=f"arn:aws:sqs:us-east-1:{ACCOUNT}:{topic}",
        )
        return queue

    def _received(self, queue):
        sqs, found = self.cloud.client("sqs"), []
        while batch := sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10).get("Messages"):
            found += [json.loads(message["Body"]) for message in batch]
        return found

    def _follow_dns_example(self):
        """Deploy the example as its own template says, with a record for each node."""
        route53 = self.cloud.client("route53")
        zone = route53.create_hosted_zone(Name="example.test", CallerReference="story")["HostedZone"]
        self._zone = zone["Id"].rpartition("/")[2]
        record = {"Name": "edge.example.test", "Type": "A", "TTL": 10, "Weight": 1}
        record["ResourceRecords"] = [{"Value": "192.0.2.1"}]
        changes = [
            {"Action": "CREATE", "ResourceRecordSet": record | {"SetIdentifier": instance.id}}
            for instance in self.cloud.instances()
        ]
        route53.change_resource_record_sets(HostedZoneId=self._zone, ChangeBatch={"Changes": changes})
        self.in_dns_before = self._in_dns()

        folder = ROOT / "examples" / "dns"
        pseudo = {"AWS::Partition": "aws"}
        example = Template(folder / "template.yaml", {"HostedZoneId": self._zone}, pseudo, lambda _: {})
        function = example.properties("DnsFunction")
        self.sandbox.add_function(
            "dns",
            folder / function["CodeUri"],
            function["Handler"],
            environment=function["Environment"]["Variables"],
            policies=function["Policies"],
        )
        patterns = [event["Properties"]["Pattern"] for event in function["Events"].values()]

        def deliver(event):
            if any(matches(pattern, event) for pattern in patterns):
                self.sandbox.lambdas.send("dns", event)

        self.cloud.subscribe(deliver)

    def _in_dns(self):
        records = self.cloud.client("route53").list_resource_record_sets(HostedZoneId=self._zone)
        return {record["SetIdentifier"] for record in records["ResourceRecordSets"] if record["Type"] == "A"}

    def _ask_the_guard(self):
        """About a drain that is then given up, and in a cluster that it cannot enter."""
        sandbox, node = self.sandbox, f"/api/v1/nodes/{self._guarded.private_dns}"
        (asked,) = sandbox.cluster.pods("app=guarded")
        sandbox.cluster.api.patch(node, {"spec": {"unschedulable": True}})
        for cluster in ("demo", "garbled"):
            path = sandbox.guard_url(cluster).removeprefix(sandbox.stack.outputs["GuardUrl"])
            sandbox.triggers.answer(sandbox.stack.name, Request(path, {}, json.dumps(review(asked)).encode()))
        sandbox.cluster.api.patch(node, {"spec": {"unschedulable": False}})

    def _make_trouble(self):
        sandbox, cloud = self.sandbox, self.cloud
        for market, instance_type in (("spot", NO_SPOT), ("spot", SOLD_OUT), ("on-demand", SOLD_OUT)):
            cloud.set_capacity(market, False, instance_type=instance_type)
        sandbox.lambdas.invoke("reconcile", {"action": "audit"})
        sandbox.lambdas.send("reconcile", sandbox.triggers.scheduled_event())
        until(lambda: self.details("Node Drained", "moved"), "the first reconcile's move")
        for pool, seconds in NOTICES.items():
            (warning,) = cloud.interrupt([self.old[pool].id], notice=seconds)
            if pool == "awaited":
                cloud.publish(warning)
        cloud.client("autoscaling").set_desired_capacity(AutoScalingGroupName="hooked", DesiredCapacity=0)
        sandbox.triggers.start_schedules(5)
        for pool in ("awaited", "failing", "not-eks"):
            until(lambda pool=pool: self.details("Node Drained", pool), f"{pool} to be drained")
            cloud.crash([self.old[pool].id])  # sooner than its deadline would
        until(lambda: not any(cloud.instance(old.id).alive for old in self.old.values()), "every deadline")
        until(lambda: self.logs.total("CapacityShort"), "the shortage to be counted")
        for pool, old in self.old.items():
            until(partial(self._has_outcome, old), f"the message about {pool}")
        runs = self.logs.total("ReconcileRuns")
        until(lambda: self.logs.total("ReconcileRuns") > runs, "a run that could repeat a message")

    def _has_outcome(self, instance):
        return any(instance.id in body["text"] and "overridden" not in body["text"] for body in self.slack)

    def _collect(self):
        self.sns, self.alerts = self._received(self._outcomes), self._received(self._alarms)
        self.in_dns = self._in_dns()
        self.urls = [self.sandbox.webhook_url("demo"), *map(self.sandbox.guard_url, ("demo", "garbled"))]
        self.errors = self.sandbox.lambdas.errors
        self.killed = {casualty.instance_id for casualty in self.sandbox.nodes.killed}
        self.denied = [call for call in self.cloud.calls if not call.allowed]
        self.cluster_objects = [
            item for kind in ("events", "nodes") for item in self.sandbox.cluster.api.items(f"/api/v1/{kind}")
        ]
