"""Replies that a JSON schema constrains, against the `jsonschema` package and pydantic."""

import datetime
import decimal
import enum
import ipaddress
import itertools
import json
import math
import random
import re
import time
import uuid
from typing import Annotated, Any, Literal

import pydantic
import pytest
from jsonschema import Draft202012Validator as Validator
from pydantic import BaseModel, Field

from constrained_replies import Vocabulary
from dragonet import Error
from random_schemas import parts_of, random_schema, random_value

BYTES, SPACED = Vocabulary.of_bytes(), Vocabulary.of_bytes(drops_space=True)


def compact(value, **options):
    return json.dumps(value, separators=(",", ":"), **options)


def without_duplicates(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def checked_replies(schema, count, vocabulary=BYTES, **options):
    validator = Validator(schema, format_checker=Validator.FORMAT_CHECKER)
    replies = vocabulary.replies(vocabulary.schema(schema), count, **options)
    for reply in replies:
        assert validator.is_valid(json.loads(reply, object_pairs_hook=without_duplicates)), (schema, reply)
    return replies


def key_orders(value):
    """Undeclared keys must follow the required ones, so a valid value need be allowed in only one order."""
    if isinstance(value, list):
        return [list(items) for items in itertools.product(*map(key_orders, value))]
    if isinstance(value, dict):
        orders = itertools.permutations(value)
        return [dict(zip(keys, items, strict=True)) for keys in orders for items in key_orders([*map(value.get, keys)])]
    return [value]


def check_random_schemas(seeds):
    finished = valid = 0
    for seed in seeds:
        rng, vocabulary = random.Random(seed), (BYTES, SPACED)[seed % 2]
        schema = random_schema(rng)
        parts = [part for part in parts_of(schema) if isinstance(part, dict)]
        # Without additionalProperties, the constraint allows fewer keys than the schema does.
        is_complete = seed % 3 > 0
        for part in parts:
            if is_complete and part.keys() & {"properties", "patternProperties"}:
                part.setdefault("additionalProperties", True)
        listed = [value for part in parts for value in part.get("enum", [])]
        values = [*(random_value(rng) for _ in range(40)), *listed]
        validator = Validator(schema)
        try:
            matcher = vocabulary.schema(schema)
        except Error as error:
            assert re.search("'oneOf'|'uniqueItems'|no reply can satisfy", str(error)), schema
            assert not (is_complete and "no reply" in str(error) and any(map(validator.is_valid, values))), schema
            continue
        finished += len(checked_replies(schema, 4, vocabulary, seed=seed, steps=60, checks_mask=seed % 40 == 0))
        for value in values:
            options = rng.choice([{"separators": (",", ":")}, {"ensure_ascii": False}, {"indent": 2}])
            is_allowed = any(vocabulary.allows(matcher, json.dumps(one, **options), rng) for one in key_orders(value))
            is_valid = validator.is_valid(value)
            valid += is_valid
            # An integer is written as digits alone, and a constant as it is in the schema.
            if is_allowed or (is_complete and "e+18" not in json.dumps(value)):
                assert is_allowed == is_valid, (schema, value)
    assert finished > 2 * len(seeds) and valid > 4 * len(seeds)


def test_random_schemas_agree_with_jsonschema():
    check_random_schemas(range(300))


@pytest.mark.sweep
def test_many_random_schemas_agree_with_jsonschema():
    check_random_schemas(range(300, 10_000))


def test_number_ranges_are_exact_at_their_bounds():
    rng = random.Random(0)
    edges = [0, 1, 0.1, 0.3, 1e-7, 5e-324, 19.99, 1000, 1e15, 1e16, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1, 1.25e300]
    for _ in range(120):
        ends = sorted(rng.choice([1, -1]) * rng.choice([*edges, rng.random() * 10 ** rng.randint(-9, 9)]) for _ in "ab")
        names = rng.choice(["minimum", "exclusiveMinimum"]), rng.choice(["maximum", "exclusiveMaximum"])
        schema = {"type": rng.choice(["number", "integer"]), **dict(zip(names, ends, strict=True))}
        near = [math.nextafter(end, way) for end in ends for way in (-math.inf, float(end), math.inf)]
        near += [int(end) + step for end in ends for step in (-1, 0, 1)]
        validator = Validator(schema)

        def is_written(value, kind=schema["type"]):
            if isinstance(value, int):
                return abs(value) < 2**63
            return kind == "number" and (value == 0 or 1e-307 <= abs(value) < 2**53)

        try:
            matcher = BYTES.schema(schema)
        except Error:
            assert not any(is_written(value) and validator.is_valid(value) for value in near), schema
            continue
        assert len(checked_replies(schema, 10)) == 10
        for value in near:
            is_allowed = BYTES.allows(matcher, repr(value))
            assert is_allowed == validator.is_valid(value) or not (is_allowed or is_written(value)), (schema, value)
    assert not BYTES.allows(BYTES.schema({"exclusiveMaximum": 1}), "0.99999999999999999999")
    assert not any(BYTES.allows(BYTES.schema({}), text) for text in ("1e999", "01", "1.", "1" * 30, "0." + "1" * 30))


# Some versions of pydantic write this for a Decimal.
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)$"


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9, description="How many are left.")


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = Field(gt=0, lt=99.5)
    friend: "Annotated[Cat | Dog, Field(discriminator='kind')] | None" = None


