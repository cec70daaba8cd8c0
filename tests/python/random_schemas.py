"""Random JSON schemas and values. Both draw on a few names and numbers, so that a value often satisfies a schema."""

NAMES = ["a", "b", "ab", "é", '"', ""]
STRINGS = [*NAMES, "aaa", "a1", "12", "a\\\n\x01", "世界😀", "ba"]
NUMBERS = [0, 1, -1, 2, 6, 10, -15, 100, 0.5, -0.25, 2.5, 1e-7, 99.99, 1.5e18]
PATTERNS = ["^a", "b$", "^[ab]+$", "[0-9]", "^(aa)*$", "^.{2}$", "^[^a]*$", "^[ab]{1,2}$"]


def random_value(rng, depth=2):
    kind = rng.randrange(7 if depth > 0 else 4)
    if kind < 4:
        return rng.choice([[None, True, False], STRINGS, NUMBERS, NUMBERS[:5]][kind])
    if kind == 4:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {name: random_value(rng, depth - 1) for name in rng.sample(NAMES[:4], rng.randrange(3))}


def random_schema(rng, depth=2, may_recurse=False):
    def inner():
        return random_schema(rng, depth - 1, True)

    def beside():
        return [random_schema(rng, depth - 1, may_recurse) for _ in range(rng.randint(1, 3))]

    def count():
        return rng.randrange(4)

    def number():
        return rng.choice(NUMBERS)

    strings = {"minLength": count, "maxLength": count, "pattern": lambda: rng.choice(PATTERNS)}
    numbers = dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], number)
    keywords = {
        "string": strings,
        "number": numbers,
        "integer": {**numbers, "multipleOf": lambda: rng.choice([1, 2, 3, 5])},
        "boolean": {},
        "null": {},
        "array": {"items": inner, "prefixItems": lambda: [inner(), inner()], "minItems": count, "maxItems": count},
        "object": {
            "properties": lambda: {name: inner() for name in rng.sample(NAMES, 3)},
            "required": lambda: rng.sample(NAMES, rng.randrange(3)),
            "additionalProperties": lambda: rng.choice([False, inner()]),
            "patternProperties": lambda: {pattern: inner() for pattern in rng.sample(PATTERNS, 2)},
            "propertyNames": lambda: rng.choice([{"enum": NAMES[:3]}, {"maxLength": 1}, {"pattern": PATTERNS[-1]}]),
            "minProperties": count,
            "maxProperties": count,
        },
    }
    luck = rng.random()
    if luck < 0.04:
        return rng.choice([True, {}, False])
    if luck < 0.12 and may_recurse:
        return {"$ref": "#"}
    kinds = rng.sample([*keywords, *["array", "object"] * 2] if depth > 0 else [*keywords][:5], rng.choice([1, 1, 2]))
    schema = {name: make() for kind in kinds for name, make in keywords[kind].items() if rng.random() < 0.35}
    if rng.random() < 0.85:
        schema["type"] = sorted(set(kinds))
    if "array" in kinds and rng.random() < 0.2:
        items = [{"type": "string", "maxLength": 1}, {"enum": NAMES}, {"type": "integer", "minimum": 0, "maximum": 11}]
        schema |= {"uniqueItems": True, "items": rng.choice(items)}
    if rng.random() < 0.15:
        schema["enum"] = [random_value(rng) for _ in range(8)]
    if depth > 0 and rng.random() < 0.3:
        schema[rng.choice(["anyOf", "anyOf", "allOf", "oneOf"])] = beside()
    return schema


def parts_of(tree):
    """Yields `tree` and every list and dict within it."""
    if isinstance(tree, dict | list):
        yield tree
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from parts_of(item)
