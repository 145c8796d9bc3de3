"""What the reclaim of a type and zone costs when a boot and a start do not fit in the notice."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from bench._headroom import ESTATES, Outcome, play
from bench._side_by_side import side_by_side
from bench.rows import Row
from spotkeeper_sandbox.sandbox import Sandbox

REPEATS = 2
BOOT, START = 150, 40
# A SpotPool's size changes only who asks for the room. The slow tests play it.
MEASURED = [name for name in ESTATES if "SpotPool" not in name]


def run(repeats: int) -> Iterator[Row]:
    scenes = {each: partial(_play, *each) for each in product(MEASURED, ("auto", "0"))}
    outcomes = side_by_side(scenes, repeats)
    for estate in MEASURED:
        held, bare = outcomes[estate, "auto"], outcomes[estate, "0"]
        lost, without = [each.lost for each in held], [each.lost for each in bare]
        met = not any(each.lost or each.killed for each in held)
        yield Row(estate, "", lost, without, "with no headroom", "0", met, table="replica-seconds lost")
        yield Row(estate, "", [each.spare for each in held], table="spare nodes held")


def _play(estate: str, headroom: str) -> Outcome:
    with Sandbox(schedule=60) as sandbox:
        return play(sandbox, estate, headroom, boot=BOOT, start=START)
