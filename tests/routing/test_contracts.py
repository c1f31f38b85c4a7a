"""A typed task's parameters, from the text of mesh.yaml and the bytes of a memo."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mesh_bus.config.load import parse_mesh
from mesh_bus.errors import ConfigError, MeshError
from mesh_bus.memos.compose import compose
from mesh_bus.memos.memo import parse
from mesh_bus.routing.contracts import parameters_of


def declared(text):
    return parse_mesh(Path("mesh.yaml"), text.encode()).types


TYPES = declared("""
types:
  sync_page:
    parameters:
      type: object
      required: [slug]
      additionalProperties: false
      $defs:
        size: {type: integer, enum: [10, 20]}
      properties:
        slug: {type: string, minLength: 2, pattern: "^[a-z0-9.]+$"}
        retries: {type: integer, minimum: 0, maximum: 50, default: 3}
        force: {type: boolean}
        ratio: {type: number}
        mode: {enum: [fast, safe, 2]}
        ports: {type: array, items: {type: integer}, uniqueItems: true}
        size: {$ref: "#/$defs/size"}
        either: {type: [integer, string, null]}
        wait: {anyOf: [{type: integer}, {const: forever}]}
        day: {type: string, format: date}
        why: {type: string}
      if: {required: [force], properties: {force: {const: true}}}
      then: {required: [why]}
  anything:
  texts: {parameters: {additionalProperties: {type: string}}}
