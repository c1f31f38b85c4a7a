"""The declarations of events and holds agree with each other, with stored journals, and with docs/journal.md.

`make golden` writes the page's tables anew.
"""

import json
import os
import re
import tarfile
from pathlib import Path
from typing import get_args

import pytest

from mesh_bus.journal import events, holds
from mesh_bus.journal.line import KINDS, Event
from mesh_bus.journal.record import GROUP_OF, Record
from mesh_bus.journal.values import State

FIXTURES = Path(__file__).parents[1] / "fixtures"
PAGE = Path(__file__).parents[2] / "docs/journal.md"
ON_EVERY_LINE = {"seq", "time", "event", "memo", "node", "more", "prev", "hash"}


def fields(kind):
    below_event = [each for each in reversed(kind.__mro__) if issubclass(each, Event) and each is not Event]
    return sorted({name for each in below_event for name in vars(each).get("__annotations__", {})})


def stored_lines(name):
    if name.endswith(".jsonl"):
        return [json.loads(line) for line in (FIXTURES / name).read_text().splitlines()]
    with tarfile.open(FIXTURES / name) as archive:
        (member,) = (each for each in archive if each.name.endswith("audit/journal.jsonl"))
        return [json.loads(line) for line in archive.extractfile(member)]


def table(*rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def table_of_holds():
    rows = [
        (f"`{kind.name}`", kind.meaning, kind.step, kind.lifted_by, "yes" if kind.outlasts_edit else "no")
        for kind in holds.TABLE.values()
    ]
    return table(("Hold", "Why", "Step", "Lifted by", "Outlasts an edit"), *rows)


def table_of_events():
    rows = []
    for kind in dict.fromkeys(KINDS.values()):
        names = ", ".join(f"`{name}`" for name, each in KINDS.items() if each is kind)
        rows.append((names + " *" * kind.is_bookkeeping, kind.__doc__, ", ".join(fields(kind))))
    return table(("Event", "Meaning", "Fields"), *rows)


@pytest.mark.parametrize("name", ["holds", "events"])
def test_the_manual_has_the_tables_as_the_code_declares_them(name):
    wanted = {"holds": table_of_holds, "events": table_of_events}[name]()
    before, shown, after = re.fullmatch(rf"(?s)(.*<!-- {name} -->\n)(.*?)(<!-- end -->.*)", PAGE.read_text()).groups()
    if os.environ.get("MESH_BUS_WRITE_GOLDEN"):
        PAGE.write_text(before + wanted + after)
    else:
        assert shown == wanted


@pytest.mark.parametrize("name", ["golden.jsonl", "format-1.tar.gz", "format-1-half-done.tar.gz"])
def test_stored_lines_are_declared_and_change_states_as_the_diagram_says(name):
    arrows = set(re.findall(r"(\w+) --> (\w+)", PAGE.read_text()))
    assert {state for arrow in arrows for state in arrow} == set(get_args(State))
    states = {}
    for line in stored_lines(name):
        assert line.keys() - ON_EVERY_LINE <= set(fields(KINDS[line["event"]])), line
        assert len(list(holds.Holds(line.get("holds", {})))) == len(line.get("holds", {}))
        if "state" in line:
            before = states.get(line["memo"], "waiting")
            assert before == line["state"] or (before, line["state"]) in arrows, line
            states[line["memo"]] = line["state"]


def test_no_two_groups_of_a_record_have_a_field_of_one_name():
    groups = {group: type(getattr(Record, group)) for group in GROUP_OF.values() if group}
    names = [name for kind in groups.values() for name in kind.__annotations__]
    names += [name for name in Record.__annotations__ if name not in groups]
    assert sorted(names) == sorted(GROUP_OF)


def test_a_line_has_just_the_fields_that_it_was_given_and_sets_just_those():
    record = Record("3fa9", 1, "2027-01-01")
    record.take(events.Received(path="m.md", subject="Hello", approval=None).fields())
    edited = record.with_line(events.Progress(sha="abc").fields())
    assert json.loads(json.dumps(edited, default=vars))["file"] == {"path": "m.md", "sha": "abc"}
    assert (record.file.sha, record.link.host, Record("other", 2, "").file.path) == ("", "", "")
    assert "link" not in vars(edited)
