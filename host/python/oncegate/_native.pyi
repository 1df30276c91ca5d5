from os import PathLike
from typing import Any, Literal, Self, TypedDict, final, type_check_only

_Path = str | PathLike[str]
_Call = tuple[str, str, str | None]
_Caller = tuple[str | None, str | None, list[str] | None, dict[str, str] | None, str | None]
_Extras = tuple[int | None, str | None, str | None, dict[str, str] | None]

class GateError(Exception): ...

@type_check_only
class Remaining(TypedDict):
    budget: str
    amount: str
    unit: str

@final
class Decision:
    decision: Literal["allow", "deny", "pending"]
    code: str
    message: str
    field: str | None
    fields: list[str]
    rule: str | None
    entry: str | None
    asks: list[dict[str, str]]
    same_attempt: bool
    outcome: Literal["done", "failed"] | None
    risk: Literal["low", "medium", "high", "critical"] | None
    intent_id: str | None
    grant_id: str | None
    replacement: dict[str, Any] | None
    replacement_text: str | None
    token: str | None
    expires_at: str | None
    approval_url: str | None
    args_hash: str | None
    policy_version: str | None
    arguments: dict[str, Any] | None
    arguments_text: str | None
    remaining: list[Remaining]
    def __new__(cls, json: str) -> Self: ...
    def to_json(self) -> str: ...
    def __bool__(self) -> bool: ...

@final
class Connection:
    @staticmethod
    def open(dir: _Path) -> Connection: ...
    @staticmethod
    def init(dir: _Path, policy: _Path, module: _Path | None) -> Connection: ...
    @staticmethod
    def connect(url: str, key: str, timeout: float) -> Connection: ...
    @staticmethod
    def temporary(policy: _Path, module: _Path | None) -> Connection: ...
    def advance(self, seconds: int) -> None: ...
    def submit(self, operation: str, call: _Call, caller: _Caller, extras: _Extras) -> Decision: ...
    def redeem(self, call: _Call, token: str, agent: str, attempt: str | None) -> Decision: ...
    def collect(self, id: str) -> Decision: ...
    def settle(self, id: str, outcome: str, result: str | None) -> str | None: ...
    def send(self, operation: str, id: str, input: str) -> str: ...
