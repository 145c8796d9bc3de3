"""The Pod Security Standards as we read them, against the API server's own answers."""

import pytest

from spotkeeper.kube.client import ClusterError
from spotkeeper.kube.model.pod_security import Privileges
from spotkeeper.kube.model.pods import Pod
from spotkeeper_sandbox.waiting import until

LEVELS = ("privileged", "baseline", "restricted")
DEFAULT, UNCONFINED = {"type": "RuntimeDefault"}, {"type": "Unconfined"}
LOCAL = {"type": "Localhost", "localhostProfile": "own"}
HOST_PROCESS = {"windowsOptions": {"hostProcess": True}}
APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/main"
CAPABILITIES = """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID
    SETPCAP SETUID SYS_CHROOT NET_RAW NET_ADMIN SYS_PTRACE CAP_CHOWN chown ALL"""
IPV4_SYSCTLS = """ip_local_port_range ip_local_reserved_ports ip_unprivileged_port_start ping_group_range
    tcp_fin_timeout tcp_keepalive_intvl tcp_keepalive_probes tcp_keepalive_time tcp_rmem tcp_syncookies
    tcp_wmem ip_forward"""
SYSCTLS = ["kernel.shm_rmid_forced", "kernel.msgmax", *(f"net.ipv4.{name}" for name in IPV4_SYSCTLS.split())]
SELINUX_TYPES = ("container_t", "container_init_t", "container_kvm_t", "container_engine_t", "spc_t")
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
VOLUMES = {
    "configMap": {"name": "a"},
    "csi": {"driver": "a"},
    "downwardAPI": {},
    "emptyDir": {},
    "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}},
    "persistentVolumeClaim": {"claimName": "a"},
    "projected": {},
    "secret": {"secretName": "a"},
    "hostPath": {"path": "/a"},
    "nfs": {"server": "a", "path": "/a"},
    "awsElasticBlockStore": {"volumeID": "a"},
}
EITHER_CONTEXT = [
    *({"runAsNonRoot": value} for value in (True, False, None)),
    *({"runAsUser": user} for user in (0, 1000)),
    *({"seccompProfile": profile} for profile in (LOCAL, UNCONFINED, None)),
    *({"appArmorProfile": profile} for profile in (DEFAULT, LOCAL, UNCONFINED)),
    *({"seLinuxOptions": {"type": kind}} for kind in SELINUX_TYPES),
    *({"seLinuxOptions": {key: "a"}} for key in ("user", "role", "level")),
    {"windowsOptions": {"hostProcess": False}},
]
CONTAINER_CONTEXT = [
    *({"privileged": value, "allowPrivilegeEscalation": value} for value in (True, False)),
    *({"allowPrivilegeEscalation": value} for value in (True, None)),
    *({"capabilities": {"drop": ["ALL"], "add": [name]}} for name in CAPABILITIES.split()),
    *({"capabilities": value} for value in (None, {"drop": ["all"]}, {"drop": ["NET_RAW"]})),
    {"procMount": "Default"},
]
CALLS = [{kind: {"port": 80, **host}} for kind in ("httpGet", "tcpSocket") for host in ({}, {"host": "a"})]
CONTAINER_FIELDS = [
    *({"ports": [{"containerPort": 80, "hostPort": port}]} for port in (0, 80)),
    *({f"{probe}Probe": call} for probe in ("liveness", "readiness", "startup") for call in CALLS),
    *({"lifecycle": {hook: call}} for hook in ("postStart", "preStop") for call in CALLS),
]


def violation(level, raw):
    return Privileges.parse(raw["spec"]).refused_at(level, raw["metadata"]["annotations"])


def laid_over(base, changes):
    return {key: value for key, value in (base | (changes or {})).items() if value is not None}


def container(name, context=None, **fields):
    hardened = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return {"name": name, "image": "a", "securityContext": laid_over(hardened, context), **fields}


def pod(context=None, annotations=None, **spec):
    """One that `restricted` admits, but for the changes."""
    context = laid_over({"runAsNonRoot": True, "seccompProfile": DEFAULT}, context)
    spec = {"containers": [container("main")], "securityContext": context, **spec}
    return {"metadata": {"name": "a", "annotations": annotations or {}}, "spec": spec}


