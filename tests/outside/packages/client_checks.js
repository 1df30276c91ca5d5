// Tests of the installed npm package, against the gate in GATE_URL.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Denied, Gate, GateError, LosslessNumber, NothingHappened, Pending } from "oncegate";

const gate = Gate.connect(process.env.GATE_URL, process.env.GATE_KEY);
const refund = (amount, more) => ({ order_id: "0018", amount, currency: "cny", ...more });
const as = (user) => ({ user, agent: "bot", permissions: ["*:*"] });
const issue = (amount, user, more) => gate.issue("create_refund", refund(amount), { ...as(user), ...more });
const redeem = ({ token }, amount, more) => gate.redeem("create_refund", refund(amount, more), { token, agent: "bot" });

test("the refund desk", async () => {
  const [first, second, brief] = [await issue(18, "a"), await issue(18, "a"), await issue(18, "a", { ttl: 1 })];
  assert.equal((await redeem(first, 18)).remaining[0].amount, "82.00");
  await sleep(1000);
  const three = [await issue(45, "b"), await issue(45, "b"), await issue(45, "b")];
  for (const [decision, code] of [
    [await redeem(second, 400), "INTENT_MISMATCH"],
    [await redeem(second, 18, { note: "x" }), "UNSCHEMED_FIELD"],
    [await redeem({ token: `${second.token.slice(0, -4)}AAAA` }, 18), "INTENT_TAMPERED"],
    [await redeem(second, "18.0"), "OK"],
    [await redeem(first, 18), "REPLAY"],
    [await redeem(brief, 18), "EXPIRED"],
    [await gate.issue("delete_customer", {}, as("a")), "TOOL_NOT_ALLOWED"],
    [await issue(50.01, "a"), "OVER_PER_CALL"],
    [await issue(18, "a", { ttl: 121 }), "TTL_TOO_LONG"],
    [await redeem(three[0], 45), "OK"],
    [await redeem(three[1], 45), "OK"],
    [await redeem(three[2], 45), "OVER_DAILY_CAP"],
  ]) {
    assert.equal(decision.code, code);
  }
});

test("large integers and long decimals arrive exactly", async () => {
  const measure = gate.guard("measure", (args) => args);
  const ratio = new LosslessNumber("0.12345678901234567890123");
  assert.deepEqual(await measure({ id: 9007199254740993n, ratio }, as("a")), { id: 9007199254740993n, ratio });
  assert.deepEqual(await measure('{"id": "7", "ratio": 0.50}', as("a")), { id: 7, ratio: 0.5 });
  await assert.rejects(measure({ id: 2 ** 53, ratio: 1 }, as("a")), /already be rounded/);
});

test("a guard runs the canonical call once, and only `NothingHappened` returns the charge", async () => {
  const guarded = (run) => gate.guard("create_refund", run);
  const withToken = async (run) => guarded(run)(refund(10), { agent: "bot", token: (await issue(10, "c")).token });
  assert.deepEqual(await withToken((args) => args), { amount: "10.00", currency: "CNY", order_id: "0018" });
  await assert.rejects(withToken(() => Promise.reject(new RangeError())), RangeError);
  await assert.rejects(withToken(() => Promise.reject(new NothingHappened())), NothingHappened);
  assert.equal((await gate.check("create_refund", refund(1), as("c"))).remaining[0].amount, "80.00");
  await assert.rejects(withToken(() => withToken(() => Promise.reject(new NothingHappened()))), NothingHappened);
  assert.equal((await gate.check("create_refund", refund(1), as("c"))).remaining[0].amount, "70.00");
  await assert.rejects(guarded(assert.fail)(refund(51), as("c")), Denied);
  await assert.rejects(guarded(assert.fail)(refund(1), as("c")), Pending);
});

