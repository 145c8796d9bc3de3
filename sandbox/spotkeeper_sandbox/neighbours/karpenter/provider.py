"""Karpenter's side of EC2: what is on sale, instant fleets, and terminations."""

import time
from collections.abc import Mapping, Sequence
from uuid import uuid4

from spotkeeper.kube.model.scheduling import amounts
from spotkeeper.values import Json, Market
from spotkeeper_sandbox.cloud import catalog
from spotkeeper_sandbox.cloud.api.launch_resources import IMAGE
from spotkeeper_sandbox.cloud.calls import AwsError
from spotkeeper_sandbox.cloud.listing import tag_list
from spotkeeper_sandbox.cloud.values import Instance
from spotkeeper_sandbox.neighbours.karpenter.hosts import Offering
from spotkeeper_sandbox.neighbours.karpenter.settings import (
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    NODE_POOL,
    ZONE,
    NodePool,
    Timings,
)
from spotkeeper_sandbox.nodes import user_data
from spotkeeper_sandbox.sandbox import Sandbox

ROLE = "karpenter"
_ACTIONS = ["ec2:Describe*", "ec2:Create*", "ec2:RunInstances", "ec2:TerminateInstances", "iam:PassRole"]


class Provider:
    def __init__(self, sandbox: Sandbox, cluster: str, pool: NodePool, timings: Timings) -> None:
        self.launched: list[Instance] = []
        self.terminated: list[str] = []
        self.failed: list[str] = []
        self._sandbox, self._cluster, self._pool, self._timings = sandbox, cluster, pool, timings
        self._avoided: dict[tuple[str, str, str], float] = {}
        sandbox.cloud.add_role(
            ROLE, [{"Statement": [{"Effect": "Allow", "Action": _ACTIONS, "Resource": "*"}]}]
        )
        subnets = {
            each["AvailabilityZone"]: each["SubnetId"] for each in self._ec2("DescribeSubnets")["Subnets"]
        }
        self.subnets = dict(sorted(subnets.items())[: pool.zones])
        self._templates = {market: self._add_template(market) for market in pool.markets}
        history = self._ec2("DescribeSpotPriceHistory", InstanceTypes=list(pool.types))["SpotPriceHistory"]
        self._spot_prices = {(it["InstanceType"], it["AvailabilityZone"]): it["SpotPrice"] for it in history}

    def offerings(self) -> list[Offering]:
        pool = self._pool
        return [
            self.offering(kind, zone, market)
            for kind in pool.types
            for zone in self.subnets
            for market in pool.markets
        ]

    def offering(self, instance_type: str, zone: str, market: str) -> Offering:
        kind = catalog.named(instance_type)
        labels = {
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "topology.kubernetes.io/region": self._sandbox.cloud.region,
            ZONE: zone,
            INSTANCE_TYPE: instance_type,
        }
        room = {
            "cpu": f"{kind.vcpus * 995 - 60}m",
            "memory": f"{kind.memory_mib * 7 // 8}Mi",
            "pods": str(self._sandbox.nodes.pods),
        }
        price = float(self._spot_prices[instance_type, zone]) if market == Market.SPOT else kind.price
        available = time.time() >= self._avoided.get((instance_type, zone, market), 0)
        return Offering(labels | self._labels(market), amounts(room), price, available)

    def avoid(self, instance_type: str, zone: str, market: str) -> None:
        self._avoided[instance_type, zone, market] = time.time() + self._timings.unavailable

    def launch(self, offerings: Sequence[Offering]) -> Instance | None:
        """One try in one market, which is spot if that is allowed. A later batch makes the next try."""
        markets = {each.labels[CAPACITY_TYPE] for each in offerings}
        market = Market.SPOT if Market.SPOT in markets else Market.ON_DEMAND
        try:
            reply = self._fleet(
                market, [each.labels for each in offerings if each.labels[CAPACITY_TYPE] == market]
            )
        except AwsError as error:
            self.failed.append(f"{market}: {error.code}")
            return None
        for refusal in reply["Errors"]:
            override = refusal["LaunchTemplateAndOverrides"]["Overrides"]
            self.avoid(override["InstanceType"], override["AvailabilityZone"], market)
        if not reply["Instances"]:
            self.failed.append(f"{market}: {reply['Errors'][0]['ErrorCode']}")
            return None
        self.launched.append(
            instance := self._sandbox.cloud.instance(reply["Instances"][0]["InstanceIds"][0])
        )
        return instance

    def terminate(self, instance_id: str) -> bool:
        """Whether it is gone."""
        state = self._sandbox.cloud.instance(instance_id).state
        if state not in ("shutting-down", "terminated"):
            self._ec2("TerminateInstances", InstanceIds=[instance_id])
            self.terminated.append(instance_id)
        return state == "terminated"

    def is_gone(self, instance_id: str) -> bool:
        return self._sandbox.cloud.instance(instance_id).state == "terminated"

    def _fleet(self, market: Market, choices: Sequence[Mapping[str, str]]) -> Json:
        overrides = [
            {
                "InstanceType": it[INSTANCE_TYPE],
                "AvailabilityZone": it[ZONE],
                "SubnetId": self.subnets[it[ZONE]],
            }
            for it in choices
        ]
        tags = {
            f"kubernetes.io/cluster/{self._cluster}": "owned",
            "eks:eks-cluster-name": self._cluster,
            NODE_POOL: self._pool.name,
            "karpenter.sh/nodeclaim": f"{self._pool.name}-{uuid4().hex[:5]}",
            "karpenter.k8s.aws/ec2nodeclass": "default",
        }
        return self._ec2(
            "CreateFleet",
            Type="instant",
            LaunchTemplateConfigs=[
                {"LaunchTemplateSpecification": self._templates[market], "Overrides": overrides}
            ],
            TargetCapacitySpecification={"TotalTargetCapacity": 1, "DefaultTargetCapacityType": market.value},
            SpotOptions={"AllocationStrategy": "price-capacity-optimized"},
            OnDemandOptions={"AllocationStrategy": "lowest-price"},
            TagSpecifications=[{"ResourceType": "instance", "Tags": tag_list(tags)}],
        )

    def _labels(self, market: str) -> dict[str, str]:
        return {NODE_POOL: self._pool.name, CAPACITY_TYPE: str(market), **self._pool.labels}

    def _add_template(self, market: str) -> Json:
        name = f"karpenter.k8s.aws/{uuid4().hex}"
        data = {
            "ImageId": IMAGE,
            "IamInstanceProfile": {"Name": "node"},
            "UserData": user_data(self._labels(market)),
        }
        self._ec2("CreateLaunchTemplate", LaunchTemplateName=name, LaunchTemplateData=data)
        return {"LaunchTemplateName": name, "Version": "$Latest"}

    def _ec2(self, operation: str, **params: object) -> Json:
        return self._sandbox.cloud.call("ec2", operation, params, ROLE)
