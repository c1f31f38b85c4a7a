"""Running any kind of agent."""

from mesh_bus.adapters import builtin, command
from mesh_bus.adapters.contract import Harness
from mesh_bus.adapters.models import Models
from mesh_bus.config.agents import Agent


def run(agent: Agent, harness: Harness, models: Models) -> None:
    if agent.command:
        command.run(agent, harness)
    else:
        builtin.run(agent, harness, models)
