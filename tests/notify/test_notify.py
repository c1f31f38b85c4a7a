"""Notifications, as a loopback receiver gets them through Apprise."""

import pytest
from conftest import event, memo

from mesh_bus.config.home import Home
from mesh_bus.config.load import load
from mesh_bus.delivery.bus import Bus
from mesh_bus.notify.notifier import Notifier
from mesh_bus.operations import triggers
from mesh_bus.reports.status import status

pytestmark = pytest.mark.slow


def configure(mesh, **keys):
    mesh.config |= keys
    mesh.save()


def hold(mesh, subject):
    text = memo(to="orchard", sender="web", subject=subject, extra="\nThe margin is 40%.")
    return triggers.send(Home(mesh.home), "m.md", text.encode())[0]


def notifier(mesh, clock=lambda: 1e9):
    """A new one each time, as after a restart."""
    return Notifier(Bus(load(Home(mesh.home)), clock))


def test_a_burst_is_one_message_with_no_bodies_and_a_restart_repeats_nothing(mesh, receiver):
    configure(mesh, notify=[receiver.url])
    for number in range(12):
        hold(mesh, f"Invoice {number}")
    assert notifier(mesh).send_updates() is None
    notifier(mesh).send_updates()
    hold(mesh, "Tell @everyone")
    notifier(mesh).send_updates()
    burst, later = receiver.messages
    assert all(part in burst for part in ("12 things", "Invoice 0", "cross organizations", "And 2 more"))
    assert "margin" not in burst
    assert "Tell" in later
    assert "Invoice" not in later
    assert "@everyone" not in later


def test_bodies_are_sent_only_when_asked_for(mesh, receiver):
    configure(mesh, notify=receiver.url, notify_bodies=True)
    hold(mesh, "Invoice")
    notifier(mesh).send_updates()
    assert "The margin is 40%." in receiver.messages[0]


def test_a_failing_url_is_retried_alone_and_never_shown(mesh, receiver, monkeypatch):
    monkeypatch.setenv("TOPIC", "s3cret")
    configure(mesh, notify=[receiver.url, f"{receiver.url}/$TOPIC"])
    hold(mesh, "Invoice")
    receiver.refuses, now = "/hook/s3cret", [1e9]
    sender = notifier(mesh, lambda: now[0])
    wait = sender.send_updates()
    (problem,) = status(Home(mesh.home))["problems"]
    assert "entry 2" in problem
    assert "s3cret" not in problem + (mesh.home / ".run/notified.json").read_text()
    receiver.refuses = None
    assert sender.send_updates() == wait
    now[0] += wait
    assert sender.send_updates() is None
    assert [message.split()[0] for message in receiver.messages] == ["/hook", "/hook/s3cret"]
    assert status(Home(mesh.home))["problems"] == []


@pytest.mark.parametrize(("url", "cause"), [("$UNSET_URL", "$UNSET_URL is not set"), ("s3cret", "not understand")])
def test_a_url_that_cannot_work_says_why(mesh, url, cause):
    configure(mesh, notify=[url])
    hold(mesh, "Invoice")
    assert notifier(mesh).send_updates()
    (problem,) = status(Home(mesh.home))["problems"]
    assert cause in problem
    assert "s3cret" not in problem


def test_a_cap_is_told_once_for_all_nodes_and_again_only_long_after_it_ended(mesh, receiver):
    configure(mesh, notify=[receiver.url])
    hold(mesh, "Invoice")
    notifier(mesh).send_updates()

    def told_after(hours, name, *nodes):
        sender = notifier(mesh, lambda: 1e9 + hours * 3600)
        with sender.bus.transaction():
            for node in nodes:
                sender.bus.store.record(
                    event(name, reason="sessions_per_day (200) for the mesh is reached"), None, node
                )
        sender.send_updates()
        return sum("sessions_per_day" in message for message in receiver.messages)

    assert told_after(0, "obstacle", "web") == 1
    assert told_after(5, "obstacle", "infra") == 1
    assert told_after(6, "obstacle_gone", "web", "infra") == 1
    assert told_after(6.1, "obstacle", "web") == 1
    assert told_after(7, "obstacle_gone", "web") == 1
    assert told_after(24, "obstacle", "web") == 2
