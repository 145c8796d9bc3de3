"""Listing one kind with whatever rights there are, and noting what was refused."""

from collections.abc import Mapping, Sequence
from typing import TypeVar
from urllib.parse import quote

from spotkeeper.drain.api.cache import CORE
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.informers import Parser
from spotkeeper.values import Json

FORBIDDEN, NOT_INSTALLED = 403, 404

T = TypeVar("T")


class Lists:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.namespaces: Sequence[str] = ()  # tried one by one for what may not be listed across the cluster
        self.missing: set[str] = set()  # of what was asked for
        self.confined: dict[str, frozenset[str]] = {}  # the only namespaces in which a resource was listed
        groups = self._discover("/apis", "groups")
        self._roots = groups and {CORE} | {
            f"/apis/{version['groupVersion']}" for group in groups for version in group["versions"]
        }

    def of_cluster(self, root: str, kind: str, parse: Parser[T], needed: bool = True) -> list[T]:
        found = self._everywhere(root, kind, parse, {})
        if found is None and needed:
            self.missing.add(resource(root, kind))
            self.confined[resource(root, kind)] = frozenset()
        return found or []

    def by_namespace(self, root: str, kind: str, parse: Parser[T], **query: str) -> dict[str, list[T]]:
        def placed(raw: Json) -> tuple[str, T]:
            return raw["metadata"]["namespace"], parse(raw)

        if (found := self._everywhere(root, kind, placed, query)) is None:
            parts = {
                name: self._try(f"{root}/namespaces/{quote(name, safe='')}/{kind}", placed, query)
                for name in self.namespaces
            }
            found = [each for part in parts.values() for each in part or ()]
            self.confined[resource(root, kind)] = frozenset(n for n, p in parts.items() if p is not None)
            if None in parts.values():
                self.missing.add(resource(root, kind))
        groups: dict[str, list[T]] = {}
        for namespace, each in found:
            groups.setdefault(namespace, []).append(each)
        return groups

    def _everywhere(self, root: str, kind: str, parse: Parser[T], query: Mapping[str, str]) -> list[T] | None:
        if self._roots and root not in self._roots:
            return []
        found = self._try(f"{root}/{kind}", parse, query)
        # RBAC is asked first, so it also refuses a kind that the cluster does not have.
        if found is None and root != CORE and (kinds := self._discover(root, "resources")):
            return None if any(each["name"] == kind for each in kinds) else []
        return found

    def _try(self, path: str, parse: Parser[T], query: Mapping[str, str]) -> list[T] | None:
        try:
            return [parse(raw) for raw in self._api.all_items(path, **query)]
        except ClusterError as error:
            if error.status not in (FORBIDDEN, NOT_INSTALLED):
                raise
            return None if error.status == FORBIDDEN else []

    def _discover(self, path: str, field: str) -> list[Json]:
        """Empty where the server does not tell."""
        try:
            return list(self._api.get(path).get(field) or ())
        except ClusterError as error:
            if error.status not in (FORBIDDEN, NOT_INSTALLED):
                raise
            return []


def resource(root: str, kind: str) -> str:
    """As RBAC names it."""
    return kind if root == CORE else f"{kind}.{root.split('/')[2]}"
