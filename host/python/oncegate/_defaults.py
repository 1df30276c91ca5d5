"""A default runs too, so the gate must see it."""

import json
from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]


def with_defaults(arguments: str, schema: Schema) -> str:
    """JSON text with each default that it leaves out. A default of `None` is no argument."""
    try:
        given = json.loads(arguments or "{}")
        filled = _filled(given, schema, schema)
    except (ValueError, RecursionError):
        # The gate says what is wrong with it.
        return arguments
    return arguments if filled == given else json.dumps(filled)


def _filled(value: Any, schema: object, root: Schema) -> Any:
    if not isinstance(schema, Mapping) or not isinstance(value, (dict, list)):
        return value
    if name := schema.get("$ref", "").rpartition("/")[2]:
        value = _filled(value, root.get("$defs", root.get("definitions", {})).get(name), root)
    for part in schema.get("allOf", []):
        value = _filled(value, part, root)
    choices = [*schema.get("anyOf", []), *schema.get("oneOf", [])]
    if fitting := [choice for choice in choices if _fits(value, choice, root)]:
        value = _filled(value, fitting[0], root)
    if isinstance(value, list):
        return [_filled(item, schema.get("items"), root) for item in value]
    properties = {n: p for n, p in schema.get("properties", {}).items() if isinstance(p, Mapping)}
    defaults = {n: p["default"] for n, p in properties.items() if p.get("default") is not None}
    others = schema.get("additionalProperties")
    members = value | {name: default for name, default in defaults.items() if name not in value}
    return {n: _filled(member, properties.get(n, others), root) for n, member in members.items()}


def _fits(value: Any, schema: object, root: Schema) -> bool:
    """Whether this choice of a union is the value's, by its kind, its tags and its members."""
    if not isinstance(schema, Mapping):
        return False
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return _fits(value, root.get("$defs", root.get("definitions", {})).get(name), root)
    if isinstance(value, list):
        return bool(schema.get("type") == "array")
    properties = schema.get("properties", {})
    tags = {n: p["const"] for n, p in properties.items() if isinstance(p, Mapping) and "const" in p}
    has_tags = all(value.get(name, tag) == tag for name, tag in tags.items())
    is_declared = value.keys() <= properties.keys() or bool(schema.get("additionalProperties"))
    return schema.get("type") == "object" and has_tags and is_declared
