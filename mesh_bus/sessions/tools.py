"""The one table of the bus's tools. Each is a function of a session; its signature is its schema."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, create_model

from mesh_bus.adapters.contract import ToolSpec
from mesh_bus.config.mesh import Policy
from mesh_bus.errors import Refused, Unreadable
from mesh_bus.journal import holds
from mesh_bus.memos import attaching
from mesh_bus.memos.actions import actions as actions_in
from mesh_bus.memos.actions import tick
from mesh_bus.memos.attachments import NO_FILES, NOTHING, Files
from mesh_bus.memos.compose import compose, file_name
from mesh_bus.memos.files import folder_of, free_name
from mesh_bus.memos.memo import parse
from mesh_bus.nodes import library, memory, scanner
from mesh_bus.routing.decision import Origin
from mesh_bus.sessions import attachment_secrets, file_tools, gate, rule_changes
from mesh_bus.sessions.assignment import Ending
from mesh_bus.sessions.session import Session
from mesh_bus.text import one_line, quote

# Small models often give one action where a list is asked for.
Lines = Annotated[list[str], BeforeValidator(lambda value: value.splitlines() if isinstance(value, str) else value)]


def read_file(session: Session, path: str, offset: int = 1) -> str:
    """Read a text file, from line `offset`."""
    page = file_tools.read_file(session.place.view, path, offset, session.partly_read)
    session.secrets.refresh_for(session.place.view.resolve(path))
    return page


def write_file(session: Session, path: str, content: str) -> str:
    """Create or overwrite a file."""
    return file_tools.write_file(session.place.view, path, content, session.partly_read) + _next_step(session)


def edit_file(session: Session, path: str, old: str, new: str) -> str:
    """Replace the one occurrence of `old` in a file with `new`."""
    return file_tools.edit_file(session.place.view, path, old, new) + _next_step(session)


def _first_open(session: Session) -> int | None:
    return next((n for n, action in enumerate(actions_in(session.mailbox.text() or ""), 1) if not action.ticked), None)


def _next_step(session: Session) -> str:
    """Without this, a small model writes the same file again and again."""
    if number := _first_open(session):
        return f"\nIf that completes action {number}, call tick_action with number {number}."
    return "\nIf that completes the work, call the tool finish, with your notes."


def list_files(session: Session, path: str = ".") -> str:
    """List a folder."""
    return file_tools.list_files(session.place.view, path)


def search(session: Session, pattern: str) -> str:
    """Search the project's files, history and archive. Plain words; `|` separates alternatives."""
    return file_tools.search(session.place.view, pattern)


def run_command(session: Session, command: str) -> str:
    """Run a shell command in the project's folder."""
    for word in set(re.findall(r"[\w.-]+(?:/[\w.-]+)+", command[:10_000])):
        with suppress(Refused):
            session.secrets.refresh_for(session.place.view.resolve(word))
    result = session.run(["sh", "-c", command])
    return f"Exit code {result.code}.\n{result.output}"


def tick_action(session: Session, number: int) -> str:
    """Record that an action is done, after you have done it. The first checkbox is number 1."""
    session.edit_memo(lambda text: tick(text, number))
    left = _first_open(session)
    return f"Ticked. Next, do action {left}." if left else "Ticked. Now call the tool finish, with your notes."


def send_memo(
    session: Session,
    to: str,
    subject: str,
    body: str,
    actions: Lines = [],  # noqa: B006
    wait: bool = False,
    type: str = "",
    parameters: Mapping[str, Any] = {},
    attachments: Lines = [],  # noqa: B006
) -> str:
    """Write to another project. It is sent when you finish. With wait=true it goes now and you pause for the reply.
    `attachments` are paths of files or folders, which go as they are now."""
    sender, subject = session.assignment.node.name, session.hide(subject)  # which also names the file
    data = compose(
        sender=sender,
        to=[to],
        subject=subject,
        body=body,
        actions=actions,
        type=type or None,
        parameters=parameters or None,
    )
    name, prospect = _post(session, subject, data, _attached(session, attachments))
    if wait:
        if faults := gate.outgoing_faults(session):
            raise Refused(f"Nothing can be sent yet: {'; '.join(faults)}.")
        session.end(Ending("waiting", awaited=name))
    return f"Written to memos/outgoing/{name}. {prospect}"


def _attached(session: Session, paths: list[str]) -> Files:
    if attached := attaching.from_view(session.place.view, paths, session.limits):
        for path in paths:
            session.secrets.refresh_for(session.place.view.resolve(path))
        session.secrets.refresh()
        attachment_secrets.refuse_any(attached, session.hide, session.assignment.original)
    return attached


def _post(session: Session, subject: str, data: bytes, attached: Files = NO_FILES) -> tuple[str, str]:
    """Put a memo in the session's outgoing/, once. Returns its name, and what will become of it."""
    written, _ = session.mailbox.outgoing()
    alike = [name for name, same in written.items() if same == data]
    folders = session.mailbox.attached() if alike else {}
    name = next((name for name in alike if folders.get(name, NOTHING).files == attached), None)
    if name is None and len(written) >= session.limits.memos_per_session:
        raise Refused(f"This session has written its {len(written)} memos (memos_per_session). Send no more.")
    if len(data) > session.limits.memo_bytes:
        raise Refused("That memo is too long. Shorten it.")
    prospect = _prospect(session, name or file_name(subject), data)
    if name is None:
        name = free_name(str(session.mailbox.folder / "outgoing" / file_name(subject))).rpartition("/")[2]
        for path, content in attached.items():
            session.place.view.write(f"memos/outgoing/{folder_of(name)}/{path}", content)
        session.place.view.write(f"memos/outgoing/{name}", data)
    return name, prospect