class Owner(BaseModel):
    name: str = Field(min_length=2, max_length=9, pattern="^[A-Z]")
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(min_length=1, max_length=2)
    place: tuple[int, bool]
    colours: set[Colour]
    counts: dict[Colour, Annotated[int, Field(multiple_of=5)]]
    notes: dict[Annotated[str, Field(pattern="^n[0-9]$")], Any] = {}
    heir: "Owner | None" = None


@pytest.mark.parametrize(
    "kind",
    [
        Owner,
        Dog,
        datetime.date,
        datetime.datetime,
        datetime.time,
        datetime.timedelta,
        Annotated[decimal.Decimal, pydantic.WithJsonSchema({"type": "string", "pattern": DECIMAL})],
        uuid.UUID,
        pydantic.UUID4,
        ipaddress.IPv4Address,
        ipaddress.IPv6Address,
        dict[str, int],
        frozenset[int],
        bytes,
    ],
    ids=str,
)
def test_pydantic_reads_the_replies_to_its_schemas(kind):
    adapter = pydantic.TypeAdapter(kind)
    replies = checked_replies(adapter.json_schema(), 40, steps=600)
    assert len(replies) >= 25
    for reply in replies:
        adapter.validate_json(reply)


def test_what_pydantic_writes_is_allowed():
    dog = Dog(weight=1e-5, friend=Cat(lives=9))
    fields = {"name": "Zoë😀", "pets": [dog], "place": (-3, True), "colours": set(Colour), "counts": {Colour.RED: 15}}
    owner = Owner(**fields, notes={"n1": [{"a": None}]}, heir=Owner(**fields))
    matcher = BYTES.schema(Owner.model_json_schema())
    for text in (owner.model_dump_json(), owner.model_dump_json(indent=4), json.dumps(owner.model_dump(mode="json"))):
        assert BYTES.allows(matcher, text)
    assert BYTES.allows(matcher, json.dumps(owner.model_dump(mode="json"), sort_keys=True))


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("date", "2024-02-29", "2100-02-29"),
        ("time", "23:59:59.5+01:00", "24:00:00Z"),
        ("date-time", "2000-02-29T12:00:00Z", "2000-04-31T12:00:00Z"),
        ("duration", "P1DT30M", "P"),
        ("email", "first.last+tag@mail.example.org", "a..b@example.org"),
        ("hostname", "my-host.example.org", "-a.org"),
        ("uri", "https://example.org:8080/a%20b?c=d#e", "example.org"),
        ("ipv4", "192.0.2.255", "192.0.2.256"),
        ("ipv6", "2001:db8::1", "1::2::3"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567"),
    ],
)
def test_string_formats_are_enforced(name, right, wrong):
    schema = {"type": "string", "format": name, "maxLength": 60}
    assert name in Validator.FORMAT_CHECKER.checkers
    assert len(checked_replies(schema, 30)) == 30
    assert [BYTES.allows(BYTES.schema(schema), compact(text)) for text in (right, wrong)] == [True, False]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "minLength": 19, "maxLength": 35},
        {"type": "string", "pattern": "^(aaa)+b?$", "minLength": 5, "maxLength": 26},
        {"type": "string", "pattern": "^[😀-😂é\u0001]{3}$"},
        {"type": "object", "propertyNames": {"pattern": "^[aé😀]{1,2}$"}, "minProperties": 12},
        {"type": "object", "propertyNames": {"maxLength": 1}, "minProperties": 6},
        {"type": "object", "patternProperties": {r"^\w$": {"type": "null"}}, "additionalProperties": {"const": 1}},
        {
            "type": "array",
            "items": {"type": "integer", "minimum": 0, "maximum": 11},
            "uniqueItems": True,
            "minItems": 12,
        },
        {"enum": [1, 1.5, 12, "1", None, [1, {"a": 2}], {"a": [], "b": 2.0}]},
    ],
    ids=compact,
)
def test_masks_are_exact_where_choices_run_out(schema):
    for part in parts_of(schema):
        if "propertyNames" in part:
            part["additionalProperties"] = {"const": 1}
    assert len(checked_replies(schema, 3, checks_mask=True, steps=300)) == 3
    assert len(checked_replies(schema, 60, SPACED, steps=300)) == 60


def test_a_duplicate_key_is_forbidden_however_it_is_escaped():
    matcher = BYTES.schema({"type": "object"})
    assert BYTES.allows(matcher, '{"é":1,"e":{"é":2}}')
    assert not any(BYTES.allows(matcher, text) for text in ('{"a":1,"a":2}', '{"é":1,"\\u00e9":2}', '{"":1,"":2}'))


