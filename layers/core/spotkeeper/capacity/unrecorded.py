"""Answering a notice while the state table is down."""

from functools import partial

from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.groups import LaunchConfig
from spotkeeper.capacity.policy.shortage import failure_report
from spotkeeper.capacity.providers import provider_of
from spotkeeper.metrics import Metric
from spotkeeper.telemetry import log, measure


def detach_unrecorded(context: Context, id: str, home: notices.Home, reason: str) -> bool:
    """With nowhere to write an intent we buy nothing. Detaching needs none, and makes the group buy.

    False if the instance still needs a replacement.
    """
    group = context.clock.retry(partial(context.own_group, home.pool))
    if group is None or not group.managed or id not in group.members or not group.members[id].counts:
        return True
    if home.settings.dry_run or not home.settings.compensate:
        return True
    provider = provider_of(context.aws, group)
    harmless = not group.load_balanced and provider.abilities(LaunchConfig()).editable
    if harmless and provider.tag([id], home.cluster):
        provider.remove([id], shrink=False, keep_running=True)
        log.error("left_to_group", pool=home.pool, instance_ids=[id], reason=reason)
        measure({Metric.POOL_ERRORS: 1})
        return True
    context.announcer.report(failure_report(home.pool, home.cluster, id, reason))
    return False
