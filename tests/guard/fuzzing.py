"""Calls to a webhook that no API server would make: a good review, mangled in any way."""

import json
from base64 import b64encode
from copy import deepcopy
from functools import reduce
from operator import getitem

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

SECRET = "hunter2"  # stands for what a request holds that must be neither logged nor quoted
ODD = (
    *(
        "",
        ".",
        "..",
        "../../nodes",
        "a/b",
        "a?b#c",
        "a\n",
        "a\x00",
        "%2e%2e",
        "\ud800",
        "é",
        "a" * 5000,
        {"token": SECRET},
    ),
    *("-1", "101", "1e3", "²", "9" * 5000, 0, -1, 2**63, 10**400, 1e308),
    *("other", True, None, [], {}, ["All"]),
)
ABSENT = object()
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32-be")

texts = st.text(st.characters(exclude_categories=()), max_size=12)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts | st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


def seeded(examples):
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=examples,
        suppress_health_check=[HealthCheck.too_slow],
    )


def paths(value, prefix=()):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*prefix, key)
        yield from paths(value[key], (*prefix, key))


def changed(review, path, value):
    review = deepcopy(review)
    parent = reduce(getitem, path[:-1], review)
    parent[path[-1]] = value
    if value is ABSENT:
        del parent[path[-1]]
    return review


@st.composite
def mangled(draw, review):
    """With up to three of its fields removed, or replaced by anything."""
    for _ in range(draw(st.sampled_from([1, 1, 1, 2, 3]))):
        path = draw(st.sampled_from([*paths(review)] or [("request",)]))
        review = changed(review, path, draw(st.sampled_from([ABSENT, *ODD]) | anything))
    return review


@st.composite
def bodies(draw, review, most_bytes):
    """The fields of an HTTP API's event that carry a body."""
    text = json.dumps(draw(mangled(review)))
    at = draw(st.integers(0, len(text)))
    depth = draw(st.sampled_from([10, 199, 201, 100_000]))
    padding = draw(st.sampled_from([most_bytes - len(text) - 20, most_bytes]))
    spoilings = [
        lambda: text[:at],
        lambda: text[:at] + draw(texts) + text[at + 1 :],
        lambda: f'{{"more": {"[" * depth}{"]" * depth}, {text[1:]}',
        lambda: f'{{"more": "{"x" * padding}", {text[1:]}',
        lambda: text + text,
        lambda: draw(texts),
    ]
    if draw(st.integers(0, 3)) == 3:
        text = draw(st.sampled_from(spoilings))()
    match draw(st.integers(0, 11)):
        case 8 | 9:
            encoded = text.encode(draw(st.sampled_from(ENCODINGS)), "surrogatepass")
            return {"body": b64encode(encoded).decode(), "isBase64Encoded": True}
        case 10:
            return {"body": text, "isBase64Encoded": True}
        case 11:
            return draw(st.sampled_from([{}, {"body": None}]))
    return {"body": text}


headers = st.dictionaries(
    st.sampled_from(["content-type", "content-encoding", "content-length", "x-amzn-trace-id"]) | texts,
    st.sampled_from(["gzip", "application/json; charset=utf-16", "application/yaml", "-1"]) | texts,
    max_size=3,
)


def fuzz(ask, review, most_bytes, examples, sweep):
    """`ask` is given each event. `sweep` also tries every odd value in every field."""
    changes = [(path, value) for path in paths(review) for value in (ABSENT, *ODD)] if sweep else []
    for each in (review, *(changed(review, *change) for change in changes)):
        ask({"body": json.dumps(each)})

    @seeded(examples)
    @given(bodies(review, most_bytes), headers)
    def at_random(body, headers):
        ask({**body, "headers": headers})

    at_random()


def response_to(sandbox, function, url, event):
    """The review's response, or None where the call was turned away, which lets its request pass."""
    cluster, secret = url.split("/")[-2:]
    call = sandbox.lambdas.invoke(
        function, {"pathParameters": {"cluster": cluster, "secret": secret}, **event}
    )
    assert not call.error, call.error
    answer = json.loads(call.result["body"])
    if call.result["statusCode"] == 200:
        return answer["response"]
    assert call.result["statusCode"] == 400
    assert 0 < len(answer["message"]) < 300 and SECRET not in answer["message"]
    return None
