"""The checks between a session's claim that it is finished and the archive."""

import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import filterfalse
from typing import TYPE_CHECKING, NamedTuple

from mesh_bus.errors import Refused
from mesh_bus.memos.actions import actions, notes
from mesh_bus.memos.files import is_memo
from mesh_bus.nodes.leaks import is_secret_file, secrets_in
from mesh_bus.nodes.library import text_of
from mesh_bus.nodes.lint import committed_text, lint, skill_faults
from mesh_bus.sandbox.spawn import Result
from mesh_bus.sandbox.view import regular_files
from mesh_bus.sessions import drafts
from mesh_bus.sessions.assignment import Ending
from mesh_bus.text import decode, one_line

if TYPE_CHECKING:
    from mesh_bus.sessions.session import Session

_LISTED = 10
_OUTPUT = 3000  # characters of a failed check that the agent is shown


class Verdict(NamedTuple):
    faults: list[str]
    output: str = ""  # of a failed check
    ending: Ending = Ending("passed")  # if there are no faults


def judge(session: "Session") -> Verdict:
    """The cheap questions come first, since a check may take minutes. Lint comes last, since a check may write."""
    assignment, text = session.assignment, session.mailbox.text()
    faults = memo_faults(assignment.original, assignment.text, text) + outgoing_faults(session)
    if faults := faults + secrets_in(f"memos/incoming/{assignment.name}", text or "", assignment.original):
        return Verdict(faults[:_LISTED])
    if session.drafting:
        return _judge_draft(session)
    if failure := failed_check(session.place.policy.checks, session.run):
        return Verdict([failure[0]], failure[1])
    return Verdict(_lint(session)[:_LISTED])


def outgoing_faults(session: "Session") -> list[str]:
    memos, skipped = session.mailbox.outgoing()
    faults = [f"in memos/outgoing/, {why}" for why in skipped]
    strays = filter(is_memo, regular_files(session.mailbox.folder, 1_000_000)[0])
    faults += (f"memos/{name} would be lost there: move it to memos/outgoing/ or out of memos/" for name in strays)
    if len(memos) > (most := session.limits.memos_per_session):
        return [*faults, f"memos/outgoing/ has {len(memos)} memos and memos_per_session is {most}"]
    for name, data in memos.items():
        faults += secrets_in(f"memos/outgoing/{name}", decode(data) or "", session.assignment.original)
    return faults


def _lint(session: "Session") -> list[str]:
    view, work = session.place.view, session.place.work
    changed = work.changed_so_far()

    def earlier(path: str) -> str:
        saved = work.saved_text(path)
        return committed_text(view.root, path) if saved is None else saved

    faults = [str(each) for each in lint(view, changed, earlier) if each.kind != "missing"]
    for path in filterfalse(is_secret_file, changed):  # the daemon's own keys, whatever form they have
        if (text := text_of(view, path)) and session.scrub(text) != text and session.scrub(was := earlier(path)) == was:
            faults.append(f"{one_line(path)}: holds one of the daemon's keys; take it out")
    return faults


def _judge_draft(session: "Session") -> Verdict:
    try:
        drafted = drafts.gather(session.place.view, session.drafted)
    except Refused as error:
        return Verdict([str(error)])
    faults = [why for file in drafted for why in secrets_in(file.path, file.data.decode())]
    faults += (f"{file.path}: {why}" for file in drafted for why in skill_faults(file.path, file.data.decode()))
    why = f"A change to {one_line(', '.join(file.path for file in drafted))} is drafted: `mesh-bus explain` shows it"
    return Verdict(faults, ending=Ending("draft", why, shown=drafts.diff(session.place.view, drafted), draft=drafted))


def unfinished(original: str, text: str) -> list[str]:
    """The actions that were open at delivery and are not there and ticked now."""
    ticked = Counter(action.text for action in actions(text) if action.ticked)
    before = sorted(actions(original), key=lambda action: not action.ticked)
    reworded = []
    for action in before:
        if ticked[action.text]:
            ticked[action.text] -= 1
        elif not action.ticked:
            reworded.append(action.text)
    missing = []
    for wanted in reworded:  # a remark added after an action leaves it the same action
        if found := next((now for now in +ticked if now.startswith(f"{wanted} ")), None):
            ticked[found] -= 1
        else:
            missing.append(wanted)
    return missing


def new_notes(at_start: str, text: str) -> str:
    old, new = Counter(filter(None, notes(at_start).splitlines())), []
    for line in notes(text).splitlines():
        old[line] -= 1
        if old[line] < 0:
            new.append(line)
    return "\n".join(new).strip()


def memo_faults(original: str, at_start: str, text: str | None) -> list[str]:
    if text is None:
        return ["the memo is gone from memos/incoming/"]
    faults = []
    if missing := unfinished(original, text):
        listed = ", ".join(f'"{one_line(action, 60)}"' for action in missing[:5])
        faults.append(f"{len(missing)} action(s) not ticked or no longer there: {listed}")
    if not new_notes(at_start, text):
        faults.append("Completion Notes have no new text")
    return faults


def failed_check(checks: Sequence[Sequence[str]], run: Callable[[Sequence[str]], Result]) -> tuple[str, str] | None:
    """The first of the node's checks that fails, with the end of its output."""
    for check in checks:
        if (result := run(check)).code:
            return f"the check `{shlex.join(check)}` exited with {result.code}", result.output[-_OUTPUT:]
    return None
