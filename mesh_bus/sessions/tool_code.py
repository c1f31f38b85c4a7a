"""Which command a tool is on this host, and that no session can have written it."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mesh_bus.config.load import Config
from mesh_bus.config.tools import Implementation, Tool
from mesh_bus.errors import Refused
from mesh_bus.sandbox.nofollow import link_target
from mesh_bus.sandbox.protected import MOST_LINKS
from mesh_bus.text import one_line


def search_path(config: Config) -> str:
    """The daemon's PATH, less the folders that a session could put a program in."""
    folders = os.get_exec_path()
    return os.pathsep.join(each for each in folders if os.path.isabs(each) and not _node_on_the_way(config, each))


def choose(config: Config, tool: Tool) -> Implementation:
    """The first implementation that this host has everything for, with the tool's own settings filled in."""
    path, lacks = search_path(config), []
    for implementation in tool.candidates:
        _require_outside_nodes(config, implementation.command, path)
        programs = (implementation.command[0], *implementation.requires.programs)
        lacking = [f"the program {one_line(name)}" for name in programs if not _program(config, name, path)]
        lacking += [f"the variable {name}" for name in implementation.requires.variables if not os.environ.get(name)]
        if not lacking:
            return implementation
        lacks.append(" and ".join(dict.fromkeys(lacking)))
    raise Refused(f"it needs {', or else '.join(lacks)}, which the daemon cannot find or run")


def _program(config: Config, name: str, path: str) -> str | None:
    name = os.path.expanduser(name)
    return shutil.which(str(config.home.root / name) if "/" in name else name, path=path)


def _require_outside_nodes(config: Config, command: tuple[str, ...], path: str) -> None:
    program = str(_program(config, command[0], path) or command[0])
    for word in (program, *(word for text in (*command[1:], _first_line(program)) for word in _words(text))):
        if node := _node_on_the_way(config, word):
            raise Refused(
                f"{one_line(word)} lies in the node {node}, where a session could change it; "
                "keep a tool's code in the home, and let it find its node by $MESH_BUS_NODE_PATH"
            )


def _first_line(program: str) -> str:
    """A script's `#!` line, which may name an interpreter in a node's virtual environment."""
    with suppress(OSError, ValueError):
        if os.path.isfile(program):
            with open(program, "rb") as file:
                return os.fsdecode(file.readline(500)) if file.read(2) == b"#!" else ""
    return ""


def _words(argument: str) -> Iterator[str]:
    """All in an argument that might be a path: `--config=PATH`, `-IPATH`, and the words of `sh -c`."""
    words = [argument]
    with suppress(ValueError):
        words += shlex.split(argument)
    for word in words:
        yield from (word, re.sub(r"^-\w", "", word), *re.split(r"[\s=:;,&|<>()'\"]+", word))


def _node_on_the_way(config: Config, path: str) -> str | None:
    """The node in which a path ends, or has one of its links."""
    home, nodes = config.home.root, {node.path: node.name for node in config.registry.nodes.values()}

    def owner(place: Path) -> str | None:
        # The innermost decides: a home inside a node is hidden from that node's sessions.
        return next((nodes.get(each) for each in (place, *place.parents) if each in nodes or each == home), None)

    here, links = home, 0
    ahead = list(reversed(Path(os.path.expanduser(path.replace("$HOME/", "~/"))).parts))
    while ahead and links <= MOST_LINKS:
        name = ahead.pop()
        if name == ".." and here not in nodes and owner(here):  # a session could turn that folder into a link
            break
        here = here.parent if name == ".." else here / name
        if (target := link_target(here)) is not None:
            if owner(here):
                break
            here, links = here.parent, links + 1
            ahead += reversed(Path(target).parts)
    return owner(here)
