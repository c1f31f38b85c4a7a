from pathlib import Path

import pytest

from mesh_bus.config.defaults import default
from mesh_bus.config.edit import add_node, set_policy
from mesh_bus.config.home import Home
from mesh_bus.config.load import Config, Scope, load, parse_routes
from mesh_bus.config.mesh import Mesh
from mesh_bus.errors import MeshError

REGISTRY = "- {name: Shop, path: shop, organization: Garden}\n- {name: ops, path: ops, organization: garden}\n"
HOLD = "rules: [{name: wait, action: hold}]\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))


@pytest.fixture
def root(tmp_path: Path) -> Path:
    (tmp_path / "mesh.yaml").write_text("")
    return tmp_path.resolve()


def loaded(root: Path, remember: bool = False, **files: str) -> Config:
    for name, text in files.items():
        (root / f"{name}.yaml").write_text(text)
    return load(Home(root), remember=remember)


def starters() -> dict[str, str]:
    folders = {"mesh": "config", "registry": "config", "routes": "routing"}
    return {name: default(folder, f"{name}.yaml").read_text() for name, folder in folders.items()}


def test_the_starter_files_switch_nothing_on(root: Path) -> None:
    config = loaded(root, **starters())
    assert (config.problems, config.registry.nodes, config.routes.rules) == ((), {}, ())
    assert config.mesh.model_dump() == Mesh().model_dump()


def test_the_examples_in_the_starter_files_are_valid(root: Path) -> None:
    examples = {
        name: "\n".join(line[4:] for line in text.splitlines() if line.startswith("#   "))
        for name, text in starters().items()
    }
    config = loaded(root, **examples)
    assert config.broken == () and config.policy("my-site").agent and config.routes.rules
    assert config.mesh.limits.model_dump() == Mesh().limits.model_dump()


def test_every_routing_example_loads() -> None:
    examples = list(default("routing", "examples").iterdir())
    assert examples and all(parse_routes(Path(each.name), each.read_bytes()).rules for each in examples)


def test_names_stay_text_and_values_get_their_types(root: Path) -> None:
    mesh = "agents: {no: {model: m}}\nnodes:\n  034: &base {agent: no, shell: yes}\n  1.10: {<<: *base}\n  bare:\n"
    config = loaded(root, mesh=mesh)
    assert (config.policy("034").agent, config.policy("1.10").shell, config.policy("bare").agent) == (("no",), True, ())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_as_any_editor_saves_it(root: Path, encoding: str) -> None:
    (root / "registry.yaml").write_bytes("- name: café\r\n  path: a\r\n".encode(encoding))
    assert list(loaded(root).registry.nodes) == ["café"]


@pytest.mark.parametrize(
    ("file", "text", "line", "words"),
    [
        ("mesh", "nodes:\n  a:\n    limits:\n      usd_per_mnth: 1\n", 4, "did you mean `usd_per_month`"),
        ("mesh", "agents:\n  a:\n    modle: m\n", 3, "did you mean `model`"),
        ("mesh", "limits:\n  usd_per_month: 1\n  usd_per_month: 9\n", 3, "already given on line 2"),
        ("mesh", "limits:\n  usd_per_month:\n", 2, "has no value"),
        ("mesh", "limits: {usd_per_month: $5}", 1, "must be a number"),
        ("mesh", "limits: {usd_per_month: inf}", 1, "finite"),
        ("mesh", "agents: {local: {model: m}}\nnodes:\n  a:\n    agent: locl\n", 4, "did you mean `local`"),
        ("mesh", "nodes:\n  a:\n    checks: [make test]\n", 3, "[[make, test]]"),
        ("mesh", "nodes:\n  a:\n  A:\n", 3, "same name"),
        ("mesh", "nodes:\n\ta:\n", 2, "not tabs"),
        ("mesh", "nodes:\n---\nlimits:\n", 3, "second YAML document"),
        ("mesh", "# é\nnodes: \x07", 2, "control character"),
        pytest.param("mesh", BOMB, 6, "aliases expand", id="aliases"),
        pytest.param("mesh", "[" * 100_000, 1, "nested", id="nesting"),
        ("routes", "rules:\n- name: a\n  match: {form: x}\n", 3, "did you mean `from`"),
        ("routes", "rules:\n- name: a\n  match:\n    subject:\n", 4, "match.subject"),
        ("routes", "rules:\n- name: a\n  match:\n    subject: *x*\n", 4, "needs quotes"),
        ("routes", "rules:\n- name: a\n  action: drop\n", 3, "'hold'"),
        ("routes", "rules:\n- name: a\n- name: a\n", 3, "already called"),
        ("registry", "project:\n- name: a\n", 1, "did you mean `projects`"),
    ],
)
def test_a_mistake_is_reported_with_file_line_and_cause(
    root: Path, file: str, text: str, line: int, words: str
) -> None:
    config = loaded(root, **{file: text})
    [problem] = config.broken
    assert problem.startswith(f"{root / file}.yaml:{line}: ") and words in problem
    assert problem in config.problems and not config.usable


