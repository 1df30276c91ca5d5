"""Python's values as the gate reads them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json

from ._types import Arguments

# A gate reads no more of a prompt than this, and says so if there is more.
PROMPT_CHARACTERS = (1 << 20) + 1


def arguments_text(args: Arguments) -> str:
    if isinstance(args, str):
        return args
    return to_json({name: _revealed(value) for name, value in (args or {}).items()}).decode()


def prompt_text(text: str) -> str:
    """Half of a surrogate pair cannot be sent, and must not split a word."""
    return text[:PROMPT_CHARACTERS].encode(errors="surrogatepass").decode(errors="replace")


def result_text(result: object) -> str | None:
    if result is None:
        return None
    try:
        # Writing an iterator out would use it up before its caller gets it.
        if isinstance(result, Iterator):
            return ""
        return to_json(result).decode()
    except Exception:
        # Text that is no JSON, for which the gate gives its own reason.
        return ""


def _revealed(value: Any) -> Any:
    """Pydantic would write a secret as asterisks, and those would be approved and run."""
    if isinstance(value, (str, int, float)):
        return value
    if hasattr(value, "get_secret_value"):
        return _revealed(value.get_secret_value())
    if isinstance(value, Mapping):
        return {name: _revealed(member) for name, member in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_revealed(item) for item in value]
    if isinstance(value, BaseModel) or is_dataclass(value):
        return _revealed(TypeAdapter(Any).dump_python(value, by_alias=True))
    return value


def name_list(names: Collection[str]) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"expected a list of strings, such as [{names!r}]")
    return list(names)
