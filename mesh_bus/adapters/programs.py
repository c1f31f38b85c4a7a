"""The files that a program installed anywhere needs inside the sandbox, and as little around them as will do."""

import os
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from mesh_bus.sandbox import spawn

_PACKAGE = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Program:
    argv: list[str]
    needs: list[Path]


def locate(name: str, home: Path) -> str | None:
    """A bare name is looked up on PATH. A path may start with ~, or be relative to the home."""
    return shutil.which(str(home / os.path.expanduser(name)) if "/" in name else name)


def installed(path: str) -> Program:
    real = Path(os.path.realpath(path))
    # npm keeps a package's dependencies inside it or beside it. A native program may have helpers named after it.
    modules = [folder for folder in real.parents if folder.name == "node_modules"]
    needs = modules[-1:] or [file for file in real.parent.iterdir() if file.name.startswith(real.name)]
    with real.open("rb") as file:
        first = file.readline(200)
    if first.startswith(b"#!") and b"node" in first and (found := shutil.which("node")):
        node = Path(os.path.realpath(found))
        libraries = (node.parent.parent / "lib").glob("libnode.*")  # conda's and Homebrew's are linked dynamically
        return Program([str(node), str(real)], [*needs, node, *{file.parent for file in libraries}])
    return Program([str(real)], needs)


@cache
def _leave_bytecode() -> None:
    """uv installs none, and the sandbox can write none, so each session would spend seconds compiling the MCP SDK."""
    spec = find_spec("mcp")
    if spec and spec.cached and not os.path.exists(spec.cached):
        spawn.start([sys.executable, "-P", "-c", "import mesh_bus.mcp.relay"], stdin=spawn.DEVNULL).wait()


def relay(socket: str) -> Program:
    """`mesh-bus mcp` for a session: this Python, its libraries and this package, without the folders around them."""
    _leave_bytecode()
    python = Path(os.path.realpath(sys.executable))
    sites = [os.path.realpath(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    start = "import sys; sys.path += sys.argv[2:]; from mesh_bus.mcp.relay import serve; serve(sys.argv[1])"
    libraries = {Path(sys.base_prefix, name).resolve() for name in ("lib", sys.platlibdir)}
    return Program(
        [str(python), "-I", "-S", "-B", "-c", start, socket, *sites, str(_PACKAGE.parent)],
        [python, *libraries, *map(Path, sites), _PACKAGE],
    )
