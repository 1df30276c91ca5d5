// An example policy module in JavaScript: a few posts an hour, and a person for any with a link.
// The configuration is JSON. A thrown value is the error of the WIT function's result.

const refusal = (code, field, message) => ({ code, field, message: `\`${field}\` ${message}` });

function readConfig(text) {
  try {
    const { channels, postsAnHour } = JSON.parse(text);
    if (Array.isArray(channels) && Number.isInteger(postsAnHour)) return { channels, postsAnHour };
  } catch {
    // It is reported below.
  }
  throw [{ message: 'expected JSON such as {"channels": ["general"], "postsAnHour": 2}' }];
}

export const guest = {
  load(config) {
    // All that a decision gets of the configuration is the tool's rule.
    const rule = new TextEncoder().encode(JSON.stringify(readConfig(config)));
    const tool = { name: "post", action: "send", resource: "chat", risk: "medium", wide: false, secrets: [], rule };
    const budget = { name: "posts", window: { tag: "rolling", val: 3600 }, overrun: "deny", limits: [] };
    return { tools: [tool], budgets: [budget], warnings: [] };
  },

  // `JSON.parse` rounds large numbers, so it is safe here only because both fields are strings.
  canonicalize(_rule, text) {
    const { channel, message, ...others } = JSON.parse(text);
    for (const name of Object.keys(others)) throw refusal("UNSCHEMED_FIELD", name, "is not a field of this tool");
    for (const [name, value] of Object.entries({ channel, message })) {
      if (typeof value !== "string") throw refusal("INVALID_ARGUMENTS", name, "must be a string");
    }
    return JSON.stringify({ channel: channel.replace(/^[#\s]+/, "").trim().toLowerCase(), message });
  },

  evaluate(rule, call) {
    const { channels, postsAnHour } = JSON.parse(new TextDecoder().decode(rule));
    const { channel, message } = JSON.parse(call.arguments);
    if (!channels.includes(channel)) throw refusal("VALUE_NOT_ALLOWED", "channel", `must be one of ${channels}`);
    const amount = { unit: "calls", scale: 0, steps: 1n };
    return {
      risk: "medium",
      summary: `Post to #${channel}`,
      ask: /:\/\/|www\./i.test(message) ? "the message has a link" : undefined,
      quorum: { count: 1, groups: [], userCounts: true },
      charges: [{ budget: "posts", owner: { tag: "agent" }, amount, limit: BigInt(postsAnHour) }],
    };
  },
};