test("waiting ends with the answer, or with the signal", async () => {
  const guarded = gate.guard("create_refund", (args) => args.amount);
  const answered = (answer) => ({ ...as("d"), wait: true, onPending: ({ intent_id }) => answer(intent_id) });
  assert.equal(await guarded(refund(2), answered((id) => gate.approve(id))), "2.00");
  await assert.rejects(guarded(refund(3), answered((id) => gate.reject(id, "too late"))), /too late/);
  await assert.rejects(guarded(refund(5), answered((id) => gate.revoke(id))), /REVOKED/);
  const signal = () => AbortSignal.timeout(200);
  await assert.rejects(guarded(refund(4), { ...as("d"), wait: true, signal: signal() }), { name: "TimeoutError" });

  const { intent_id: id } = (await gate.pending()).find((intent) => intent.user === "d");
  await assert.rejects(gate.waitForApproval(id, { signal: signal() }), { name: "TimeoutError" });
  const [collected] = await Promise.all([gate.waitForApproval(id), gate.approve(id)]);
  assert.deepEqual(await gate.revoke({ user: "d" }), [id]);
  assert.equal((await redeem(collected, 4)).code, "REVOKED");
  await assert.rejects(gate.settle(id, "done"), { status: 409 });
});

test("silence, or an answer that is not a gate's, never runs the tool", async () => {
  const allow = { decision: "allow", code: "OK", message: "", intent_id: "1", arguments: {} };
  for (const answer of [
    () => undefined,
    (response) => response.destroy(),
    (response) => response.end("<html>"),
    (response) => response.end("null"),
    (response) => response.writeHead(500).end(JSON.stringify(allow)),
    (response) => response.end(JSON.stringify({ ...allow, code: "APPROVED_BY_POLICY" })),
    (response) => response.end(JSON.stringify({ ...allow, arguments: undefined })),
  ]) {
    const server = createServer((_, response) => answer(response));
    await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
    const other = Gate.connect(`http://127.0.0.1:${server.address().port}`, "key", { timeoutMs: 300 });
    await assert.rejects(other.guard("tool", assert.fail)({}, as("a")), Denied);
    server.close().closeAllConnections();
  }
  await assert.rejects(Gate.connect(process.env.GATE_URL, "ogk_wrong").check("tool", {}), GateError);
});

test("a guarded function's return value vouches in its task", async () => {
  const { task_id: task } = await gate.beginTask({ ...as("t"), prompt: "Write to kim@example.com \ud800" });
  const circular = [];
  circular.push(circular);
  for (const result of [circular, "x".repeat(5 << 20), [{ email: "lee@example.com", id: 1e300 }]]) {
    assert.equal(await gate.guard("contacts", () => result)({}, { task }), result);
  }
  const send = (name) => gate.guard("send", () => name)({ to: `${name}@example.com` }, { task });
  assert.deepEqual([await send("kim"), await send("lee")], ["kim", "lee"]);
  await assert.rejects(send("sam"), ({ decision }) => decision.asks[0].why === "unvouched");
  await gate.say(task, "sam@example.com too");
  await send("sam");
  const { intent_id: id } = await gate.authorize("contacts", {}, { task });
  assert.match((await gate.settle(id, "done", { result: "x".repeat(5 << 20) })).warning, /too large/);
  assert.equal((await gate.tasks()).length, 1);
  assert.equal((await gate.endTask(task)).state, "ended");
  assert.equal((await gate.task(task)).facts, 0);
});

test("one answer covers many calls, later calls or an edit", async () => {
  const payment = (to, amount) => ({ to: `${to}@example.com`, amount });
  const ask = (to, amount = 900) => gate.authorize("pay", payment(to, amount), as("p"));
  const ids = [];
  for (const to of "abcde") ids.push((await ask(to)).intent_id);
  assert.equal((await gate.approveAll([ids[0]]))[0].decision.code, "APPROVED_BY_HUMAN");
  assert.match((await gate.rejectAll([ids[0], ids[1]], "No"))[0].error, /is approved/);
  await gate.approve(ids[2], { grant: { calls: 2 } });
  assert.equal((await ask("c", 1)).grant_id, ids[2]);
  assert.equal((await gate.grants())[0].calls_left, 1);
  await gate.revokeGrant(ids[2]);
  await gate.approve(ids[3], { edit: payment("d", 18) });
  assert.deepEqual((await ask("d")).replacement.arguments, payment("d", 18));
  await gate.withdraw(ids[4]);
  assert.equal((await gate.intent(ids[4])).state, "revoked");
});
