/** A throw-away gate for an application's tests, with a clock to move and a scripted approver. It needs the `oncegate` command. */

import { type ChildProcessByStdio, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { GateError } from "./errors.js";
import { Gate } from "./gate.js";
import type { Intent } from "./types.js";

/** `true` approves, `false` or a reason rejects, an object edits, and nothing leaves the request waiting. */
export type Answer = boolean | string | object | undefined;

/** Its clock moves only when told. It ends with `close`, or with this process. */
export class TestGate {
  /** Each request that has been given to a script. */
  readonly asked: Intent[] = [];
  readonly gate: Gate;

  private constructor(
    readonly url: string,
    readonly key: string,
    private readonly server: ChildProcessByStdio<Writable, Readable, null>,
    private readonly lines: AsyncIterator<string>,
  ) {
    this.gate = Gate.connect(url, key);
  }

  /** `policy` and `module` are paths. */
  static async start(policy: string, { module = "", command = "oncegate" } = {}): Promise<TestGate> {
    const words = ["--json", "policy", "serve", ...(module ? [`--module=${module}`] : []), "--", policy];
    const server = spawn(command, words, { stdio: ["pipe", "pipe", "inherit"] });
    await once(server, "spawn");
    const lines = createInterface({ input: server.stdout })[Symbol.asyncIterator]();
    const { url, key, error } = JSON.parse((await lines.next()).value ?? "{}");
    if (!url) throw new GateError(`the gate did not start: ${error}`);
    return new TestGate(url, key, server, lines);
  }

  /** Moves the clock. */
  async advance(seconds: number): Promise<void> {
    this.server.stdin.write(`${Math.round(seconds)}\n`);
    await this.lines.next();
  }

  /** Answers each waiting request as `script` says. */
  async answer(script: (request: Intent) => Answer, { approver = "approver", groups = [] as string[] } = {}): Promise<void> {
    const as = { name: approver, groups };
    for (const request of await this.gate.pending()) {
      const [id, answer] = [request.intent_id, script(request)];
      if (!this.asked.some((earlier) => earlier.intent_id === id)) this.asked.push(request);
      if (answer === false || typeof answer === "string") await this.gate.reject(id, answer || "", { as });
      else if (answer !== undefined) {
        const decision = await this.gate.approve(id, { as, edit: answer === true ? undefined : answer });
        if (decision.decision === "deny") throw new GateError(`the policy refuses this edit: ${decision.message}`);
      }
    }
  }

  async close(): Promise<void> {
    this.server.stdin.end();
    if (this.server.exitCode === null) await once(this.server, "exit");
  }
}
