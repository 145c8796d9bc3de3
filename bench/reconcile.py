"""A scheduled run that finds nothing to do, in a small account and a large one."""

import subprocess
import sys
from statistics import median

from bench.rows import Row
from spotkeeper_sandbox.cloud.values import ADMIN
from spotkeeper_sandbox.sandbox import Sandbox

# In a process of its own, for its peak memory.
RUN = """
import sys, time, types
from handler import handler
context = types.SimpleNamespace(aws_request_id="bench", get_remaining_time_in_millis=lambda: 600_000)
started = time.monotonic()
handler({}, context)
seconds = time.monotonic() - started
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, int(peak) / 1024, file=sys.stderr)
"""


def run(repeats: int) -> list[Row]:
    small, large = _play(10, 10, repeats), _play(100, 50, repeats)
    title, peer = "a quiet reconcile of 100 groups, 5,000 nodes", "10 groups, 100 nodes:"
    (seconds, megabytes, writes), (few_seconds, few_megabytes, few_writes) = large, small
    linear = median(seconds) <= 50 * median(few_seconds)
    return [
        Row(
            f"{title}: time",
            "s",
            seconds,
            few_seconds,
            peer,
            "linear, under 20 s",
            linear and median(seconds) < 20,
        ),
        Row(
            f"{title}: memory", "MB", megabytes, few_megabytes, peer, "under 512 MB", median(megabytes) < 512
        ),
        Row(f"{title}: writes", "calls", writes, few_writes, peer, "0", not any(writes + few_writes)),
    ]


def _play(groups: int, size: int, repeats: int) -> tuple[list[float], list[float], list[float]]:
    seconds, megabytes, writes = list[float](), list[float](), list[float]()
    with Sandbox(functions=False) as sandbox:
        for number in range(groups):
            sandbox.add_group(f"pool-{number}", size, max_size=size, on_demand_percent=30)
        sandbox.cloud.limit_rates()
        function = sandbox.stack.functions["reconcile"]

        def versions() -> set[str]:
            return {
                node["metadata"]["resourceVersion"] for node in sandbox.cluster.api.items("/api/v1/nodes")
            }

        for _ in range(repeats + 1):
            before = versions()
            sandbox.cloud.clear_calls()
            command = [sys.executable, "-c", RUN]
            done = subprocess.run(
                command,
                cwd=function.code,
                env=function.environment,
                capture_output=True,
                text=True,
                check=True,
            )
            if '"level":"ERROR"' in done.stdout:
                raise RuntimeError(f"reconcile reported an error:\n{done.stdout[-2000:]}")
            took, peak = map(float, done.stderr.split()[-2:])
            seconds.append(took)
            megabytes.append(peak)
            to_aws = sum(call.write and call.principal != ADMIN for call in sandbox.cloud.calls)
            writes.append(to_aws + len(versions() - before))
    return seconds[1:], megabytes[1:], writes[1:]  # the first run labels the nodes
