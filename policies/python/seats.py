"""An example policy module in Python: seats are booked against a weekly allowance.

The configuration is JSON. `policy` holds the bindings that componentize-py makes from the WIT.
"""

import json

from componentize_py_types import Err, Ok
from policy import exports
from policy.exports import guest as wit

ROWS = set("ABCDEFGH")


def refusal(code: str, field: str, message: str) -> Err[wit.Refusal]:
    return Err(wit.Refusal(code, f"`{field}` {message}", field))


class Guest(exports.Guest):
    def load(self, config: str) -> wit.Loaded:
        try:
            allowance = int(json.loads(config)["seats_a_week"])
        except (ValueError, KeyError, TypeError) as error:
            problem = wit.Diagnostic('expected JSON such as {"seats_a_week": 6}', None, None)
            raise Err([problem]) from error
        # All that a decision gets of the configuration is the tool's rule.
        rule = str(allowance).encode()
        tool = wit.Tool(
            "book_seats", wit.Action.WRITE, "seats", wit.Risk.MEDIUM, False, [], None, rule
        )
        limits = [wit.Amount("seats", 0, allowance)]
        budget = wit.Budget("seats", wit.Window_Week("UTC"), wit.Overrun.DENY, limits)
        manifest = wit.Manifest([tool], [budget], [])
        return wit.Loaded(manifest, task_rules=[], approval_rules=[], extras=[])

    def canonicalize(self, rule: bytes, arguments: str) -> str:
        call = json.loads(arguments)
        for name in sorted(call.keys() - {"row", "count"}):
            raise refusal("UNSCHEMED_FIELD", name, "is not a field of this tool")
        row, count = str(call.get("row")).strip().upper(), str(call.get("count")).strip()
        if row not in ROWS:
            raise refusal("INVALID_ARGUMENTS", "row", "must be a letter from A to H")
        if not (count.isascii() and count.isdigit() and len(count) < 9 and int(count) > 0):
            raise refusal("INVALID_ARGUMENTS", "count", "must be a whole number above zero")
        return json.dumps({"count": int(count), "row": row}, sort_keys=True, separators=(",", ":"))

    def decide(self, rule: bytes, call: wit.Call, context: wit.Context) -> wit.Decision:
        arguments = self.canonicalize(rule, call.arguments)
        booking = json.loads(arguments)
        seats = wit.Amount("seats", 0, booking["count"])
        terms = wit.Terms(
            risk=wit.Risk.MEDIUM,
            summary=f"Book {booking['count']} seats in row {booking['row']}",
            ask=None,
            quorum=wit.Quorum(count=1, groups=[], user_counts=True),
            charges=[wit.Charge("seats", wit.Owner_User(), seats, limit=int(rule))],
        )
        front_row = wit.ValueAsk("row", "the front row is kept for guests")
        values = [front_row] if booking["row"] == "A" else []
        conditions = wit.Conditions(
            values, needs=[], sets_marks=[], asks_after=[], sums=[], extras=[]
        )
        return wit.Decision(arguments, Ok((terms, conditions)))

    def vouch(self, rule: bytes, call: wit.Call, output: str) -> list[wit.Fact]:
        """`load` declares no tool that vouches, so the gate never asks."""
        return []

    def explain(
        self, config: str, rule: bytes, call: wit.Call, context: wit.Context
    ) -> list[wit.Check]:
        return [wit.Check("seats_a_week", None, wit.Verdict_Budget("seats"), None)]

    def describe(self, rule: bytes, arguments: str) -> list[wit.Label]:
        return [wit.Label(name, is_destination=False, money=None) for name in ["row", "count"]]
