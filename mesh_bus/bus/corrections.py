"""Corrections: the operator's words become a lesson in the node, which every later prompt holds."""

from mesh_bus.audit.totals import Commit
from mesh_bus.bus.bus import Bus
from mesh_bus.errors import MeshError
from mesh_bus.memos.memo import parse
from mesh_bus.nodes import lessons
from mesh_bus.nodes.tree import fingerprint
from mesh_bus.sessions.secrets import scrub
from mesh_bus.sessions.workplace import hidden_from


def write_lessons(bus: Bus) -> None:
    """Write the lessons that are due. One waits while its node has a session, which would be blamed for the file."""
    busy = {session["node"] for session in bus.totals.running.values()}
    for memo, (name, sha) in list(bus.totals.lessons.items()):
        if name not in busy and not bus.trouble(name):
            try:
                _write(bus, memo, name, sha)
            except (OSError, MeshError) as error:
                bus.store.record("lesson_failed", memo, name, problem=f"{lessons.FILE} could not be written: {error}")


def _write(bus: Bus, memo: str, name: str, sha: str) -> None:
    node = bus.config.registry.nodes[name]
    owed = [due["files"].get(lessons.FILE) for owner, due, _ in bus.totals.commits.values() if owner == name]
    ours = fingerprint(node.path, lessons.FILE) in owed or lessons.is_clean(node.path, hidden_from(bus.config, node))
    text = scrub(bus.config.mesh, lessons.lesson_in(parse(bus.store.copy(sha))))
    lessons.add(node.path, text, day=bus.store.now()[:10], memo=memo)
    files = {lessons.FILE: fingerprint(node.path, lessons.FILE)}
    commit = Commit(files=files, memo_paths=[], message=f"Record a lesson\n\nMesh-Bus-Memo: {memo}\n")
    bus.store.record("lesson_recorded", memo, name, **({"commit": commit} if ours else {}))
