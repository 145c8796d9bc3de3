"""Drawn histories."""

import random

from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.history.model import Day, Sample, Usage
from spotkeeper.history.policy import day_of, entry_of
from spotkeeper.losses import Loss, Losses
from spotkeeper.values import DAY

TODAY = 20_822  # 2027-01-04
NOW = TODAY * DAY + DAY / 2
EKS_NAME = "eks-production-general-purpose-spot-a1b2c3d4-5e6f-7a8b-9c0d-1e2f3a4b5c6d"
HOUR_ON_SPOT = Usage(hours=1, saved=2)


def departure(at, id="i-1", *losses, **fields):
    known = {"pool": "web", "cluster": "prod", "cause": Cause.SPOT, "node": "n", "drained_at": at + 60}
    times = {"noticed_at": at, "deadline": at + 120, "closed_at": at + 180}
    return Departure(instance_id=id, lost=Losses.of(losses), **(known | times | fields))


def outage(seconds, name="db", namespace="shop"):
    times = dict.fromkeys(("seconds_short", "seconds_at_zero", "replica_seconds"), seconds)
    return Loss(namespace=namespace, kind="StatefulSet", name=name, before=1, outages=1, **times)


def whole_day(number, *closed, **pools):
    samples = [Sample(at=number * DAY + 900 * n, pools=pools or {"web": HOUR_ON_SPOT}) for n in range(96)]
    return day_of(number, samples, closed)


def drawn_days(numbers, a_day, pools):
    draw, names = random.Random(0), [EKS_NAME, *(f"pool-{n}" for n in range(1, pools))]

    def drawn(number):
        short = Loss(
            namespace="shop",
            kind="Deployment",
            name=f"api-{draw.randrange(300)}",
            before=3,
            fewest=2,
            seconds_short=draw.uniform(1, 60),
        )
        (losses,) = draw.choices([(), (short,), (short, outage(draw.uniform(5, 90)))], [80, 16, 4])
        at, id = (number + draw.random()) * DAY, f"i-{draw.getrandbits(68):017x}"
        fields = {
            "pool": draw.choice(names),
            "spared": int(draw.random() < 0.3),
            "drill": draw.random() < 0.01,
        }
        return entry_of(departure(at, id, *losses, **fields))

    def usage():
        fallback = draw.uniform(0, 9) * (draw.random() < 0.1)
        money = {"saved": draw.uniform(30, 50), "headroom_cost": draw.uniform(2, 4)}
        return Usage(hours=24, fallback_hours=fallback, fallback_node_hours=2 * fallback, **money)

    for number in numbers:
        entries = tuple(drawn(number) for _ in range(draw.randrange(2 * a_day + 1)))
        yield Day(number=number, hours=24, pools={name: usage() for name in names}, entries=entries)
