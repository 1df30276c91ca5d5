// Keeps a page's live part fresh and the inbox's ticks counted. All markup comes from the server.

const REFRESH_MS = 1500;
const PATIENCE_MS = 5000;
const SETTLING_MS = 3000;

const live = document.querySelector("[data-live]");
const stale = document.getElementById("stale");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const ticksIn = (within) => all("tbody input:enabled", within);
let shown;
let freshAt = new Date();
let touchedAt = -Infinity;
let latest = 0;

export const tickedIn = (batch) => ticksIn(batch).filter((tick) => tick.checked).map((tick) => tick.closest("tr"));

/** Adds decimal texts exactly. */
function sum(amounts) {
  const scale = Math.max(...amounts.map((amount) => amount.split(".")[1]?.length ?? 0));
  const steps = amounts.map((amount) => amount.split(".")).map(([whole, fraction = ""]) => BigInt(whole + fraction.padEnd(scale, "0")));
  const digits = String(steps.reduce((total, more) => total + more)).padStart(scale + 1, "0");
  return scale ? `${digits.slice(0, -scale)}.${digits.slice(-scale)}` : digits;
}

function count() {
  for (const batch of all(".batch")) {
    const rows = tickedIn(batch);
    const byUnit = {};
    for (const [unit, amount] of rows.flatMap((row) => Object.entries(JSON.parse(row.dataset.money)))) (byUnit[` ${unit}`] ??= []).push(amount);
    const total = Object.entries(byUnit).map(([unit, amounts]) => sum(amounts) + unit).join(", ");
    for (const place of all("[data-count]", batch)) place.textContent = rows.length;
    for (const place of all("[data-total]", batch)) place.textContent = total || "nothing";
    for (const box of all("[data-all]", batch)) box.checked = rows.length === ticksIn(batch).length;
  }
}

/** Nothing moves: what has gone is greyed out, and what is new is listed at the very end. */
function annotate(fresh) {
  const waiting = new Map(all("tr[data-id]", fresh).map((row) => [row.dataset.id, row]));
  for (const row of all("tr[data-id]", live)) {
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
}

/** A request that joins a list comes unticked, so that nobody approves what they have not read. */
function replace(fresh) {
  const [focused, hadRows] = [document.activeElement.id, live.querySelector("tr[data-id]")];
  for (const input of all("input", fresh)) {
    const old = document.getElementById(input.id);
    if (input.type !== "checkbox") input.value = old?.value ?? "";
    else if (hadRows) input.checked = Boolean(old?.checked);
  }
  live.replaceChildren(fresh);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/** `isAsked` after the person's own answer, when they expect the page to change. */
export async function refresh(isAsked = false) {
  if (!live) return;
  const turn = ++latest;
  const request = { headers: { "oncegate-live": "1" }, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(location.pathname + location.search, request).catch(() => null);
  if (response?.status === 401) return location.reload();
  const html = response?.ok ? await response.text().catch(() => null) : null;
  if (turn !== latest) return;
  stale.hidden = html !== null;
  if (html === null) {
    const cause = navigator.onLine ? "The gate is not answering" : "You are offline";
    stale.textContent = `${cause}, so this page is as it was at ${freshAt.toLocaleTimeString()}. It keeps trying.`;
    return;
  }
  freshAt = new Date();
  if (html === shown) return;
  const { content } = Object.assign(document.createElement("template"), { innerHTML: html });
  const isInUse = live.querySelector(".batch:hover, .reason:focus") || performance.now() - touchedAt < SETTLING_MS;
  if (!isAsked && isInUse && live.querySelector(".batch")) {
    shown = undefined;
    annotate(content);
  } else {
    shown = html;
    replace(content);
  }
  count();
}

export async function keepFresh(isPaused) {
  count();
  for (const name of ["pointerdown", "keydown", "scroll"]) addEventListener(name, () => (touchedAt = performance.now()));
  addEventListener("change", ({ target }) => {
    if (target.matches("[data-all]")) for (const tick of ticksIn(target.closest(".batch"))) tick.checked = target.checked;
    count();
  });
  for (const name of ["online", "visibilitychange"]) addEventListener(name, () => isPaused() || refresh());
  while (live) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden && !isPaused()) await refresh();
  }
}
