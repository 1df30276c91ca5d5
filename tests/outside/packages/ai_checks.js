// The adapter for the Vercel AI SDK, with a model that makes the calls in the user's message and numbers them from zero.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { generateText, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { AlreadyRan } from "oncegate";
import { gated, resume, withGate } from "oncegate/ai";
import { TestGate } from "oncegate/testing";
import { z } from "zod";

const kit = await TestGate.start(process.env.POLICY);
after(() => kit.close());

const model = new MockLanguageModelV4({
  async doGenerate({ prompt }) {
    const { role, content: said } = prompt.at(-1);
    const call = () => ({ type: "tool-call", toolCallId: "call_0", toolName: "pay", input: said[0].text });
    const [part, unified] = role === "user" ? [call(), "tool-calls"] : [{ type: "text", text: "Done." }, "stop"];
    return { content: [part], finishReason: { unified }, usage: { inputTokens: {}, outputTokens: {} }, warnings: [] };
  },
});

async function agent(name, options) {
  const caller = await kit.gate.conversation(name, { user: name, agent: "bot", permissions: ["*:*"] });
  const paid = [];
  const pay = tool({ inputSchema: z.object({ v: z.number().default(5000) }), execute: ({ v }) => paid.push(v) });
  const tools = gated(kit.gate, { pay }, caller);
  let history = [];
  async function run(messages) {
    const { responseMessages, content } = await generateText({ model, tools, messages, ...options });
    history = JSON.parse(JSON.stringify([...messages, ...responseMessages]));
    return content.at(-1);
  }
  return {
    paid,
    say: (args) => run([...history, { role: "user", content: JSON.stringify(args) }]),
    resume: async () => run(await resume(kit.gate, tools, history, caller)),
  };
}

for (const [name, options] of Object.entries({ plain: {}, withGate: { toolApproval: withGate(() => "not-applicable") } })) {
  test(`${name}: a default is judged, and the same call runs in each turn`, async () => {
    const { say, resume, paid } = await agent(name, options);
    assert.match((await say({})).error.message, /OVER_PER_CALL/);
    for (let turn = 0; turn < 2; turn++) {
      assert.equal((await say({ v: 30 })).type, "tool-approval-request");
      await kit.answer(() => true);
      await resume();
      await say({ v: 5 });
    }
    assert.deepEqual(paid, [30, 5, 30, 5]);
  });
}

test("an application's own `toolApproval` can deny, and cannot approve", async () => {
  const { say, paid } = await agent("own", { toolApproval: withGate(({ toolCall }) => (toolCall.input.v === 5 ? "denied" : "approved")) });
  await say({ v: 5 });
  assert.equal((await say({ v: 30 })).type, "tool-approval-request");
  const bare = await agent("bare", { toolApproval: () => "approved" });
  assert.match((await bare.say({ v: 30 })).error.message, /withGate/);
  assert.deepEqual([...paid, ...bare.paid], []);
});

test("an allow that was lost on its way runs the call once", async () => {
  const { gate } = kit;
  const authorize = gate.authorize.bind(gate);
  let lost = 2;
  gate.authorize = async (...call) => {
    const decision = await authorize(...call);
    return lost-- > 0 ? { decision: "deny", code: "UNAVAILABLE", message: "" } : decision;
  };
  const pay = () => gate.guard("pay", ({ v }) => v)({ v: 5 }, { user: "kim", agent: "bot", permissions: ["*:*"], call_id: "1" });
  await assert.rejects(pay(), /UNAVAILABLE/);
  assert.equal(await pay(), 5);
  await assert.rejects(pay(), AlreadyRan);
});
