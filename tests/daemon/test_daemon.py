"""The daemon as a process: one per home, signals, reloads, lost watches and crashes."""

import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from conftest import memo, until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_there_is_one_daemon_and_it_exits_cleanly_with_all_committed(mesh, number):
    assert mesh.json("status")["daemon"] == "stopped"
    mesh.start()
    assert mesh.json("status")["daemon"] == "running"
    assert "already running" in mesh.cli("run", "--once", code=1)
    mesh.drop(memo())
    mesh.wait(to="web")
    assert mesh.stop(number) == 0
    assert mesh.git("home", "status", "--porcelain", "audit") == ""
    assert "Stopped" in (mesh.home / ".run/mesh-bus.log").read_text()


def test_config_reloads_and_a_broken_file_leaves_the_last_good_one_in_force(mesh):
    mesh.start()
    mesh.rules({"name": "careful", "match": {"subject": "*"}, "action": "hold"})
    mesh.drop(memo(subject="One"), "1.md")
    assert mesh.wait(subject="One")["state"] == "held"
    mesh.write(mesh.home / "routes.yaml", "rules:\n  - name: careful\n    acton: hold\n")
    mesh.drop(memo(subject="Two"), "2.md")
    assert mesh.wait(subject="Two")["state"] == "held"
    assert any("routes.yaml:3" in problem for problem in mesh.json("status")["problems"])
    mesh.rules()
    mesh.add("late", "harbor")
    mesh.drop(memo(to="late"), "3.md")
    until(lambda: mesh.names("late/incoming") and len(mesh.names("web/incoming")) == 2)


def test_a_daemon_does_not_start_on_a_broken_config(mesh):
    mesh.write(mesh.home / "mesh.yaml", "limits:\n  usd_per_mnth: 5\n")
    assert "mesh.yaml:2" in mesh.cli("run", code=1)
    assert mesh.json("status")["problems"]
    mesh.cli("stop")


def test_a_bad_registry_entry_stops_no_other_node(mesh):
    with (mesh.home / "registry.yaml").open("a") as registry:
        registry.write("- name: pathless\n- {name: dead, path: nowhere}\n")
    mesh.drop(memo())
    mesh.once()
    assert mesh.names("web/incoming") == ["m.md"]
    assert len(mesh.json("status")["problems"]) == 2
    assert not (mesh.home / "nowhere").exists()


def test_a_deleted_and_recreated_folder_is_watched_again(mesh):
    mesh.start()
    for number in range(2):
        shutil.rmtree(mesh.folder("infra/outgoing"))
        mesh.drop(memo(subject=f"Number {number}"), into="infra/outgoing")
        until(lambda: len(mesh.names("web/incoming")) > number, seconds=30)  # noqa: B023
        mesh.settle()


@pytest.mark.skipif(not os.path.exists("/proc/sys/fs/inotify"), reason="needs inotify")
def test_lost_events_lead_to_a_scan(mesh):
    with open("/proc/sys/fs/inotify/max_queued_events") as setting:
        queue = int(setting.read())
    if queue > 100_000:
        pytest.skip("the event queue is too long to fill")
    daemon = mesh.start()
    daemon.send_signal(signal.SIGSTOP)
    for number in range(queue // 2):
        (mesh.inbox / f".noise{number % 2}").touch()
        (mesh.inbox / f".noise{number % 2}").unlink()
    mesh.drop(memo())
    daemon.send_signal(signal.SIGCONT)
    until(lambda: mesh.names("web/incoming"), seconds=30)  # sooner than the slow timer


def test_kill_9_at_random_moments_of_a_burst_delivers_each_memo_exactly_once(mesh):
    chance, nodes, expected = random.Random(), ("web", "infra", "books"), []
    mesh.once()
    for number in range(1000):
        to = [nodes[number % 3]] if number % 10 else nodes
        text = memo(to=", ".join(to), subject=f"Number {number}")
        mesh.drop(text, f"m{number % 400}.md", into=(None, "web/outgoing", "infra/outgoing")[number // 400])
        expected += [(node, text) for node in to]
    journal = mesh.home / "audit/journal.jsonl"
    for _ in range(8):
        size = journal.stat().st_size
        daemon = subprocess.Popen(mesh.command("run", "--once"), env=mesh.env, start_new_session=True)
        while daemon.poll() is None and not [n for n in os.listdir(mesh.folder("web")) if n[0] == "."]:
            if not journal.exists() or journal.stat().st_size != size:
                break
        time.sleep(chance.uniform(0, 0.12))
        daemon.kill()
        daemon.wait()
    mesh.once()
    found = [(node, path.read_text()) for node in nodes for path in mesh.folder(f"{node}/incoming").iterdir()]
    assert sorted(found) == sorted(expected)
    assert len(mesh.rows(state="waiting")) == len(mesh.rows()) == len(expected)
    assert not [*mesh.inbox.iterdir(), *mesh.root.glob("*/memos/outgoing/*"), *mesh.root.glob("*/memos/.mesh-bus-*")]
    assert mesh.json("audit", "verify")["uncommitted"] == 0


def test_nodes_can_be_added_and_made_while_the_daemon_runs(mesh):
    mesh.start()
    (mesh.root / "old").mkdir()
    mesh.cli("add", mesh.root / "old", "--org", "harbor", "--auto")
    mesh.cli("new", "fresh", "--path", mesh.root / "fresh", "--org", "harbor")
    mesh.drop(memo(to="fresh"), into="old/outgoing")
    until(lambda: mesh.names("fresh/incoming"))
