"""Typed tasks that need no model: a program in the node, or a tool."""

import json
from typing import TYPE_CHECKING, Any

from mesh_bus.config.tasks import TaskType
from mesh_bus.errors import Refused
from mesh_bus.nodes.leaks import without_secrets
from mesh_bus.sandbox.view import read_inside
from mesh_bus.sessions import guarded
from mesh_bus.sessions.assignment import Ending
from mesh_bus.sessions.outside import Ran

if TYPE_CHECKING:
    from mesh_bus.sessions.session import Session

_OUTPUT_BYTES = 64_000_000
_NOTES = 8000  # characters


def run(session: "Session", task: TaskType, parameters: dict[str, Any], approved: Ran | None) -> None:
    """`approved` is the result of the task's tool, if the operator has just confirmed it."""
    try:
        ran = _program(session, task.run, parameters) if task.run else approved
        ran = ran or guarded.call(session, task.tool or "", parameters)
    except Refused as error:
        session.end(Ending("failed", str(error)))
        return
    if ran is None:
        return
    output, file = session.scrub(ran.output), session.assignment.folder / "output.txt"
    file.write_text(output, errors="replace")
    if ran.ok:
        rest = f"\n[Cut here. All of it is in {file}.]" if len(output) > _NOTES else ""
        session.finish_for_agent(
            without_secrets(output[: 2 * _NOTES])[:_NOTES].strip() + rest or "It ran, and printed nothing."
        )
    else:
        session.end(Ending("failed", f"The task failed, and its full output is in {file}"))


def _program(session: "Session", argv: tuple[str, ...], parameters: dict[str, Any]) -> Ran:
    # Into a file, since what a command prints is only kept in part.
    script = 'exec "$@" >"$MESH_BUS_MEMOS/output.txt" 2>&1'
    result = session.run(["sh", "-c", script, "task", *argv], stdin=json.dumps(parameters).encode())
    printed = read_inside(session.mailbox.folder, "output.txt", _OUTPUT_BYTES) or b""
    (session.mailbox.folder / "output.txt").unlink(missing_ok=True)
    output = printed.decode(errors="replace") + result.output
    return Ran(not result.code, output + (f"\nExit code {result.code}." if result.code else ""))
