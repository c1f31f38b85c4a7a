"""Keeping keys out of prompts, transcripts, the journal and the log."""

import os
import re
from functools import lru_cache

from mesh_bus.config.mesh import Mesh

_SECRET_NAME = re.compile(r"(?:^|_)(?:(?:API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|PAT)$", re.IGNORECASE)
_SHORTEST = 8  # hiding "true" or "1234" everywhere would only garble the text


@lru_cache(maxsize=4)
def _values(named: frozenset[str | None]) -> list[tuple[str, str]]:
    found = [(value, name) for name, value in os.environ.items() if name in named or _SECRET_NAME.search(name)]
    return sorted((pair for pair in found if len(pair[0]) >= _SHORTEST), key=lambda pair: -len(pair[0]))


def scrub(mesh: Mesh, text: str) -> str:
    """The text without the values of the agents' key variables, or of any variable named like a secret."""
    for value, name in _values(frozenset(agent.api_key_env for agent in mesh.agents.values())):
        text = text.replace(value, f"[hidden ${name}]")
    return text
