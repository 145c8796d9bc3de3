"""Filters, pages and tags, as EC2 and Auto Scaling spell them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.calls import AwsError

T = TypeVar("T")
MAX_FILTERS, MAX_FILTER_VALUES, MAX_TAGS = 50, 200, 50


def tag_list(tags: Mapping[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def user_tags(tags: Iterable[Json]) -> dict[str, str]:
    """Tags from a request, refused where EC2 refuses them."""
    found: dict[str, str] = {}
    for tag in tags:
        key, value = tag.get("Key", ""), tag.get("Value", "")
        if key.lower().startswith("aws:"):
            raise AwsError(
                "InvalidParameterValue", "Tag keys starting with 'aws:' are reserved for internal use"
            )
        if key in found:
            raise AwsError("InvalidParameterValue", f"Duplicate tag key '{key}' specified.")
        if not 0 < len(key) <= 128 or len(value) > 256:
            raise AwsError("InvalidParameterValue", f"Tag '{key}' exceeds the length of a key or a value")
        found[key] = value
    if len(found) > MAX_TAGS:
        raise AwsError("TagLimitExceeded", "The maximum number of Tags for a resource has been reached.")
    return found


def specified_tags(request: Json, resource_type: str) -> dict[str, str]:
    specifications = [
        each for each in request.get("TagSpecifications", []) if each.get("ResourceType") == resource_type
    ]
    return user_tags(tag for each in specifications for tag in each.get("Tags", []))


def filtered(
    items: Iterable[T],
    params: Json,
    fields: Mapping[str, Callable[[T], object]],
    tags: Callable[[T], Mapping[str, str]] = lambda _: {},
) -> list[T]:
    """The items that pass all of the request's Filters."""
    filters = params.get("Filters", [])
    if len(filters) > MAX_FILTERS or any(len(each.get("Values", [])) > MAX_FILTER_VALUES for each in filters):
        raise AwsError(
            "FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200"
        )
    kept = list(items)
    for each in filters:
        read, wanted = _reader(each.get("Name", ""), fields, tags), set(each.get("Values", []))
        patterns = [value.replace("[", "[[]") for value in wanted if "*" in value or "?" in value]
        kept = [
            item
            for item in kept
            if any(value in wanted or any(fnmatchcase(value, p) for p in patterns) for value in read(item))
        ]
    return kept


def _reader(
    name: str, fields: Mapping[str, Callable[[T], object]], tags: Callable[[T], Mapping[str, str]]
) -> Callable[[T], Iterable[str]]:
    if name in fields:
        return lambda item: [] if (value := fields[name](item)) is None else [str(value)]
    if name.startswith("tag:"):
        return lambda item: [] if (value := tags(item).get(name[4:])) is None else [value]
    if name in ("tag-key", "tag-value"):
        return lambda item: tags(item).keys() if name == "tag-key" else tags(item).values()
    raise AwsError("InvalidParameterValue", f"The filter '{name}' is invalid")


def page(items: Sequence[T], params: Json, default: int = 1000) -> tuple[Sequence[T], Json]:
    """One page, and the NextToken to merge into the reply."""
    token = params.get("NextToken") or "0"
    if not token.isdecimal():
        raise AwsError("InvalidNextToken", f"The token '{token}' is invalid.")
    end = int(token) + (params.get("MaxResults") or params.get("MaxRecords") or default)
    return items[int(token) : end], {"NextToken": str(end)} if end < len(items) else {}
