"""Does before the fork what the product puts off until first use, so that every environment starts warm.

On Lambda each environment brings its own CPU. Here a storm's cold starts would share one machine's.
"""

import importlib
import pkgutil

from pydantic import BaseModel

from spotkeeper import drain, nodes
from spotkeeper.aws.services import ServiceName
from spotkeeper.aws.session import from_environment

# By service, the tries and read timeouts that the product asks for. One that is missing is merely made late.
_CLIENTS: dict[ServiceName, list[tuple[int, int]]] = {
    "autoscaling": [(1, 0), (3, 0), (1, 10)],
    "dynamodb": [(2, 0)],
    "ec2": [(1, 0), (3, 0), (1, 15)],
    "eks": [(3, 0)],
    "events": [(3, 0)],
    "lambda": [(3, 0)],
}


def warm() -> None:
    for package in (drain, nodes):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    _build(BaseModel)
    for service, variants in _CLIENTS.items():
        for tries, read_seconds in variants:
            client = from_environment().client(service, tries, read_seconds)
            client.can_paginate(next(iter(client.meta.method_to_api_mapping)))  # loads the paginators
    from_environment().client("sts")


def _build(base: type[BaseModel]) -> None:
    for model in base.__subclasses__():
        model.model_rebuild(raise_errors=False)
        _build(model)


if __name__ == "__main__":
    warm()
