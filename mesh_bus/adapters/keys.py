"""Which key a model gets, and keeping every key out of what is shown."""

import re
from collections.abc import Mapping

from mesh_bus.adapters.contract import Unavailable
from mesh_bus.config.agents import Agent

DUMMY = "no-key-needed"
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.I)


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
    secrets = {value.strip() for name, value in environ.items() if _SECRET_NAME.search(name) and len(value) >= 8}
    secrets.add(environ.get(variable or "", "").strip())
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        # A very short key is matched as a word, or it would eat the message.
        text = re.sub(re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", text)
    return re.sub(r"(?<=://)[^/\s@]+@", "[key]@", text)
