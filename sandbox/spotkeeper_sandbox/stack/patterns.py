"""EventBridge's event patterns. An operator that is not played here is an error, never a match."""

from typing import Any

from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json

_ABSENT = object()


def matches(pattern: Json, event: Any) -> bool:
    if isinstance(event, list):
        return any(matches(pattern, each) for each in event)
    fields = event if isinstance(event, dict) else {}
    return all(_field_matches(key, wanted, fields) for key, wanted in pattern.items())


def _field_matches(key: str, wanted: Any, fields: Json) -> bool:
    if key == "$or":
        return any(matches(each, fields) for each in wanted)
    found = fields.get(key, _ABSENT)
    if isinstance(wanted, dict):
        return matches(wanted, found)
    if not isinstance(wanted, list):
        raise SpotkeeperError(f"in an event pattern, {key} must be an object or an array")
    values = found if isinstance(found, list) else [found]
    return any(_value_matches(rule, value) for rule in wanted for value in values)


def _value_matches(rule: Any, value: Any) -> bool:
    match rule:
        case {"exists": wanted}:
            return bool(wanted) == (value is not _ABSENT and not isinstance(value, dict))
        case {"prefix": str(start)}:
            return isinstance(value, str) and value.startswith(start)
        case {"suffix": str(end)}:
            return isinstance(value, str) and value.endswith(end)
        case {"anything-but": others}:
            refused = others if isinstance(others, list) else [others]
            return value is not _ABSENT and not any(_value_matches(each, value) for each in refused)
        case dict():
            raise SpotkeeperError(f"the sandbox does not know the event pattern {rule}")
    return bool(rule == value)
