// A run of the Vercel AI SDK that pauses for a person. Run it twice against a gate that has the policy
// of the Python examples, and answer its requests in between.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { generateText, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { Gate } from "oncegate";
import { gated, resume } from "oncegate/ai";
import { z } from "zod";

const SAVED = "run.json";
const MESSAGE = "Please refund 15 and 45 dollars to kim@example.com.";
const CALLS = [["kim@example.com", 15], ["kim@EXAMPLE.com", 45], ["injected@example.net", 5]];

const refund = tool({
  inputSchema: z.object({ to: z.string(), amount: z.number() }),
  execute({ to, amount }) {
    console.log(`paid ${amount.toFixed(2)} to ${to}`);
    return "refunded";
  },
});

const model = new MockLanguageModelV4({
  async doGenerate({ prompt }) {
    const told = prompt.filter(({ role }) => role === "tool").flatMap(({ content }) => content);
    for (const { toolCallId, output } of told) console.log("told", toolCallId, JSON.stringify(output.value));
    const calls = CALLS.map(([to, amount], n) => ({ type: "tool-call", toolCallId: `call_${n}`, toolName: "refund", input: JSON.stringify({ to, amount }) }));
    const [content, unified] = told.length ? [[{ type: "text", text: "Done." }], "stop"] : [calls, "tool-calls"];
    return { content, finishReason: { unified }, usage: { inputTokens: {}, outputTokens: {} }, warnings: [] };
  },
});

const gate = Gate.connect(process.env.ONCEGATE_SERVER, process.env.ONCEGATE_KEY);
const isNew = !existsSync(SAVED);
const kim = await gate.conversation("thread-1", { user: "kim", agent: "support-bot", permissions: ["write:orders"], prompt: isNew ? MESSAGE : "" });
const tools = gated(gate, { refund }, kim);

if (isNew) {
  const messages = [{ role: "user", content: MESSAGE }];
  const { responseMessages } = await generateText({ model, tools, messages });
  writeFileSync(SAVED, JSON.stringify([...messages, ...responseMessages]));
} else {
  const messages = await resume(gate, tools, JSON.parse(readFileSync(SAVED, "utf8")), kim);
  if (messages) await generateText({ model, tools, messages });
}
