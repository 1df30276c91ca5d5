/** One call from its decision to its settlement. */

import { GateError, NothingHappened, notRun } from "./errors.js";
import type { Gate } from "./gate.js";
import { pause } from "./pause.js";
import type { Arguments, Call, Decision, Guarded } from "./types.js";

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
  if (!isAllow(decision) || !id || !canonical) throw notRun(decision);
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
  if ("token" in caller) {
    const { agent, token, target } = caller;
    return unlessAborted(gate, () => gate.redeem(tool, args, { agent, token, target }), signal);
  }
  const authorize = () => unlessAborted(gate, () => gate.authorize(tool, args, caller), signal);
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

/** Returns once the request `id` no longer waits: with a refusal, if asking again would undo a revocation. */
async function outwait(gate: Gate, tool: string, args: Arguments, call: Call, id: string): Promise<Decision | undefined> {
  for (;;) {
    await pause(call.signal);
    // `check` writes nothing, and also notices a grant that covers the call.
    const now = await gate.check(tool, args, call);
    if (now.code === "UNAVAILABLE" || (now.decision === "pending" && now.intent_id === id)) continue;
    try {
      const isRevoked = (await gate.intent(id, call)).state === "revoked";
      return isRevoked ? { decision: "deny", code: "REVOKED", message: "the request was revoked or withdrawn", intent_id: id } : undefined;
    } catch (error) {
      if (!(error instanceof GateError)) throw error;
      // Another executor filed it, so this one may not see it.
      if (error.status === 404) return undefined;
      if (error.status === 401 || error.status === 403) throw error;
    }
  }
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
      if (signal?.aborted && isAllow(decision) && decision.intent_id) gate.settle(decision.intent_id, "failed").catch(console.warn);
    }, reject);
  });
}

const isAllow = (decision: Decision): boolean => decision.decision === "allow" && decision.code === "OK";
