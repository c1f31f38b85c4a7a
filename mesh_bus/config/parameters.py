"""A task's JSON Schema, and values typed by it. YAML reaches us as text, so only the schema says what is a number."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from mesh_bus.config.document import BadYaml, Place, parse_yaml
from mesh_bus.config.schema import Invalid, did_you_mean
from mesh_bus.text import one_line

Schema = dict[str, Any]

MAX_VALUES = 10_000  # they are checked on the delivery path

_ONE_SCHEMA = {"additionalProperties", "contains", "else", "if", "items", "not", "propertyNames", "then"}
_ONE_SCHEMA |= {"unevaluatedItems", "unevaluatedProperties"}
_NAMED_SCHEMAS = {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}
_LISTED_SCHEMAS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_BOUNDS = {"exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum", "multipleOf"}
_COUNTS = {end + what for end in ("min", "max") for what in ("Contains", "Items", "Length", "Properties")}
_FLAGS = {"deprecated", "readOnly", "uniqueItems", "writeOnly"}
_DROPPED = {"$id", "$schema"}  # there is one draft, and one document
_KEYWORDS = {*Draft202012Validator.VALIDATORS, *_ONE_SCHEMA, *_NAMED_SCHEMAS, *_COUNTS, *_FLAGS, *_DROPPED}
_KEYWORDS = _KEYWORDS - {"$dynamicRef"} | {"$comment", "default", "description", "examples", "title"}

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_WHOLE = re.compile(r"([-+]?[0-9]{1,100})(?:\.0+)?")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_KINDS = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "a boolean (true or false)",
    "array": "a list (array)",
    "object": "a mapping (object)",
    "null": "null",
}
_EXPECTED = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have at least {} character(s)",
    "maxLength": "must have at most {} character(s)",
    "minItems": "must have at least {} item(s)",
    "maxItems": "must have at most {} item(s)",
    "uniqueItems": "must have no item twice",
    "pattern": "must match the pattern {}",
    "format": "must be a valid {}",
}


class Contract:
    """A schema, ready to type and check values."""

    def __init__(self, schema: Schema) -> None:
        # An empty registry, because the default one would fetch a $ref from the network.
        nothing: Registry[Any] = Registry()
        formats = Draft202012Validator.FORMAT_CHECKER
        self.schema = schema
        self._validator = Draft202012Validator(schema, registry=nothing, format_checker=formats)
        self._resolver = nothing.resolver_with_root(DRAFT202012.create_resource(schema))

    def target(self, reference: str) -> Any:
        return self._resolver.lookup(reference).contents

    def fits(self, value: Any, schema: Any) -> bool:
        return self._validator.evolve(schema=schema).is_valid(value)

    def breach(self, value: Any) -> str:
        """The field that is wrong and what it should be, or nothing. Values are not quoted: one may be a secret."""
        error = best_match(self._validator.iter_errors(value))
        return _complaint(error) if error else ""

    def typed(self, value: Any, schema: Any) -> Any:
        """The value with the schema's types and defaults. What cannot be read that way is left for `breach`."""
        if not isinstance(schema, dict):
            return value
        if isinstance(value, str):
            value = _read(value, schema)
        if isinstance(value, dict):
            value = self._fields(value, schema)
        elif isinstance(value, list):
            first, rest = schema.get("prefixItems", ()), schema.get("items")
            value = [self.typed(item, first[n] if n < len(first) else rest) for n, item in enumerate(value)]
        if "$ref" in schema:
            value = self.typed(value, self.target(schema["$ref"]))
        for part in schema.get("allOf", ()):
            value = self.typed(value, part)
        for choices in (schema.get("anyOf", ()), schema.get("oneOf", ())):
            readings = ((self.typed(value, choice), choice) for choice in choices)
            value = next((reading for reading, choice in readings if self.fits(reading, choice)), value)
        if "if" in schema:
            value = self.typed(value, schema.get("then" if self.fits(value, schema["if"]) else "else"))
        return value

    def _fields(self, value: dict[str, Any], schema: Schema) -> dict[str, Any]:
        named, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
        fields = dict(value)
        for key, inner in named.items():
            if key not in fields and isinstance(inner, dict):
                source = self.target(inner["$ref"]) if "$ref" in inner and "default" not in inner else inner
                if isinstance(source, dict) and "default" in source:
                    fields[key] = deepcopy(source["default"])
        for key in fields:
            own = [named[key]] if key in named else []
            own += [inner for pattern, inner in patterns.items() if re.search(pattern, key)]
            for inner in own or [schema.get("additionalProperties")]:
                fields[key] = self.typed(fields[key], inner)
        return fields


