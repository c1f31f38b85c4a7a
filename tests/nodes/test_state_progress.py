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
        ("Last activity: March 1, 2026\nPhase: 2\n", "Last activity: 2026-04-01\nPhase: 2\n"),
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


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("form", "old"),
    [
        ("Last Updated: {}", "Sunday, 1 March 2026"),
        ("Last Updated: {}", "2026-03-01 17:03 KST"),
        ("Last Updated: {}", "March 1, 2026 at 3pm (CET)"),
        ("Last Updated: {}", "2026-03-01 (Sun)"),
        ("Last Updated: {}", "YYYY-MM-DD"),
        ("*Last updated: {}.*", "2026-03-01"),
        ("Last Updated: {}\nThe shop opens in May.", "2026-03-01"),
        ("- Last activity: {}\n- Ready for the printer", "2026-03-01"),
        ("**Updated:** {} | **Status:** fine", "2026-03-01"),
        ("# Shop\nUpdated: `{}`", "01/03/2026"),
        ("## Last Updated\n\n{}\n\n## Notes\nNone.", "2026-03-01"),
        ("## About\nA shop.\n## Metadata\nLast Updated: {}", "2026-03-01"),
        ("| Project | Last Updated | Status |\n|---|---|---|\n| Shop | {} | fine |", "2026-03-01"),
        ("| Last Updated | {} | Status | fine |", "2026-03-01"),
    ],
)
def test_a_value_that_is_wholly_a_date_becomes_today(form, old, newline):
    before, after = (f"{form.format(day)}\n".replace("\n", newline) for day in (old, TODAY))
    assert finish(before).decode().startswith(after)


@pytest.mark.parametrize("old", ["codex", "Claude Code", "Claude Opus 4.5", "openai/gpt-5.1", "@ines", "Inès Roy", "-"])
@pytest.mark.parametrize("form", ["**Last Agent:** {}\n", "| Last agent | `{}` |\n", "Last Agent:\n`{}`\n"])
def test_a_value_that_is_wholly_a_name_becomes_the_agents(form, old):
    assert finish(form.format(old)).decode().startswith(form.format("sonnet"))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        "Last activity: 2026-03-01 - signed the lease",
        "Last activity: signed the lease on 2026-03-01",
        "Last activity: signed the lease",
        "Last activity: 2026-03-01 · signed the lease",
        "Last activity: 2026-03-01\nSigned the lease.",
        "Last activity:\n- signed the lease",
        "- Last updated: 2026-03-01\n  - signed the lease",
        "| Last activity | 2026-03-01 | signed the lease |",
        "| Last Updated | Last Agent | Note |\n|---|---|---|\n| 2026-03-01 | codex | signed the lease |",
        "## Last Activity\n\n2026-03-01\n\nSigned the lease.",
        "---\nlast_activity: 2026-03-01\nlast_activity_desc: signed the lease\n---",
        "---\nupdated: 2026-03-01 # signed the lease\n---",
        "Last Updated: 2026-03-01 by Ines",
        "**Last Updated:** 2026-03-01 | **By:** Ines",
        "Last Updated: 2026-03-01\nUpdated by: Ines",
        "Last Updated: 2026-03-01 (after the audit)",
        "Last Updated: 2026-03-01 <!-- the audit -->",
        "Last Updated: 2026-03-01 to 2026-03-04",
        "Last Updated: 2026-03-01, 12",
        "Last Updated: before the audit",
        "# Shop\n## Servers\nUpdated: 2026-03-01",
        "# Shop\n## Session of 2026-03-01\nLast Agent: codex\nLast updated: 2026-03-01",
        "Last Agent: codex (ran out of time)",
        "Last Agent: codex crashed",
        "Last Agent: Codex Crashed",
        "Last Agent: codex, see Ines",
        "Last Agent: Codex: rows 4-9",
        "Last Agent: codex途中で停止",
        "| Last Agent | codex | ran out of time |",
        "**Last Agent:**\ncodex ran out of time",
    ],
)
def test_a_value_with_an_event_or_a_remark_is_left_whole(text, newline):
    before = f"{text}\n".replace("\n", newline)
    after = finish(before).decode()
    assert after.startswith(before) and "Did it." in after and read_state(after).last_updated == TODAY


def test_the_bus_can_replace_any_name_that_it_wrote():
    first = with_entry(b"Last Agent: codex\n", Progress("Fix", "", "night shift (2)", "2026-03-01"))
    assert finish(first).startswith(b"Last Agent: sonnet\n")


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


def test_a_standing_note_stays_and_the_date_of_something_else_is_left():
    entries = "".join(f"### 2026-12-{day}\n- Did a thing\n\n" for day in range(28, 16, -1))
    certificate = "## SSL certificate\n\n- Last updated: 2026-01-01\n"
    text = f"# State\n\n## Recent Progress\n\n{entries}Remember: hosting renews in March!\n\n{certificate}"
    data = with_entry(text.encode(), Progress("Job", "Done.", "sonnet", "2027-01-02"))
    state, history = moved_to_history(data, b"", old_entries(data))
    assert b"Remember" in state and certificate.encode() in state and b"2026-12-17" in history
