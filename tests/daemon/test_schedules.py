"""Schedules, on a real home with an injected clock. Each tick opens the home anew, as a restart would."""

from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from mesh_bus.config.cron import Cron
from mesh_bus.config.home import Home
from mesh_bus.config.load import load, parse_mesh
from mesh_bus.daemon.schedules import fire_due
from mesh_bus.delivery import learn
from mesh_bus.delivery.bus import Bus
from mesh_bus.errors import ConfigError, MeshError
from mesh_bus.journal import chain
from mesh_bus.operations import schedules, triggers
from mesh_bus.reports.schedules import listing

DAILY = {
    "name": "review",
    "cron": "0 9 * * *",
    "timezone": "UTC",
    "to": "web",
    "subject": "Review",
    "actions": ["Look"],
}


def plan(mesh, **changes):
    mesh.config["schedules"] = [DAILY | changes]
    mesh.save()


def tick(mesh, when):
    bus = Bus(load(Home(mesh.home)), lambda: datetime.fromisoformat(f"2021-03-{when}Z").timestamp())
    with closing(bus.store), bus.transaction():
        learn.learn_nodes(bus)
        return fire_due(bus)


def fired(mesh):
    return len(mesh.events("schedule_fired"))


def clear(mesh, **wanted):
    triggers.reject(Home(mesh.home), [row["id"] for row in mesh.rows(**wanted) if row["state"] != "rejected"])


@pytest.mark.parametrize(
    ("cron", "start", "times"),
    [
        ("0 9 * * 1-5", "01-08T10:00-05", ["01-11T09:00-05", "01-12T09:00-05"]),
        ("0 9 * * 0", "01-08T10:00-05", ["01-10T09:00-05"]),
        ("0 9 * * 7", "01-08T10:00-05", ["01-10T09:00-05"]),
        ("0 9 13 * fri", "01-08T10:00-05", ["01-13T09:00-05", "01-15T09:00-05"]),
        ("30 2 * * *", "03-13T12:00-05", ["03-14T03:00-04", "03-15T02:30-04"]),
        ("30 1 * * *", "11-06T12:00-04", ["11-07T01:30-04", "11-08T01:30-05"]),
        ("30 1 * * *", "11-07T01:10-05", ["11-08T01:30-05"]),
        ("30 * * * *", "11-07T01:00-04", ["11-07T01:30-04", "11-07T01:30-05", "11-07T02:30-05"]),
    ],
)
def test_times_are_crons_own_through_both_clock_changes(cron, start, times):
    trigger, time = Cron(cron, "America/New_York"), datetime.fromisoformat(f"2027-{start}")
    for expected in times:
        time = trigger.get_next_fire_time(time, time)
        assert time.isoformat(timespec="minutes") == f"2027-{expected}:00"


def test_a_schedule_fires_once_at_its_time_and_never_for_the_past(mesh):
    plan(mesh)
    assert tick(mesh, "01T10:00") == 23 * 3600
    quiet = mesh.events()
    assert tick(mesh, "02T08:59") == 60
    assert mesh.events() == quiet
    assert tick(mesh, "02T09:00") == 24 * 3600
    tick(mesh, "02T09:00")
    assert mesh.names("web/incoming") == ["MEMO-2021-03-02-review.md"]
    assert "- [ ] Look" in Path(mesh.only()["path"]).read_text()


def test_downtime_gives_one_catch_up(mesh):
    plan(mesh)
    tick(mesh, "01T10:00")
    tick(mesh, "20T12:00")
    clear(mesh)
    tick(mesh, "20T12:01")
    assert fired(mesh) == 1


def test_nothing_fires_while_any_copy_of_the_last_firing_is_open(mesh):
    plan(mesh, to=["web", "infra"])
    tick(mesh, "01T08:00")
    tick(mesh, "01T09:00")
    clear(mesh, to="web")
    tick(mesh, "02T09:00")
    assert (fired(mesh), len(mesh.events("schedule_skipped"))) == (1, 1)
    clear(mesh)
    tick(mesh, "02T10:00")
    assert fired(mesh) == 1
    tick(mesh, "03T09:00")
    assert fired(mesh) == 2


def test_status_names_a_schedule_that_skips_for_an_open_memo_until_that_is_closed(mesh):
    plan(mesh)
    tick(mesh, "01T08:00")
    tick(mesh, "01T09:00")
    assert mesh.json("status")["problems"] == []
    tick(mesh, "02T09:00")
    tick(mesh, "02T10:00")
    (problem,) = mesh.json("status")["problems"]
    assert "schedule review" in problem and f"mesh-bus reject {mesh.only()['id']}" in problem
    schedules.pause(Home(mesh.home), "review")
    assert mesh.json("status")["problems"] == []
    schedules.resume(Home(mesh.home), "review")
    assert "schedule review" in mesh.cli("status")
    clear(mesh)
    assert mesh.json("status")["problems"] == []


