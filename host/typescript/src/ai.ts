/** Puts tools of the Vercel AI SDK behind the gate. */

import { asSchema, type ModelMessage, type Tool, type ToolApprovalResponse, type ToolApprovalStatus, type ToolExecutionOptions, type ToolSet } from "ai";
import { isNumber, isSafeNumber } from "lossless-json";
import { AlreadyRan, Denied, NothingHappened, Pending } from "./errors.js";
import type { Gate } from "./gate.js";
import { runGuarded } from "./guard.js";
import type { Arguments, Call, Caller } from "./types.js";

type Who = Caller & Pick<Call, "target">;

/** Copies of `tools` for one caller. A call that needs a person ends the step with a request for approval. */
export function gated<Tools extends ToolSet>(gate: Gate, tools: Tools, caller: Who): Tools {
  const copies = Object.entries(tools).map(([name, tool]) => [name, gatedTool(gate, name, tool, caller)]);
  return Object.fromEntries(copies) as Tools;
}

/**
 * `messages` with their open requests released, or nothing while one still waits for a person. It approves nothing: the
 * gate is asked again, and tells the model of a rejection. Requests of other tools than `tools` stay yours to answer.
 */
export async function resume(gate: Gate, tools: ToolSet, messages: ModelMessage[], caller: Who): Promise<ModelMessage[] | undefined> {
  const parts = partsOf(messages);
  const responses: ToolApprovalResponse[] = [];
  for (const [place, request] of parts.entries()) {
    if (request.type !== "tool-approval-request") continue;
    if (parts.some((part) => part.type === "tool-approval-response" && part.approvalId === request.approvalId)) continue;
    const call = parts.slice(0, place).findLast((part) => part.type === "tool-call" && part.toolCallId === request.toolCallId);
    if (call?.type !== "tool-call" || !Object.hasOwn(tools, call.toolName)) continue;
    const call_id = await lastingId(call.toolCallId, messages);
    if (await file(gate, call.toolName, call.input as Arguments, { ...caller, call_id })) return undefined;
    responses.push({ type: "tool-approval-response", approvalId: request.approvalId, approved: true });
  }
  return responses.length ? [...messages, { role: "tool", content: responses }] : messages;
}

/**
 * For the SDK's own `toolApproval`, which would take the gate's place. A call that `own` denies is denied. Any other call
 * of a gated tool is the gate's to pause.
 */
export function withGate<Asked extends AskedApproval>(own: (asked: Asked) => ToolApprovalStatus | PromiseLike<ToolApprovalStatus>) {
  return async (asked: Asked): Promise<ToolApprovalStatus> => {
    const { toolCall, tools, messages } = asked;
    const status = await own(asked);
    const type = typeof status === "object" ? status.type : status;
    const waits = tools?.[toolCall.toolName]?.needsApproval as NeedsApproval;
    if (!gatesOwn.has(waits) || type === "denied") return status;
    if (type === "user-approval") throw new TypeError(`\`toolApproval\` asks about \`${toolCall.toolName}\`; say that in the policy instead`);
    return (await waits(toolCall.input as Arguments, { toolCallId: toolCall.toolCallId, messages })) ? "user-approval" : status;
  };
}

interface AskedApproval {
  toolCall: { toolCallId: string; toolName: string; input: unknown };
  tools: ToolSet | undefined;
  messages: ModelMessage[];
}

type NeedsApproval = (input: Arguments, call: { toolCallId: string; messages: ModelMessage[] }) => Promise<boolean>;
/** The `needsApproval` of each gated tool. */
const gatesOwn = new WeakSet<object>();

function gatedTool(gate: Gate, name: string, tool: Tool, caller: Who): Tool {
  const { execute, toModelOutput } = tool;
  if (!execute) throw new TypeError(`\`${name}\` has no \`execute\`, so the gate cannot stop it`);
  if (tool.needsApproval) throw new TypeError(`\`${name}\` has \`needsApproval\`; say that in the policy instead`);

  async function needsApproval(input: Arguments, { toolCallId, messages }: { toolCallId: string; messages: ModelMessage[] }) {
    const waits = await file(gate, name, input, { ...caller, call_id: await lastingId(toolCallId, messages) });
    // The SDK asks again when it resumes, and must get the same answer.
    return waits || placeOfOpenCall(toolCallId, messages) !== undefined;
  }
  gatesOwn.add(needsApproval);

  async function run(input: Arguments, options: ToolExecutionOptions<unknown>, isEdit = false): Promise<unknown> {
    let ranWith: unknown;
    try {
      const call = { ...caller, call_id: await lastingId(options.toolCallId, options.messages), signal: options.abortSignal };
      const result = await runGuarded(gate, name, input, call, async (canonical) => {
        ranWith = await typed(name, tool, canonical);
        return finalOutput(execute?.(ranWith, options));
      });
      return isEdit ? { [NOTE]: "A person edited this call, and it ran with `arguments`.", arguments: ranWith, result } : result;
    } catch (error) {
      if (ranWith === undefined && error instanceof Pending) error.message += ". The run has not paused; if it has a `toolApproval`, wrap that in `withGate`";
      // An error from a guarded function inside the tool is the tool's own.
      if (ranWith !== undefined || !(error instanceof Denied)) throw error;
      if (error instanceof AlreadyRan) return { [NOTE]: error.message };
      if (error.decision.replacement) return run(error.decision.replacement.arguments, options, true);
      throw error;
    }
  }

  const output: Tool["toModelOutput"] = (options) =>
    toModelOutput && !(NOTE in Object(options.output)) ? toModelOutput(options) : { type: "json", value: options.output ?? null };
  return { ...tool, needsApproval, execute: (input, options) => run(input, options), ...(toModelOutput && { toModelOutput: output }) } as Tool;
}