@pytest.mark.parametrize("entry", ["api_key_env: sk-SECRET", "api_key_env: gsk_SECRET0123456789abcdefg", "key: SECRET"])
def test_a_pasted_key_is_refused_and_not_repeated(root: Path, entry: str) -> None:
    [problem] = loaded(root, mesh=f"agents:\n  a:\n    model: m\n    {entry}\n").broken
    assert "SECRET" not in problem


def test_a_bad_entry_stops_no_other_node(root: Path) -> None:
    (root / "link").symlink_to("a")
    registry = """\
projects:
  good: {path: a, colour: green, organization: o}
  pathless: {tags: [x]}
  good: {path: b}
  GOOD: {path: c, organization: o}
  twin: {path: link, organization: o}
  twice: {path: d, path: e}
  ../out: {path: f}
  last: ~/nowhere
"""
    config = loaded(root, registry=registry)
    paths = {name: node.path for name, node in config.registry.nodes.items()}
    assert paths == {"good": root / "a", "last": Path.home().resolve() / "nowhere"}
    assert sorted(int(problem.split(":")[1]) for problem in config.problems) == [3, 4, 5, 6, 7, 8]
    assert config.usable and not config.broken


def test_limits_are_taken_key_by_key_and_totals_apply_in_every_scope(root: Path) -> None:
    mesh = """
limits: {turns_per_session: 9, usd_per_session: 1}
organizations: {GARDEN: {limits: {usd_per_session: 3, usd_per_month: 20}}}
nodes: {shop: {limits: {usd_per_session: 2, concurrent_sessions: 0}}}
"""
    config = loaded(root, mesh=mesh, registry=REGISTRY)
    assert [config.limits(name).usd_per_session for name in ("Shop", "ops", "other")] == [2, 3, 1]
    assert (config.limits("Shop").turns_per_session, config.problems) == (9, ())
    assert config.scopes("Shop") == [
        Scope("the mesh", None, 50, 200, 4),
        Scope("organization Garden", frozenset({"Shop", "ops"}), 20, None, None),
        Scope("node Shop", frozenset({"Shop"}), None, None, 0),
    ]


def test_a_name_that_the_registry_lacks_is_a_problem_but_not_fatal(root: Path) -> None:
    mesh, routes = "nodes: {shopp: {}}\norganizations: {gardn: {}}", "rules: [{name: r, to: opss}]"
    config = loaded(root, mesh=mesh, registry=REGISTRY, routes=routes)
    assert [problem.split("did you mean ")[1] for problem in config.problems] == ["`Shop`?", "`garden`?", "`ops`?"]
    assert config.usable


@pytest.mark.parametrize("damage", ["rules: [", "", None])
def test_the_last_good_rules_stay_in_force(root: Path, damage: str | None) -> None:
    loaded(root, remember=True, routes=HOLD)
    (root / "routes.yaml").unlink()
    if damage is not None:
        (root / "routes.yaml").write_text(damage)
    for _ in range(2):
        config = loaded(root, remember=True)
        assert config.usable and config.broken and config.routes.rules[0].name == "wait"
    emptied = loaded(root, routes="# none\n")
    assert (emptied.routes.rules, emptied.broken) == ((), ())


def test_a_remembered_registry_keeps_its_relative_paths(root: Path) -> None:
    (root / "team").mkdir()
    (root / "team/list.yaml").write_text(REGISTRY)
    loaded(root, remember=True, mesh="registry: team/list.yaml")
    (root / "team/list.yaml").write_text("[")
    assert loaded(root).registry.nodes["ops"].path == root / "team/ops"


def test_loading_writes_nothing_unless_asked(root: Path) -> None:
    assert loaded(root, routes=HOLD).usable
    assert not (root / ".run").exists()


@pytest.mark.parametrize(
    "text",
    [
        "# mine\n- name: 034   # first\n  path: 'a'\n  registered: 2027-01-02\n",
        "---\n# mine\nprojects:\n  - name: 034\n    path: a\n",
        "# mine\n---\nprojects:\n- name: 034\n  path: a\n",
        "projects:\r\n    034:  # mine\r\n        path: a\r\n",
        "# only a comment\n",
        "- name: a\n  path: a\n  tags:\n    - web\n  # aliases: [b]\n\n# the end\n",
        "-   name: a\n    path:    a\n    description: >\n        Folded,\n        # and long.\n",
        "projects:\n-\n  name: a\n  path: a\n  seen: {at: 1,   by: Null}\n  note:",
        "\ufeff- {name: é, path: a}   # mine\n",
        "- &first {name: a, path: a}\n- {<<: *first, name: b, path: b}\n",
        "- name: a\r  path: a\r",
        "",
        starters()["registry"],
    ],
)
def test_adding_a_node_keeps_every_byte_that_was_there(root: Path, text: str) -> None:
    file = root / "registry.yaml"
    file.write_bytes(text.encode())
    add_node(file, "no", "b: c", "007", "Says #1", ["web"])
    assert file.read_bytes().startswith(text.encode())
    node = loaded(root).registry.nodes["no"]
    assert (node.path, node.organization, node.description, node.tags) == (root / "b: c", "007", "Says #1", ("web",))


