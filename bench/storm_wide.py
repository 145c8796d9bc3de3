"""Storms that strain the functions: very many notices, and an account that may run few functions at once."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from bench._storms import Storm, plays
from bench.rows import Row
from spotkeeper_sandbox.sandbox import CLUSTER

GROUPS = {f"pool-{n}": CLUSTER if n < 3 else "second" for n in range(5)}
WIDE = Storm(nodes=40, pods=10, groups=GROUPS, foreign=200)
STORMS = {
    "200 notices and 200 foreign ones": WIDE,
    "the same, with one core kept busy": replace(WIDE, busy=True),
    "50 notices, with 10 executions at once": Storm(nodes=50, pods=10, concurrency=10),
}
CORDON_SECONDS = 5


def run(repeats: int) -> Iterator[Row]:
    for name, storm in STORMS.items():
        found = plays(storm, repeats)
        cordoned, killed = found["cordoned"], found["killed"]
        judged = storm == WIDE
        target, met = (f"{CORDON_SECONDS} s", median(cordoned) <= CORDON_SECONDS) if judged else ("", None)
        yield Row(name, "s", cordoned, target=target, met=met, column="all cordoned")
        yield Row(name, "s", found["requested"], column="all replacements requested")
        yield Row(name, "", killed, target="none killed", met=not any(killed), column="pods killed")
        yield Row(name, "", found["lost"], column="replica-seconds lost")
