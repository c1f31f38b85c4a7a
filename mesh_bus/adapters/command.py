"""Any program as an agent: the prompt on stdin, the node as working directory, and plain files for the rest."""

import os

from mesh_bus.adapters.contract import Harness, Unavailable
from mesh_bus.adapters.faults import OUTAGE_REST
from mesh_bus.adapters.tool_socket import ToolSocket
from mesh_bus.config.agents import Agent
from mesh_bus.sandbox.spawn import NOT_STARTED
from mesh_bus.text import one_line

_BY_FILES = """\
If you do not have the tools named above, use plain files in the folder {memos}: tick each box in your memo, \
write your notes in it under the heading `## Completion Notes`, and put memos for other projects, \
each with **To:** and **Subject:** lines, in outgoing/. Then exit."""


def run(agent: Agent, harness: Harness, told: str) -> str | None:
    """One run. Returns what to tell the agent for another, or None."""
    place = harness.place
    memos = "memos/" if place.policy.sandbox else f"{place.view.memos}/"
    by_files = _BY_FILES.format(memos=memos) if any(tool.name == "finish" for tool in harness.tools) else ""
    prompt = "\n\n".join(filter(None, [harness.instructions, by_files, harness.request, told]))
    names = [*agent.env, *filter(None, [agent.api_key_env])]
    with ToolSocket(harness) as tools:
        grant = tools.grant({name: os.environ[name] for name in names if name in os.environ})
        stdin = f"{prompt}\n".encode(errors="replace")
        result = place.run(agent.command, harness.deadline, harness.stop, stdin=stdin, grant=grant, until=tools.overdue)
    harness.note("exit", code=result.code, output=result.output)
    if result.code == NOT_STARTED and result.output.startswith("Cannot run"):
        raise Unavailable(result.output, None)
    harness.acting()  # nothing shows what a command did, so any that started may have done anything
    if not tools.over:
        harness.check()
        if result.code == os.EX_TEMPFAIL:
            raise Unavailable(f"`{agent.command[0]}` cannot work now ({one_line(result.output[-300:])})", OUTAGE_REST)
    return tools.conclude()
