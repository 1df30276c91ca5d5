// An example guard in JavaScript: no call of any layer's tool may hold a payment card's number.
// The configuration is JSON. A thrown value is the error of the WIT function's result.

const RULE = "no_card_numbers";

function readConfig(text) {
  try {
    const { except } = JSON.parse(text);
    if (Array.isArray(except)) return except;
  } catch {
    // It is reported below.
  }
  throw [{ message: 'expected JSON such as {"except": ["charge_card"]}' }];
}

// The Luhn checksum, which no condition in the TOML can work out.
function isCardNumber(digits) {
  const weighed = [...digits].reverse().map((digit, place) => Number(digit) * (place % 2 ? 2 : 1));
  return weighed.reduce((sum, value) => sum + (value > 9 ? value - 9 : value), 0) % 10 === 0;
}

export const guard = {
  load(config, tools) {
    const except = readConfig(config);
    const watches = tools
      .filter((tool) => !except.includes(tool.name))
      .map((tool) => ({ tool: tool.name, rules: [RULE], reads: [], program: new Uint8Array() }));
    return { rules: [{ name: RULE }], watches, budgets: [] };
  },

  judge(_program, call) {
    const numbers = call.arguments.match(/\d(?:[ -]?\d){12,18}/g) ?? [];
    if (!numbers.some((number) => isCardNumber(number.replace(/\D/g, "")))) return [];
    return [{ rule: RULE, reason: "the call holds a payment card's number", outcome: { tag: "refuse" } }];
  },
};
