import type { Decision } from "./types.js";

/** An operation was not carried out. `status` is absent if the gate did not answer. */
export class GateError extends Error {
  override name = "GateError";

  constructor(
    message: string,
    readonly status?: number,
  ) {
    super(message);
  }
}

/** The gate did not let a guarded function run. The message is fit for the model. */
export class NotRun extends Error {
  constructor(readonly decision: Decision) {
    super(`${decision.decision} ${decision.code}: ${decision.message}`);
  }
}

/** The call was refused, or the gate could not be asked. */
export class Denied extends NotRun {
  override name = "Denied";
}

/** The gate or its ledger did not answer. Trying again may help, and is safe with a call id. */
export class Unavailable extends Denied {}

/** The call has already run under this call id. `decision.outcome` says what came of it. */
export class AlreadyRan extends Denied {
  override message = `Note: ${this.decision.message}.`;
}

/** The call waits for a person. Once it is approved, make it again. */
export class Pending extends NotRun {
  override name = "Pending";
}

/** Throw this from a guarded function that surely had no effect, to get its charge back. */
export class NothingHappened extends Error {
  override name = "NothingHappened";
}

export function notRun(decision: Decision, hasCallId: boolean): NotRun {
  if (decision.decision === "pending") return new Pending(decision);
  if (decision.code === "UNAVAILABLE") return new Unavailable(decision);
  return decision.code === "REPLAY" && hasCallId ? new AlreadyRan(decision) : new Denied(decision);
}
