"""Making a home, and registering projects in it."""

from collections.abc import Sequence
from pathlib import Path

from mesh_bus.audit import history
from mesh_bus.bus.triggers import operation
from mesh_bus.config.defaults import default
from mesh_bus.config.edit import add_node, set_policy
from mesh_bus.config.home import Home
from mesh_bus.config.load import load
from mesh_bus.errors import MeshError

_STARTERS = (("config", "mesh.yaml"), ("config", "registry.yaml"), ("routing", "routes.yaml"))


def init(home: Home) -> list[str]:
    """Make whatever a home lacks, overwriting nothing. Returns the files that were written."""
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it will hold every client's memos
    starters = {name: default(folder, name).read_bytes() for folder, name in _STARTERS} | {".gitignore": b".run/\n"}
    written = [name for name in starters if not (home.root / name).exists()]
    for name in written:
        (home.root / name).write_bytes(starters[name])
    for folder in ("memos/incoming", "questions/open", "questions/answered", "audit"):
        (home.root / folder).mkdir(parents=True, exist_ok=True)
    (home.audit / "journal.jsonl").touch()
    history.commit(home, also=written)
    return written


def add(
    home: Home,
    path: Path,
    *,
    name: str | None = None,
    organization: str | None = None,
    description: str = "",
    tags: Sequence[str] = (),
    agent: Sequence[str] = (),
    auto: bool = False,
) -> tuple[str, int]:
    """Register a project. Returns its name, and how many memos were already in it."""
    folder, config = path.expanduser().resolve(), load(home)
    name = name or folder.name
    if config.broken:
        raise MeshError("\n".join(config.broken))
    if not folder.is_dir():
        raise MeshError(f"{folder} is not a folder. Give the path of an existing project.")
    if folder == home.root:
        raise MeshError(f"{folder} is the bus's own home, which cannot be a node.")
    if unknown := [each for each in agent if each not in config.mesh.agents]:
        raise MeshError(f"{home.mesh} has no agent {unknown[0]!r}. Add it under `agents:` first.")
    add_node(config.registry.file, name, folder, organization, description, tags)
    if agent or auto:
        set_policy(
            home.mesh, name, **({"agent": list(agent)} if agent else {}), **({"autonomy": "auto"} if auto else {})
        )
    with operation(home) as bus:
        known = bus.totals.nodes.get(name)
        return name, len(known["backlog"]) if known else 0
