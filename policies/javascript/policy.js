// An example policy module in JavaScript: a few posts an hour, and a person for any with a link that
// the user did not give.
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
    return { manifest: { tools: [tool], budgets: [budget], warnings: [] }, taskRules: [], approvalRules: [], extras: [] };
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

  decide(rule, call) {
    const canonical = guest.canonicalize(rule, call.arguments);
    const { channels, postsAnHour } = JSON.parse(new TextDecoder().decode(rule));
    const { channel, message } = JSON.parse(canonical);
    if (!channels.includes(channel)) {
      const objection = { refusal: refusal("VALUE_NOT_ALLOWED", "channel", `must be one of ${channels}`), rule: "channels" };
      return { arguments: canonical, outcome: { tag: "err", val: objection } };
    }
    const amount = { unit: "calls", scale: 0, steps: 1n };
    const terms = {
      risk: "medium",
      summary: `Post to #${channel}`,
      quorum: { count: 1, groups: [], userCounts: true },
      charges: [{ budget: "posts", owner: { tag: "agent" }, amount, limit: BigInt(postsAnHour) }],
    };
    // The host looks each of these up in the call's task.
    const links = message.split(/\s+/).filter((piece) => /:\/\/|www\./i.test(piece));
    const need = (link) => ({ kind: "url", field: "message", spellings: [link], hasDomain: false, vouchedByApproval: true });
    const conditions = { values: [], needs: links.map(need), setsMarks: [], asksAfter: [], sums: [], extras: [] };
    return { arguments: canonical, outcome: { tag: "ok", val: [terms, conditions] } };
  },

  // `load` declares no tool that vouches, so the gate never asks.
  vouch: () => [],

  explain: () => [{ rule: "postsAnHour", verdict: { tag: "budget", val: "posts" } }],

  describe: () => [{ field: "channel", isDestination: true }],
};
