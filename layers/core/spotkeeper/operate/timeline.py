"""One instance's departure as a story: what happened when, and what became of each pod."""

import re
from datetime import datetime

from rich.console import RenderableType

from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.drain.model.requests import PodReport
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube import nodes
from spotkeeper.operate.clusters import Login
from spotkeeper.operate.terminal import columns, count, text
from spotkeeper.values import Value


class Moment(Value):
    seconds: float  # after the notice
    step: str
    detail: str = ""


def moments(departure: Departure, *more: tuple[float | None, str, str]) -> list[Moment]:
    """In order, the deadline too, though it may be yet to come. `more` are a time, a step and its detail."""
    cut = f"{count(departure.cut_off, 'pod')} stopped with no successor" * bool(departure.cut_off)
    known = (
        (departure.noticed_at, "notice" if departure.forced else "queued", departure.cause),
        (departure.drain_at, "go-ahead", "the voluntary drain may start"),
        (departure.cordoned_at, "cordoned", departure.node),
        (departure.replaced_at, "replaced", f"{departure.replacement} is in the group"),
        (departure.unrouted_at, "unrouted", "out of load balancers"),
        (departure.drained_at, "empty", cut),
        (departure.hook_completed_at, "released", "the terminate hook is completed"),
        (departure.window, "window", "scheduled maintenance starts"),
        (departure.deadline, "deadline", ""),
        (departure.cleared_at, "gone", "the instance is down, and its pods and volumes are freed"),
        (departure.closed_at, "closed", departure.outcome),
    )
    found = [(at, step, detail) for at, step, detail in (*known, *more) if at is not None]
    return [
        Moment(seconds=round(at - departure.noticed_at, 1), step=step, detail=detail)
        for at, step, detail in sorted(found, key=lambda each: each[0])
    ]


def instance_named(name: str, pools: list[Pool], login: Login) -> str:
    """An instance's id, or its node's name."""
    name = name.strip().lower().removeprefix("node/")
    if re.fullmatch(r"i-[0-9a-f]{8,32}", name):
        return name
    found = {id for pool in pools for id, each in pool.departures.items() if each.node == name}
    unreachable = []
    for cluster in sorted({pool.cluster for pool in pools if pool.managed} - {""}):
        try:
            node = nodes.node_named(login.enter(cluster), name)
        except SpotkeeperError as error:
            unreachable.append(f"; {error}")
        else:
            found |= {(node and nodes.instance_id_of(node)) or ""} - {""}
    if len(found) > 1:  # clusters in different VPCs reuse addresses, and so names
        raise SpotkeeperError(f"{name} names several instances: give one of {', '.join(sorted(found))}")
    if not found:
        raise SpotkeeperError(f"found no node {name}: give its instance id{''.join(unreachable)}")
    return found.pop()


def moment_row(moment: Moment) -> tuple[object, ...]:
    return text(f"{moment.seconds:+7.1f} s", "dim"), text(f"{moment.step:9}", "bold"), moment.detail


def pod_lines(pods: tuple[PodReport, ...]) -> list[RenderableType]:
    rows = [(f"{pod.namespace}/{pod.name}", pod.verdict, pod.reason) for pod in pods]
    return ["", columns(rows, ("POD", "VERDICT", "REASON"))] if rows else []


def clock_time(at: float) -> str:
    return f"{datetime.fromtimestamp(at).astimezone():%Y-%m-%d %H:%M:%S %Z}"
