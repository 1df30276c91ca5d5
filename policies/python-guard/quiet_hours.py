"""A guard in Python: at weekends, every call that sends something needs a person."""

import json
from datetime import UTC, datetime

from componentize_py_types import Err
from rules import exports
from rules.exports import guard

RULE = "weekend"
SATURDAY = 5


class Guard(exports.Guard):
    def load(self, config: str, tools: list[guard.Tool], is_whole: bool) -> guard.Loaded:
        try:
            group = json.loads(config)["ask_group"]
        except (ValueError, KeyError, TypeError) as error:
            message = 'the configuration must be like {"ask_group": "on_call"}'
            raise Err([guard.Diagnostic(message, None, None)]) from error
        sending = [tool.name for tool in tools if tool.action == "send"]
        # `reads` keeps a tool's own layer from giving it another action.
        watches = [guard.Watch(name, [RULE], ["action"], str(group).encode()) for name in sending]
        return guard.Loaded([guard.Rule(RULE, None, None)], watches, [])

    def judge(self, program: bytes, call: guard.Call) -> list[guard.Finding]:
        if datetime.fromtimestamp(call.now_seconds, UTC).weekday() < SATURDAY:
            return []
        people = guard.Quorum(1, [program.decode()], False)
        return [guard.Finding(RULE, "it is the weekend", guard.Outcome_Ask(people))]