def pods():
    yield from (pod(**{name: on}) for name in ("hostNetwork", "hostPID", "hostIPC") for on in (True, False))
    yield from (pod(volumes=[{"name": "a", kind: source}]) for kind, source in VOLUMES.items())
    yield from (pod({"sysctls": [{"name": name, "value": "1"}]}) for name in SYSCTLS)
    yield from (pod(None, {APP_ARMOR: each}) for each in ("", "runtime/default", "localhost/a", "unconfined"))
    yield from map(pod, EITHER_CONTEXT)
    for context in EITHER_CONTEXT + CONTAINER_CONTEXT:
        yield pod(containers=[container("main"), container("second", context)])
        yield pod(initContainers=[container("first", context)])
    for fields in CONTAINER_FIELDS:
        yield pod(containers=[container("main", **fields)])
        yield pod(initContainers=[container("sidecar", restartPolicy="Always", **fields)])
    for key, good, bad in (("runAsNonRoot", True, False), ("seccompProfile", DEFAULT, UNCONFINED)):
        yield from (pod({key: each}, containers=[container("main", {key: good})]) for each in (None, bad))
    yield pod(hostUsers=False, containers=[container("main", {"capabilities": None})])
    yield pod({"runAsUser": 0}, hostUsers=True)
    yield pod(HOST_PROCESS, hostNetwork=True)
    for system in ("windows", "linux"):
        for context in ({}, {"runAsNonRoot": True}):
            yield pod(os={"name": system}, securityContext=context, containers=[{"name": "a", "image": "a"}])


def test_each_control_is_judged_as_the_api_server_judges_it(cluster):
    for level in LEVELS:
        labels = {"pod-security.kubernetes.io/enforce": level}
        cluster.add_namespace(level)
        cluster.api.patch(f"/api/v1/namespaces/{level}", {"metadata": {"labels": labels}})

    def refusal(level, raw):
        try:
            cluster.api.create(f"/api/v1/namespaces/{level}/pods", raw, dryRun="All")
        except ClusterError as error:
            return str(error)
        return None

    until(lambda: refusal("restricted", pod({"runAsUser": 0})))
    answers = set()
    for raw in pods():
        stored = Pod.parse(cluster.api.create("/api/v1/namespaces/privileged/pods", raw, dryRun="All"))
        theirs = [None, refusal("baseline", raw), refusal("restricted", raw)]
        for level, said in zip(LEVELS, theirs, strict=True):
            assert said is None or "violates PodSecurity" in said
            assert bool(violation(level, raw)) == bool(stored.refused_at(level)) == bool(said), (raw, said)
        answers.add(sum(map(bool, theirs)))
    assert answers == {0, 1, 2}


@pytest.mark.parametrize("level", ["restricted", "Baseline", ""])
def test_an_unknown_level_is_restricted(level):
    assert violation(level, pod({"runAsUser": 0})) == "the pod asks to run as root"


def test_a_debugging_container_is_no_part_of_a_successor():
    assert violation("restricted", pod(ephemeralContainers=[container("a", {"privileged": True})])) is None


@pytest.mark.parametrize(
    ("raw", "refusing"),
    [
        (pod({"runAsUser": 0, "runAsNonRoot": None}, hostUsers=False), []),
        (pod(hostUsers=False, containers=[container("main", {"procMount": "Unmasked"})]), ["restricted"]),
        (pod(containers=[container("main", {"procMount": "Unmasked"})]), ["baseline", "restricted"]),
        (pod({"sysctls": [{"name": "net.ipv4.tcp_slow_start_after_idle", "value": "0"}]}), []),
        (pod({"sysctls": [{"name": "net.ipv4.tcp_notsent_lowat", "value": "1"}]}), []),
    ],
)
def test_the_rules_of_versions_newer_than_the_sandboxs(raw, refusing):
    """From k8s.io/pod-security-admission: user namespaces since 1.35, and these sysctls since 1.37."""
    assert [level for level in LEVELS if violation(level, raw)] == refusing
