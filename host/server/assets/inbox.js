// The inbox's ticks, what they add up to, and the answer to them.

import { ticks, typed } from "./kept.js";
import { answer } from "./passkeys.js";

const SETTLING_MS = 3000;

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const rowsIn = (within) => all("tr[data-id]", within);
const ticksIn = (within) => all("tbody input:enabled", within);
const tickedIn = (batch) => ticksIn(batch).filter((tick) => tick.checked).map((tick) => tick.closest("tr"));
const idOf = (tick) => tick.closest("tr").dataset.id;
let touchedAt = -Infinity;
let hadRows = false;

/** Decimal texts as whole numbers of one step, which has `scale` decimals. */
function toSteps(amounts) {
  const parts = amounts.map((amount) => amount.split("."));
  const scale = Math.max(...parts.map(([, fraction = ""]) => fraction.length));
  return { scale, steps: parts.map(([whole, fraction = ""]) => BigInt(whole + fraction.padEnd(scale, "0"))) };
}

function sum(amounts) {
  const { scale, steps } = toSteps(["0", ...amounts]);
  const digits = String(steps.reduce((total, more) => total + more)).padStart(scale + 1, "0");
  return scale ? `${digits.slice(0, -scale)}.${digits.slice(-scale)}` : digits;
}

function isAbove(amount, limit) {
  const [own, most] = toSteps([amount, limit]).steps;
  return own > most;
}

/** Each row lists its amounts by the name of the total or the budget that they count towards. */
const sumOf = (rows, name) => sum(rows.flatMap((row) => JSON.parse(row.dataset.amounts)[name] ?? []));

function count(batch) {
  const rows = tickedIn(batch);
  for (const place of all("[data-count]", batch)) place.textContent = rows.length;
  for (const place of all("[data-sum]", batch)) place.textContent = sumOf(rows, place.dataset.sum);
  for (const warning of all("[data-left]", batch)) warning.hidden = !isAbove(warning.querySelector("[data-sum]").textContent, warning.dataset.left);
  for (const box of all("[data-all]", batch)) box.checked = rows.length === ticksIn(batch).length;
}

/** A request that joins a list comes unticked, so that nobody approves what they have not read. */
function restore() {
  for (const batch of all(".batch[data-answerable]")) {
    const isKnown = hadRows || ticksIn(batch).some((tick) => ticks.get(idOf(tick)));
    for (const tick of ticksIn(batch)) {
      let choice = ticks.get(idOf(tick)) ?? (isKnown ? "no" : "suggested");
      if (choice === "suggested" && !("suggested" in tick.dataset)) choice = "no";
      ticks.set(idOf(tick), choice);
      tick.checked = choice !== "no";
    }
    const reason = rowsIn(batch).map(({ dataset }) => typed.get("reason", dataset.id)).find(Boolean) ?? "";
    batch.querySelector(".reason").value = reason;
    count(batch);
  }
  hadRows = rowsIn(document).length > 0;
}

function keepReason(batch, text) {
  for (const { dataset } of rowsIn(batch)) typed.set("reason", dataset.id, text);
}

/** Nothing moves: what has gone is greyed out, and what is new is listed at the very end. */
function annotate(fresh) {
  const waiting = new Map(rowsIn(fresh).map((row) => [row.dataset.id, row]));
  for (const row of rowsIn(document)) {
    if (waiting.delete(row.dataset.id)) continue;
    row.classList.add("gone");
    for (const tick of all("input", row)) Object.assign(tick, { checked: false, disabled: true });
  }
  const items = [...waiting.values()].map((row) => {
    const item = document.createElement("li");
    item.append(Object.assign(row.querySelector("a"), { className: "card" }));
    return item;
  });
  document.getElementById("arrivals").replaceChildren(...items);
  document.getElementById("state").textContent = fresh.querySelector("#state").textContent;
  all(".batch[data-answerable]").forEach(count);
}

/** The list is fixed here, before the touch, so a request that comes meanwhile is not in it. */
function answerTicked(batch, rest) {
  const requests = Object.fromEntries(tickedIn(batch).map(({ dataset }) => [dataset.id, dataset.hash]));
  if (!Object.keys(requests).length) throw new Error("tick the requests to answer first");
  return answer({ to: "answer", answer: { requests, ...rest } });
}

export const inboxActions = {
  "approve-ticked": (button) => {
    const batch = button.closest(".batch");
    const shown = all("[data-overrun]:not([hidden])", batch).map(({ dataset }) => dataset.overrun);
    return answerTicked(batch, { overruns: [...new Set(shown)] });
  },
  "reject-ticked": async (button) => {
    const batch = button.closest(".batch");
    await answerTicked(batch, { rejection: batch.querySelector(".reason").value });
    // It was said of those, and not of the ones that are left.
    keepReason(batch, "");
    restore();
  },
};

/** What a key stands for, from the row that has the focus. */
export function keyedInInbox(key) {
  const rows = rowsIn(document);
  const row = document.activeElement.closest("tr[data-id]");
  const step = { j: 1, k: -1 }[key];
  if (step) rows[row ? rows.indexOf(row) + step : 0]?.querySelector("input:enabled, a").focus();
  const batch = document.activeElement.closest(".batch");
  const [within, selector] = { x: [row, "input"], o: [row, "a"], a: [batch, "button.primary"], r: [batch, "button.danger"] }[key] ?? [];
  return within?.querySelector(selector);
}

export function watchInbox() {
  restore();
  for (const name of ["refreshed", "storage"]) addEventListener(name, restore);
  for (const name of ["pointerdown", "keydown", "scroll"]) addEventListener(name, () => (touchedAt = performance.now()));
  addEventListener("input", ({ target }) => {
    const batch = target.closest(".batch");
    if (!batch) return;
    if (target.matches(".reason")) return keepReason(batch, target.value);
    for (const tick of target.matches("[data-all]") ? ticksIn(batch) : [target]) {
      tick.checked = target.checked;
      ticks.set(idOf(tick), target.checked ? "yes" : "no");
    }
    count(batch);
  });
  addEventListener("beforerefresh", (event) => {
    const { fresh, isAsked } = event.detail;
    const isInUse = document.querySelector(".batch:hover, .reason:focus") || performance.now() - touchedAt < SETTLING_MS;
    if (isAsked || !isInUse || !document.querySelector(".batch")) return;
    event.preventDefault();
    annotate(fresh);
  });
}
