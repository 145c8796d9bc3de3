"""The instance types on sale. Sizes are AWS's; prices are made up, and near AWS's."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.calls import AwsError

GIB_PER_VCPU = {"c": 2, "m": 4, "r": 8}
DOLLARS_PER_VCPU = {"c": 0.0425, "m": 0.048, "r": 0.063}
# A family's name after its first letter: who makes its processor, and its price against the fifth generation.
SERIES = {
    "4": ("intel", 1.05),
    "5": ("intel", 1.0),
    "5a": ("amd", 0.9),
    "5d": ("intel", 1.17),
    "5n": ("intel", 1.24),
    "6i": ("intel", 1.0),
    "6a": ("amd", 0.9),
    "6g": ("amazon-web-services", 0.8),
    "7i": ("intel", 1.05),
    "7a": ("amd", 1.2),
    "7g": ("amazon-web-services", 0.85),
}
VCPUS = {"large": 2, "xlarge": 4, "2xlarge": 8, "4xlarge": 16, "8xlarge": 32}
BURSTABLE = {"micro": (2, 1), "small": (2, 2), "medium": (2, 4), "large": (2, 8), "xlarge": (4, 16)}


@dataclass(frozen=True)
class InstanceType:
    name: str
    vcpus: int
    memory_mib: int
    maker: str
    price: float  # on-demand, in dollars an hour

    @property
    def architecture(self) -> str:
        return "arm64" if self.maker == "amazon-web-services" else "x86_64"

    @property
    def burstable(self) -> bool:
        return self.name.startswith("t")

    def meets(self, wanted: Json) -> bool:
        """Whether it fits an InstanceRequirements."""
        ranges = {
            "VCpuCount": self.vcpus,
            "MemoryMiB": self.memory_mib,
            "MemoryGiBPerVCpu": self.memory_mib / 1024 / self.vcpus,
            "AcceleratorCount": 0,
        }
        burst = wanted.get("BurstablePerformance", "excluded")
        return (
            all(
                wanted.get(key, {}).get("Min", have) <= have <= wanted.get(key, {}).get("Max", have)
                for key, have in ranges.items()
            )
            and self.maker in wanted.get("CpuManufacturers", [self.maker])
            and any(fnmatchcase(self.name, each) for each in wanted.get("AllowedInstanceTypes", ["*"]))
            and not any(fnmatchcase(self.name, each) for each in wanted.get("ExcludedInstanceTypes", []))
            and burst != ("excluded" if self.burstable else "required")
        )

    def describe(self) -> Json:
        return {
            "InstanceType": self.name,
            "CurrentGeneration": True,
            "SupportedUsageClasses": ["on-demand", "spot"],
            "BareMetal": False,
            "Hypervisor": "nitro",
            "BurstablePerformanceSupported": self.burstable,
            "ProcessorInfo": {"SupportedArchitectures": [self.architecture]},
            "VCpuInfo": {"DefaultVCpus": self.vcpus},
            "MemoryInfo": {"SizeInMiB": self.memory_mib},
        }


def _types() -> list[InstanceType]:
    steady = [
        InstanceType(f"{kind}{series}.{size}", vcpus, vcpus * gib * 1024, maker, round(price, 4))
        for kind, gib in GIB_PER_VCPU.items()
        for series, (maker, factor) in SERIES.items()
        for size, vcpus in VCPUS.items()
        for price in [vcpus * DOLLARS_PER_VCPU[kind] * factor]
    ]
    return steady + [
        InstanceType(f"{family}.{size}", vcpus, gib * 1024, maker, round(gib * dollars_per_gib, 4))
        for family, maker, dollars_per_gib in (("t3", "intel", 0.0104), ("t3a", "amd", 0.0094))
        for size, (vcpus, gib) in BURSTABLE.items()
    ]


TYPES = {each.name: each for each in _types()}


def named(name: str) -> InstanceType:
    if name not in TYPES:
        raise AwsError("InvalidParameterValue", f"Invalid value '{name}' for InstanceType.")
    return TYPES[name]


def meeting(requirements: Json, architecture: str = "x86_64") -> list[InstanceType]:
    return [each for each in TYPES.values() if each.architecture == architecture and each.meets(requirements)]
