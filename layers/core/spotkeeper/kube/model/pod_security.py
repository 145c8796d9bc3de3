"""The Pod Security Standards: whether a namespace's level lets a pod be created.

A level that is raised spares the pods that run, and refuses their successors. Ephemeral containers are left
out, since no pod is created with one.

The cluster's version is not read. Where a later one has relaxed a rule, up to 1.37, the relaxed rule counts:
a pod that runs and depends on it was most likely admitted under it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from spotkeeper.values import Json

_HOST_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC")
_APP_ARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
_CONFINED = (None, "RuntimeDefault", "Localhost")
_SELINUX_TYPES = {"", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"}
_BASELINE_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_SAFE_SYSCTLS = {
    *("kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports"),
    *("net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range", "net.ipv4.tcp_fin_timeout"),
    *("net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_keepalive_time"),
    *("net.ipv4.tcp_rmem", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_wmem"),
    *("net.ipv4.tcp_notsent_lowat", "net.ipv4.tcp_slow_start_after_idle"),
}
_RESTRICTED_VOLUMES = {
    *("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim"),
    *("projected", "secret"),
}
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")


class Privileges(NamedTuple):
    """What the standards read of a pod's spec. Every parsed pod has one, and few are ever judged."""

    context: Json = {}  # the pod's securityContext, which nothing changes
    containers: Sequence[tuple[str, Json]] = ()  # each one's name and securityContext
    volume_keys: frozenset[str] = frozenset()
    host_use: str | None = None  # the first use of the host's namespaces or network
    windows: bool = False
    user_namespace: bool = False  # its root is not the host's

    @classmethod
    def parse(cls, spec: Json) -> Self:
        containers = [*spec.get("initContainers", ()), *spec["containers"]]
        return cls(
            spec.get("securityContext") or {},
            [(each["name"], each.get("securityContext") or {}) for each in containers],
            frozenset().union(*spec.get("volumes", ())),
            _host_use(spec, containers),
            "os" in spec and spec["os"]["name"] == "windows",
            spec.get("hostUsers") is False,
        )

    def refused_at(self, level: str, annotations: Mapping[str, str]) -> str | None:
        """The first reason to refuse the pod. An unknown level counts as `restricted`."""
        if level == "privileged":
            return None
        reason = self.host_use or next(self._beyond_baseline(annotations), None)
        return reason if reason or level == "baseline" else next(self._beyond_restricted(), None)

    def _contexts(self) -> list[tuple[str, Json]]:
        return [("the pod", self.context), *((f"container {name}", own) for name, own in self.containers)]

    def _beyond_baseline(self, annotations: Mapping[str, str]) -> Iterator[str]:
        if "hostPath" in self.volume_keys:
            yield "the pod has a hostPath volume"
        for key, profile in annotations.items():
            confined = profile in ("", "runtime/default") or profile.startswith("localhost/")
            if key.startswith(_APP_ARMOR_ANNOTATION) and not confined:
                yield f"container {key.removeprefix(_APP_ARMOR_ANNOTATION)} is not confined by AppArmor"
        for who, context in self._contexts():
            yield from (f"{who} {what}" for what in _unsafe(context))
        if not self.user_namespace:
            yield from self._unmasking()

    def _beyond_restricted(self) -> Iterator[str]:
        for kind in sorted(self.volume_keys - _RESTRICTED_VOLUMES - {"name"}):
            yield f"the pod has a volume of type {kind}"
        yield from self._unmasking()
        if not self.user_namespace:
            yield from self._running_as_root()
        for name, own in () if self.windows else self.containers:
            yield from (f"container {name} {what}" for what in _unhardened(self.context | own))

    def _unmasking(self) -> Iterator[str]:
        for name, own in self.containers:
            if own.get("procMount", "Default") != "Default":
                yield f"container {name} unmasks /proc with procMount"

    def _running_as_root(self) -> Iterator[str]:
        for who, context in self._contexts():
            if context.get("runAsNonRoot") is False or context.get("runAsUser") == 0:
                yield f"{who} asks to run as root"
        for name, own in self.containers:
            if not (self.context | own).get("runAsNonRoot"):
                yield f"container {name} does not set runAsNonRoot"


def _host_use(spec: Json, containers: Sequence[Json]) -> str | None:
    for name in _HOST_NAMESPACES:
        if spec.get(name):
            return f"the pod sets {name}"
    for container in containers:
        for port in container.get("ports", ()):
            if port.get("hostPort"):
                return f"container {container['name']} has a hostPort"
        handlers = [container[probe] for probe in _PROBES if probe in container]
        if "lifecycle" in container:
            handlers += [container["lifecycle"].get(hook, {}) for hook in ("postStart", "preStop")]
        for handler in handlers:
            if (call := handler.get("httpGet") or handler.get("tcpSocket")) and call.get("host"):
                return f"container {container['name']} names a host in a probe or a lifecycle hook"
    return None


def _unsafe(context: Json) -> Iterator[str]:
    if context.get("privileged"):
        yield "is privileged"
    if context.get("windowsOptions", {}).get("hostProcess"):
        yield "is a Windows host process"
    for capability in context.get("capabilities", {}).get("add", ()):
        if capability not in _BASELINE_CAPABILITIES:
            yield f"adds the capability {capability}"
    for profile in ("appArmorProfile", "seccompProfile"):
        if context.get(profile, {}).get("type") not in _CONFINED:
            yield f"has an unconfined {profile}"
    selinux = context.get("seLinuxOptions", {})
    if selinux.get("user") or selinux.get("role") or selinux.get("type", "") not in _SELINUX_TYPES:
        yield "sets seLinuxOptions of its own"
    for sysctl in context.get("sysctls", ()):
        if sysctl["name"] not in _SAFE_SYSCTLS:
            yield f"sets the sysctl {sysctl['name']}"


def _unhardened(context: Json) -> Iterator[str]:
    """`context` is a container's, laid over its pod's."""
    if context.get("allowPrivilegeEscalation") is not False:
        yield "does not set allowPrivilegeEscalation to false"
    if "seccompProfile" not in context:
        yield "has no seccompProfile"
    capabilities = context.get("capabilities", {})
    if "ALL" not in capabilities.get("drop", ()):
        yield "does not drop ALL capabilities"
    for capability in capabilities.get("add", ()):
        if capability != "NET_BIND_SERVICE":
            yield f"adds the capability {capability}"
