"""Putting a closed or missing memo back where it was last open. It runs inside a transaction."""

from mesh_bus.delivery import folder_moves, folders, moves, post, transitions
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.moves import Stamped
from mesh_bus.errors import MeshError, Unreadable
from mesh_bus.journal import events
from mesh_bus.journal.record import Record
from mesh_bus.journal.values import CLOSED
from mesh_bus.memos import attachments, files
from mesh_bus.memos.attachments import Attached
from mesh_bus.sessions import conversation


def bring_back(bus: Bus, record: Record, by: str) -> None:
    owed = bus.totals.commits.get(record.id)
    if record.id in bus.totals.landings or (owed and "landing" in owed[1]):
        raise MeshError(f"The commit for memo {record.id} is not made yet. `mesh-bus status` says what it waits for.")
    node, folder = _place(bus, record)
    data, archived = _contents(bus, record, node)
    attached = _attached(bus, record, node)
    folders.make(folder, bus.home.root)
    path = f"{folder}/{record.name or f'MEMO-{record.id}.md'}"
    if path != record.file.path:
        path = moves.free_name(bus.store, path)

    reopened = events.Reopened(by=by, sha=bus.store.keep(data))
    moves.stage(bus.store, data, path, folder, attached=attached.files).promise(reopened, record.id, replacing=archived)
    if reopened.move and attached.stamp:
        reopened.move["files"] = reopened.move.get("files", {}) | folder_moves.replacing(
            None, record.file.path, attached.stamp
        )
    if attached.files or record.file.attachments or record.file.folder_stamp:
        reopened.attachments = bus.store.keep_attached(attached.files)
        reopened.folder_stamp = reopened.folder_stamp or ""
    if record.state in CLOSED:  # it begins again, as it now reads
        reopened.original, reopened.approval, reopened.early = reopened.sha, None, False
        reopened.granted, reopened.call, reopened.draft = False, None, []
        reopened.finished = reopened.cleared = reopened.delay = ""
    if record.state == "done":  # it may have been archived by hand, with no landing
        conversation.forget(bus.home, record.id)
    if record.state == "rejected" and record.progress.sessions:
        message = f"The operator had turned this memo down, and has now reopened it. {record.reason}"
        advice = "Look at the files again, and mend what that is about."
        reopened.handover = [*record.progress.handover, f"{message} {advice}"]
    if record.state == "done" and record.change.undone:  # the reviewer is told too, as of an answer
        message = (
            "The operator undid this memo's work and reopened it. None of it is done, whatever its ticks and notes say."
        )
        reopened.handover, reopened.answers = [message], [0]
    transitions.reopen(bus, record, reopened)
    post.route_again(bus, bus.ledger.open[record.id])


def _place(bus: Bus, record: Record) -> tuple[str | None, str]:
    """The node that the memo goes back to, if any, and the folder."""
    route = record.route
    if route.delivered:
        node = record.node
    else:
        node = None if route.foreign else route.origin
    if not node:
        return None, str(bus.config.inbox)
    if trouble := bus.trouble(node):
        raise MeshError(f"{trouble}.")
    part = "incoming" if route.delivered or route.place == "incoming" else "outgoing"
    return node, f"{bus.memos_of(node)}/{part}"


def _attached(bus: Bus, record: Record, node: str | None) -> Attached:
    """The memo's attachments as they now are. If their folder is gone, the audit's copies."""
    is_another_memos = bus.ledger.by_path.get(record.file.path, record).id != record.id
    try:
        attached = attachments.beside("" if is_another_memos else record.file.path, bus.limits(node))
    except files.Incomplete:
        raise MeshError(f"An attachment of memo {record.id} is being written. Try again once it is saved.") from None
    if attached.fault:
        raise MeshError(f"Memo {record.id} cannot be reopened. {attached.fault}")
    return attached if attached.stamp else Attached(bus.store.attached(record.file.attachments))


def _contents(bus: Bus, record: Record, node: str | None) -> tuple[bytes, Stamped | None]:
    """The memo's bytes and its file in the archive. If that is gone, the audit's copy."""
    try:
        data, stamp = files.read(record.file.path, 3 * bus.byte_limit(node))
    except (Unreadable, files.Incomplete):
        if not record.file.sha:
            raise MeshError(f"Memo {record.id} could never be read, so the audit has no copy of it.") from None
        return bus.store.copy(record.file.sha), None
    return data, Stamped(record.file.path, stamp)