def test_new_times_or_a_return_to_the_file_do_not_fire_for_the_past(mesh):
    plan(mesh)
    tick(mesh, "01T10:00")
    plan(mesh, cron="0 11 * * *")
    tick(mesh, "01T12:00")
    mesh.config["schedules"] = []
    mesh.save()
    assert tick(mesh, "01T13:00") is None
    plan(mesh, cron="0 11 * * *")
    tick(mesh, "09T12:00")
    assert fired(mesh) == 0


def test_a_clock_set_back_a_little_does_not_repeat_and_one_that_was_far_ahead_does_not_silence(mesh):
    plan(mesh)
    for time in ("28T08:00", "28T09:00", "28T08:30", "28T09:00"):
        tick(mesh, time)
        clear(mesh)
    assert fired(mesh) == 1
    tick(mesh, "01T08:00")
    tick(mesh, "01T09:00")
    assert fired(mesh) == 2


@pytest.mark.parametrize("written", [False, True])
def test_a_crash_around_the_journal_line_neither_doubles_nor_loses_a_firing(mesh, monkeypatch, written):
    plan(mesh)
    tick(mesh, "01T08:00")
    append = chain.append

    def crash(*given):
        if written:
            append(*given)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(chain, "append", crash)
        tick(mesh, "01T09:00")
    tick(mesh, "01T09:01")
    assert (fired(mesh), len(mesh.events("received")), len(mesh.names("web/incoming"))) == (1, 1, 1)


def test_a_paused_schedule_is_silent_and_does_not_catch_up_when_resumed(mesh):
    plan(mesh, cron="0 9 2 3 *")
    tick(mesh, "01T08:00")
    assert mesh.json("schedules")[0]["overdue"]
    assert mesh.json("schedules", "pause", "Review")[0]["next"] is None
    assert tick(mesh, "05T09:00") is None
    schedules.resume(Home(mesh.home), "review")
    (row,) = listing(Home(mesh.home))
    assert (row["paused"], row["overdue"], row["next"][4:], fired(mesh)) == (False, False, "-03-02T09:00:00+00:00", 0)


def test_a_firing_by_hand_meets_the_leash_and_waits_for_the_last(mesh):
    mesh.config |= {"agents": {"idle": {"command": ["true"]}}, "nodes": {"web": {"agent": "idle", "sandbox": False}}}
    plan(mesh)
    (row,) = mesh.json("schedules", "fire", "review")
    assert row["state"] == "held" and "approve" in row["reason"]
    with pytest.raises(MeshError, match=row["id"]):
        schedules.fire(Home(mesh.home), "review")
    with pytest.raises(MeshError, match="did you mean `review`"):
        schedules.fire(Home(mesh.home), "reveiw")


def test_run_once_catches_up(mesh):
    plan(mesh, cron="0 9 2 3 *")
    tick(mesh, "01T08:00")
    mesh.once()
    assert mesh.only()["to"] == "web"


def test_the_listing_warns_of_a_memo_that_would_be_held_and_changes_nothing(mesh):
    mesh.config["types"] = {"count": {"parameters": {"properties": {"n": {"type": "integer"}}}}}
    mesh.config["schedules"] = [DAILY | {"to": "wbe"}, DAILY | {"name": "b", "type": "count", "parameters": {"n": "x"}}]
    mesh.save()
    before = sorted(mesh.home.rglob("*"))
    shown = mesh.cli("schedules")
    assert "09:00 UTC" in shown and "wbe" in shown and "`n` must be an integer" in shown
    assert sorted(mesh.home.rglob("*")) == before


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ("cron: 61 * * * *", "bad minute"),
        ("cron: 0 0 30 2 *", "bad day-of-month"),
        ("cron: '* * * * * *'", "five fields"),
        ("timezone: Europe/Pariss\n    cron: '@daily'", "did you mean `Europe/Paris`"),
        ("timezone: ../x\n    cron: '@daily'", "not a time zone"),
        ("parameters: {a: b}\n    cron: '@daily'", "need a `type:`"),
    ],
)
def test_a_bad_schedule_is_a_config_error_with_its_line(lines, told):
    with pytest.raises(ConfigError, match=told) as raised:
        parse_mesh(Path("mesh.yaml"), f"schedules:\n  - name: a\n    to: web\n    {lines}\n".encode())
    assert raised.value.line == 4