def _kinds(schema: Schema) -> list[str]:
    kinds = schema.get("type", ["number"] if _BOUNDS & schema.keys() else [])
    return kinds if isinstance(kinds, list) else [kinds]


def _read(text: str, schema: Schema) -> Any:
    kinds = _kinds(schema)
    if kinds and "string" not in kinds:
        return next((value for kind in kinds for value in _as(kind, text)), text)
    # It may be a string, so it becomes something else only if that is spelt the same: 34, but not 034 or 1.10.
    plain = _literal(text)
    if kinds:
        return next((plain for kind in kinds if kind != "null" and plain in _as(kind, text)), text)
    return plain if plain in schema.get("enum", ()) else text


def _as(kind: object, text: str) -> Iterator[Any]:
    """The text as a value of this type, if it is one."""
    text = text.strip()
    if kind in ("integer", "number") and (whole := _WHOLE.fullmatch(text)):
        yield int(whole[1])
    elif kind == "number" and _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        yield float(text)
    elif kind == "boolean" and text.lower() in _TRUTH:
        yield _TRUTH[text.lower()]
    elif kind == "null" and text in ("", "null"):
        yield None
    elif (kind, text[:1]) in (("array", "["), ("object", "{")):
        with suppress(BadYaml):  # `--param pages=[a,b]`
            document = parse_yaml(text)
            if not document.duplicates and size(document.data) <= min(len(text), MAX_VALUES):  # no alias has swollen it
                yield document.data


