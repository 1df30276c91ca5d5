/** A client for a gate's HTTP API. It decides nothing itself. */

export { LosslessNumber } from "lossless-json";
export { type Code, hasCode } from "./codes.js";
export { AlreadyRan, Denied, GateError, NothingHappened, NotRun, Pending, Unavailable } from "./errors.js";
export { Gate } from "./gate.js";
export type {
  Answered,
  Answering,
  Arguments,
  BegunTask,
  Call,
  Caller,
  Consent,
  Conversation,
  Decision,
  Grant,
  Guarded,
  Intent,
  NewTask,
  Options,
  Redemption,
  Task,
} from "./types.js";
