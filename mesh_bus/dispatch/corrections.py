"""Corrections: the operator's words become a lesson in the node, which every later prompt holds."""

from mesh_bus.changes.in_place import fingerprint, is_committed
from mesh_bus.delivery.bus import Bus
from mesh_bus.errors import MeshError
from mesh_bus.git.repo import find_repo
from mesh_bus.journal.totals import Commit
from mesh_bus.memos.memo import parse
from mesh_bus.nodes import lessons
from mesh_bus.sessions.secrets import scrub
from mesh_bus.sessions.workplace import open_change


def write_lessons(bus: Bus) -> None:
    """Write the lessons that are due. One waits while its own memo is owed a commit."""
    for memo, (name, sha) in list(bus.totals.lessons.items()):
        if memo not in bus.totals.commits and not bus.trouble(name):
            try:
                _write(bus, memo, name, sha)
            except (OSError, MeshError) as error:
                bus.store.record("lesson_failed", memo, name, problem=f"{lessons.FILE} could not be written: {error}")


def _write(bus: Bus, memo: str, name: str, sha: str) -> None:
    node = bus.config.registry.nodes[name]
    owed = [due["files"].get(lessons.FILE) for owner, due, _ in bus.totals.commits.values() if owner == name]
    change = open_change(bus.config, node, bus.home.change(memo))
    repo = find_repo(node.path, change.hidden)
    ours = fingerprint(change, lessons.FILE) in owed or (repo and is_committed(change, repo, lessons.FILE))
    text = scrub(bus.config.mesh, lessons.lesson_in(parse(bus.store.copy(sha))))
    lessons.add(node.path, text, day=bus.store.now()[:10], memo=memo)
    files = {lessons.FILE: fingerprint(change, lessons.FILE)}
    commit = Commit(files=files, memo_paths=[], message=f"Record a lesson\n\nMesh-Bus-Memo: {memo}\n")
    bus.store.record("lesson_recorded", memo, name, **({"commit": commit} if ours else {}))
