"""The way of a memo, top to bottom: receive, route, deliver, archive.

Between delivery and the archive come the leash (standing.py, leash.py), the session (dispatch.py) and its end
(settle.py). Every function here runs inside a transaction.
"""

import os
import re
from contextlib import suppress
from dataclasses import replace

from mesh_bus.delivery import folders, moves, threads
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.moves import Staged
from mesh_bus.delivery.transitions import restate, setbacks
from mesh_bus.errors import MeshError, Unreadable
from mesh_bus.journal.record import Record, State
from mesh_bus.journal.totals import Move
from mesh_bus.memos import files
from mesh_bus.memos.memo import Memo, parse
from mesh_bus.routing.decide import Claim, Decision, Origin, Route
from mesh_bus.sessions.secrets import scrub
from mesh_bus.text import one_line

CORRECTION = "correction"  # the type of a memo that is also a lesson, if it comes from the coordinator's inbox
_COPY = re.compile(r"( ?\(\d+\)| \d+|[ _-]+copy( ?\(?\d+\)?)?| \(copy\))\.md$|^copy of ", re.IGNORECASE)
_HEADERS = ("type", "author", "address", "subject", "priority")
_SHARED = (*_HEADERS, "sha", "original", "place", "origin", "unasked", "approval", "lifted")  # by its copies


def new_id() -> str:
    return os.urandom(6).hex()


def receive(bus: Bus, memo_id: str, origin: Origin, content: bytes | Unreadable, **facts: object) -> Record:
    """Take in a new file. `facts` has at least its path and stamp."""
    memo, described = _describe(bus, content)
    bus.store.record("received", memo_id, None, place=origin.place, origin=origin.node, **described, **facts)
    record = bus.ledger.open[memo_id]
    if isinstance(memo, Unreadable):
        restate(bus, record, holds={"unreadable": str(memo)})
    elif isinstance(content, bytes):
        route(bus, record, memo, content)
    return record


def post(bus: Bus, name: str, data: bytes, **facts: object) -> list[Record]:
    """Drop a memo in the coordinator's inbox, and route it at once. Returns each recipient's copy."""
    inbox = str(bus.config.inbox)
    folders.make(inbox, bus.home.root)
    staged = moves.stage(bus.store, data, moves.free_name(bus.store, f"{inbox}/{name}"), inbox)
    memo = new_id()
    first = receive(bus, memo, Origin("inbox"), data, **staged.facts(memo), **facts).first
    return sorted((r for r in bus.ledger.unsaved.values() if r.first >= first), key=lambda r: r.node or "")


def receive_edit(bus: Bus, record: Record, content: bytes | Unreadable, **facts: object) -> None:
    """Take in a change that somebody made to a memo. It keeps its id, and loses its approval."""
    memo, described = _describe(bus, content)
    described = dict.fromkeys(_HEADERS, "") | described
    was_from, was_to = record.author, record.address
    holds = setbacks(record) | ({"unreadable": str(memo)} if isinstance(memo, Unreadable) else {})
    if record.finished:  # it may now ask for more
        holds.pop("land", None)
        facts |= {"finished": "", "cleared": ""}
    restate(bus, record, "edited", approval=None, lifted=[], granted=False, holds=holds, **described, **facts)
    if isinstance(memo, Unreadable) or not isinstance(content, bytes):
        return
    if record.delivered and (record.author, record.address) != (was_from, was_to):
        here = Origin("incoming", record.node)
        named = [route.node for route in bus.router.decide(memo, name_of(record), here).routes]
        if record.node not in named or record.author != was_from:  # it is another memo to the boundary and the rules
            served = [node for node in named if node != record.node] if record.address == was_to else []
            facts = {"delivered": False, "served": served, "place": here.place, "origin": here.node}
            restate(bus, record, "readdressed", **facts)
    elif record.place == "link" and not record.delivered and record.address != was_to:  # parked, and mended here
        restate(bus, record, "readdressed", place="inbox")
    route(bus, record, memo, content)


def _describe(bus: Bus, content: bytes | Unreadable) -> tuple[Memo | Unreadable, dict[str, object]]:
    if isinstance(content, Unreadable):
        return content, {"sha": ""}
    sha = bus.store.keep(content)
    try:
        memo = parse(content)
    except Unreadable as error:
        return error, {"sha": sha, "original": sha}
    shown = {
        "type": memo.type,
        "author": memo.sender,
        "address": ", ".join(memo.to),
        "subject": memo.subject,
        "priority": memo.priority,
    }
    return memo, {"sha": sha, "original": sha} | {k: one_line(scrub(bus.config.mesh, v)) for k, v in shown.items() if v}


