"""Bringing the ledger in line with the config: new nodes and their backlog, and memos that it now treats otherwise."""

import os

from mesh_bus.config.registry import Node
from mesh_bus.delivery import claims, folders, route
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.transitions import LEASH, SETBACKS, restate, setbacks
from mesh_bus.journal.record import Record
from mesh_bus.memos import files


def learn_nodes(bus: Bus) -> None:
    """Note each node that is new, or newly on auto. Whatever is in it at that moment never runs unasked."""
    for name in bus.totals.nodes.keys() - bus.config.registry.nodes.keys():
        path = bus.totals.nodes[name]["path"]
        if heir := next((node.name for node in bus.config.registry.nodes.values() if str(node.path) == path), None):
            bus.store.record("node_renamed", None, heir, was=name)
        # If its folder has moved too, any node that is new could be it.
        heirs = [heir] if heir else sorted(bus.config.registry.nodes.keys() - bus.totals.nodes.keys())
        bus.store.record("node_forgotten", None, name, heirs=heirs)
    for node in bus.config.registry.nodes.values():
        policy, known = bus.config.policy(node.name), bus.totals.nodes.get(node.name)
        auto = "nothing" if policy.autonomy != "auto" else "everything" if policy.agent else "tasks"
        if known and known["path"] == str(node.path) and known.get("organization") != node.organization:
            bus.store.record("organization_changed", None, node.name, organization=node.organization)
        if known is None or known["path"] != str(node.path):
            if not folders.trouble(node, known=False) and _opens(node) and claims.take(bus.store, node, is_new=True):
                _learn(bus, node, "node_learned", auto, _unread(bus, node))
        elif known["auto"] != auto and not folders.trouble(node, known=True):
            # The bus may have been down: files older than the switch were waiting then, and newer ones were not.
            switched = os.stat(bus.home.mesh).st_ctime_ns if auto != "nothing" and bus.home.mesh.exists() else 0
            waiting = [path for path in _unread(bus, node) if _changed_at(path) <= switched]
            _learn(bus, node, "autonomy_changed", auto, [*known["backlog"], *waiting])
    _learn_addresses(bus)


def _learn_addresses(bus: Bus) -> None:
    """So that a rule or a From still counts for a node that has lost an alias, a tag or its organization's name."""
    known, nodes = bus.totals.addresses, bus.config.registry.nodes
    now = {name: nodes[name].addresses for name in bus.totals.nodes}
    if changed := {name: addresses for name, addresses in now.items() if addresses != known.get(name)}:
        bus.store.record("addresses_changed", addresses=changed)


def learn_again(bus: Bus, node: Node) -> None:
    """Take whatever is in a known node for backlog."""
    _learn(bus, node, "node_learned", bus.totals.nodes[node.name]["auto"], _unread(bus, node))


def _changed_at(path: str) -> int:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return 0


def _opens(node: Node) -> bool:
    """Make a new node's inbox, so that an empty project is not taken for an unmounted disk."""
    try:
        folders.make(f"{node.path}/memos/incoming")
    except OSError:
        return False
    return True


def _unread(bus: Bus, node: Node) -> list[str]:
    places = (f"{node.path}/memos/incoming", f"{node.path}/memos/outgoing")
    paths = (f"{place}/{name}" for place in places for name in folders.names_in(place) if files.is_memo(name))
    return sorted(path for path in paths if path not in bus.ledger.by_path)


def _learn(bus: Bus, node: Node, event: str, auto: str, backlog: list[str]) -> None:
    whose = node.organization  # for `audit export`, once the node has moved or gone
    bus.store.record(event, None, node.name, folder=str(node.path), organization=whose, auto=auto, backlog=backlog)
    inbox = f"{node.path}/memos/incoming"
    for record in list(bus.ledger.open.values()) if auto != "nothing" or event == "node_learned" else ():
        if record.delivered and not record.host and os.path.dirname(record.path) == inbox and record.state != "running":
            why = record.unasked or f"It is backlog: it was in {node.name} before that could run memos unasked"
            restate(bus, record, node=node.name, unasked=why)


def reconsider(bus: Bus) -> None:
    """Put every open memo to the config as it is now."""
    for record in list(bus.ledger.open.values()):
        if record.state != "running" and record.id in bus.ledger.open and record.id not in bus.totals.stuck:
            _reconsider(bus, record)
        elif record.state == "running" and not bus.folder_of(record.path) and (path := _relocated(bus, record)):
            bus.store.record("relocated", record.id, record.node, path=path, stamp=files.stamp(path))


def _reconsider(bus: Bus, record: Record) -> None:
    if record.away or (record.host and not record.path):
        return  # its route is settled, and it has no file to be read again
    folder = bus.folder_of(record.path)
    if folder is None and (path := _relocated(bus, record)):
        restate(bus, record, "relocated", path=path, stamp="")  # the scan reads it, and sees whether it has changed
    elif folder is None:
        why = f"{record.path} is in no watched folder now: mend the registry, or `mesh-bus reject {record.id}`"
        restate(bus, record, holds={"missing": why} | setbacks(record))
    elif files.stamp(record.path) != record.stamp:
        return  # the scan will find out what has become of it
    elif not record.delivered or record.holds.keys() - LEASH - SETBACKS or _may_be_held(bus, record):
        if not record.delivered and folder.origin.node not in (None, record.origin):  # its node has a new name
            restate(bus, record, origin=folder.origin.node)
        route.route_again(bus, record)
    else:
        restate(bus, record)


def _relocated(bus: Bus, record: Record) -> str | None:
    """Where a memo is now if its node or the home has moved, as to a new machine."""
    owner, part = record.node if record.delivered else record.origin, os.path.basename(os.path.dirname(record.path))
    node = bus.config.registry.nodes.get(owner) if owner else None
    folder = f"{node.path}/memos/{part}" if node else None if owner else bus.config.inbox
    path = f"{folder}/{route.name_of(record)}"
    return path if bus.folder_of(path) and path not in bus.ledger.by_path and files.stamp(path) else None


def _may_be_held(bus: Bus, record: Record) -> bool:
    """A rule or a contract added since delivery still catches a memo that could run."""
    may_run = bool(record.node and bus.config.policy(record.node).agent)
    return bool(record.type) or (may_run and any(rule.action != "deliver" for rule in bus.config.routes.rules))
