"""The data folders that ship with the package: config, routing, nodes and adapters."""

from importlib.resources import files
from importlib.resources.abc import Traversable


def default(*parts: str) -> Traversable:
    found = files("mesh_bus_defaults")
    for part in parts:  # one at a time: before Python 3.12 a namespace package joins no more
        found = found / part
    return found
