"""What the bus writes in STATE.md and HISTORY.md when a session has finished."""

import os
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mesh_bus.nodes.progress import KEPT, bring_up_to_date
from mesh_bus.nodes.sections import Layout
from mesh_bus.nodes.state import State, read_state
from mesh_bus.sandbox.view import View

TODAY = date(2026, 4, 1)
HEAD = "# Café\n\n| Last Updated | {} |\n| Last Agent | {} |\n\n## Recent Progress\n\n"
OLD = "### 2026-03-01\n- Opened  \n\n"
TAIL = "## Next Actions\n\n- [ ] Paint"
STATE = HEAD.format("2026-03-01", "Codex") + OLD + TAIL


@pytest.fixture
def view(tmp_path):
    (tmp_path / "node").mkdir()
    return View(tmp_path / "node", tmp_path / "private")


def finish(view, state=None, notes="Did it.", subject="Fix the door", today=TODAY):
    file = view.root / "STATE.md"
    if state is not None:
        file.write_bytes(state.encode() if isinstance(state, str) else state)
    bring_up_to_date(view, before=file.read_bytes(), subject=subject, notes=notes, agent="sonnet", today=today)
    return file.read_bytes()


def crowded(entry="### {}\n- Step {}\n\n", order=-1):
    return [entry.format(date(2026, 3, 1) + timedelta(n), n) for n in range(KEPT + 2)][::order]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("bom", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("", "cp1252")]
)
def test_an_entry_and_two_fields_change_and_no_other_byte(view, bom, encoding, newline):
    def saved(text):
        return (bom + text.replace("\n", newline)).encode(encoding)

    entry = "### 2026-04-01\n- Fix the door\n  > Did it.\n- Agent: sonnet\n\n"
    assert finish(view, saved(STATE)) == saved(HEAD.format("2026-04-01", "sonnet") + entry + OLD + TAIL)
    assert os.listdir(view.root) == ["STATE.md"]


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
def test_any_form_is_kept_and_gains_a_progress_section(view, old, new):
    after = finish(view, old).decode()
    assert after.startswith(new) and after.removeprefix(new).split()[:3] == ["##", "Recent", "Progress"]
    assert read_state(after).last_updated == TODAY


def test_what_the_agent_wrote_itself_is_left_alone(view):
    (view.root / "STATE.md").write_text(STATE)
    for before in (b"earlier", None):
        bring_up_to_date(view, before=before, subject="s", notes="n", agent="a", today=TODAY)
        assert (view.root / "STATE.md").read_text() == STATE


PIECES = ["\n", "\r", "\n\n", " ", "# ", "## Blockers", "Blocked on x", "```", "<!--", "-->", "---", "===", "- "]
PIECES += ["Status: blocked", "Last Updated: 2030-01-01", "**Next steps:**", "2031-01-01", "\0", "\ud800", "\x85"]
WORDS = st.lists(st.sampled_from(PIECES)).map("".join)
LISTED = STATE.replace(OLD, "- 2026-03-01: Opened\n\n")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(WORDS, WORDS, st.sampled_from([STATE, LISTED, TAIL, f"{TAIL}\n\n**Recent progress:**\n"]))
def test_notes_cannot_change_what_the_state_says(tmp_path_factory, subject, notes, state):
    root = tmp_path_factory.mktemp("node")
    after = finish(View(root, root / "private"), state, notes, subject).decode()
    assert read_state(after) == State(last_updated=TODAY, next_actions=["Paint"])
    assert len(Layout(after).entries) == len(Layout(state).entries) + 1


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("form", ["### {}\n- Step {}\n```\n## kept\n```\n\n", "- {}: Step {}\n  and more\n"])
def test_old_entries_move_to_history_whole_and_oldest_first(view, form, order):
    entries = crowded(form, order)
    (view.root / "HISTORY.md").write_text("# Long ago\n")
    after = finish(view, HEAD.format("-", "-") + "".join(entries) + TAIL).decode()
    assert (view.root / "HISTORY.md").read_text() == "# Long ago\n\n" + "".join(entries[::order][:3])
    assert [entry in after for entry in entries[::order]] == [False] * 3 + [True] * (KEPT - 1)
    assert (after.index("Did it.") > after.index("Step 11")) == (order == 1) and after.endswith(TAIL)


def test_a_month_of_sessions_loses_no_entry(view):
    finish(view, STATE, "Note 0.")
    for number in range(1, 30):
        state = finish(view, notes=f"Note {number}.", today=TODAY + timedelta(number // 12)).decode()
    history = (view.root / "HISTORY.md").read_text()
    assert [history.count(f"Note {n}.") for n in range(30)] == [1] * 20 + [0] * 10
    assert [state.count(f"Note {n}.") for n in range(30)] == [0] * 20 + [1] * 10


def test_history_is_written_first_and_taken_back_if_state_cannot_follow(view):
    def full_disk(path):
        written.append(path)
        if path == "STATE.md":
            raise OSError(28, "No space left on device")

    written, view.before_write = [], full_disk
    (view.root / "HISTORY.md").write_text("Long ago\n")
    state = "## Recent Progress\n" + "".join(crowded())
    assert finish(view, state).decode() == state
    assert written[:2] == ["HISTORY.md", "STATE.md"] and (view.root / "HISTORY.md").read_text() == "Long ago\n"


@pytest.mark.parametrize("target", ["../outside.md", "STATE.md", "."])
def test_entries_stay_when_history_cannot_take_them(view, tmp_path, target):
    (view.root / "HISTORY.md").symlink_to(target)
    after = finish(view, "## Recent Progress\n" + "".join(crowded())).decode()
    assert "Did it." in after and "".join(crowded()) in after and not (tmp_path / "outside.md").exists()


def test_a_missing_odd_read_only_or_outside_file_is_left_as_it_is(view, tmp_path):
    file = view.root / "STATE.md"
    bring_up_to_date(view, before=None, subject="s", notes="n", agent="a", today=TODAY)
    assert not file.exists()
    assert finish(view, b"\0\x81\xff") == b"\0\x81\xff"
    file.write_text(STATE)
    file.chmod(0o444)
    assert finish(view).decode() == STATE
    file.chmod(0o644)
    file.symlink_to(file.rename(tmp_path / "outside.md"))
    assert finish(view).decode() == STATE
