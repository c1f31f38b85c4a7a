"""Which of a change's paths git ignores, and which of those are disposable: made by a tool that can make them again."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from mesh_bus.changes.change import Change
from mesh_bus.changes.versions import Step, Version, content_of, folders_of, is_folder, name_of
from mesh_bus.git import state
from mesh_bus.git.repo import Repo

DISPOSABLE = frozenset(
    {"node_modules", "bower_components", ".pnpm-store", ".next", ".nuxt", ".svelte-kit", ".astro", ".turbo", ".vite"}
    | {".parcel-cache", ".nyc_output", ".eslintcache", ".sass-cache", ".gradle", ".terraform", ".DS_Store"}
    | {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".coverage"}
    | {"htmlcov", ".ipynb_checkpoints", ".phpunit.result.cache", "coverage.xml", "lcov.info"}
)
_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
_COVERAGE_REPORTS = ("lcov.info", "coverage-final.json", "clover.xml", "cobertura-coverage.xml", ".resultset.json")
_PACKAGES = re.compile(r"(?:^|.*?/)node_modules(?=/(?!\.cache|\.vite))|.*?(?=/lib/python[^/]*/site-packages/)")
_SUFFIXES = (".pyc", ".egg-info", ".tsbuildinfo")
_BYTECODE = "__pycache__"  # Python writes it unasked, so it counts as ignored where a .gitignore forgets it
_RULES = ".gitignore"


def has_disposable_name(path: str) -> bool:
    return any(name in DISPOSABLE or name.endswith(_SUFFIXES) for name in path.split("/"))


def markers_for(folder: str) -> tuple[str, ...]:
    """The files that make a folder disposable."""
    return (*_MARKERS, *_COVERAGE_REPORTS) if name_of(folder) == "coverage" else _MARKERS


def is_marker(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return bool(folder) and name in markers_for(folder)


def installed_in(paths: Iterable[str]) -> Counter[str]:
    """How many of these disposable files belong to packages, by their node_modules or virtual environment."""
    own = (path for path in paths if _BYTECODE not in path and not name_of(path).startswith("."))
    return Counter(found[0] for path in own if (found := _PACKAGES.match(path)))


@dataclass(frozen=True)
class Sorted:
    """A change's steps, sorted out."""

    steps: Sequence[Step]
    ignored: frozenset[str]
    disposable: frozenset[str]

    @cached_property
    def work(self) -> list[Step]:
        """The steps that a person would call the work."""
        return [step for step in self.steps if step.path not in self.disposable]


def sort_out(change: Change) -> Sorted:
    """In a node without git nothing is ignored, and a name or a marker is enough to be disposable."""
    steps, repo = change.steps(), change.repo
    known: Sorted | None = change.cache.get("sorted")
    if known is None or known.steps != steps:
        known = change.cache["sorted"] = sort_steps(change, repo, steps, has_git=change.facts.prefix is not None)
    return known


def sort_steps(change: Change, repo: Repo | None, steps: Sequence[Step], *, has_git: bool) -> Sorted:
    ignored = ignored_paths(change, repo, steps) if repo else set()
    candidates = [step.path for step in steps if step.path in ignored or not has_git]
    return Sorted(steps, frozenset(ignored), frozenset(disposable(change, candidates)))


def disposable(change: Change, paths: Collection[str]) -> set[str]:
    node, written = change.node(), change.written()

    @cache
    def is_marked(folder: str) -> bool:
        # A session cannot make the operator's folder disposable by putting a marker in it.
        tree = node if node.status(folder) else written
        here = any(tree.status(f"{folder}/{marker}") for marker in markers_for(folder))
        return here or ("/" in folder and is_marked(folder.rpartition("/")[0]))

    def is_in_marked(path: str) -> bool:
        return ("/" in path and is_marked(path.rpartition("/")[0])) or is_marked(path)

    return {path for path in paths if has_disposable_name(path) or is_in_marked(path)}


def ignored_paths(change: Change, repo: Repo, steps: Sequence[Step]) -> set[str]:
    """By the rules as the change leaves them. A file of the node that is ignored now stays so."""
    tracked = state.index(repo).entries([step.path for step in steps])
    names = {step.path + "/" * is_folder(step.after or step.before): step for step in steps if step.path not in tracked}
    new_rules = {step.path: content_of(step.after) for step in steps if name_of(step.path) == _RULES}
    found = state.ignored(repo, names, _rules(change, names, new_rules))
    if new_rules:
        existing = [name for name, step in names.items() if step.before]
        found |= state.ignored(repo, existing, _rules(change, existing, {}))
    return {step.path for name, step in names.items() if name in found or _BYTECODE in step.path.split("/")}


def _rules(change: Change, paths: Collection[str], new: Mapping[str, Version | None]) -> dict[str, bytes]:
    node = change.node()
    files = {_RULES, *(f"{folder}/{_RULES}" for path in paths for folder in folders_of(path))}
    texts = {file: change.contents.text(new[file] if file in new else node.version(file)) for file in files}
    return {file: text for file, text in texts.items() if text}
