"""A node's git around a session: the pull, the commit and the push. Git runs outside the journal's lock."""

from mesh_bus.bus.bus import Bus
from mesh_bus.config.registry import Node
from mesh_bus.errors import GitError
from mesh_bus.git import remote
from mesh_bus.nodes.commit import commit_work
from mesh_bus.sessions.secrets import scrub
from mesh_bus.sessions.workplace import hidden_from


def _usable(bus: Bus, name: str) -> Node:
    if not (node := bus.config.registry.nodes.get(name)) or not node.path.is_dir():
        raise GitError(f"The folder of {name} cannot be used now.")
    return node


def _record(bus: Bus, event: str, memo: str | None, name: str, **facts: object) -> None:
    with bus.transaction():
        bus.store.record(event, memo, name, **facts)


def commit(bus: Bus, name: str) -> None:
    """Make the commits that a node is owed, oldest first."""
    with bus.store.lock:
        owed = [(memo, due, problem) for memo, (node, due, problem) in bus.totals.commits.items() if node == name]
    for memo, due, last_problem in owed:
        try:
            node = _usable(bus, name)
            if memo in bus.totals.stuck:
                raise GitError("The memo has not reached the archive yet.")
            # A newer memo may have taken its name in the inbox.
            paths = [path for path in due["memo_paths"] if "/incoming/" not in path or not (node.path / path).exists()]
            hidden = hidden_from(bus.config, node)
            made, left_out = commit_work(node.path, due["files"], paths, due["message"], hidden=hidden)
        except (GitError, OSError) as error:
            if str(error) != last_problem:
                _record(bus, "commit_delayed", memo, name, problem=str(error))
            return
        to_push = bool(made and bus.config.policy(name).push)
        _record(bus, "committed", memo, name, revision=made, left_out=left_out, to_push=to_push)


def pull(bus: Bus, name: str) -> None:
    if bus.config.policy(name).push:
        try:
            remote.pull((node := _usable(bus, name)).path, hidden_from(bus.config, node))
        except GitError as error:
            _record(bus, "pull_failed", None, name, problem=scrub(bus.config.mesh, f"{name} was not pulled: {error}"))


def push(bus: Bus, name: str) -> None:
    if bus.config.policy(name).push:
        own = frozenset(bus.totals.unpushed.get(name, ()))
        try:
            pushed = remote.push((node := _usable(bus, name)).path, hidden_from(bus.config, node), own.__contains__)
        except GitError as error:
            _record(bus, "push_failed", None, name, problem=scrub(bus.config.mesh, f"{name} was not pushed: {error}"))
        else:
            _record(bus, "pushed", None, name, revision=pushed)
