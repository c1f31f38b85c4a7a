"""Calls to the tools that reach outside. The tier decides, whatever the memo or the model says."""

import json
from collections.abc import Mapping
from typing import Any

from mesh_bus.errors import Refused
from mesh_bus.journal import events
from mesh_bus.journal.values import Call
from mesh_bus.sessions.assignment import Ending
from mesh_bus.sessions.granted_tools import Ran
from mesh_bus.sessions.session import Session
from mesh_bus.text import one_line

_SHOWN = 20_000  # characters of arguments: the operator has to be able to read all of them


def call(session: Session, name: str, arguments: Mapping[str, Any]) -> Ran | None:
    """Run a call, or end the session to have it confirmed, which returns None."""
    tier = session.granted_tools.tier(name)
    if tier in ("deny", None):
        session.journal(events.ToolRefused(tool=name))
        raise Refused(f"The operator does not allow {name} here. Do without it, or finish with blocked=true.")
    session.granted_tools.check(name, arguments)
    shown = json.dumps(arguments, ensure_ascii=False)
    if session.scrub(shown) != shown:
        raise Refused("The arguments hold a key. Leave it out: a tool gets its own keys from the operator.")
    if tier == "allow":
        session.acting()
        session.journal(events.ToolCalled(tool=name, arguments=one_line(session.hide(shown), 2000)))
        ran = session.granted_tools.run(name, arguments)
        session.ran(f"{name} {shown}", int(not ran.ok))
        return ran
    if session.hide(shown) != shown:  # the call would be journalled as it is
        raise Refused("The arguments hold one of the project's secrets. Name its file or variable instead.")
    if len(shown) > _SHOWN:
        raise Refused("The arguments are too long for the operator to confirm. Put the bulk in a file, and name that.")
    preview = session.hide(session.granted_tools.preview(name, arguments))
    why = f"It wants to call {name} with {one_line(shown, 250)}" + (
        f" (preview: {one_line(preview, 150)})" if preview else ""
    )
    detail = f"Tool: {name}\nArguments: {shown}" + (f"\n\nPreview:\n{preview}" if preview else "")
    wanted = Call(tool=name, arguments=dict(arguments), setup=session.granted_tools.fingerprint(name))
    session.end(Ending("confirm", why, shown=detail, call=wanted))
    return None


def told(ran: Ran) -> str:
    return ran.output if ran.ok else f"Error: the tool failed.\n{ran.output}"


def run_approved(session: Session, approved: Call) -> Ran | None:
    """Run exactly the call that the operator approved, once. The next prompt is told how it went."""
    name, arguments, before = approved["tool"], approved["arguments"], list(session.handover)
    what = f"your call of {name} with {json.dumps(arguments, ensure_ascii=False)}"

    def tell(kind: type[events.WithApprovedCall], message: str) -> None:
        session.handover = [*before, session.hide(message)]
        session.journal(kind(tool=name, call=None, handover=session.handover))

    if (
        session.granted_tools.tier(name) in ("deny", None)
        or session.granted_tools.fingerprint(name) != approved["setup"]
    ):
        tell(events.CallVoid, f"The tool was changed or withdrawn, so {what} was not run.")
        return None
    session.check()
    session.acting()
    # The approval is used up before the call starts: after a crash, nobody can know whether it ran.
    tell(events.CallStarted, f"The operator approved {what}. It was cut off, and may or may not have had its effect.")
    session.note("call", tool=name, arguments=arguments)
    try:
        ran = session.granted_tools.run(name, arguments)
    except Refused as error:
        ran = Ran(False, str(error))
    session.note("result", tool=name, result=told(ran))
    session.ran(f"{name} {json.dumps(arguments, ensure_ascii=False)}", int(not ran.ok))
    tell(
        events.CallFinished, f"The operator approved {what}, and it has run. Do not call it again. Result:\n{told(ran)}"
    )
    return ran
