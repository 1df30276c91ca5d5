import { GateError } from "./errors.js";
import { runGuarded } from "./guard.js";
import { read, write, writeResult } from "./json.js";
import type {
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
  Page,
  Redemption,
  Settling,
  Task,
} from "./types.js";
import { waitWhile } from "./waiting.js";

/** At most one name. With none, it is everyone. */
interface FreezeScope {
  agent?: string;
  user?: string;
  tool?: string;
  reason?: string;
}

const LONG_POLL_SECONDS = 25;
/** A gate reads no more of a prompt or a result than this. */
const READ_BYTES = 1 << 20;
const TOO_LARGE = new Set([413, 414, 431]);

/**
 * A gate behind a URL. A call always gets a `Decision`, even if the gate cannot be reached. Any other
 * failure throws `GateError`, and an abort throws its signal's reason.
 */
export class Gate {
  readonly #url: string;
  readonly #key: string;
  readonly #timeoutMs: number;

  private constructor(url: string, key: string, timeoutMs: number) {
    [this.#url, this.#key, this.#timeoutMs] = [url, key, timeoutMs];
  }

  /** `key` is an API key or a JWT. */
  static connect(url: string | URL, key: string, { timeoutMs = 30_000 } = {}): Gate {
    return new Gate(new URL(url).href.replace(/\/$/, ""), key.trim(), timeoutMs);
  }

  /** Says what `propose` would say, and writes nothing. An allow here permits nothing. */
  check(tool: string, args: Arguments, call: Call = {}): Promise<Decision> {
    return this.#submit("check", tool, args, call);
  }

  /** Records an intent: a token if it needs no person, else pending. */
  propose(tool: string, args: Arguments, call: Call = {}): Promise<Decision> {
    return this.#submit("propose", tool, args, call);
  }

  /** Records a call that its user has just confirmed, and gives its token. */
  issue(tool: string, args: Arguments, call: Call): Promise<Decision> {
    return this.#submit("issue", tool, args, call);
  }

  /** Proposes and spends a call at once. On an allow, run the decision's `arguments`. */
  authorize(tool: string, args: Arguments, call: Call): Promise<Decision> {
    return this.#submit("authorize", tool, args, call);
  }

  /** Spends a token on this call. On an allow, run the decision's `arguments`. */
  redeem(tool: string, args: Arguments, redemption: Redemption): Promise<Decision> {
    return this.#submit("redeem", tool, args, redemption);
  }

  /** Gives an intent's state and, once it is approved, its token. */
  collect(id: string, { signal }: Options = {}): Promise<Decision> {
    return this.#decide(`${intent(id)}/collect`, {}, signal);
  }

  /** Collects an intent once it no longer waits for a person. It goes on while the gate restarts. */
  waitForApproval(id: string, { signal }: Options = {}): Promise<Decision> {
    const seconds = Math.min(LONG_POLL_SECONDS, Math.floor(this.#timeoutMs / 2000));
    const collect = () => this.#decide(`${intent(id)}/collect?wait=${seconds}`, {}, signal);
    return waitWhile(collect, ({ decision, code }) => decision === "pending" || code === "UNAVAILABLE", signal);
  }

  /** Adds the approval of the key's holder. After an edit, the answer is about the edited call. */
  approve(id: string, { signal, edit, ...consent }: Consent = {}): Promise<Decision> {
    return this.#operate(`${intent(id)}/approve`, { ...consent, with: edit }, signal);
  }

  /** Approves several requests. Each item has a `decision` or an `error`. */
  approveAll(ids: string[], { signal, ...person }: Answering = {}): Promise<Answered[]> {
    return this.#operate("approve", { ids, ...person }, signal);
  }

  /** Ends several requests. */
  rejectAll(ids: string[], reason = "", { signal, ...person }: Answering = {}): Promise<Answered[]> {
    return this.#operate("reject", { ids, reason, ...person }, signal);
  }

  /** One intent. */
  intent(id: string, { signal }: Options = {}): Promise<Intent> {
    return this.#operate(intent(id), undefined, signal);
  }

  /** Takes back an open intent that this key asked for. */
  async withdraw(id: string, { signal }: Options = {}): Promise<void> {
    await this.#operate(`${intent(id)}/withdraw`, {}, signal);
  }

  /** The live grants, oldest first. */
  grants({ signal }: Options = {}): Promise<Grant[]> {
    return this.#all("grants?", signal);
  }

  /** Ends a grant. */
  revokeGrant(id: string, { signal }: Options = {}): Promise<Grant> {
    return this.#operate(`grants/${encodeURIComponent(id)}/revoke`, {}, signal);
  }

  /** Ends a request. The agent is told `reason`. */
  reject(id: string, reason = "", { signal, ...person }: Answering = {}): Promise<Decision> {
    return this.#operate(`${intent(id)}/reject`, { reason, ...person }, signal);
  }

  /**
   * Records what came of a call. Only `failed` returns its charge. `result` is what the tool returned, which may vouch
   * for values in the call's task. One that cannot be sent is left out, and the answer has a `warning`.
   */
  async settle(id: string, outcome: "done" | "failed", { signal, result, unsent }: Settling = {}): Promise<Intent> {
    const settle = (body: object | string) => this.#operate<Intent>(`${intent(id)}/settle`, body, signal);
    if (result === undefined || outcome !== "done") return settle({ outcome, unsent });
    const text = writeResult(result);
    if (text !== undefined && new TextEncoder().encode(text).length <= READ_BYTES) {
      try {
        return await settle(`{"outcome":"done","result":${text}}`);
      } catch (error) {
        if (!(error instanceof GateError) || error.status !== 413) throw error;
      }
    }
    const cause = text === undefined ? "it cannot be written as JSON" : "it is too large";
    return { ...(await settle({ outcome })), warning: `the result vouches for nothing: ${cause}` };
  }

  /** Begins a conversation. Pass its `task_id` as the `task` of its calls. */
  beginTask({ signal, prompt, ...rest }: NewTask): Promise<BegunTask> {
    return this.#operate("tasks", { ...rest, prompt: promptToSend(prompt ?? "") }, signal);
  }

  /**
   * Gives the caller for the task of this name. That begins at the name's first use and lives until `endTask`, so a run
   * that resumes in another process finds it again.
   */
  async conversation(name: string, { prompt, title, signal, ...caller }: Conversation): Promise<Caller> {
    await this.beginTask({ user: caller.user, agent: caller.agent, session: name, prompt, title, signal });
    return { ...caller, task: `session:${name}` };
  }

  /** Tells a task a later message of its user's. */
  say(id: string, prompt: string, { signal }: Options = {}): Promise<Task> {
    return this.#operate(`${task(id)}/say`, { prompt: promptToSend(prompt) }, signal);
  }

  /** Ends a task, which voids its open intents and its key. */
  endTask(id: string, { signal }: Options = {}): Promise<Task> {
    return this.#operate(`${task(id)}/end`, {}, signal);
  }

  /** One task. */
  task(id: string, { signal }: Options = {}): Promise<Task> {
    return this.#operate(task(id), undefined, signal);
  }

  /** The live tasks, oldest first. */
  tasks({ signal }: Options = {}): Promise<Task[]> {
    return this.#all("tasks?all=false", signal);
  }

  /** Voids one intent, or all that are open for a user or an agent, and gives their ids. */
  async revoke(which: string | { user: string } | { agent: string }, { signal }: Options = {}): Promise<string[]> {
    const [path, body] = typeof which === "string" ? [`${intent(which)}/revoke`, {}] : ["revoke", which];
    return (await this.#operate<{ revoked: string[] }>(path, body, signal)).revoked;
  }

  /** Refuses every tool that does more than read, and voids their open intents. */
  async freeze({ signal, ...scope }: Options & FreezeScope = {}): Promise<void> {
    await this.#operate("freeze", scope, signal);
  }

  /** Lifts the freeze of this very scope. */
  async thaw({ signal, ...scope }: Options & FreezeScope = {}): Promise<void> {
    await this.#operate("thaw", scope, signal);
  }

  /** The requests that wait for a person, oldest first. */
  pending({ signal }: Options = {}): Promise<Intent[]> {
    return this.#all("intents?state=pending", signal);
  }

  /** Runs `run` only as the gate allows it, with the canonical arguments, and settles with what it returns. */
  guard<Canonical, Result>(
    tool: string,
    run: (args: Canonical) => Result | Promise<Result>,
  ): (args: Arguments, caller: Guarded) => Promise<Result> {
    return (args, caller) => runGuarded(this, tool, args, caller, (canonical) => run(canonical as Canonical));
  }

  async #all<Item>(path: string, signal?: AbortSignal): Promise<Item[]> {
    const items: Item[] = [];
    for (let after = ""; ; ) {
      const page = await this.#operate<Page<Item>>(`${path}${after}`, undefined, signal);
      items.push(...page.items);
      if (!page.next) return items;
      after = `&after=${page.next}`;
    }
  }

  #submit(operation: string, tool: string, args: Arguments, { signal, ...call }: Call): Promise<Decision> {
    return this.#decide(operation, { ...call, tool, arguments: args }, signal);
  }

  async #decide(path: string, body: object, signal?: AbortSignal): Promise<Decision> {
    try {
      const [status, answer] = await this.#send(path, body, signal);
      const { decision, code } = Object(answer) as Partial<Decision>;
      const fits = decision === "allow" ? status === 200 : decision === "deny" || decision === "pending";
      if (fits && typeof code === "string") return answer as Decision;
      throw new GateError(`the server's answer (${status}) is not a gate's`);
    } catch (error) {
      if (!(error instanceof GateError) || isCallersFault(error.status)) throw error;
      return { decision: "deny", code: "UNAVAILABLE", message: error.message };
    }
  }

  async #operate<Answer>(path: string, body: object | string | undefined, signal?: AbortSignal): Promise<Answer> {
    const [status, answer] = await this.#send(path, body, signal);
    if (status !== 200) throw new GateError(`the server's answer (${status}) is not a gate's`);
    return answer as Answer;
  }

