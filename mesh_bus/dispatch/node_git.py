"""A node's git around a session: the pull, the commit and the push. Git runs outside the journal's lock."""

import threading
from functools import partial

from mesh_bus.changes import in_place
from mesh_bus.changes.applying import Applying
from mesh_bus.changes.committing import Committed, OtherBranch, commit_landing
from mesh_bus.changes.plan import Landing, remark
from mesh_bus.changes.reverting import revert_uncommitted
from mesh_bus.config.registry import Node
from mesh_bus.delivery.bus import Bus
from mesh_bus.errors import GitError, MeshError
from mesh_bus.git import remote
from mesh_bus.git.repo import find_repo
from mesh_bus.journal import events
from mesh_bus.journal.values import Commit
from mesh_bus.nodes.leaks import is_secret_file
from mesh_bus.sessions import checks
from mesh_bus.sessions.secrets import scrub
from mesh_bus.sessions.workplace import hidden_from, open_change


def usable(bus: Bus, name: str) -> Node:
    if not (node := bus.config.registry.nodes.get(name)) or not node.path.is_dir():
        raise GitError(f"The folder of {name} cannot be used now.")
    return node


def _record(bus: Bus, event: events.Event, node: str, memo: str | None = None) -> None:
    with bus.transaction():
        bus.store.record(event, memo, node)


def commit(bus: Bus, name: str) -> None:
    """Make the commits that a node is owed, oldest first."""
    with bus.transaction():
        owed = [(memo, due, problem) for memo, (node, due, problem) in bus.totals.commits.items() if node == name]
    for memo, due, last_problem in owed:
        try:
            if memo in bus.totals.stuck:
                raise GitError("The memo has not reached the archive yet.")
            made, said = _commit(bus, usable(bus, name), memo, due)
        except (GitError, OSError) as error:
            if str(error) != last_problem:
                _record(bus, events.CommitDelayed(problem=str(error)), name, memo)
            if isinstance(error, OtherBranch):
                continue
            return
        with bus.transaction():
            record = bus.ledger.get(memo)
            committed = events.Committed(revision=made, to_push=bool(made and bus.config.policy(name).push))
            if said and record.state == "done" and said != record.reason:
                committed.reason = said
            bus.store.record(committed, memo, name)


def _commit(bus: Bus, node: Node, memo: str, due: Commit) -> tuple[str | None, str]:
    """Returns the commit, if one was made, and the memo's reason, if it is that of a landing."""
    change = open_change(bus.config, node, bus.home.change(memo))
    # A newer memo may have taken its name in the inbox.
    paths = [
        path for path in due["memo_paths"] if not (path.startswith("memos/incoming/") and (node.path / path).exists())
    ]
    paths += (path for path in in_place.untouched(change, due["files"]) if not is_secret_file(path))
    if "landing" not in due:
        repo = find_repo(node.path, change.hidden)
        return commit_landing(change, Landing(0, repo.prefix if repo else None, ""), paths, due["message"]).revision, ""
    if landing := Landing.load(change.folder, due["landing"]):
        Applying(change, landing).tidy()
        if not landing.undoes:
            change.clear()
        committed = commit_landing(change, landing, paths, due["message"])
    else:
        landing, committed = Landing(0, None, ""), Committed(why_not="its record was lost with the home's .run/")
    return committed.revision, f"{due['said']}{remark(landing, committed.why_not)}."


def pull(bus: Bus, name: str) -> None:
    if not bus.config.policy(name).push:
        return
    try:
        node = usable(bus, name)
        remote.pull(node.path, hidden_from(bus.config, node))
    except GitError as error:
        _record(bus, events.PullFailed(problem=scrub(bus.config.mesh, f"{name} was not pulled: {error}")), name)


def push(bus: Bus, name: str, stop: threading.Event) -> None:
    """If the bus has made a commit since it last tried."""
    if name not in bus.totals.to_push or not bus.config.policy(name).push:
        return
    own = frozenset(bus.totals.unpushed.get(name, ()))
    try:
        node = usable(bus, name)
        pushed = remote.push(node.path, hidden_from(bus.config, node), own.__contains__, partial(_vet, bus, node, stop))
    except (MeshError, OSError) as error:
        if not stop.is_set():
            _record(bus, events.PushFailed(problem=scrub(bus.config.mesh, f"{name} was not pushed: {error}")), name)
    else:
        _record(bus, events.Pushed(revision=pushed), name)


def _vet(bus: Bus, node: Node, stop: threading.Event, revision: str) -> None:
    """Run the checks on the commit itself: ignored files are there, and uncommitted work is not."""
    if not bus.config.policy(node.name).checks:
        return
    with checks.no_change(bus.config, node) as change:
        before = revert_uncommitted(change, revision)
        failure = checks.failed_check(bus.config, node, change, bus.home.checks_marker(node.name), stop)
        if failure:
            raise GitError(f"On the commit {revision[:10]} without your uncommitted work, {failure.what}.")
        if not revert_uncommitted(change, revision) <= before:
            raise GitError("Its files changed while the checks ran on the commit. It goes with the next one.")
