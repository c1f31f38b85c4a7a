"""`sync:` in mesh.yaml, and the variables that a `notify:` URL may name."""

import os
import re
from typing import Annotated

from pydantic import Field, field_validator

from mesh_bus.config.schema import Strict, Text
from mesh_bus.errors import MeshError

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|([A-Z_][A-Z0-9_]*))")


class Sync(Strict):
    remote: Text = "origin"
    seconds: Annotated[float, Field(gt=0)] = 30

    @field_validator("remote")
    @classmethod
    def _is_no_option(cls, remote: str) -> str:
        if remote.startswith("-"):
            raise ValueError("must be the name of a git remote, such as origin")
        return remote


def variables_in(url: str) -> list[str]:
    return [braced or bare for braced, bare in _VARIABLE.findall(url)]


def without_variables(text: str) -> str:
    return _VARIABLE.sub("", text)


def expanded(url: str) -> str:
    """A `notify:` URL with its variables filled in."""
    if unset := [name for name in variables_in(url) if not os.environ.get(name)]:
        raise MeshError(f"${unset[0]} is not set: put it in the daemon's environment")
    return _VARIABLE.sub(lambda match: os.environ[match[1] or match[2]], url)