def _prospect(session: Session, name: str, data: bytes) -> str:
    """What routing will make of a memo that the session writes. One that it could not place is refused now."""
    assignment = session.assignment
    origin = Origin("session", assignment.node.name)
    try:
        decision = assignment.router.decide(parse(data), name, origin, (), assignment.crossings)
    except Unreadable as error:
        raise Refused(str(error)) from None
    if decision.is_held_for(holds.contract):
        raise Refused(f"Not sent: {decision.reason}")
    if decision.is_held_for(holds.address):
        raise Refused(f"Not sent: {decision.reason} Choose one of the projects that you may write to.")
    prospects = {"deliver": "", "hold": "It will need the operator's approval.", "reject": "A rule will reject it."}
    return prospects[decision.verdict]


def request_change(session: Session, request: str) -> str:
    """Ask for a new or changed skill, script or instruction, which you may not write yourself. Say what and why."""
    if not request.strip():
        raise Refused("The request is empty. Say which file should say what, and why.")
    node, subject = session.assignment.node.name, f"Change request: {one_line(session.hide(request), 60)}"
    todo = ["Draft the change"]
    _post(
        session,
        subject,
        compose(sender=node, to=[node], subject=subject, body=quote(request), actions=todo, type=rule_changes.TYPE),
    )
    return "Once you finish, another session drafts it for the operator to approve. Go on without it."


def remember(session: Session, text: str, replace: str = "") -> str:
    """Keep a short fact in MEMORY.md for later sessions, in place of the text `replace` if you give that."""
    return memory.remember(session.place.view, session.hide(text), replace)


def open_skill(session: Session, name: str, file: str = "") -> str:
    """Read one of the listed skills, or a file in its folder."""
    return library.open_skill(session.place.view, session.assignment.config.home.root, name, file)


def scan(session: Session) -> str:
    """Show the state, focus and next actions of every project."""
    config = session.assignment.config
    rows = scanner.scan(config, session.assignment.today)
    return "\n".join(json.dumps({**row, "description": config.registry.nodes[row["node"]].description}) for row in rows)


def propose_recipient(session: Session, project: str, why: str) -> str:
    """Propose a recipient for the memo that you were asked to place. The operator decides."""
    session.assignment.propose(project, session.hide(why))
    return "Proposed."


def write_question(session: Session, question: str) -> str:
    """Ask the operator. This session ends, and the work goes on once there is an answer."""
    if not question.strip():
        raise Refused("The question is empty. Say what you need to know.")
    session.end(Ending("question", question.strip()))
    return "Asked."


def finish(session: Session, notes: str, blocked: bool = False) -> str:
    """End the work, with notes on what was done. With blocked=true, on why it cannot be done."""
    if notes.strip():
        session.add_notes(notes)
    if blocked:
        session.end(Ending("blocked", f"The agent is blocked: {notes.strip() or 'it gave no cause'}"))
        return "The memo is held for the operator."
    return gate.claim_finished(session) or "The session is over."


@dataclass(frozen=True)
class Tool:
    function: Callable[..., str]
    granted: Callable[[Policy], bool] = lambda policy: True
    acts: bool = True  # False: it only looks, so a session cut off after it can simply start again

    @cached_property
    def _arguments(self) -> type[BaseModel]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        fields: dict[str, Any] = {
            p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
        }
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        return create_model(self.function.__name__, __config__=config, **fields)

    @cached_property
    def spec(self) -> ToolSpec:
        schema = self._arguments.model_json_schema()
        kept = ("type", "items")
        properties = {name: {k: v for k, v in p.items() if k in kept} for name, p in schema["properties"].items()}
        parameters = {"type": "object", "properties": properties, "required": schema.get("required", [])}
        return ToolSpec(self.function.__name__, inspect.getdoc(self.function) or "", parameters)

    def __call__(self, session: Session, arguments: Mapping[str, Any]) -> str:
        try:
            checked = self._arguments.model_validate({k: v for k, v in arguments.items() if v is not None})
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            takes = ", ".join(self._arguments.model_fields)
            raise Refused(f"Wrong arguments ({faults}). Call {self.spec.name}({takes}) again.") from None
        return self.function(session, **dict(checked))


TOOLS = (
    Tool(read_file, acts=False),
    Tool(write_file),
    Tool(edit_file),
    Tool(list_files, acts=False),
    Tool(search, acts=False),
    Tool(run_command, granted=lambda policy: policy.shell),
    Tool(tick_action),
    Tool(send_memo),
    Tool(write_question),
    Tool(finish),
    Tool(remember),
    Tool(open_skill, acts=False),
    Tool(request_change),
    Tool(scan, granted=lambda policy: policy.oversees, acts=False),
    Tool(propose_recipient, granted=lambda policy: policy.oversees),
)
_FOR_RULES = (read_file, write_file, edit_file, list_files, search, open_skill, tick_action, write_question, finish)
RULE_TOOLS = tuple(tool for tool in TOOLS if tool.function in _FOR_RULES)
