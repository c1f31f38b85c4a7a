"""The checks between a session's claim that it is finished and the archive."""

import shlex
from collections import Counter
from collections.abc import Callable, Sequence

from mesh_bus.memos.actions import actions, notes
from mesh_bus.sandbox.spawn import Result
from mesh_bus.text import one_line

_OUTPUT = 3000  # characters of a failed check that the agent is shown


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


def memo_faults(original: str, at_start: str, text: str | None) -> list[str]:
    if text is None:
        return ["the memo is gone from memos/incoming/"]
    faults = []
    if missing := unfinished(original, text):
        listed = ", ".join(f'"{one_line(action, 60)}"' for action in missing[:5])
        faults.append(f"{len(missing)} action(s) not ticked or no longer there: {listed}")
    if set(notes(text).splitlines()) - {""} <= set(notes(at_start).splitlines()):
        faults.append("Completion Notes have no new text")
    return faults


def failed_check(checks: Sequence[Sequence[str]], run: Callable[[Sequence[str]], Result]) -> tuple[str, str] | None:
    """The first of the node's checks that fails, with the end of its output."""
    for check in checks:
        if (result := run(check)).code:
            return f"the check `{shlex.join(check)}` exited with {result.code}", result.output[-_OUTPUT:]
    return None
