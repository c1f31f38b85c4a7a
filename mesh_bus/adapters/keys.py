"""Which key a model gets, and keeping every key out of what is shown."""

import re
from collections.abc import Mapping

from mesh_bus.adapters.contract import Unavailable
from mesh_bus.config.agents import Agent
from mesh_bus.secrets import HIDDEN, of_environment

DUMMY = "no-key-needed"


def key_for(agent: Agent, environ: Mapping[str, str]) -> str | None:
    """None leaves it to the provider's usual variable."""
    if not agent.api_key_env:
        # Given no key, LiteLLM would send the provider's real one to whatever api_base names.
        return DUMMY if agent.api_base else None
    key = environ.get(agent.api_key_env, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise missing(agent, agent.api_key_env)
    return key


def missing(agent: Agent, variable: str) -> Unavailable:
    problem = f"{agent.cli or agent.model} needs a key in {variable}, which holds none"
    return Unavailable(f"{problem}; set it in the daemon's environment and restart the daemon.", None)


def redact(text: str, environ: Mapping[str, str], variable: str | None = None) -> str:
    """Providers and HTTP libraries quote keys in their errors."""
    text = HIDDEN.sub("[key]", of_environment(environ, [variable], shortest=1).hide(text))
    return re.sub(r"(?<=://)[^/\s@]+@", "[key]@", text)