def name_of(record: Record) -> str:
    return os.path.basename(record.path) or record.name


def route_again(bus: Bus, record: Record) -> None:
    """Route a memo whose circumstances have changed: the config, an approval, or a folder that is back."""
    if "missing" in record.holds or "unreadable" in record.holds or record.away or (record.host and not record.path):
        return
    try:
        data = bus.store.copy(record.sha)
        memo = parse(data)
    except MeshError as error:
        restate(bus, record, holds=setbacks(record) | {"unreadable": str(error)})
    else:
        route(bus, record, memo, data)


def route(bus: Bus, record: Record, memo: Memo, data: bytes) -> None:
    if record.host:  # it has not left yet, and may no longer be for that host
        bus.store.record("recalled", record.id, record.node, leg="", host="")
    try:
        _route(bus, record, memo, data)
    except OSError as error:  # one memo that cannot be filed stops no other
        restate(bus, record, holds=setbacks(record), reason=f"It cannot be filed ({error}), and will be tried again.")


def _route(bus: Bus, record: Record, memo: Memo, data: bytes) -> None:
    """Serve each recipient that can be served. The file stays where it is until the last one has been."""
    if record.delivered and record.node:
        kinds, why = bus.router.recheck(memo, name_of(record), record.sender, record.node, record.lifted)
        restate(bus, record, holds=setbacks(record) | dict.fromkeys(kinds, why))
        return
    decision = _decide(bus, record, memo)
    if decision.foreign != record.foreign:
        bus.store.record("foreign", record.id, record.node, foreign=decision.foreign)
    if not decision.routes and not decision.holds:
        archive(bus, record, "rejected", decision.reason)
        return
    routes = [route for route in decision.routes if route.node not in record.served]
    holds = dict.fromkeys(decision.holds, decision.reason)
    if "address" in holds and record.proposal and record.overseen == record.sha and "proposal" not in record.lifted:
        del holds["address"]
        holds["proposal"] = f"{decision.reason.rstrip('.')}; the overseer proposes {record.proposal}"
    ready, delays = ([], []) if holds else _prepare(bus, record, memo, data, routes, holds)
    # The file itself becomes the last copy: the one that is already in its inbox, else one that is to be worked.
    ready.sort(key=lambda pair: (_is_home(bus, record, pair[0]), pair[0].action == "deliver", not pair[0].cc))
    # One that came over the link and was readdressed leaves as a copy, since the other host knows its id.
    passed_on = record.via and any(route.node in bus.config.registry.remote for route, _ in ready)
    last = None if holds or delays or passed_on or not ready else ready.pop()
    for route, staged in ready:
        if not _is_home(bus, record, route):
            _deliver(bus, _copy(bus, record, route), decision, route, memo, staged)
    if last:
        _deliver(bus, record, decision, last[0], memo, last[1])
    elif holds or delays:
        left = [route.node for route in routes if route.node not in record.served]
        node = left[0] if len(left) == 1 else None
        why = f"{'; '.join(delays)}."
        if holds:
            _take_out_if_misfiled(bus, record, routes, data)
        restate(bus, record, holds=setbacks(record) | holds, reason=why, sender=decision.sender, node=node)
    else:
        archive(bus, record, "done", "Every recipient has its own copy.")


def _decide(bus: Bus, record: Record, memo: Memo) -> Decision:
    if record.place == "link":
        claim = Claim(record.via, record.sender, record.bound_for, record.cc, record.redirected)
        return bus.router.admit(memo, name_of(record), claim, record.lifted, bus.crossings(record))
    origin = Origin(record.place, record.origin)
    if record.about:  # it has other clients' headers, so no rule may send it anywhere but to the overseer
        return Decision(None, (Route(record.proposal, "deliver", False, (), "It is for the overseer.", None),), (), "")
    if "proposal" in record.lifted:
        memo = replace(memo, to=(record.proposal,), other_to=())
    decision = bus.router.decide(memo, name_of(record), origin, record.lifted, bus.crossings(record))
    if threads.join_if_reply(bus, record, decision):
        return bus.router.decide(memo, name_of(record), origin, record.lifted, bus.crossings(record))
    return decision