/** The member of a tool's output in which the gate speaks to the model. */
const NOTE = "oncegate";

/**
 * Files the call's request if it needs one, and says whether it, or the edit that has taken its place, waits. It spends
 * nothing. An outage counts as waiting, so that the call keeps its id.
 */
async function file(gate: Gate, name: string, input: Arguments, call: Call): Promise<boolean> {
  let decision = await gate.check(name, input, call);
  if (decision.replacement) return file(gate, name, decision.replacement.arguments, call);
  if (decision.decision === "pending" && !decision.intent_id) decision = await gate.propose(name, input, call);
  return decision.decision === "pending" || decision.code === "UNAVAILABLE";
}

/** The canonical arguments in the types of the tool's schema. The gate writes money as text, which a schema may want as a number. */
async function typed(name: string, tool: Tool, canonical: object): Promise<unknown> {
  const schema = asSchema(tool.inputSchema);
  const value = withNumbers(canonical, await schema.jsonSchema);
  const checked = await schema.validate?.(value);
  if (checked?.success === false) throw new NothingHappened(`the canonical arguments do not fit the schema of \`${name}\``);
  // Not what the schema makes of it, which nobody was shown.
  return value;
}

function withNumbers(value: unknown, schema: unknown): unknown {
  const { type, anyOf, properties, items } = Object(schema);
  const [choice, ...others] = Array.isArray(anyOf) ? anyOf.filter((choice) => choice.type !== "null") : [];
  if (choice && !others.length) return withNumbers(value, choice);
  if (typeof value === "string") {
    const types = [type].flat();
    const wantsNumber = !types.includes("string") && (types.includes("number") || types.includes("integer"));
    return wantsNumber && isSafeNumber(value) && isNumber(value) ? Number(value) : value;
  }
  if (Array.isArray(value)) return value.map((item) => withNumbers(item, items));
  if (!properties || value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([key, member]) => [key, withNumbers(member, properties[key])]));
}

/** A tool that streams must finish before it is settled. */
async function finalOutput(output: unknown): Promise<unknown> {
  if (!(Symbol.asyncIterator in Object(output))) return output;
  let last: unknown;
  for await (last of output as AsyncIterable<unknown>);
  return last;
}

/** Providers' ids that are drawn at random have a long run of letters and digits, or are UUIDs. */
const RANDOM_ID = /[A-Za-z0-9]{20}|[0-9a-f]{12}/;

/** Some models number their calls from zero in each turn. What the user said last, and the id's earlier results, tell the turns apart. */
async function lastingId(id: string, messages: ModelMessage[]): Promise<string> {
  if (RANDOM_ID.test(id)) return id;
  const before = messages.slice(0, placeOfOpenCall(id, messages));
  const said = before.findLast(({ role }) => role === "user")?.content ?? "";
  const text = typeof said === "string" ? said : said.map((part) => (part.type === "text" ? part.text : "")).join("");
  const results = partsOf(before).filter((part) => part.type === "tool-result" && part.toolCallId === id);
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(`${results.length} ${text}`));
  return `${id}@${new DataView(digest).getBigUint64(0).toString(16)}`;
}

/** On a resume, the number of the message that has made the call. Before that, the history does not hold it. */
function placeOfOpenCall(id: string, messages: ModelMessage[]): number | undefined {
  const last = (type: string) => messages.findLastIndex((message) => partsOf([message]).some((part) => part.type === type && "toolCallId" in part && part.toolCallId === id));
  return last("tool-call") > last("tool-result") ? last("tool-call") : undefined;
}

function partsOf(messages: ModelMessage[]) {
  return messages.flatMap(({ content }) => (typeof content === "string" ? [] : [...content]));
}
