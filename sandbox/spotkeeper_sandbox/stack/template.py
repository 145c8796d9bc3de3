"""Reads a SAM template and resolves its parameters, conditions, mappings and intrinsic functions."""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache
from math import inf
from pathlib import Path
from typing import Any

import yaml

from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json

FUNCTION = "AWS::Serverless::Function"
PARAMETER_BYTES = 4_096

_NO_VALUE = object()


class TemplateError(SpotkeeperError):
    pass


class _Loader(yaml.SafeLoader):
    pass


def _long_form(loader: yaml.SafeLoader, name: str, node: Any) -> Json:
    construct = {"scalar": loader.construct_scalar, "sequence": loader.construct_sequence}
    value = construct.get(node.id, loader.construct_mapping)(node)  # type: ignore[operator]
    return {name if name in ("Ref", "Condition") else f"Fn::{name}": value}


_Loader.add_multi_constructor("!", _long_form)


@cache
def _parse(text: bytes) -> Json:
    return dict(yaml.load(text, _Loader))


class Template:
    """`attributes` gives a resource's attributes by its logical id, with its `Ref` among them."""

    def __init__(
        self, path: Path, parameters: Mapping[str, str], pseudo: Json, attributes: Callable[[str], Json]
    ) -> None:
        self._document: Json = deepcopy(_parse(path.read_bytes()))
        declared = self._document.get("Parameters", {})
        if unknown := parameters.keys() - declared.keys():
            raise TemplateError(f"{path.name} has no parameter {', '.join(sorted(unknown))}")
        self.parameters = {name: _parameter(name, rules, parameters) for name, rules in declared.items()}
        self.hidden = {name for name, rules in declared.items() if rules.get("NoEcho")}
        self._values = pseudo | {"AWS::NoValue": _NO_VALUE}
        for name, value in self.parameters.items():
            self._values[name] = _members(value) if "List" in declared[name]["Type"] else value
        self._attributes = attributes
        self.types = {name: each["Type"] for name, each in self._existing("Resources").items()}

    def of_type(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.types.items() if kind in kinds]

    def properties(self, name: str, *only: str) -> Json:
        """Resolved, and for a function merged with the globals. `only` keeps references from circling."""
        found = self._document["Resources"][name].get("Properties", {})
        if self.types[name] == FUNCTION:
            found = _merge(self._document.get("Globals", {}).get("Function", {}), found)
        return dict(self.resolve({key: value for key, value in found.items() if key in only or not only}))

    def outputs(self) -> dict[str, str]:
        return {name: str(self.resolve(each["Value"])) for name, each in self._existing("Outputs").items()}

    def resolve(self, value: Any) -> Any:
        if isinstance(value, list):
            return [each for each in map(self.resolve, value) if each is not _NO_VALUE]
        if not isinstance(value, dict):
            return value
        if len(value) == 1:
            ((name, argument),) = value.items()
            if (
                name == "Ref"
                or name.startswith("Fn::")
                or (name == "Condition" and isinstance(argument, str))
            ):
                return self._call(name.removeprefix("Fn::"), argument)
        resolved = {key: self.resolve(each) for key, each in value.items()}
        return {key: each for key, each in resolved.items() if each is not _NO_VALUE}

    def _existing(self, section: str) -> Json:
        entries = self._document.get(section, {}).items()
        return {
            name: each for name, each in entries if "Condition" not in each or self._holds(each["Condition"])
        }

    def _holds(self, condition: str) -> bool:
        return bool(self.resolve(self._document["Conditions"][condition]))

    def _call(self, name: str, argument: Any) -> Any:
        if name == "If":  # the other branch may name a resource that does not exist
            return self.resolve(argument[1 if self._holds(argument[0]) else 2])
        functions: Json = {
            "Ref": self._look_up,
            "GetAtt": lambda *parts: self._look_up(".".join(parts)),
            "Condition": self._holds,
            "Sub": self._substitute,
            "Join": lambda separator, parts: separator.join(map(text, parts)),
            "Split": lambda separator, whole: whole.split(separator),
            "Select": lambda index, items: items[int(index)],
            "FindInMap": lambda table, row, column: self._document["Mappings"][table][row][column],
            "Equals": lambda left, right: text(left) == text(right),
            "Not": lambda value: not value,
            "And": lambda *values: all(values),
            "Or": lambda *values: any(values),
        }
        if name not in functions:
            raise TemplateError(f"the sandbox does not know Fn::{name}")
        arguments = self.resolve(argument)
        return functions[name](*arguments if isinstance(arguments, list) else [arguments])

    def _look_up(self, reference: str) -> Any:
        if reference in self._values:
            return self._values[reference]
        name, _, attribute = reference.partition(".")
        try:
            return self._attributes(name)[attribute or "Ref"]
        except KeyError:
            raise TemplateError(f"the sandbox cannot resolve {reference}") from None

    def _substitute(self, pattern: str, variables: Json | None = None) -> str:
        def fill(found: re.Match[str]) -> str:
            name = found[1]
            if name.startswith("!"):
                return f"${{{name[1:]}}}"
            return text(variables[name] if variables and name in variables else self._look_up(name))

        return re.sub(r"\$\{([^}]+)\}", fill, pattern)


def text(value: Any) -> str:
    """As CloudFormation spells a value."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parameter(name: str, rules: Json, given: Mapping[str, str]) -> str:
    if name not in given and "Default" not in rules:
        raise TemplateError(f"the parameter {name} needs a value")
    value = text(given.get(name, rules.get("Default")))
    allowed = [text(each) for each in rules.get("AllowedValues", [value])]
    if value not in allowed:
        raise TemplateError(f"the parameter {name} must be one of {', '.join(allowed)}")
    if len(value.encode()) > PARAMETER_BYTES:
        raise TemplateError(f"the parameter {name} is longer than {PARAMETER_BYTES:,} bytes")
    for each in _members(value) if "List" in rules["Type"] else [value]:
        if broken := _broken_constraint(rules, each):
            raise TemplateError(f"the parameter {name} {rules.get('ConstraintDescription', broken)}")
    return value


def _members(value: str) -> list[str]:
    return [each.strip(" ") for each in value.split(",")]


def _broken_constraint(rules: Json, value: str) -> str:
    if "AllowedPattern" in rules and not re.fullmatch(rules["AllowedPattern"], value, re.ASCII):
        return f"must match {rules['AllowedPattern']}"
    if len(value) > rules.get("MaxLength", inf):
        return f"must have at most {rules['MaxLength']} characters"
    if rules["Type"] == "Number":
        least, most = rules.get("MinValue", -inf), rules.get("MaxValue", inf)
        if not (re.fullmatch(r"-?\d+(\.\d+)?", value) and least <= float(value) <= most):
            return f"must be a number from {least} to {most}"
    return ""


def _merge(shared: Any, own: Any) -> Any:
    """SAM's rule for Globals: maps merge, lists add up, and anything else is replaced."""
    if isinstance(shared, list) and isinstance(own, list):
        return shared + own
    if not all(isinstance(each, dict) and not _is_intrinsic(each) for each in (shared, own)):
        return own
    return shared | {key: _merge(shared.get(key), value) for key, value in own.items()}


def _is_intrinsic(value: Json) -> bool:
    return any(key == "Ref" or key.startswith("Fn::") for key in value)
