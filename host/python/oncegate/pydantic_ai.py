"""Puts all tools of a Pydantic AI agent behind the gate."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, WrapToolExecuteHandler
from pydantic_ai.output import OutputContext

from ._errors import AlreadyRan, Denied, Pending, Unavailable
from ._gate import Gate
from ._spent import Spent, spend_in_thread
from ._tool_call import ToolCall, note_of_edit, pause_for

__all__ = ["Gated", "resume"]


@dataclass
class Gated(AbstractCapability[Any]):
    """List it last in `capabilities`, and add `DeferredToolRequests` to the `output_type`."""

    gate: Gate
    target: str | None = None
    # An output function ends the run and cannot pause, so the gate cannot judge it.
    allow_output_functions: bool = False

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec cannot hold a gate."""

    async def before_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any
    ) -> Any:
        if output_context.has_function and not self.allow_output_functions:
            raise TypeError(
                "an output function would run past the gate; make it a tool or, if it has no "
                "effect, pass `allow_output_functions=True`"
            )
        return output

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        asked = ToolCall(self.gate, call.tool_name, call.args, call.tool_call_id, self.target)
        try:
            spent = await spend_in_thread(asked.spend)
        except Pending as pending:
            raise ApprovalRequired(pause_for(pending.decision)) from None
        except AlreadyRan as ran:
            return str(ran)
        except Unavailable:
            # The run can be resumed under the same id, where the model would make a new call.
            raise
        except Denied as denied:
            raise ToolFailed(str(denied)) from None
        canonical = _typed(ctx, call.tool_name, spent)
        result = await spent.run_async(lambda: handler(canonical), _result_of)
        if not spent.is_edited:
            return result
        return {"note": note_of_edit(spent), "result": _result_of(result)}


def resume(requests: DeferredToolRequests) -> DeferredToolResults:
    """For `deferred_tool_results`. It approves nothing: the gate is asked again."""
    own = [call_id for call_id, about in requests.metadata.items() if "oncegate" in about]
    return DeferredToolResults(approvals=dict.fromkeys(own, True))


def _typed(ctx: RunContext[Any], name: str, spent: Spent) -> dict[str, Any]:
    tools = (ctx.tool_manager and ctx.tool_manager.tools) or {}
    try:
        text, context = spent.decision.arguments_text or "", ctx.validation_context
        return dict(tools[name].args_validator.validate_json(text, context=context))
    except (KeyError, ValidationError):
        spent.settle("failed")
        # The cause would quote the value, which may be a secret.
        raise TypeError(f"the canonical arguments do not fit the types of `{name}`") from None


def _result_of(result: object) -> object:
    return result.return_value if isinstance(result, ToolReturn) else result
