"""The refund desk through the installed package: python refund_desk.py DIR | URL KEY."""

import sys
import time

from oncegate import Gate

gate = Gate.connect(*sys.argv[1:]) if len(sys.argv) == 3 else Gate.open(sys.argv[1])


def refund(amount, **more):
    return {"order_id": "0018", "amount": amount, "currency": "CNY", **more}


def issue(amount, tool="create_refund", user="alice", ttl=None):
    return gate.issue(tool, refund(amount), user=user, agent="bot", permissions=["*:*"], ttl=ttl)


def redeem(token, amount, **more):
    return gate.redeem("create_refund", refund(amount, **more), token=token, agent="bot")


first, second, brief = issue(18).token, issue(18).token, issue(18, ttl=1).token
spent = redeem(first, 18)
assert spent and spent.remaining[0]["amount"] == "82.00"
time.sleep(1)
for decision, code in [
    (redeem(second, 400), "INTENT_MISMATCH"),
    (redeem(second, 18, note="x"), "UNSCHEMED_FIELD"),
    (redeem(second[:-4] + "AAAA", 18), "INTENT_TAMPERED"),
    (redeem(second, "18.0"), "OK"),
    (redeem(first, 18), "REPLAY"),
    (redeem(brief, 18), "EXPIRED"),
    (issue(18, "delete_customer"), "TOOL_NOT_ALLOWED"),
    (issue(50.01), "OVER_PER_CALL"),
    (issue(18, ttl=121), "TTL_TOO_LONG"),
]:
    assert (decision.code, bool(decision)) == (code, code == "OK"), decision
tokens = [issue(45, user="carol").token for _ in range(3)]
assert [redeem(token, 45).code for token in tokens] == ["OK", "OK", "OVER_DAILY_CAP"]