""")


def task(parameters, kind="sync_page"):
    return f"---\nto: web\nsubject: Re: the page\ntype: {kind}\nparameters: {parameters}\n---\nPlease.\n"


def read(text):
    return parameters_of(parse(text.encode() if isinstance(text, str) else text), TYPES)


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("{slug: 034}", {"slug": "034"}),
        ("{slug: no, force: no}", {"slug": "no", "force": False}),
        ("{slug: 1.10, ratio: 1.10}", {"slug": "1.10", "ratio": 1.1}),
        ("{slug: ab, retries: 034}", {"retries": 34}),
        ("{slug: ab, mode: 2, size: 20}", {"mode": 2, "size": 20}),
        ("\n  slug: ab\n  ports:\n    - 80\n    - 443", {"ports": [80, 443]}),
        ("{slug: ab, ports: '[80, 443]'}", {"ports": [80, 443]}),
        ("{slug: ab, either: 34, wait: 5}", {"either": 34, "wait": 5}),
        ("{slug: ab, either: 034, wait: forever}", {"either": "034", "wait": "forever"}),
        ("{slug: ab, either: null, day: 2027-01-31}", {"either": None, "day": "2027-01-31"}),
    ],
)
def test_parameters_take_their_types_and_defaults_from_the_schema(written, typed):
    name, values = read(task(written, "Sync_Page"))
    assert name == "sync_page"
    assert repr(sorted(values.items())) == repr(sorted(({"slug": "ab", "retries": 3} | typed).items()))


@pytest.mark.parametrize(
    ("written", "told"),
    [
        ("{}", "`slug` is required and must be a string"),
        ("{slug: a}", "`slug` must have at least 2 character"),
        ("{slug: A-B}", "`slug` must match the pattern"),
        ("{slug: ab, retries: many}", "`retries` must be an integer"),
        ("{slug: ab, retries: 1.5}", "`retries` must be an integer"),
        ("{slug: ab, retries: 51}", "`retries` must be at most 50"),
        ("{slug: ab, ratio: 1e999}", "`ratio` must be a number"),
        ("{slug: ab, mode: slow}", "`mode` must be one of fast, safe, 2."),
        ("{slug: ab, ports: [80, http]}", "`ports[1]` must be an integer"),
        ("{slug: ab, day: 2027-02-30}", "`day` must be a valid date"),
        ("{slug: ab, force: yes}", "`why` is required"),
        ("{slug: ab, retrys: 1}", "`retrys` is not a parameter (expected: slug, retries"),
        ("[ab]", "`parameters` must be a mapping"),
        ("{slug: ab, slug: cd}", "`slug` twice"),
        ("{slug: ab}\nparameters: {slug: cd}", "`parameters` twice"),
        ("{slug: ab", "`parameters:` cannot be read"),
    ],
)
def test_a_broken_contract_names_the_field_and_what_it_should_be(written, told):
    with pytest.raises(MeshError) as raised:
        read(task(written))
    assert told in str(raised.value)


def test_parameters_for_an_unknown_type_are_refused():
    with pytest.raises(MeshError, match=r"`sync_pages` is not a `type`.*expected sync_page"):
        read(task("{slug: ab}", "sync_pages"))


@pytest.mark.parametrize("text", ["---\ntype: anything\nparams: {a: b}\n---\nx", "Type: anything\nParameters: a=b\n"])
def test_misplaced_parameters_do_not_let_a_task_run_on_its_defaults(text):
    with pytest.raises(MeshError, match="under `parameters:`"):
        read(text)


@pytest.mark.parametrize(
    "text", ["To: web\n", "---\ntype: request\n---\nx", task("{}", "request"), "To: web\nParameters: see below\n"]
)
def test_an_ordinary_memo_has_no_contract(text):
    assert read(text) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_task_saved_on_windows_reads_the_same(encoding):
    text = task("\n  slug: ab\n  why: the café is closed")
    assert read(text.replace("\n", "\r\n").encode(encoding)) == read(text)


@pytest.mark.parametrize("levels", [4, 9])
def test_an_alias_bomb_is_refused(levels):
    lines = [f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(levels)]
    with pytest.raises(MeshError, match="values"):
        read(task("\n".join(["", "  a0: &a0 x", *lines]), "anything"))


_TEXT = st.text(max_size=30) | st.sampled_from(["null", "~", "", "034", "a\n---\nto: orchard", "x\n- [ ] y", "&a *a"])


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(_TEXT, _TEXT, max_size=3))
def test_composed_parameters_come_back_unchanged_and_add_no_header(parameters):
    data = compose(sender="infra", to=["web"], subject="Go", type="texts", parameters=parameters)
    memo = parse(data)
    assert (memo.sender, memo.to, memo.subject) == ("infra", ("web",), "Go")
    assert read(data) == ("texts", parameters)


def test_composed_numbers_and_lists_come_back_typed():
    values = {"slug": "034", "retries": 0, "force": False, "ratio": 1e-7, "ports": [1, 2], "either": None}
    assert read(compose(sender=None, to=["web"], subject="Go", type="sync_page", parameters=values))[1] == values


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("requried: [a]", "did you mean `required`"),
        ("slug: {type: string}", "goes under `properties:`"),
        ("properties: {a: string}", "must be a schema"),
        ("properties: {a: {type: text}}", "must be one of array, boolean"),
        ("properties: {a: {minimum: few}}", "must be a number"),
        ("properties: {a: {pattern: '['}}", "valid regex"),
        ("properties: {a: {type: integer, default: x}}", "does not fit"),
        ("properties: {a: {$ref: 'other.json'}}", "must point inside"),
        ("properties: {a: {$ref: '#/nowhere'}}", "must point inside"),
        ("properties: {a: {$ref: '#/properties/a'}}", "circle"),
    ],
)
def test_a_bad_schema_is_a_config_error_with_its_line(line, told):
    with pytest.raises(ConfigError, match=told) as raised:
        declared(f"types:\n  t:\n    parameters:\n      type: object\n      {line}\n")
    assert raised.value.line == 5


def test_a_type_has_one_way_to_run():
    with pytest.raises(ConfigError, match="not both"):
        declared("types: {t: {run: [x], tool: y}}")


def test_a_mesh_without_types_or_schedules_does_not_import_their_libraries():
    heavy = {"jsonschema", "cronsim", "apscheduler"}
    code = f"import sys, mesh_bus.daemon.schedules; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
