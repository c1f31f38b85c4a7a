"""How a node's repo stands, as far as a session or a landing has to know. Git is asked before a transaction."""

from typing import NamedTuple

from mesh_bus.delivery.bus import Bus
from mesh_bus.errors import GitError
from mesh_bus.git import state
from mesh_bus.git.repo import enclosing
from mesh_bus.sessions.workplace import hidden_from


class NodeRepo(NamedTuple):
    unfit: str = ""  # why no session may start and nothing may land, such as a merge that is under way
    prefix: str | None = None  # from the top of the repo to the node. None: there is no repo
    branch: str = ""

    @classmethod
    def failed(cls, error: GitError) -> "NodeRepo":
        return cls(f"{str(error).rstrip('.')}.")


def ask_git(bus: Bus, name: str) -> NodeRepo:
    """Raises GitError. No process starts while the repo's index and HEAD are unchanged."""
    config = bus.config
    node = config.registry.nodes.get(name)
    repo = enclosing(node.path) if node else None
    if not node or not repo or (repo.prefix and repo.top in hidden_from(config, node)):
        return NodeRepo()
    return NodeRepo(state.unfinished(repo), repo.prefix, state.branch(repo))


def of_node(bus: Bus, name: str) -> NodeRepo:
    """For a thread that can wait for git however long it takes."""
    try:
        return ask_git(bus, name)
    except GitError as error:
        return NodeRepo.failed(error)
