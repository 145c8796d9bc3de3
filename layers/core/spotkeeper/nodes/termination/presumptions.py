"""Asking EC2 whether a node that another tool is draining has had a notice. Events are best effort."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import inf

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.notices import Notice, forced_notice
from spotkeeper.capacity.providers import instances
from spotkeeper.drain.api import deferrals, marks
from spotkeeper.drain.model.deferrals import Deferral
from spotkeeper.kube.client import Api
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.nodes.cordon import cordon_for
from spotkeeper.nodes.coverage import home_if_whole
from spotkeeper.telemetry import log
from spotkeeper.values import NOTICE_SECONDS, Json, Market

AGAIN_SECONDS = 5
LAG_SECONDS = 5  # of a spot request's status


class Presumptions:
    def __init__(self, context: Context, cluster: str) -> None:
        self._context, self._cluster = context, cluster
        self._asked_at = -inf
        self._asked: set[str] = set()
        self._due: set[str] = set()  # those asked about in this turn
        self._answers: dict[str, float | None] = {}

    def ask(self, guarded: Mapping[str, Json], now: float) -> None:
        """About the guard's nodes, by instance. Also after a denial: a notice may come at any time."""
        self._answers, self._due = {}, set()
        if guarded and (now >= self._asked_at + AGAIN_SECONDS or guarded.keys() - self._asked):
            self._asked_at, self._asked, self._due = now, set(guarded), set(guarded)
            try:
                self._answers = instances.notices_of(self._context.aws, guarded.keys())
            except AwsError as error:
                log.warning("notices_unknown", cluster=self._cluster, reason=str(error))

    def settle(self, api: Api, id: str, node: Json) -> None:
        if id not in self._due:
            return
        if id not in self._answers:
            if Node.parse(node).market is not Market.ON_DEMAND:  # a denial holds for its own moment only
                earliest = self._asked_at - AGAIN_SECONDS - LAG_SECONDS
                deferrals.amend(api, node, partial(_presuming, earliest + NOTICE_SECONDS))
        elif (at := self._answers[id]) is None:
            deferrals.amend(api, node, _denied)
        else:
            node, _ = deferrals.amend(api, node, partial(_presuming, at + NOTICE_SECONDS))
            self._take_in(api, forced_notice(id, Cause.SPOT, at), node)

    def _take_in(self, api: Api, notice: Notice, node: Json) -> None:
        """The Node first, as at any notice: the table may be down."""
        context = self._context
        home = notices.home_of(context, notice, partial(home_if_whole, context, self._cluster))
        if home:
            cordon_for(context, api, node, notice, home)
            notices.record(context, notice, home.pool, home.cluster)
            context.hand_on(home.pool)


def _presuming(deadline: float, node: Json) -> Deferral | None:
    deferral = marks.deferral_of(node)
    return deferral and replace(deferral, presumed_deadline=min(deadline, deferral.presumed_deadline or inf))


def _denied(node: Json) -> Deferral | None:
    deferral = marks.deferral_of(node)
    return deferral and replace(deferral, presumed_deadline=None)