def _is_home(bus: Bus, record: Record, route: Route) -> bool:
    """Whether the memo already lies in this recipient's inbox."""
    folder = bus.folder_of(record.path)
    return record.place == "incoming" and record.origin == route.node and bool(folder and folder.origin.node)


def _take_out_if_misfiled(bus: Bus, record: Record, routes: list[Route], data: bytes) -> None:
    """One client's memo does not wait in the folder of another that it is not even for. It is held all the same."""
    folder, nodes = bus.folder_of(record.path), bus.config.registry.whole.nodes
    if record.foreign and folder and (routes or record.address) and (holder := nodes.get(folder.origin.node or "")):
        if all(nodes[route.node].organization != holder.organization for route in routes):
            folders.make(inbox := str(bus.config.inbox), bus.home.root)
            staged = moves.stage(
                bus.store, data, moves.free_name(bus.store, f"{inbox}/{name_of(record)}"), inbox, record
            )
            bus.store.record(
                "taken_out", record.id, record.node, **staged.facts(record.id, (record.path, record.stamp))
            )


def _prepare(
    bus: Bus, record: Record, memo: Memo, data: bytes, routes: list[Route], holds: dict[str, str]
) -> tuple[list[tuple[Route, Staged | None]], list[str]]:
    """Stage a copy for each route that is clear, and add to `holds`. Also returns why any other has to wait."""
    ready: list[tuple[Route, Staged | None]] = []
    delays, remote = [], bus.config.registry.remote
    for route in routes:
        if route.action == "hold":
            holds.update(dict.fromkeys(route.holds, route.reason))
        elif route.action == "reject" or (_is_home(bus, record, route) and not route.cc):
            ready.append((route, None))
        elif route.node not in remote and (trouble := bus.trouble(route.node)):
            delays.append(trouble)
        elif len(data) > (most := bus.byte_limit(route.node)):
            holds["size"] = (
                f"It has {len(data):,} bytes and memo_bytes is {most:,} for {route.node}: shorten it or raise that"
            )
        elif route.node in remote:
            ready.append((route, None))
        elif _carried_by_hand(bus, record, data, route):
            if not any(_is_home(bus, record, other) for other in routes):
                holds["duplicate"] = f"{route.node} seems to have had {name_of(record)} already"
        else:
            try:
                ready.append((route, _stage(bus, record, memo, data, route, only=len(routes) == 1)))
            except OSError as error:
                delays.append(f"The memo folders of {route.node} cannot be written ({error.strerror}): mend that")
    return ready, delays


def _memos_of(bus: Bus, node: str) -> str:
    return f"{bus.config.registry.nodes[node].path}/memos"


def _carried_by_hand(bus: Bus, record: Record, data: bytes, route: Route) -> bool:
    """People put a copy in each recipient's inbox, and keep copies of what they sent in outgoing/."""
    suspect = record.unasked or record.by_hand or record.place == "incoming"
    if "duplicate" in record.lifted or _is_home(bus, record, route) or not suspect:
        return False
    memos, name = _memos_of(bus, route.node), name_of(record)
    if record.unasked:
        return any(os.path.lexists(f"{memos}/{part}/{name}") for part in ("incoming", "archive"))
    with suppress(Unreadable, files.Incomplete):
        if files.read(f"{memos}/incoming/{name}", len(data))[0] == data:
            return True
    return bus.ledger.has_finished(route.node, record.sha)


def _stage(bus: Bus, record: Record, memo: Memo, data: bytes, route: Route, *, only: bool) -> Staged:
    memos = _memos_of(bus, route.node)
    needs_work = not route.cc and not threads.only_answers(bus, record, memo, route.node)
    to = moves.free_name(bus.store, f"{memos}/{'incoming' if needs_work else 'archive'}/{name_of(record)}")
    return moves.stage(bus.store, data, to, f"{memos}/incoming", record, moving=only)


def _copy(bus: Bus, record: Record, route: Route) -> Record:
    """Give one recipient of several a memo of its own."""
    facts = {key: getattr(record, key) for key in _SHARED}
    if record.thread != record.id:
        facts["thread"] = record.thread
    if route.node in bus.config.registry.remote:
        facts["name"] = name_of(record)
    bus.store.record("copied", copy := new_id(), route.node, of=record.id, **facts)
    bus.store.record("served", record.id, record.node, served=[*record.served, route.node])
    if not route.cc:
        threads.await_too(bus, record, copy)
    return bus.ledger.open[copy]


