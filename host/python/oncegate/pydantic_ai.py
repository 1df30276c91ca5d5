"""Puts all tools of a Pydantic AI agent behind the gate."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    WrapModelRequestHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.output import OutputContext

from ._errors import AlreadyRan, Denied, Pending, Unavailable
from ._gate import Gate
from ._pydantic_subagents import Frame, Journal, current_frame
from ._spent import UNKNOWN, Spent, spend_in_thread
from ._tool_call import ToolCall, is_own_pause, lasting_id, note_of_edit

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
        outer = current_frame()
        carried = ctx.tool_call_metadata if is_own_pause(ctx.tool_call_metadata) else {}
        journal = outer.journal if outer else Journal.from_json(carried.get("journal", {}))
        call_id = lasting_id(call.tool_call_id, lambda: _turn_of(ctx, call))
        pauses = journal.pauses.get(call_id, 0)
        schema = tool_def.parameters_json_schema
        asked = ToolCall(self.gate, call.tool_name, call.args, schema, call_id, self.target, pauses)
        frame = Frame(journal, call_id, outer)
        try:
            spent = await spend_in_thread(asked.spend)
        except Pending as pending:
            raise frame.pause(pending.decision, asked.pauses) from None
        except AlreadyRan as ran:
            return journal.results.get(call_id, str(ran))
        except Unavailable:
            # The run can be resumed under the same id, where the model would make a new call.
            raise
        except Denied as denied:
            raise ToolFailed(str(denied)) from None

        canonical = _typed(ctx, call.tool_name, spent)
        try:
            with frame.entered():
                result = await spent.run_async(
                    lambda: handler(canonical),
                    lambda r: UNKNOWN if frame.waiting else _result_of(r),
                )
        except Exception:
            # A subagent that may not end with requests fails instead.
            if not frame.waiting:
                raise
        for decision in frame.waiting.values():
            raise frame.pause(decision, asked.pauses + 1)
        if spent.is_edited:
            result = {"note": note_of_edit(spent), "result": _result_of(result)}
        frame.keep(_result_of(result))
        return result

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        if (frame := current_frame()) is None:
            return await handler(request_context)
        return frame.earlier_response(ctx) or frame.note(ctx, await handler(request_context))


def resume(requests: DeferredToolRequests) -> DeferredToolResults:
    """For `deferred_tool_results`. It approves nothing: the gate is asked again."""
    own = {call_id: about for call_id, about in requests.metadata.items() if is_own_pause(about)}
    return DeferredToolResults(approvals=dict.fromkeys(own, True), metadata=own)


def _turn_of(ctx: RunContext[Any], call: ToolCallPart) -> object:
    """When the model made the call, which the saved history keeps."""
    for place, message in reversed(list(enumerate(ctx.messages))):
        calls = message.tool_calls if isinstance(message, ModelResponse) else []
        if any(other.tool_call_id == call.tool_call_id for other in calls):
            return message.timestamp.timestamp() if message.timestamp else place
    return None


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
