import { afterEach, beforeEach, expect, test } from "vitest";
import { AlreadyRan, Denied, Gate, Pending, Unavailable, hasCode } from "oncegate";
import { TestGate } from "oncegate/testing";

const kim = { user: "kim", agent: "bot", permissions: ["*:*"] };
const args = { to: "kim@example.com", amount: 45 };
let kit, paid, refund;

beforeEach(async () => {
  [kit, paid] = [await TestGate.start(process.env.POLICY), []];
  refund = kit.gate.guard("refund", ({ amount }) => paid.push(amount));
}, 120_000);
afterEach(() => kit.close());

test("a call id runs once, and its context reaches the approver", async () => {
  const call = { ...kim, call_id: "1", context: { ticket: "T-7" } };
  await expect(refund(args, call)).rejects.toThrow(Pending);
  await kit.answer(({ context }) => context.ticket === "T-7");
  await refund(args, call);
  await expect(refund(args, call)).rejects.toThrow(AlreadyRan);
  expect([paid, kit.asked.length]).toEqual([["45.00"], 1]);
});

test("an approval runs out on the test's clock", async () => {
  await refund(args, { ...kim, call_id: "1" }).catch(() => {});
  await kit.answer(() => true);
  await kit.advance(7200);
  expect(hasCode(await kit.gate.authorize("refund", args, { ...kim, call_id: "1" }), "EXPIRED")).toBe(true);
});

test("a wait does not file a revoked request again", { timeout: 60_000 }, async () => {
  const onPending = ({ intent_id }) => kit.gate.revoke(intent_id);
  await expect(refund(args, { ...kim, wait: true, onPending })).rejects.toThrow("REVOKED");
  expect(await kit.gate.pending()).toEqual([]);
});

test("a call that is aborted while the gate decides is not left charged", async () => {
  const { intent_id } = await refund(args, kim).catch(({ decision }) => decision);
  await kit.answer(() => true);
  const controller = new AbortController();
  const call = refund(args, { ...kim, signal: controller.signal });
  controller.abort();
  await expect(call).rejects.toThrow("abort");
  await expect.poll(async () => (await kit.gate.intent(intent_id)).state, { timeout: 30_000 }).toBe("failed");
  expect(paid).toEqual([]);
});

test("an outage is its own kind of refusal", async () => {
  await kit.close();
  const error = await Gate.connect(kit.url, kit.key).guard("refund", paid.push)(args, kim).catch((error) => error);
  expect([error instanceof Unavailable, error instanceof Denied]).toEqual([true, true]);
});
