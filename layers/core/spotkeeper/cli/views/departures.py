"""A node's departure, as `status` and `drill` show it."""

from collections.abc import Iterable

from spotkeeper.cli.tables import Columns, text
from spotkeeper.cli.views.screen import View
from spotkeeper.drain.model.requests import PodReport
from spotkeeper.operate.timeline import Moment


def timeline(*moments: Moment) -> Columns:
    return Columns(
        (text(f"{m.seconds:+7.1f} s", "dim"), text(f"{m.step:9}", "bold"), m.detail) for m in moments
    )


def pods(reports: Iterable[PodReport], heading: str = "VERDICT") -> View:
    if rows := [(f"{pod.namespace}/{pod.name}", pod.verdict, pod.reason) for pod in reports]:
        yield from ("", Columns(rows, ("POD", heading, "REASON")))
