/** One call from its decision to its settlement. */

import { GateError, NothingHappened, notRun } from "./errors.js";
import { write } from "./json.js";
import type { Arguments, Call, Decision, Guarded, Intent, Options, Redemption, Settling } from "./types.js";
import { pause, waitWhile } from "./waiting.js";

/** What a guard needs of a `Gate`. */
interface Gate {
  check(tool: string, args: Arguments, call: Call): Promise<Decision>;
  authorize(tool: string, args: Arguments, call: Call): Promise<Decision>;
  redeem(tool: string, args: Arguments, redemption: Redemption): Promise<Decision>;
  intent(id: string, options: Options): Promise<Intent>;
  settle(id: string, outcome: "done" | "failed", settling?: Settling): Promise<Intent>;
}

const RETRY_MS = 200;
const UNDECIDED_MAX = 1024;
/** For each call whose decision was lost on the way, the attempt that may have won. */
const undecided = new WeakMap<Gate, Map<string, string>>();
/** Each speaks for one call, not for the guarded functions that it then passes through. */
const claimed = new WeakSet<NothingHappened>();

export async function runGuarded<Result>(
  gate: Gate,
  tool: string,
  args: Arguments,
  caller: Guarded,
  run: (canonical: object) => Result | Promise<Result>,
): Promise<Result> {
  const decision = await spend(gate, tool, args, caller);
  const { intent_id: id, arguments: canonical } = decision;
  if (!mayRun(decision) || !id || !canonical) throw notRun(decision, Boolean(caller.call_id) && !("token" in caller));
  // The call has run, and an error here would invite a second one. It stays charged.
  const settle = (outcome: "done" | "failed", result?: unknown) => gate.settle(id, outcome, { result }).catch(console.warn);
  // A token's intent may be in a task that this caller does not know of.
  const mayVouch = "token" in caller || Boolean(caller.task);
  try {
    const result = await run(canonical);
    await settle("done", mayVouch ? result : undefined);
    return result;
  } catch (error) {
    if (error instanceof NothingHappened && !claimed.has(error)) {
      claimed.add(error);
      await settle("failed");
    }
    throw error;
  }
}

async function spend(gate: Gate, tool: string, args: Arguments, { wait, onPending, signal, ...caller }: Guarded): Promise<Decision> {
  const { user, task } = caller as Call;
  const key = write([tool, args, user, task, caller.agent, caller.target, caller.call_id, "token" in caller && caller.token]) ?? "";
  const decide = (ask: (attempt: string) => Promise<Decision>) => unlessAborted(gate, () => asOwnAttempt(gate, key, ask), signal);
  if ("token" in caller) {
    const { agent, token, target } = caller;
    return decide((attempt) => gate.redeem(tool, args, { agent, token, target, attempt }));
  }
  const authorize = () => decide((attempt) => gate.authorize(tool, args, { ...caller, attempt }));
  let decision = await authorize();
  if (decision.decision === "pending") onPending?.(decision);
  while (wait && decision.decision === "pending" && decision.intent_id) {
    const awaited = decision.intent_id;
    const refusal = await outwait(gate, tool, args, { ...caller, signal }, awaited);
    decision = refusal ?? (await authorize());
    // The request has expired or the policy has changed, and a new one has a new link.
    if (decision.decision === "pending" && decision.intent_id !== awaited) onPending?.(decision);
  }
  return decision;
}

/** An answer that is lost may have been an allow, so the call keeps its attempt until it gets one. */
async function asOwnAttempt(gate: Gate, key: string, ask: (attempt: string) => Promise<Decision>): Promise<Decision> {
  const attempts = undecided.get(gate) ?? new Map<string, string>();
  undecided.set(gate, attempts);
  const attempt = attempts.get(key) ?? crypto.randomUUID();
  attempts.delete(key);
  let decision = await ask(attempt);
  if (decision.code === "UNAVAILABLE") {
    await pause(RETRY_MS);
    decision = await ask(attempt);
  }
  if (decision.code === "UNAVAILABLE" && attempts.size < UNDECIDED_MAX) attempts.set(key, attempt);
  return decision;
}

/** Returns once the request `id` no longer waits: with a refusal, if asking again would undo a revocation. */
async function outwait(gate: Gate, tool: string, args: Arguments, call: Call, id: string): Promise<Decision | undefined> {
  async function look(): Promise<"waiting" | "revoked" | "ended"> {
    // `check` writes nothing, and also notices a grant that covers the call.
    const now = await gate.check(tool, args, call);
    if (now.code === "UNAVAILABLE" || (now.decision === "pending" && now.intent_id === id)) return "waiting";
    try {
      return (await gate.intent(id, call)).state === "revoked" ? "revoked" : "ended";
    } catch (error) {
      if (!(error instanceof GateError) || error.status === 401 || error.status === 403) throw error;
      // Another executor filed it, so this one may not see it.
      return error.status === 404 ? "ended" : "waiting";
    }
  }
  const state = await waitWhile(look, (state) => state === "waiting", call.signal);
  return state === "revoked" ? { decision: "deny", code: "REVOKED", message: "the request was revoked or withdrawn", intent_id: id } : undefined;
}

/** The gate decides even if the caller aborts meanwhile, and then gets its charge back. */
function unlessAborted(gate: Gate, decide: () => Promise<Decision>, signal?: AbortSignal): Promise<Decision> {
  signal?.throwIfAborted();
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal?.reason);
    signal?.addEventListener("abort", abort);
    decide().then((decision) => {
      signal?.removeEventListener("abort", abort);
      resolve(decision);
      if (signal?.aborted && mayRun(decision) && decision.intent_id) gate.settle(decision.intent_id, "failed", { unsent: true }).catch(console.warn);
    }, reject);
  });
}

/** Nobody else knows an attempt that was made here, so if it has won unheard, its call has not run. */
function mayRun({ decision, code, same_attempt, outcome }: Decision): boolean {
  return (decision === "allow" && code === "OK") || (same_attempt === true && !outcome);
}