@pytest.mark.parametrize(
    ("text", "added"),
    [
        ("-   name: a\n    path: a\n|", "-   name: b\n    path: b\n"),
        ("projects:\n    - {name: a, path: a}\n|\n# Others\nowner:   me\n", "    - {name: b, path: b}\n"),
        ("projects:\n  a: {path: a}\n    # old: x\n|version: 1.10\n", "  b: {path: b}\n"),
        ("projects:   # none yet\n|owner: me\n", "  - name: b\n    path: b\n"),
        ("[{name: a, path: a}|]  # all\n", ", {name: b, path: b}"),
        ('[\n  {"name": "a", "path": "é"}|\n]\n', ',\n  {"name": "b", "path": "b"}'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_new_entry_is_written_like_its_neighbours(root: Path, text: str, added: str, encoding: str) -> None:
    file = root / "registry.yaml"
    file.write_text(text.replace("|", ""), encoding)
    add_node(file, "b", "b", None)
    assert file.read_bytes() == text.replace("|", added).encode(encoding)


@pytest.mark.parametrize("text", ["[]\n", "{}\n", "projects: []  # none\n", "projects: {}\n", "projects: ~", "---\n"])
def test_an_empty_list_gives_way_to_the_first_entry(root: Path, text: str) -> None:
    (root / "registry.yaml").write_text(text)
    add_node(root / "registry.yaml", "b", "b", None)
    assert list(loaded(root).registry.nodes) == ["b"] and "path: b\n" in (root / "registry.yaml").read_text()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "nodes:\n    A:\n        env:\n        -   X\n",
            "nodes:\n    A:\n        env:\n        -   X\n        land: ask\n",
        ),
        ("nodes:\n  a: {shell: yes,  land: auto}  # x\n", "nodes:\n  a: {shell: yes,  land: ask}  # x\n"),
        ("nodes:\n  a:\nlimits:   {}\n", "nodes:\n  a:\n    land: ask\nlimits:   {}\n"),
        ("nodes: {b: {}}\n", "nodes: {b: {}, a: {land: ask}}\n"),
        ("notify:\n      - $URL\n", "notify:\n      - $URL\nnodes:\n  a:\n    land: ask\n"),
    ],
)
def test_setting_a_policy_touches_nothing_else(root: Path, before: str, after: str) -> None:
    (root / "mesh.yaml").write_text(before)
    set_policy(root / "mesh.yaml", "a", land="ask")
    assert (root / "mesh.yaml").read_text() == after


@pytest.mark.parametrize(
    ("name", "path", "cause"), [("SHOP", "x", "already"), ("x", "ops", "same path"), ("a/b", "x", "no /")]
)
def test_a_node_that_would_not_load_is_not_added(root: Path, name: str, path: str, cause: str) -> None:
    (root / "registry.yaml").write_text(REGISTRY)
    with pytest.raises(MeshError, match=cause):
        add_node(root / "registry.yaml", name, path, None)
    assert (root / "registry.yaml").read_text() == REGISTRY


def test_setting_a_policy_keeps_comments_other_keys_links_and_permissions(root: Path) -> None:
    real, link = root / "real.yaml", root / "mesh.yaml"
    real.write_text("agents:\n  a: {model: m}  # cheap\nnodes:\n  034:\n    shell: true  # trusted\n")
    real.chmod(0o600)
    link.unlink()
    link.symlink_to(real)
    before = real.read_text()
    set_policy(link, "034", agent="a", checks=[["make", "test"]])
    assert real.read_text() == before + "    agent: a\n    checks: [[make, test]]\n"
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600


def test_a_policy_can_be_set_in_the_starter_file_but_not_a_wrong_one(root: Path) -> None:
    loaded(root, **starters())
    set_policy(root / "mesh.yaml", "shop", autonomy="auto")
    with pytest.raises(MeshError, match="no agent"):
        set_policy(root / "mesh.yaml", "shop", agent="nobody")
    assert (root / "mesh.yaml").read_text() == starters()["mesh"] + "  shop:\n    autonomy: auto\n"


def test_setting_one_nodes_policy_never_changes_anothers(root: Path) -> None:
    loaded(root, mesh="nodes:\n  a: &both {shell: true}\n  b: *both\n")
    with pytest.raises(MeshError, match="anchor"):
        set_policy(root / "mesh.yaml", "b", autonomy="auto")