  /** Sends a request once: a repeat could be a second call. */
  async #send(path: string, body: object | string | undefined, signal?: AbortSignal): Promise<[number, unknown]> {
    const timeout = AbortSignal.timeout(this.#timeoutMs);
    const request = new Request(`${this.#url}/v1/${path}`, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${this.#key}`, "content-type": "application/json" },
      body: typeof body === "string" ? body : write(body),
      redirect: "error",
    });
    let response: Response, answer: unknown;
    try {
      response = await fetch(request, { signal: signal ? AbortSignal.any([signal, timeout]) : timeout });
      const text = await response.text();
      answer = isProblem(response) || !TOO_LARGE.has(response.status) ? read(text) : undefined;
    } catch (error) {
      signal?.throwIfAborted();
      throw new GateError(`the gate gave no answer: ${(error as Error).message}`);
    }
    if (isProblem(response)) {
      throw new GateError(String((Object(answer) as { detail?: string }).detail), response.status);
    }
    // A proxy in front, or the HTTP layer itself, may refuse before the gate can say why.
    if (TOO_LARGE.has(response.status)) {
      throw new GateError(`the request is too large for the server (${response.status})`, response.status);
    }
    return [response.status, answer];
  }
}

const intent = (id: string): string => `intents/${encodeURIComponent(id)}`;
const task = (id: string): string => `tasks/${encodeURIComponent(id)}`;
/** A little more than a gate reads, so that it says that there was more. Half of a surrogate pair cannot be sent. */
const promptToSend = (text: string): string => text.slice(0, READ_BYTES + 1).replace(/\p{Surrogate}/gu, "\ufffd");
const isProblem = (response: Response): boolean => response.headers.get("content-type") === "application/problem+json";
const isCallersFault = (status?: number): boolean => status !== undefined && status < 500 && status !== 429;