def size(value: object) -> int:
    """How many values there are in it, itself included."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(size, inner))


def _literal(text: Any) -> Any:
    """The number or boolean that JSON spells just so, else the text."""
    readings = (value for kind in ("boolean", "number") for value in _as(kind, text)) if isinstance(text, str) else ()
    return next((value for value in readings if json.dumps(value) == text), text)


def schema_from(written: object) -> Schema:
    """A schema as mesh.yaml gives it, with its own numbers and booleans typed. Raises Invalid."""
    parts: dict[Place, Schema] = {}
    schema = _schema(written, (), parts)
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise Invalid((), "must be the JSON Schema of a mapping, as in `{type: object, properties: {...}}`")
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        cause = error.context[0] if error.context else error
        raise Invalid(tuple(error.absolute_path), _expected(cause)) from None
    contract = Contract(schema)
    for place, part in parts.items():
        _check_reference(contract, part, place, parts)
    for place, part in parts.items():
        try:
            _type_values(contract, part)
            contract.fits(None, part)
        except RecursionError:
            raise Invalid(place, "its `$ref` leads round in a circle") from None
    for place, part in parts.items():
        if "default" in part and not contract.fits(part["default"], part):
            raise Invalid((*place, "default"), "does not fit the schema that it is the default of")
    return schema


def _schema(written: object, place: Place, parts: dict[Place, Schema]) -> Schema | bool:
    if isinstance(written, bool) or (isinstance(written, str) and written.lower() in _TRUTH):
        return _TRUTH[str(written).lower()]
    if not isinstance(written := {} if written is None else written, dict):
        raise Invalid(place, "must be a schema, such as `{type: string}`")
    given = {key: value for key, value in written.items() if key not in _DROPPED}
    parts[place] = {key: _keyword(key, value, (*place, key), parts) for key, value in given.items()}
    return parts[place]


def _keyword(key: str, value: Any, place: Place, parts: dict[Place, Schema]) -> Any:
    if key not in _KEYWORDS and not key.startswith("x-"):  # JSON Schema would ignore `requried`, and check nothing
        hint = did_you_mean(key, _KEYWORDS) or "; a parameter's name goes under `properties:`"
        raise Invalid(place, f"is not a JSON Schema keyword{hint}")
    if key in _ONE_SCHEMA:
        return _schema(value, place, parts)
    if key in _NAMED_SCHEMAS and isinstance(value, dict):
        return {name: _schema(inner, (*place, name), parts) for name, inner in value.items()}
    if key in _LISTED_SCHEMAS and isinstance(value, list):
        return [_schema(inner, (*place, index), parts) for index, inner in enumerate(value)]
    if key == "type":  # YAML takes the name of this type for a missing value
        return [kind or "null" for kind in value] if isinstance(value, list) else value or "null"
    if isinstance(value, str) and key in _BOUNDS | _COUNTS | _FLAGS:
        return next(_as("boolean" if key in _FLAGS else "number", value), value)
    return value


def _check_reference(contract: Contract, part: Schema, place: Place, parts: dict[Place, Schema]) -> None:
    if "$ref" in part:
        with suppress(Unresolvable, ValueError, TypeError):
            target = contract.target(part["$ref"])
            if isinstance(target, bool) or any(target is other for other in parts.values()):
                return
        raise Invalid((*place, "$ref"), 'must point inside this schema, in quotes, as "#/$defs/page" does')


def _type_values(contract: Contract, part: Schema) -> None:
    """Type what a schema says about values: its choices and its default."""
    rest = {key: value for key, value in part.items() if key not in ("const", "enum")}
    if "const" in part:
        part["enum"] = [part.pop("const")]
    if "enum" in part and (_kinds(part) or "$ref" in part):
        part["enum"] = [contract.typed(choice, rest) for choice in part["enum"]]
    elif "enum" in part:  # the type may be given elsewhere, as it is for an `if`, so either reading must match
        part["enum"] += [plain for choice in part["enum"] if (plain := _literal(choice)) != choice]
    if "default" in part:
        part["default"] = contract.typed(part["default"], part)


def _complaint(error: ValidationError) -> str:
    path, schema, given = list(error.absolute_path), error.schema, error.instance
    assert isinstance(schema, dict | bool)
    named = schema.get("properties", {}) if isinstance(schema, dict) else {}
    if error.validator == "required" and isinstance(given, dict) and isinstance(error.validator_value, list):
        key = next(key for key in error.validator_value if key not in given)
        wanted = _described(named.get(key))
        return f"{_field([*path, key])} is required" + (f" and must be {wanted}" if wanted else "")
    if error.validator == "additionalProperties" and isinstance(given, dict) and isinstance(schema, dict):
        patterns = schema.get("patternProperties", ())
        key = next(key for key in given if key not in named and not any(re.search(p, key) for p in patterns))
        return f"{_field([*path, key])} is not a parameter (expected: {', '.join([*named, *patterns]) or 'none'})"
    return f"{_field(path)} {_expected(error)}"


def _expected(error: ValidationError | SchemaError) -> str:
    keyword, wanted = str(error.validator), error.validator_value
    if keyword in ("type", "enum", "anyOf", "oneOf") and (kind := _described({keyword: wanted})):
        return f"must be {'exactly one of: ' * (keyword == 'oneOf')}{kind}"
    if keyword in _EXPECTED:
        return _EXPECTED[keyword].format(wanted)
    return f"must satisfy `{keyword}: {one_line(json.dumps(wanted))}`" if error.validator else "is not allowed"


def _described(schema: object) -> str:
    if not isinstance(schema, dict):
        return ""
    if "enum" in schema:
        choices = dict.fromkeys(each if isinstance(each, str) else json.dumps(each) for each in schema["enum"])
        return "one of " * (len(choices) > 1) + ", ".join(choices)
    if "type" in schema:
        return " or ".join(_KINDS[kind] for kind in _kinds(schema))
    described = [_described(choice) for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ()))]
    return " or ".join(described) if all(described) and len(set(described)) == len(described) else ""


def _field(path: list[Any]) -> str:
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")
    return f"`{one_line(name, 80) or 'parameters'}`"
