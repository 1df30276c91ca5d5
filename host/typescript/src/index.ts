/** A client for a gate's HTTP API. It decides nothing itself. */

export { LosslessNumber } from "lossless-json";
export { Denied, GateError, NothingHappened, NotRun, Pending } from "./errors.js";
export { Gate } from "./gate.js";
export type { Answered, BegunTask, Caller, Consent, Decision, Grant, Guarded, Intent, NewTask, Options, Task } from "./types.js";
