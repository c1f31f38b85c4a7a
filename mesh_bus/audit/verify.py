"""Checking the audit against its own chain and against git's history."""

from typing import NamedTuple

from mesh_bus import disk
from mesh_bus.audit import history, journal
from mesh_bus.audit.journal import START, Position
from mesh_bus.audit.store import Store, copies_in
from mesh_bus.config.home import Home
from mesh_bus.errors import Damaged
from mesh_bus.git.run import git


class Verified(NamedTuple):
    lines: int
    copies: int
    commits: int
    uncommitted: int


def verify(home: Home) -> Verified:
    """Check every line, every copy of a memo and every commit. Raises Damaged at the first fault."""
    commits = history.positions(home)
    end, shas = START, set[str]()
    for events, end in journal.transactions(home.audit):  # noqa: B007
        shas.update(sha for event in events for sha in copies_in(event))
    for commit, position in reversed(commits):
        _compare(home, commit, position, end)
    store = Store(home, whole=False)
    for sha in shas:
        store.copy(sha)
    store.close()
    return Verified(end.seq, len(shas), len(commits), end.seq - (commits[0][1].seq if commits else 0))


def check_at_start(home: Home) -> None:
    """Mend a torn end, and raise Damaged for anything else, before the daemon adds a line."""
    home.audit.mkdir(exist_ok=True)
    with disk.locked(home.audit):
        end = START
        for _, end in journal.lines(home.audit):  # noqa: B007
            pass
        for commit, position in history.positions(home, most=1):
            if not _restore_torn(home, commit, position):
                _compare(home, commit, position, end)


def _committed(home: Home, commit: str, position: Position) -> bytes:
    """The segment that a position is in, as a commit has it."""
    full = f"audit/{journal.segment_name(position.segment)}"
    name = full if git(home.root, "ls-tree", commit, full) else f"audit/{journal.CURRENT}"
    return git(home.root, "cat-file", "blob", f"{commit}:{name}")[: position.offset]


def _restore_torn(home: Home, commit: str, position: Position) -> bool:
    current = home.audit / journal.CURRENT
    if journal.holds(home.audit, position) or not current.exists():
        return False
    data, whole = current.read_bytes(), _committed(home, commit, position)
    if not data or data.endswith(b"\n") or not whole.startswith(data):
        return False
    disk.replace(current, whole)
    return True


def _compare(home: Home, commit: str, position: Position, end: Position) -> None:
    if journal.holds(home.audit, position):
        return
    full = home.audit / journal.segment_name(position.segment)
    file = full if full.exists() else home.audit / journal.CURRENT
    now = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    then = _committed(home, commit, position).split(b"\n")[:-1]
    same = next((n for n, (a, b) in enumerate(zip(now, then, strict=False)) if a != b), min(len(now), len(then)))
    seq = position.segment + same
    what = "was removed" if seq > end.seq else "was rewritten"
    raise Damaged(f"{file}:{same + 1}: line {seq} of the journal {what}: commit {commit} has it otherwise.")