def _deliver(bus: Bus, record: Record, decision: Decision, route: Route, memo: Memo, staged: Staged | None) -> None:
    facts: dict[str, object] = {"sender": decision.sender, "why": route.reason, "rule": route.rule}
    if route.action == "reject":
        archive(bus, record, "rejected", route.reason, None, node=route.node, **facts)
        return
    if route.node in bus.config.registry.remote:
        _queue_for_link(bus, record, route, facts)
        return
    facts |= {"delivered": True, "as_sent": record.as_sent or record.sha}
    if not route.cc and not record.unasked and (why := _copy_of_another(bus, record, route.node)):
        facts["unasked"] = why
    if turn := bus.totals.turns.get(route.node):
        facts["turn"] = turn
    if record.type.lower() == CORRECTION and record.place == "inbox" and not route.cc:
        facts["lesson"] = record.sha
    if f"boundary:{route.node}" in record.lifted:
        facts["crossed"] = True
    if staged:
        facts |= staged.facts(record.id, (record.path, record.stamp) if record.path else None)
    if staged and os.path.dirname(staged.to).endswith("/archive"):
        why = (
            "A Cc copy, filed without waking anyone." if route.cc else "A reply, given to the work that waited for it."
        )
        bus.store.record("delivered", record.id, route.node, state="done", holds={}, reason=why, **facts)
    else:
        restate(bus, record, "delivered", node=route.node, holds=setbacks(record), **facts)
    if not route.cc:
        threads.answer(bus, record, memo)


def _copy_of_another(bus: Bus, record: Record, node: str) -> str:
    """Sync tools and file managers leave copies such as `pay (1).md`, and one job must not be done for each."""
    is_copy = bool(_COPY.search(name_of(record)))
    twin = bus.ledger.by_content.get((node, record.sha))
    if twin and twin.id != record.id and (is_copy or record.place == "incoming" or _COPY.search(name_of(twin))):
        return f"It has the very bytes of memo {twin.id}, {one_line(name_of(twin), 80)}, so it may be a copy"
    return (
        f"{node} has already finished a memo with these very bytes"
        if is_copy and bus.ledger.has_finished(node, record.sha)
        else ""
    )


def _queue_for_link(bus: Bus, record: Record, route: Route, facts: dict[str, object]) -> None:
    """Its file stays where it is until the server has it. link/outbound.py takes it from here."""
    host = bus.config.registry.remote[route.node].host
    if f"boundary:{route.node}" in record.lifted:
        facts["crossed"] = True
    facts["redirected"] = any(rule.to and rule.name == route.rule for rule in bus.config.routes.rules)
    facts |= {"host": host, "leg": "queued", "cc": route.cc, "reason": f"It waits to go to host {host}."}
    restate(bus, record, "queued", node=route.node, holds=setbacks(record), **facts)


def archive(bus: Bus, record: Record, state: State, reason: str, data: bytes | None = None, /, **facts: object) -> None:
    """Close a memo and file it, with new bytes if a session wrote to it."""
    node = facts.pop("node", record.node)
    folder = bus.folder_of(record.path)
    if folder and record.foreign and not record.delivered:  # it is not this client's to keep
        folder = bus.folders[str(bus.config.inbox)]
    if folder and "missing" not in record.holds:
        wanted = f"{folder.archive}{'/rejected' if state == 'rejected' else ''}/{name_of(record)}"
        to = moves.free_name(bus.store, wanted)
        if record.sha:
            staged = moves.stage(bus.store, data or bus.store.copy(record.sha), to, folder.path, record)
            facts |= staged.facts(record.id, (record.path, record.stamp))
        else:  # a link, a pipe or a huge file is moved as it is
            folders.make(os.path.dirname(to))
            facts |= {"path": to, "move": Move(memo=record.id, remove=record.path, stamp=record.stamp, to=to)}
    if data:
        facts["sha"] = bus.store.keep(data)
    close(bus, record, state, reason, node if isinstance(node, str) else None, **facts)


def close(bus: Bus, record: Record, state: State, reason: str, node: str | None, /, **facts: object) -> None:
    event = "archived" if state == "done" else state
    if record.id in bus.totals.outbox:
        facts["leg"] = ""
    bus.store.record(
        event, record.id, node, state=state, reason=reason, holds={}, question="", awaits=[], detail="", **facts
    )
    threads.closed(bus, record)
