import type { components, operations } from "./api.js";
import type { Code } from "./codes.js";

type Body<Name extends "Authorize" | "Redeem" | "BeginTask"> = operations[Name]["requestBody"]["content"]["application/json"];

/** The gate's answer. Only `decision === "allow"` from `redeem` or `authorize` lets a call run. */
export type Decision = Omit<components["schemas"]["Decision"], "code"> & { code: Code | (Uppercase<string> & {}) };
export type Intent = components["schemas"]["Intent"];
export type Answered = components["schemas"]["Answered"];
export type Grant = components["schemas"]["Grant"];
export type Task = components["schemas"]["Task"];
/** A task with its key, which is an agent's credential for this task alone. */
export type BegunTask = components["schemas"]["BegunTask"];
/** `prompt` is what the user typed, and nothing else. */
export type NewTask = Body<"BeginTask"> & Options;
export interface Page<Item> {
  items: Item[];
  next?: string;
}

/** An object, or JSON text as the model wrote it. */
export type Arguments = object | string | null;

export interface Options {
  signal?: AbortSignal;
}

export interface Settling extends Options {
  /** With `done`, what the tool returned. */
  result?: unknown;
  /** With `failed`: the call never reached its tool, so its approval still holds. */
  unsent?: boolean;
}

export interface Answering extends Options {
  /** For an approval app's key, the person who answers. */
  as?: { name: string; groups?: string[] };
}

/** What an approver agrees to besides the call as it was asked. */
export interface Consent extends Answering {
  /** Later calls like it too. `{}` is the most that the policy offers. */
  grant?: { seconds?: number; calls?: number };
  /** Rejects the request, and approves the call with all of these arguments instead. */
  edit?: object | string;
  /** The budgets that the person has been shown that the call may overrun. */
  overruns?: string[];
}

/** Who calls. Take it from the application's session, never from the model. */
export type Caller = Pick<Body<"Authorize">, "user" | "agent" | "permissions" | "attributes" | "task" | "context">;
/** A conversation by its name. `prompt` is what the user has just typed, if anything. */
export type Conversation = Omit<Caller, "task"> & Pick<NewTask, "user" | "agent" | "prompt" | "title" | "signal">;
export type Call = Omit<Body<"Authorize">, "tool" | "arguments"> & Options;
export type Redemption = Omit<Body<"Redeem">, "tool" | "arguments"> & Options;

/** Who calls a guarded function: a caller to authorize, or an agent and the token that it showed. */
export type Guarded = (Caller | Pick<Redemption, "agent" | "token">) &
  Pick<Call, "target" | "call_id"> &
  Options & {
    /** Wait for a person, until `signal` aborts, instead of throwing `Pending`. */
    wait?: boolean;
    /** Told of each request that the call waits for, so that its link can be shown. */
    onPending?: (decision: Decision) => void;
  };
