"""The checks between a session's claim that it is finished and the archive."""

from bisect import bisect_left
from collections import Counter
from itertools import filterfalse
from typing import NamedTuple

from mesh_bus.changes import origins
from mesh_bus.changes.ignoring import sort_out
from mesh_bus.changes.versions import has_content
from mesh_bus.git import state
from mesh_bus.memos.actions import actions, add_notes, notes, tick_all
from mesh_bus.memos.files import is_memo
from mesh_bus.nodes.leaks import is_secret_file, secrets_in
from mesh_bus.nodes.library import text_of
from mesh_bus.nodes.lint import lint
from mesh_bus.sandbox.view import regular_files
from mesh_bus.sessions import attachment_secrets, checks, clashes
from mesh_bus.sessions.assignment import Ending
from mesh_bus.sessions.session import Session
from mesh_bus.text import decode, one_line, some

_LISTED = 10


class Verdict(NamedTuple):
    faults: list[str]
    output: str = ""  # of a failed check, or what clashed
    clash: bool = False


def claim_finished(session: Session) -> str | None:
    """End the session, or return what to tell the agent for another try."""
    verdict = judge(session)
    # The first clash is no fault of the agent's, and costs it no try.
    session.tries_left = 1 if verdict.clash and not session.clashed else session.tries_left - 1
    session.clashed |= verdict.clash
    session.note("gate", faults=verdict.faults, output=verdict.output)
    faults = "; ".join(verdict.faults)
    if not faults:
        session.end(Ending("passed"))
    elif verdict.clash and session.tries_left <= 0:
        session.end(_clash_ending(session))
    elif session.tries_left <= 0:
        session.end(Ending("gate", f"The gate failed: {faults}"))
    else:
        advice = "You have one more try: mend that, then call the tool finish with your notes."
        return session.scrub(f"Not finished: {faults}. {advice}\n{verdict.output}".rstrip())
    return None


def _clash_ending(session: Session) -> Ending:
    """Once the operator has been told and has approved, the memo may finish without those edits."""
    facts = session.place.change.facts
    facts.clashes = {path: clash._replace(blocks=False) for path, clash in facts.clashes.items()}
    why = f"Nothing has landed: its edits clash with yours in {some(sorted(facts.clashes))}"
    return Ending("clash", f"{why}. After an approval your version stays, unless the agent then edits it")


def finish_for_agent(session: Session, notes: str) -> None:
    """Go to the gate for a program that has done the whole memo, and could make nothing of a second try."""
    session.edit_memo(lambda text: add_notes(tick_all(text), notes))
    session.tries_left, session.clashed = 1, True
    claim_finished(session)


def judge(session: Session) -> Verdict:
    """The cheap questions come first, since a check may take minutes."""
    assignment, text, change = session.assignment, session.mailbox.text(), session.place.change
    faults = memo_faults(assignment.original, assignment.text, text) + outgoing_faults(session)
    if faults := faults + secrets_in(f"memos/incoming/{assignment.name}", text or "", assignment.original):
        return Verdict(faults[:_LISTED])
    session.granted_tools.close()  # a tool's server could write on
    session.place.workspace.settle()
    if change.size() > session.place.workspace.most_bytes:
        return Verdict(
            [f"the change is larger than change_mb ({session.limits.change_mb:g}); delete what is not needed"]
        )
    origins.trace(change, session.place.workspace.start)
    # While the operator merges, or is on another branch, the landing waits. It then merges and checks by itself.
    repo = change.repo
    is_due = not repo or not (state.unfinished(repo) or (change and state.branch(repo) != change.facts.branch))
    if is_due:
        session.catch_up()
        if paths := [path for path, clash in change.facts.clashes.items() if clash.blocks]:
            return Verdict(
                [f"its edits clash with the operator's in {some(sorted(paths))}"], clashes.told(change), clash=True
            )
    if session.writes_rules and not sort_out(change).work:
        return Verdict(["no file is changed"])
    if faults := _lint(session):
        return Verdict(faults[:_LISTED])
    return _checked(session) if is_due and session.place.policy.checks else Verdict([])


def _checked(session: Session) -> Verdict:
    config, node, change = session.assignment.config, session.assignment.node, session.place.change
    marker = config.home.marker(session.assignment.session)
    session.acting()
    failure = checks.failed_check(config, node, change, marker, session.stop, session.deadline, session.mailbox.folder)
    session.check()
    if failure:
        return Verdict([failure.what], failure.output)
    change.facts.checked = checks.fingerprint(config, node, change)
    return Verdict([])


def outgoing_faults(session: Session) -> list[str]:
    memos, skipped = session.mailbox.outgoing()
    faults = [f"in memos/outgoing/, {why}" for why in skipped]
    strays = filter(is_memo, regular_files(session.mailbox.folder, 1_000_000)[0])
    faults += (f"memos/{name} would be lost there: move it to memos/outgoing/ or out of memos/" for name in strays)
    if len(memos) > (most := session.limits.memos_per_session):
        return [*faults, f"memos/outgoing/ has {len(memos)} memos and memos_per_session is {most}"]
    for name, data in memos.items():
        faults += secrets_in(f"memos/outgoing/{name}", decode(data) or "", session.assignment.original)
    known = session.assignment.original
    return faults + attachment_secrets.outgoing_faults(session.mailbox, session.secrets, session.hide, known)


def _lint(session: Session) -> list[str]:
    view, change = session.place.view, session.place.change
    found, sources = sort_out(change), change.facts.origins
    changed = {
        step.path: step.before for step in found.work if has_content(step.after) and step.path not in found.ignored
    }

    afters = {step.path: step.after for step in found.work}
    session.secrets.refresh()

    def earlier(path: str) -> str:
        version = sources[path].version if path in sources else changed[path]
        return (decode((version and change.contents.data(version)) or b"") or "").replace("\r\n", "\n")

    faults = [str(each) for each in lint(view, changed, earlier) if each.kind != "missing"]
    for path in filterfalse(is_secret_file, changed):  # the daemon's own keys, whatever form they have
        if (text := text_of(view, path)) and session.scrub(text) != text and session.scrub(was := earlier(path)) == was:
            faults.append(f"{one_line(path)}: holds one of the daemon's keys; take it out")
        if session.secrets and (after := afters[path]):
            now = decode(change.contents.data(after) or b"") or (change.contents.data(after) or b"").decode("latin-1")
            for name in session.secrets.added_to(earlier(path), now) + session.secrets.added_to(
                "", "" if changed[path] else path
            ):
                faults.append(
                    f"{one_line(session.hide(path))}: holds the secret {name}; take it out, and read it from its file"
                )
    return faults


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
    # A remark added after an action leaves it the same action. Sorted, the texts with one beginning lie together.
    spare, matched = sorted(ticked.elements()), Counter[str]()
    for wanted in sorted(reworded, key=lambda text: f"{text} ", reverse=True):
        at = bisect_left(spare, f"{wanted} \U0010ffff") - 1
        if at >= 0 and spare[at].startswith(f"{wanted} "):
            del spare[at]
            matched[wanted] += 1
    missing = []
    for wanted in reworded:
        matched[wanted] -= 1
        if matched[wanted] < 0:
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
