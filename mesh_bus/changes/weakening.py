"""Whether a change weakens what judges it: the things that the node's checks run, or its tests."""

import json
import posixpath
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from mesh_bus.changes.change import Change
from mesh_bus.changes.ignoring import sort_out
from mesh_bus.changes.versions import Step, Version, has_content, name_of
from mesh_bus.text import decode, some

_MOST_SCRIPTS = 50
_SCRIPT = re.compile(
    r"(?:\b(?:(?:ba|da|z)?sh|python[\d.]*|node|ruby|perl|php|source|include)(?: -\S+)* |(?<![\w.])\./)[\"']?([\w./-]+)"
    r"|([\w./-]+\.(?:sh|bash|mk))\b"
    r"|(?:^|[;&|]) *@?([\w.-]+/[\w./-]+)",
    re.MULTILINE,
)
_RUNNERS = {
    re.compile(r"\bg?make\b"): ("Makefile", "makefile", "GNUmakefile"),
    re.compile(r"\bjust\b"): ("justfile", "Justfile", ".justfile"),
    re.compile(r"\brake\b"): ("Rakefile",),
    re.compile(r"\b(?:npm|yarn|pnpm|bun)\b"): ("package.json",),
    re.compile(r"\bcomposer\b"): ("composer.json",),
}
_TEST_CONFIG = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py|\.coveragerc|\.?ruff\.toml|\.?mypy\.ini|\.flake8|\.rspec"
    r"|(jest|vitest|playwright|cypress|karma|ava|eslint)\.conf(ig)?\.\w+|\.(mocharc|eslintrc).*|\.eslintignore"
    r"|phpunit\.xml(\.dist)?|phpstan\.neon(\.dist)?|sitecustomize\.py"
)
_JSON_KEYS = ("scripts", "jest", "mocha", "ava", "eslintConfig")
_TOML_TOOLS = ("pytest", "tox", "coverage", "ruff", "mypy")
_CFG_SECTION = re.compile(r"^\[(?:tool:pytest|flake8|mypy|coverage|tox)[^\n]*\n(?:(?!\[).*\n?)*", re.MULTILINE)

_TEST_FILE = re.compile(
    r"(?:^|/)(?:tests?|__tests__|specs?)/.*\.(?:py|[cm]?[jt]sx?|rb|php|go|rs|java|kt|cs|sh|bats)$"
    r"|(?:^|/)test(?:s|[_-][^/]*)?\.(?:py|[cm]?[jt]s|sh)$|[._](?:test|spec)\.\w+$|Tests?\.(?:php|java|kt|cs)$"
)
_TEST = re.compile(
    r"^[ \t]*(?:(?:async )?def (test\w*)|func (Test\w+)|(?:public )?(?:function|void|fun) (test\w*)"
    r"|#\[(?:\w+::)?test\]\s*(?:#\[.*\]\s*)*(?:async )?fn (\w+)"
    r"|(?:x?it|x?test|@test)(?:\.\w+)?[( ]\s*[\"'`](.*?)[\"'`])",
    re.MULTILINE,
)
_SKIP = re.compile(
    r"\bmark\.(?:skip|xfail)|\bpytest\.(?:skip|xfail)\(|@(?:unittest\.)?(?:skip|expectedFailure)|\b[sS]kipTest\b"
    r"|\b(?:it|test|describe|context|t)\.(?:skip|only|todo|Skip\w*)\b|\bx(?:it|test|describe)\b|\bskip: *(?:true|[\"'])"
    r"|#\[ignore|@Disabled|@Ignore|markTest(?:Skipped|Incomplete)|^[ \t]*(?:skip|pending)\b(?! *=)",
    re.MULTILINE,
)


def findings(change: Change, checks: Sequence[Sequence[str]]) -> list[str]:
    """Each is a sentence without its full stop."""
    steps = [step for step in sort_out(change).work if has_content(step.before) or has_content(step.after)]
    found = []
    if checks and (paths := _run_by_checks(change, checks, steps)):
        found.append(f"It changes what the checks run: {some(paths)}")
    tests = [step for step in steps if _TEST_FILE.search(step.path)]
    if gone := _lost_tests(change, tests):
        found.append(f"It deletes, moves or renames tests: {some(gone)}")
    if skipping := [step.path for step in tests if step.before and _adds_skips(change, step)]:
        found.append(f"It skips tests in {some(skipping)}")
    return found


def _text(change: Change, version: Version | None) -> str:
    return decode(change.contents.text(version) or b"") or ""


def _run_by_checks(change: Change, checks: Sequence[Sequence[str]], steps: Sequence[Step]) -> list[str]:
    scripts = _scripts(change, "\n".join(map(" ".join, checks)))
    return [step.path for step in steps if _changes_how_checks_run(change, step, scripts)]


def _changes_how_checks_run(change: Change, step: Step, scripts: set[str]) -> bool:
    name = name_of(step.path)
    if name in ("package.json", "composer.json", "pyproject.toml", "setup.cfg"):  # much in these is not about checks
        return _settings(name, _text(change, step.before)) != _settings(name, _text(change, step.after))
    return step.path in scripts or bool(_TEST_CONFIG.fullmatch(name))


def _scripts(change: Change, commands: str) -> set[str]:
    """The node's files that these commands run, and that those run in turn, as the operator has them."""
    node, found, ahead = change.node(), set[str](), [commands]
    while ahead and len(found) < _MOST_SCRIPTS:
        for path in set(_named_in(ahead.pop())) - found:
            found.add(path)
            if (
                path.startswith(("/", ".."))
                or change.is_closed(path)
                or (_TEST_FILE.search(path) and path.endswith(".py"))
            ):
                continue
            text = _text(change, node.version(path))
            ahead.append(str(_settings(path, text)) if path.endswith(".json") else text)
    return found


def _named_in(commands: str) -> Iterator[str]:
    yield from (posixpath.normpath("".join(groups)) for groups in _SCRIPT.findall(commands))
    for runner, files in _RUNNERS.items():
        if runner.search(commands):
            yield from files


def _settings(name: str, text: str) -> object:
    """The part of a project's manifest that says how its checks run. All of it, if it cannot be read."""
    if name == "setup.cfg":
        return _CFG_SECTION.findall(text)
    with suppress(ValueError, AttributeError):
        if name == "pyproject.toml":
            tools = tomllib.loads(text).get("tool", {})
            return [tools.get(tool) for tool in _TOML_TOOLS]
        manifest = json.loads(text or "{}")
        return [manifest.get(key) for key in _JSON_KEYS]
    return text


def _lost_tests(change: Change, tests: Sequence[Step]) -> list[str]:
    """The tests that leave their files, since a runner may not look where they go. A file, if none can be made out."""
    lost: list[str] = []
    for path, old, new in tests:
        if names := _test_names(change, old):
            lost += Counter(names) - Counter(_test_names(change, new))
        elif not has_content(new) and _text(change, old).strip():
            lost.append(path)
    return lost


def _test_names(change: Change, version: Version | None) -> list[str]:
    return ["".join(groups) for groups in _TEST.findall(_text(change, version))]


def _adds_skips(change: Change, step: Step) -> bool:
    return len(_SKIP.findall(_text(change, step.after))) > len(_SKIP.findall(_text(change, step.before)))
