"""Break each step of a crossing in turn, start again, and see that the memo arrived exactly once.

MESH_BUS_EVERY_FAULT=1 also takes every file and git operation. Otherwise a stride does.
"""

import os
from collections import Counter
from itertools import count

import pytest
from conftest import memo
from faults import FAULTS
from test_link_hosts import STRIDE, hosts, once  # noqa: F401

from mesh_bus.config.home import Home
from mesh_bus.link import client, inbound, outbound
from mesh_bus.reports.verify import verify

pytestmark = pytest.mark.slow

# ruff: noqa: F811

TURNS = ("laptop", "server", "laptop")  # the memo leaves; it arrives and its receipt leaves; that arrives
SENDING = ((outbound, "gather"), (client.Connection, "publish"), (outbound, "let_go"))
ARRIVING = ((inbound, "take"), (client.Connection, "acknowledge"))
STEPS = [
    *((0, *step) for step in SENDING),
    *((1, *step) for step in (*ARRIVING, *SENDING[:2])),
    *((2, *step) for step in ARRIVING),
]


class Crossings:
    def __init__(self, hosts):
        self.hosts, self.numbers, self.names = hosts, count(), []
        hosts.ready()
        for host in hosts.meshes:
            self.run(host)

    def run(self, host, *fault, **how):
        return once(self.hosts.meshes[host], *fault, **how)

    def cross(self, broken, *fault, **how):
        """Send one more memo, with one turn broken and then taken again. Returns what the broken one did."""
        self.names.append(name := f"{next(self.numbers)}.md")
        self.hosts.laptop.drop(memo("infra", name), name, "web/outgoing")
        for turn, host in enumerate(TURNS):
            if turn == broken:
                seen = self.run(host, *fault, **how)
            self.run(host)
        self.check()
        return seen

    def check(self):
        laptop, server = self.hosts.laptop, self.hosts.server
        assert (server.names("infra/incoming"), laptop.names("web/outgoing")) == (sorted(self.names), [])
        assert Counter(row["subject"] for row in server.rows()) == Counter(self.names)
        assert [row["reason"][:35] for row in laptop.rows()] == ["On host server (waiting): Delivered"] * len(
            self.names
        )

    def close(self):
        for host, mesh in self.hosts.meshes.items():
            verify(Home(mesh.home))
            assert self.hosts.waiting(host) == 0


def sabotage(owner, step, when, mark):
    """End the process before or after a step, or have it fail once it has had its effect. News goes unharmed."""
    real = getattr(owner, step)

    def meet(moment, arguments):
        first = arguments[1]
        if moment != when.split()[-1] or first == "news" or (step == "acknowledge" and "news" in first[0].subject):
            return
        mark.touch()
        if when.startswith("kill"):
            os._exit(0)
        raise ConnectionResetError

    def plain(*arguments):
        meet("before", arguments)
        result = real(*arguments)
        meet("after", arguments)
        return result

    async def awaited(*arguments, **options):
        meet("before", arguments)
        await real(*arguments, **options)
        meet("after", arguments)

    setattr(owner, step, awaited if owner is client.Connection else plain)


@pytest.mark.parametrize("when", ["kill before", "kill after", "fail after"])
def test_a_crossing_survives_a_fault_at_each_of_its_steps(hosts, when):
    crossings, mark = Crossings(hosts), hosts.root / "met"
    for turn, owner, step in STEPS:
        if owner is client.Connection or when == "kill after":  # the others are inside one transaction
            crossings.cross(turn, prepare=lambda owner=owner, step=step: sabotage(owner, step, when, mark))
            mark.unlink()
    crossings.close()


@pytest.mark.parametrize("turn", range(len(TURNS)))
def test_a_crossing_survives_a_fault_in_any_operation_on_a_file(hosts, turn):
    crossings = Crossings(hosts)
    operations = len(crossings.cross(turn))
    for index, at in enumerate(range(1 + STRIDE // 3, operations + 1, STRIDE)):
        for fault in FAULTS if STRIDE == 1 else [FAULTS[index % len(FAULTS)]]:
            crossings.cross(turn, fault, at)
    crossings.close()


def test_a_memo_edited_after_the_server_may_have_it_is_sent_as_a_new_one(hosts):
    crossings, laptop = Crossings(hosts), hosts.laptop
    for name, edited in (("touched.md", memo("infra", "One")), ("edited.md", memo("infra", "Two"))):
        laptop.drop(memo("infra", "One"), name, "web/outgoing")
        crossings.run(
            "laptop", prepare=lambda: sabotage(client.Connection, "publish", "kill after", hosts.root / "met")
        )
        laptop.drop(edited, name, "web/outgoing")
        crossings.run("laptop")
    crossings.run("server")
    assert [row["subject"] for row in hosts.server.rows()] == ["One", "One", "Two"]
    assert not laptop.names("web/outgoing")
