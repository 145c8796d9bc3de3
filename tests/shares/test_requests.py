"""What the function does with requests that no API server would send."""

import json
from base64 import b64decode, b64encode
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spotkeeper.aws.secrets import read_secret
from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.errors import BadReview
from spotkeeper.kube.model.scheduling import PREFERRED
from spotkeeper.shares.api.webhook import webhook_path
from spotkeeper.shares.model.shares import Slot
from spotkeeper.shares.policy.admission import MOST_BYTES, read_request
from spotkeeper.shares.policy.steering import patch_for
from spotkeeper.values import Market
from spotkeeper_sandbox.cluster import objects
from tests.shares.scenes import dry_run, shared, side_label

SECRET = "hunter2"


def review():
    spec = {
        "affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1}]}},
        "topologySpreadConstraints": [{"topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
    }
    pod = objects.pod("web", shared(70, 1, spec=spec, annotations={"token": SECRET}))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "web", "uid": "1", "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    return {"request": {"uid": "u", "operation": "CREATE", "namespace": "default", "object": pod}}


def paths(value, prefix=()):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*prefix, key)
        yield from paths(value[key], (*prefix, key))


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just(SECRET),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(st.sampled_from(list(paths(review()))), anything)
def test_any_mangled_request_gives_only_additions_or_a_refusal_that_quotes_nothing(path, value):
    mangled = review()
    reduce(getitem, path[:-1], mangled)[path[-1]] = value
    try:
        pod = read_request(json.dumps(mangled)).object
    except BadReview as error:
        assert SECRET not in str(error)
        assert error.__context__ is None
    else:
        patches = [patch_for(pod, Slot(Market.SPOT, 1), *how) for how in ((), (True, {"a/b": "c"}))]
        assert {step["op"] for patch in patches for step in patch} == {"add"}


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.integers(0, 500), st.binary(max_size=8))
def test_a_request_that_is_cut_short_is_refused(length, tail):
    with pytest.raises(BadReview):
        read_request(json.dumps(review()).encode()[:length] + tail)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (" " * (MOST_BYTES + 1), "larger than"),
        ('{"a":' + "[" * 100_000, "recursion limit"),
        ("", "Invalid JSON"),
        ("\ud800", "no AdmissionReview"),
    ],
    ids=["huge", "deep", "empty", "not-unicode"],
)
def test_a_request_past_the_limits_is_refused_by_name(body, cause):
    with pytest.raises(BadReview, match=cause):
        read_request(body)


def test_only_a_clusters_own_path_is_answered_and_no_secret_is_logged(sandbox):
    def post(cluster, secret, body, **more):
        event = {"pathParameters": {"cluster": cluster, "secret": secret}, "body": body, **more}
        return sandbox.lambdas.invoke("admit", event).result

    secret, body = sandbox.webhook_url("demo").rpartition("/")[2], json.dumps(review())
    wrong = [("other", secret), ("demo", secret[:-1]), ("demo", "é"), webhook_path("", "demo").split("/")[2:]]
    assert [post(*each, body)["statusCode"] for each in wrong] == [404] * 4
    assert post("demo", secret, body[:-1])["statusCode"] == 400
    reply = post("demo", secret, b64encode(body.encode()).decode(), isBase64Encoded=True)
    response = json.loads(reply["body"])["response"]
    assert (response["uid"], response["allowed"]) == ("u", True)
    assert json.loads(b64decode(response["patch"]))[0]["value"] == "on-demand"
    logged = str(sandbox.logs.lines())
    assert "bad_review" in logged
    assert secret not in logged
    assert SECRET not in logged


def test_the_patch_is_valid_for_every_shape_of_pod_and_for_a_copy_of_an_admitted_one(sandbox, cluster):
    def spread(when):
        return [{"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": when}]

    shapes = [
        {},
        {"affinity": {}},
        {"affinity": {"nodeAffinity": {}}},
        {"affinity": {"nodeAffinity": {PREFERRED: []}}},
        {"topologySpreadConstraints": spread("ScheduleAnyway")},
        {"topologySpreadConstraints": spread("DoNotSchedule")},
    ]
    for spec in shapes:
        admitted = dry_run(cluster, objects.pod("web", shared(100, spec=spec)))
        assert side_label(admitted) == "spot"
        own = spec.get("topologySpreadConstraints", [])
        assert admitted["spec"]["topologySpreadConstraints"][: len(own)] == own
        assert dry_run(cluster, admitted)["spec"] == admitted["spec"]
        del admitted["metadata"]["labels"]["spotkeeper.io/side"]
        assert side_label(dry_run(cluster, admitted)) == "spot"


def test_the_throttle_leaves_most_of_an_accounts_concurrency_to_drain(stack):
    limits = stack.stack.template.properties("WebhookApi")["DefaultRouteSettings"]
    seconds = stack.stack.functions["admit"].timeout
    assert limits["ThrottlingBurstLimit"] + limits["ThrottlingRateLimit"] * seconds < 1000 / 2


def test_a_secret_is_kept_only_as_long_as_asked_and_a_missing_one_is_named_by_its_code(stack, monkeypatch):
    for name, value in stack.cloud.env().items():
        monkeypatch.setenv(name, value)
    aws, secrets = Aws(), stack.cloud.client("secretsmanager")
    secrets.create_secret(Name="changing", SecretString="first")
    assert read_secret(aws, "changing", max_age=60) == "first"
    secrets.put_secret_value(SecretId="changing", SecretBinary="\ufeffsecond".encode())
    assert [read_secret(aws, "changing", max_age) for max_age in (60, 0)] == ["first", "second"]
    with pytest.raises(AwsError, match="secretsmanager:GetSecretValue") as missing:
        read_secret(aws, "missing")
    assert missing.value.code == "ResourceNotFoundException"