def test_undeclared_keys_need_additional_properties():
    schema = {"properties": {"a": {}}, "required": ["a"]}
    assert not BYTES.allows(BYTES.schema(schema), '{"a":1,"b":2}')
    assert BYTES.allows(BYTES.schema({**schema, "additionalProperties": True}), '{"a":1,"b":2}')


@pytest.mark.parametrize("favourites", [b" \n\t", b"\n\t ", b"9.0", b"["])
def test_a_reply_ends_whatever_the_model_prefers(favourites):
    item = {"anyOf": [{"type": "number"}, {"type": "array", "items": {"$ref": "#"}, "maxItems": 1}]}
    matcher, reply = BYTES.schema(item), b""
    while not matcher.must_end():
        allowed = BYTES.allowed(matcher)
        token = next(byte for byte in favourites + (b"]" if reply else b"") + b"[0" if byte in allowed)
        matcher.accept(token)
        reply += bytes([token])
        assert len(reply) < 200
    Validator(item).validate(json.loads(reply))


def test_nested_unions_lose_no_alternative():
    def node(name):
        return {"type": "object", "properties": {"in": {"$ref": "#"}, "op": {"const": name}}, "required": ["op"]}

    value = {"op": "c"}
    for name in "abc" * 15:
        value = {"in": value, "op": name}
    assert BYTES.allows(BYTES.schema({"anyOf": [node(name) for name in "abc"]}), compact(value))


def test_a_grammar_combines_schemas_with_text_and_special_tokens():
    tools = {"add": {"type": "array", "items": {"type": "integer"}}, "ask": {"type": "string"}}
    calls = [{"sequence": [{"literal": f"{name}("}, {"json_schema": schema}]} for name, schema in tools.items()]
    grammar = {"sequence": [{"token": BYTES.call}, {"regex": r"\n?"}, {"choice": calls}, {"literal": ")"}]}
    replies = BYTES.replies(BYTES.constraints.grammar(grammar, False), 12, checks_mask=True)
    found = [re.fullmatch(r"(?s)<call>\n?(\w+)\((.*)\)", reply).groups() for reply in replies]
    assert {name for name, _ in found} == set(tools)
    assert all(Validator(tools[name]).is_valid(json.loads(arguments)) for name, arguments in found)


def pet(kind):
    return {"type": "object", "properties": {"kind": {"const": kind}}}


def chain(length, link):
    return {"$defs": {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(length)} | {f"d{length}": {}}} | {
        "$ref": "#/$defs/d0"
    }


UNENFORCED = "not if contains dependentRequired unevaluatedProperties contentMediaType $dynamicRef $id maxlength"
REFUSALS = [
    *[({"properties": {"a": {name: {}}}}, f"at /properties/a: the keyword '{name}'") for name in UNENFORCED.split()],
    ({"format": "iri"}, "'format' 'iri'"),
    ({"multipleOf": 0.01}, "'multipleOf' of 0.01"),
    ({"uniqueItems": True}, "'uniqueItems'"),
    ({"oneOf": [{"type": "integer"}, {"minimum": 2}]}, "'oneOf'"),
    ({"oneOf": [pet("cat"), {"oneOf": [pet("dog")], "discriminator": {"propertyName": "kind"}}]}, "'oneOf'"),
    ({"items": [{}]}, "'prefixItems'"),
    ({"const": 2**70 + 1}, "beyond 2^63"),
    ({"pattern": r"(a)\1"}, "at /pattern: the pattern: it has a backreference"),
    ({"$ref": "other.json"}, "the $ref 'other.json'"),
    ({"$ref": "#/$defs/a"}, "points to nothing"),
    ({"anyOf": [{"$ref": "#"}]}, "leads back"),
    ({"type": "text"}, "'type' must be"),
    ({"minItems": -1}, "'minItems' must be"),
    ({"required": [1]}, "'required' must be"),
    ({"properties": {"a": 1}}, "a schema must be"),
    (False, "no reply can satisfy"),
    ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no reply can satisfy"),
    ({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no reply can satisfy"),
    ({"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}, "no reply can satisfy"),
    ({"minLength": 10**9}, "too complex"),
    ({"items": {"type": "string", "pattern": "^a*$"}, "uniqueItems": True, "minItems": 10**9}, "too complex"),
    ({"allOf": [{"pattern": letter} for letter in "abcdefghijklmnopqrstuvwxyz"]}, "too complex"),
    ({"properties": {str(i): {"minimum": i + 0.123456789} for i in range(20_000)}}, "too complex"),
    ({"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(40)]}, "alternatives"),
    (chain(5000, lambda inner: inner), "limit is 64"),
    (chain(100, lambda inner: {"type": "array", "items": inner, "minItems": 1}), "limit is 64"),
    ({"description": "a" * 2**20}, "limit is 1048576"),
]


@pytest.mark.parametrize(("schema", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals_are_quick_and_name_their_cause(schema, message):
    start = time.process_time()
    with pytest.raises(Error, match=f"the JSON schema: .*{re.escape(message)}"):
        BYTES.schema(schema)
    assert time.process_time() - start < 5
