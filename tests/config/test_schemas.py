"""The JSON Schemas agree with the loader."""

import json
import re
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from mesh_bus.config.json_schemas import schema_of
from mesh_bus.config.load import parse_mesh, parse_routes
from mesh_bus.config.registry import parse_registry
from mesh_bus.errors import ConfigError

REPO = Path(__file__).parents[2]
LOADERS = {"mesh": parse_mesh, "registry": parse_registry, "routes": parse_routes}
SHIPPED = {
    "mesh": ["config/mesh.yaml", "adapters/agents/*.yaml"],
    "registry": ["config/registry.yaml"],
    "routes": ["routing/**/*.yaml"],
}
GOOD = [
    ("mesh", ""),
    ("mesh", "{agents: [], limits: , nodes: {web: }, schedules: , notify: 'ntfy://t', sync: {remote: origin}}"),
    ("mesh", "{agents: {a: {model: m}}, nodes: {web: {agent: a, shell: yes, env: CI, checks: [[sleep, 1]]}}}"),
    ("mesh", "{agents: {a: {cli: codex}, b: {command: [x, --y]}}, nodes: {web: {agent: [a, b]}, w: {agent: none}}}"),
    ("mesh", "{limits: {tokens_per_session: '2000', usd_per_month: 0.5}, organizations: {harbor: {limits: }}}"),
    ("mesh", "types: {t: {parameters: {type: object, required: [s], properties: {s: {type: string}}}, run: [x]}}"),
    ("mesh", "{tools: {d: {description: D, tier: confirm, run: [tools/d]}}, types: {t: {tool: d, parameters: }}}"),
    ("mesh", "schedules: [{name: w, cron: '0 9 * * 1', to: web, subject: Review, actions: [Review]}]"),
    ("registry", "[{name: 34, path: ~/w, tags: web, registered: 2026-11-03, organization: }]"),
    ("registry", "{version: 2, projects: {web: ~/w, books: {path: ~/b, aliases: [b]}}}"),
    ("routes", "rules: [{name: r, match: {from: 'org:h', subject: [a, b]}, to: web, action: hold}]"),
]
BAD = [
    ("mesh", "limts: {}"),
    ("mesh", "limits: {usd_per_month: -1}"),
    ("mesh", "limits: {usd_per_month: lots}"),
    ("mesh", "nodes: {web: {autonomy: always}}"),
    ("mesh", "nodes: {web: {shell: maybe}}"),
    ("mesh", "nodes: {web: {checks: make test}}"),
    ("mesh", "nodes: {web: {checks: [make, test]}}"),
    ("mesh", "agents: {a: {command: x}}"),
    ("registry", "[{name: web}]"),
    ("registry", "projcets: []"),
    ("routes", "rules: [{name: r, match: {sender: web}}]"),
    ("routes", "rules: [{name: r, match: {to: []}}]"),
    ("routes", "rules: [{match: {}}]"),
]


@cache
def validator(name):
    Draft202012Validator.check_schema(schema := json.loads(schema_of(name)))
    return Draft202012Validator(schema)


def verdicts(name, text):
    """That of an editor, which reads YAML 1.2, and that of the loader."""
    try:
        loads = not getattr(LOADERS[name](Path(name), text.encode()), "problems", ())
    except ConfigError:
        loads = False
    return validator(name).is_valid(YAML(typ="safe", pure=True).load(text)), loads


@pytest.mark.parametrize(("name", "text"), GOOD + BAD)
def test_the_schema_and_the_loader_agree(name, text):
    assert verdicts(name, text) == ((name, text) in GOOD,) * 2


def test_every_shipped_file_and_every_example_that_loads_is_valid():
    for name, patterns in SHIPPED.items():
        for file in (file for pattern in patterns for file in REPO.glob(pattern)):
            assert verdicts(name, file.read_text()) == (True, True), file
    for page in REPO.glob("docs/*.md"):
        for example in re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text()):
            assert (False, True) not in [verdicts(name, example) for name in LOADERS], example


def test_the_starter_files_name_the_schemas_that_are_written(mesh):
    written = mesh.json("schema", "--write")["written"]
    for name in ("mesh", "registry"):
        named = (REPO / f"config/{name}.yaml").read_text().splitlines()[0].partition("$schema=")[2]
        assert named in written
        assert (mesh.home / named).read_text() == schema_of(name)
    assert mesh.cli("schema", "routes") == schema_of("routes")
