"""The patch that steers a new pod to one market.

We add preferences, so a pod whose market is full runs on the other. Node affinity alone would often lose:
the scheduler gives it 200 points, against 200 for spreading, 200 for anti-affinity and 150 for free
resources. But a node that lacks the key of a soft spread constraint gets no points for spreading. So we add
one whose key only the wanted market's nodes have, and those lead by up to 400.

Karpenter takes preferences for requirements. No new node of its has that key, and it gives up all node
affinity before any spread. So where it runs, the second 200 points come from a pod affinity on that key,
which is the first thing that it gives up.
"""

import math
from collections.abc import Mapping

from spotkeeper.kube.model.markets import KARPENTER_MARKET, MARKET_LABELS, PINNED, market_key
from spotkeeper.kube.model.objects import escaped, pointer
from spotkeeper.kube.model.scheduling import HOSTNAME, PREFERRED
from spotkeeper.names import DELETION_COST, ZONE_LABEL
from spotkeeper.shares.model.shares import SIDE_LABEL, Slot
from spotkeeper.shares.policy.admission import NewPod
from spotkeeper.shares.policy.slots import cost_of, has_own_cost
from spotkeeper.values import Json, Market

SOFT = "ScheduleAnyway"
WEIGHT = 100
OUTWEIGH = 3  # times the pod's own preferences for nodes, which still decide within the market
MOST_REPEATS = 10
# The scheduler's default constraints, which it drops for a pod that has any of its own.
STOCK_SKEWS = {HOSTNAME: 3, ZONE_LABEL: 5}
ONE_POD_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)


def patch_for(
    pod: NewPod, slot: Slot, karpenter: bool = False, pin: Mapping[str, str] | None = None
) -> list[Json]:
    """Only additions: nothing that the pod says of itself is replaced."""
    spec, annotations = pod.spec, pod.metadata.annotations
    pin = {key: value for key, value in (pin or {}).items() if key not in spec.node_selector}
    notes = {PINNED: ",".join(pin)} if pin else {}
    if slot.rank is not None and not has_own_cost(annotations):
        notes[DELETION_COST] = cost_of(slot.rank)
    return [
        _add(pointer("labels", SIDE_LABEL), slot.market),
        *_extend("/metadata/annotations", bool(annotations), notes),
        *_extend("/spec/nodeSelector", bool(spec.node_selector), pin),
        *([_add("/spec/affinity", {})] if spec.affinity is None else []),
        *_node_affinity(pod, slot.market, karpenter),
        *(_pod_affinity if karpenter else _spread)(pod, slot.market),
    ]


def _node_affinity(pod: NewPod, market: Market, karpenter: bool) -> list[Json]:
    own, rules = pod.spec.preferred_nodes, _market_rules(market, karpenter)
    # Weights are summed and capped one by one, so only repeats can outweigh the pod's own preferences.
    weight = min(sum(term.weight for term in own), WEIGHT * MOST_REPEATS)
    repeats = math.ceil(OUTWEIGH * weight / WEIGHT) if weight > 0 else 1
    terms = rules * min(repeats, MOST_REPEATS)
    if karpenter and own:  # it heeds one term only, which would otherwise have been the pod's heaviest
        heaviest = max(own, key=lambda term: term.weight).preference.get("matchExpressions")
        terms = [rules[0] + heaviest, *terms] if heaviest else terms
    weighted = [{"weight": WEIGHT, "preference": {"matchExpressions": each}} for each in terms]
    return _prefer(pod, "nodeAffinity", bool(own), weighted, first=karpenter)


def _market_rules(market: Market, karpenter: bool) -> list[list[Json]]:
    """A node matches one list at most, so no kind of node is liked better than another.

    Karpenter's comes first and names no other label: Auto Mode buys nothing for a rule on one of EKS's.
    """
    found: list[list[Json]] = []
    overruled: list[Json] = []
    for key in sorted(MARKET_LABELS, key=lambda key: karpenter and key != KARPENTER_MARKET):
        values = [value for value, named in MARKET_LABELS[key].items() if named is market]
        found.append([{"key": key, "operator": "In", "values": values}, *overruled])
        overruled.append({"key": key, "operator": "DoesNotExist"})
    return found


def _pod_affinity(pod: NewPod, market: Market) -> list[Json]:
    """Each sibling in the market draws the pod to all of its nodes, as hard as it may repel it from one."""
    own = pod.spec.preferred_pods
    weight = max((term.weight for term in own + pod.spec.avoided_pods), default=WEIGHT)
    # By market, since the scheduler also draws a new pod by the terms of those that select it.
    term = {"topologyKey": market_key(market), "labelSelector": _siblings(pod, {SIDE_LABEL: market})}
    return _prefer(pod, "podAffinity", bool(own), [{"weight": weight, "podAffinityTerm": term}], first=True)


def _spread(pod: NewPod, market: Market) -> list[Json]:
    own = pod.spec.topology_spread_constraints
    # A repeated key would make the pod invalid.
    if any(each.topology_key == market_key(market) and each.when_unsatisfiable == SOFT for each in own):
        return []
    added: list[Json] = [{"topologyKey": market_key(market), "maxSkew": 1, "whenUnsatisfiable": SOFT}]
    if pod.owner and not own:
        siblings = {"whenUnsatisfiable": SOFT, "labelSelector": _siblings(pod, {})}
        added += [{"topologyKey": key, "maxSkew": skew, **siblings} for key, skew in STOCK_SKEWS.items()]
    return _insert("/spec/topologySpreadConstraints", bool(own), added)


def _siblings(pod: NewPod, more: Mapping[str, str]) -> Json:
    shared = {key: value for key, value in pod.metadata.labels.items() if key not in ONE_POD_LABELS}
    return {"matchLabels": {**shared, **more}}


def _prefer(pod: NewPod, kind: str, has_own: bool, terms: list[Json], first: bool) -> list[Json]:
    if (pod.spec.affinity or {}).get(kind) is None:
        return [_add(f"/spec/affinity/{kind}", {PREFERRED: terms})]
    return _insert(f"/spec/affinity/{kind}/{PREFERRED}", has_own, terms, first)


def _insert(path: str, exists: bool, values: list[Json], first: bool = False) -> list[Json]:
    if not exists:
        return [_add(path, values)]
    return [_add(f"{path}/{at if first else '-'}", value) for at, value in enumerate(values)]


def _extend(path: str, exists: bool, values: Mapping[str, str]) -> list[Json]:
    if not exists:
        return [_add(path, values)] if values else []
    return [_add(f"{path}/{escaped(key)}", value) for key, value in values.items()]


def _add(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
