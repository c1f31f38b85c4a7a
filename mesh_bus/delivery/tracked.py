"""Which memos a node's git tracks. A pull or a checkout may have brought such a memo, so it never runs unasked.

Git is asked before a transaction, and its answers are handed to the `Intake`.
"""

from collections.abc import Container, Iterable, Mapping

from mesh_bus.delivery.bus import Bus
from mesh_bus.errors import GitError
from mesh_bus.git.repo import checkout_running, tracked_memos
from mesh_bus.memos import files

# By node. A node that is absent, or has None, is one whose files have to wait.
Tracked = Mapping[str, frozenset[str] | GitError | None]


def nodes_to_ask(bus: Bus, paths: Iterable[str], beside: Container[str] | None = None) -> list[str]:
    """The nodes in which any of these files is new or has changed. Only those in `beside` can have a new folder."""
    nodes: dict[str, None] = {}
    for path in paths:
        folder = bus.folder_of(path)
        node = folder.origin.node if folder else None
        if node and node not in nodes:
            record, stamp = bus.ledger.by_path.get(path), files.stamp(path)
            look_beside = beside is None or path in beside
            if stamp and not (record and bus.has_read(record, stamp, look_beside=look_beside)):
                nodes[node] = None
    return list(nodes)


def ask_git(bus: Bus, node: str) -> frozenset[str] | None:
    """None while git is at work in the node: it writes the files first and its index last."""
    root = bus.config.registry.nodes[node].path
    return None if checkout_running(root) else tracked_memos(root)


def for_paths(bus: Bus, paths: Iterable[str]) -> Tracked:
    """For a command, which can wait for git however long it takes."""
    answers: dict[str, frozenset[str] | GitError | None] = {}
    for node in nodes_to_ask(bus, paths):
        try:
            answers[node] = ask_git(bus, node)
        except GitError as error:
            answers[node] = error
    return answers
