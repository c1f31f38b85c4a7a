"""One organization's part of the journal.

Nothing is copied and then cleaned: each entry is built from a few chosen facts. Reasons, rules, addresses and paths
are never among them, since any of those may speak of another client.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from mesh_bus.config.load import Config
from mesh_bus.config.registry import OWN
from mesh_bus.config.schema import did_you_mean
from mesh_bus.errors import MeshError
from mesh_bus.journal import chain
from mesh_bus.journal.chain import Event
from mesh_bus.journal.store import Store
from mesh_bus.reports.clients import UNKNOWN, WITHHELD, Censor, Clients
from mesh_bus.reports.event_text import tells
from mesh_bus.text import decode

OUTSIDE = "another organization"


class Entry(NamedTuple):
    line: int
    time: str
    event: str
    memo: str
    sender: str
    recipient: str
    subject: str
    state: str
    by: str
    agent: str
    tokens: int | None
    usd: float | None  # None beside tokens: unpriced
    commit: str
    note: str


class Story(NamedTuple):
    entries: list[Entry]
    text: str | None  # None: withheld


class Trail(NamedTuple):
    organization: str
    nodes: list[str]
    memos: list[Story]
    unplaced: list[str]  # for the operator, never for the client


@dataclass
class _Memo:
    thread: str
    original: str  # the memo that it is one recipient's copy of, else itself
    lines: list[Event] = field(default_factory=list)  # those that the organization may know of
    writers: dict[str, str] = field(default_factory=dict)  # node -> its organization when it wrote
    node: str = ""
    side: str | None = None  # the organization of `node`
    landed: str | None = None  # the organization that it was first delivered to
    oversight: bool = False  # an overseer had a part in it, and an overseer sees every client
    quoting: bool = False  # the bus wrote it, about a memo that may be anybody's
    touched: set[str] = field(default_factory=set)
    subject: str = ""
    author: str = ""
    address: str = ""
    sha: str = ""


def trail(config: Config, name: str) -> Trail:
    if not config.usable:
        raise MeshError("\n".join(config.broken))
    clients = Clients(config.registry, _lines(config))
    known = {spelling.casefold(): key for key, spelling in clients.spellings.items() if key}
    wanted = name.strip().casefold()
    ours = wanted if wanted and wanted in clients.spellings else known.get(wanted.removeprefix(OWN))
    if not ours:
        raise MeshError(f"No node has been in an organization `{name}`{did_you_mean(name, known)}")
    with closing(Store(config.home)) as store:
        stories = list(_stories(store, _follow(config, clients, ours), ours, Censor(clients, ours)))
    return Trail(clients.spellings[ours], clients.nodes(ours), stories, clients.nodes(UNKNOWN))


def _lines(config: Config) -> Iterator[Event]:
    """Checked against the chain, so that nothing is exported from a journal that was altered."""
    return (line for lines, _ in chain.transactions(config.home.audit) for line in lines)


def _follow(config: Config, clients: Clients, ours: str) -> dict[str, _Memo]:
    memos: dict[str, _Memo] = {}
    for line in _lines(config):
        if not (key := line["memo"]):
            continue
        memo = memos.setdefault(key, _Memo(key, line.get("of") or key))
        memo.thread = line.get("thread", memo.thread)
        # A node's own inbox is only where a memo was put, not who wrote it, unless it goes on from there.
        origin = line.get("origin") if line.get("place") != "incoming" else None
        for writer in filter(None, (origin, line.get("sender"))):
            memo.writers.setdefault(writer, clients.of(writer, line["seq"]))
        memo.node = line["node"] or (line.get("origin") if line.get("place") == "incoming" else "") or memo.node
        memo.side = clients.of(memo.node, line["seq"]) if memo.node else None
        memo.touched.update(memo.writers.values(), [] if memo.side is None else [memo.side])
        memo.oversight |= any(config.policy(node).oversees for node in (memo.node, *memo.writers))
        memo.oversight |= bool(line.get("oversees"))
        memo.quoting |= bool(line.get("about"))
        if memo.landed is None or memo.side == ours:  # what is done with it elsewhere is not this client's affair
            for fact in ("subject", "author", "address", "sha"):
                setattr(memo, fact, line.get(fact, getattr(memo, fact)))
            if tells(line):
                memo.lines.append(line | {"node": memo.node, "side": memo.side})
        if line.get("delivered") and memo.landed is None:
            memo.landed = memo.side
    return memos


def _stories(store: Store, memos: dict[str, _Memo], ours: str, censor: Censor) -> Iterator[Story]:
    shared = {key for m in memos.values() if m.touched - {ours} or m.oversight for key in (m.thread, m.original)}
    answered = set()  # threads in which another client has written, so that a later subject may quote it
    for memo in memos.values():
        writers = set(memo.writers.values())
        inherited = memo.landed not in (None, ours) and memo.side == ours  # its node has changed hands
        signed = not writers and censor.finds(memo.author)
        foreign = bool(writers - {ours}) or inherited or signed or memo.quoting
        if foreign:
            answered.add(memo.thread)
        arrived = memo.landed == ours or inherited
        if not arrived and (foreign or not (writers or memo.side == ours)):
            continue
        crosses = bool({memo.thread, memo.original} & shared) or censor.finds(memo.address)
        quotes = memo.thread in answered or (crosses and memo.subject.lower().startswith("re:"))
        subject = WITHHELD if quotes else (censor.lines if crosses else censor.words)(memo.subject)
        sender = OUTSIDE if foreign else next(iter(memo.writers), "the operator")
        private = arrived and not foreign and not crosses
        text = censor.lines(decode(store.copy(memo.sha)) or "") if private and memo.sha else None
        entries = _entries(memo, ours, censor, private=private, since_arrival=foreign)
        if found := [entry._replace(sender=sender, subject=subject) for entry in entries]:
            yield Story(found, text)


def _entries(memo: _Memo, ours: str, censor: Censor, *, private: bool, since_arrival: bool) -> Iterator[Entry]:
    agent = state = ""
    inside = [line["node"] for line in memo.lines if line["side"] == ours]
    left = memo.landed not in (None, ours) or memo.side not in (None, ours)
    recipient = inside[-1] if inside and (memo.side == ours or memo.landed == ours) else OUTSIDE if left else ""
    for line in memo.lines:
        here = line["side"] == ours
        if since_arrival and not here:
            continue
        gone = not here and line.get("delivered")
        agent, state = line.get("agent", agent), "sent" if gone else line.get("state", state)
        spent = line["event"] == "spent"
        yield Entry(
            line=line["seq"],
            time=line["time"],
            event=line["event"],
            memo=line["memo"],
            sender="",
            recipient=recipient,
            subject="",
            state=state,
            by=censor.words((line.get("by") or line.get("authority", "")).split(" in questions/")[0]),
            agent=censor.words(agent) if "session" in line else "",
            tokens=line["tokens"] if spent else None,
            usd=line["usd"] if spent else None,
            commit=line.get("revision") or "",
            note="" if gone else "; ".join(map(censor.lines, _notes(line, private=private))),
        )


def _notes(line: Event, *, private: bool) -> Iterator[str]:
    if holds := line.get("holds"):  # the kind only: a rule's name or a boundary's node follows the colon
        yield f"held for: {', '.join(dict.fromkeys(kind.partition(':')[0] for kind in holds))}"
    if ending := line.get("ending"):
        yield f"ending: {ending}"
    if not private:
        return
    if tool := line.get("tool"):
        yield f"tool: {tool}"
    if question := line.get("question"):
        yield f"question: {question}"
    if line["event"] == "answered":
        yield f"answer: {line['handover'][-1].rpartition('The operator answered:')[2].strip()}"
    if line["event"] == "rejected" and "by" in line:
        yield line["reason"]
    yield from (f"changed {file}" for file in line.get("changed", ()))
