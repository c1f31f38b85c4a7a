"""Running any kind of agent."""

from mesh_bus.adapters import builtin, command, vendor
from mesh_bus.adapters.contract import Failed, Harness
from mesh_bus.adapters.models import Models
from mesh_bus.config.agents import Agent

_MOST_RUNS = 4  # the gate's own tries end a session sooner; this ends one whose `finish` never reaches the gate


def run(agent: Agent, harness: Harness, models: Models) -> None:
    if not agent.is_process:
        return builtin.run(agent, harness, models)
    told = ""
    for _ in range(_MOST_RUNS):
        harness.check()
        again = (vendor if agent.cli else command).run(agent, harness, told)
        if again is None:
            return None
        told = f"You have already worked on this memo, and your changes are in the files. Then you were told:\n{again}"
    raise Failed(f"The agent ran {_MOST_RUNS} times without finishing; its transcript shows why.")
