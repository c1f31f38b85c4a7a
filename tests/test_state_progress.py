"""What the bus writes in STATE.md and HISTORY.md when a session has finished."""

from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mesh_bus.nodes.progress import KEPT, Progress, moved_to_history, old_entries, with_entry
from mesh_bus.nodes.sections import Layout
from mesh_bus.nodes.state import State, read_state

TODAY = date(2026, 4, 1)
HEAD = "# Café\n\n| Last Updated | {} |\n| Last Agent | {} |\n\n## Recent Progress\n\n"
OLD = "### 2026-03-01\n- Opened  \n\n"
TAIL = "## Next Actions\n\n- [ ] Paint"
STATE = HEAD.format("2026-03-01", "Codex") + OLD + TAIL


def finish(state, notes="Did it.", subject="Fix the door", today=TODAY):
    data = state.encode() if isinstance(state, str) else state
    return with_entry(data, Progress(subject, notes, "sonnet", today.isoformat()))


def rotated(state, history):
    return moved_to_history(state, history, old_entries(state)) or (state, history)


def crowded(entry="### {}\n- Step {}\n\n", order=-1):
    return [entry.format(date(2026, 3, 1) + timedelta(n), n) for n in range(KEPT + 2)][::order]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("bom", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("", "cp1252")]
)
def test_an_entry_and_two_fields_change_and_no_other_byte(bom, encoding, newline):
    def saved(text):
        return (bom + text.replace("\n", newline)).encode(encoding)

    entry = "### 2026-04-01\n- Fix the door\n  > Did it.\n- Agent: sonnet\n\n"
    assert finish(saved(STATE)) == saved(HEAD.format("2026-04-01", "sonnet") + entry + OLD + TAIL)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('---\nlast_updated: "2026-03-01T08:15:00Z"\n---\n', '---\nlast_updated: "2026-04-01"\n---\n'),
        ("Last activity: March 1, 2026, drafted it\n", "Last activity: 2026-04-01, drafted it\n"),
        ("**Last Updated:** never | **Last Agent:** none\n", "**Last Updated:** 2026-04-01 | **Last Agent:** sonnet\n"),
        ("Last Updated:\r\nLast Agent:\r\n", "Last Updated: 2026-04-01\r\nLast Agent: sonnet\r\n"),
        ("```\nLast Updated: 2020-01-01", "```\nLast Updated: 2020-01-01\n```\n"),
        ("", ""),
    ],
)
def test_any_form_is_kept_and_gains_a_progress_section(old, new):
    after = finish(old).decode()
    assert after.startswith(new) and after.removeprefix(new).split()[:3] == ["##", "Recent", "Progress"]
    assert read_state(after).last_updated == TODAY


PIECES = ["\n", "\r", "\n\n", " ", "# ", "## Blockers", "Blocked on x", "```", "<!--", "-->", "---", "===", "- "]
PIECES += ["Status: blocked", "Last Updated: 2030-01-01", "**Next steps:**", "2031-01-01", "\0", "\ud800", "\x85"]
WORDS = st.lists(st.sampled_from(PIECES)).map("".join)
LISTED = STATE.replace(OLD, "- 2026-03-01: Opened\n\n")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(WORDS, WORDS, st.sampled_from([STATE, LISTED, TAIL, f"{TAIL}\n\n**Recent progress:**\n"]))
def test_notes_cannot_change_what_the_state_says(subject, notes, state):
    after = finish(state, notes, subject).decode()
    assert read_state(after) == State(last_updated=TODAY, next_actions=["Paint"])
    assert len(Layout(after).entries) == len(Layout(state).entries) + 1


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("form", ["### {}\n- Step {}\n```\n## kept\n```\n\n", "- {}: Step {}\n  and more\n"])
def test_old_entries_move_to_history_whole_and_oldest_first(form, order):
    entries = crowded(form, order)
    after, history = map(
        bytes.decode, rotated(finish(HEAD.format("-", "-") + "".join(entries) + TAIL), b"# Long ago\n")
    )
    assert history == "# Long ago\n\n" + "".join(entries[::order][:3])
    assert [entry in after for entry in entries[::order]] == [False] * 3 + [True] * (KEPT - 1)
    assert (after.index("Did it.") > after.index("Step 11")) == (order == 1) and after.endswith(TAIL)


def test_a_month_of_sessions_loses_no_entry():
    state, history = STATE.encode(), b""
    for number in range(30):
        state, history = rotated(finish(state, f"Note {number}.", today=TODAY + timedelta(number // 12)), history)
    assert [history.count(b"Note %d." % n) for n in range(30)] == [1] * 20 + [0] * 10
    assert [state.count(b"Note %d." % n) for n in range(30)] == [0] * 20 + [1] * 10


def test_what_is_not_text_is_left_as_it_is():
    assert finish(b"\0\x81\xff") == b"\0\x81\xff"
    state = finish("## Recent Progress\n" + "".join(crowded()))
    assert rotated(state, b"\0\x81\xff") == (state, b"\0\x81\xff")
