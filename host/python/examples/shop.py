"""What the examples share: a tool, a scripted model's calls, and a run that is saved in a file.

Run an example twice where `oncegate init --policy shop.toml` has made a gate, and answer its
requests in between. It prints each refund that it pays, and what the model is told.
"""

import os
from decimal import Decimal
from pathlib import Path
from typing import Any

import oncegate

SAVED = Path("run.json")
MESSAGE = "Please refund 15 and 45 dollars to kim@example.com."
CALLS = {
    "call_0": {"to": "kim@example.com", "amount": 15},
    "call_1": {"to": "kim@EXAMPLE.com", "amount": 45},
    "call_2": {"to": "injected@example.net", "amount": 5},
}
#: From the application's session, never from the model.
KIM: dict[str, Any] = {"user": "kim", "agent": "support-bot", "permissions": ["write:orders"]}


def open_gate() -> oncegate.Gate:
    if url := os.environ.get("ONCEGATE_SERVER"):
        return oncegate.Gate.connect(url, os.environ["ONCEGATE_KEY"])
    return oncegate.Gate.open()


def refund(to: str, amount: Decimal) -> str:
    """Refund a part of an order."""
    print(f"paid {amount:.2f} to {to}\n", end="", flush=True)
    return "refunded"
