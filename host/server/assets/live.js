// Keeps the live parts of a page fresh. All markup comes from the server.

const REFRESH_MS = 1500;
const PAGE_PATIENCE_MS = 5000;
const PART_PATIENCE_MS = 120_000;
/** A part that is slow to make rests this many times as long as it took. */
const REST_FACTOR = 10;

const stale = document.getElementById("stale");
const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const parts = [...document.querySelectorAll("[data-live]")].map((element) => ({
  element,
  // With no address of its own, it is a part of this page.
  path: element.dataset.live,
  html: undefined,
  turn: 0,
  freshAt: new Date(),
  fault: "",
}));

export function showLocalTimes(within) {
  for (const time of within.querySelectorAll("time")) time.textContent = localTime.format(new Date(time.dateTime));
}

const parse = (html) => Object.assign(document.createElement("template"), { innerHTML: html }).content;

/** Gives `html`, or else a `fault` that says why there is none. */
async function load({ path }) {
  const request = { headers: { "oncegate-live": "1" }, signal: AbortSignal.timeout(path ? PART_PATIENCE_MS : PAGE_PATIENCE_MS) };
  try {
    const response = await fetch((path || location.pathname) + location.search, request);
    if (response.status === 401) location.reload();
    const html = await response.text();
    // The gate's own page about a refusal is news like any other.
    const isRefusal = response.status < 500 && parse(html).querySelector("[data-problem]");
    return response.ok || isRefusal ? { html } : { fault: `The gate answers with the error ${response.status}` };
  } catch {
    return { fault: navigator.onLine ? "The gate is not answering" : "You are offline" };
  }
}

function showStaleness() {
  const part = parts.find(({ fault }) => fault);
  stale.hidden = !part;
  if (part) stale.textContent = `${part.fault}, so this page is as it was at ${part.freshAt.toLocaleTimeString()}. It keeps trying.`;
}

function replace(element, fresh) {
  const focused = document.activeElement.id;
  for (const input of fresh.querySelectorAll("input[id]:not([type=checkbox])")) input.value = document.getElementById(input.id)?.value ?? "";
  showLocalTimes(fresh);
  element.replaceChildren(fresh);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/** `isAsked` after the person's own answer, when they expect the page to change. */
async function refreshPart(part, isAsked) {
  const turn = ++part.turn;
  const { html, fault = "" } = await load(part);
  if (turn !== part.turn) return;
  part.fault = fault;
  showStaleness();
  if (fault) return;
  part.freshAt = new Date();
  if (html === part.html) return;
  // A page that is in use may cancel this, and take from `fresh` what it needs.
  const fresh = parse(html);
  const isWanted = dispatchEvent(new CustomEvent("beforerefresh", { detail: { fresh, isAsked }, cancelable: true }));
  part.html = isWanted ? html : undefined;
  if (!isWanted) return;
  replace(part.element, fresh);
  dispatchEvent(new Event("refreshed"));
}

export const refresh = (isAsked = false) => Promise.all(parts.map((part) => refreshPart(part, isAsked)));

const rest = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function poll(part, isPaused) {
  if (!part.path) await rest(REFRESH_MS);
  for (;;) {
    const began = performance.now();
    if (!document.hidden && !isPaused()) await refreshPart(part, false);
    const tookMs = part.path ? performance.now() - began : 0;
    await rest(Math.max(REFRESH_MS, tookMs * REST_FACTOR));
  }
}

export function keepFresh(isPaused) {
  showLocalTimes(document);
  for (const name of ["online", "visibilitychange"]) addEventListener(name, () => document.hidden || isPaused() || refresh());
  // A page that the browser has kept for Back knows nothing of what was chosen since.
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
  for (const part of parts) poll(part, isPaused);
}
