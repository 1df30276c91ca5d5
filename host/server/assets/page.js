// What the pages' buttons and keys do.

import { keepFresh, refresh, tickedIn } from "./live.js";
import { enrol, post, sign } from "./passkeys.js";

const byId = (id) => document.getElementById(id);
const fault = byId("fault");
let isBusy = false;
let edit;

/** Has the passkey sign `asked`, and gives each request's answer. */
async function answer(asked, more = {}) {
  try {
    const { answers = [] } = await post("answer", { ...(await sign(asked)), ...more });
    const errors = answers.flatMap(({ error }) => error ?? []);
    if (errors.length) throw new Error(answers.length > 1 ? `${errors.length} of ${answers.length} took no answer: ${errors[0]}` : errors[0]);
    return answers;
  } finally {
    await refresh(true);
    byId("state").focus({ preventScroll: Boolean(byId("arrivals")) });
  }
}

/** For the request on this page. `extras` are what is agreed to besides the call. */
function approve(extras = {}, more = {}) {
  const { id, hash } = byId("answer").dataset;
  const overruns = extras.edit ? [] : JSON.parse(byId("state").dataset.overruns);
  if (!overruns.length && !Object.keys(extras).length) return answer({ to: "approve", id, args_hash: hash });
  return answer({ to: "answer", answer: { requests: { [id]: hash }, overruns, ...extras } }, more);
}

/** The list is fixed here, before the touch, so a request that comes meanwhile is not in it. */
function answerTicked(button, rest) {
  const batch = button.closest(".batch");
  const requests = Object.fromEntries(tickedIn(batch).map(({ dataset }) => [dataset.id, dataset.hash]));
  if (!Object.keys(requests).length) throw new Error("tick the requests to answer first");
  return answer({ to: "answer", answer: { requests, ...rest(batch) } });
}

async function preview() {
  const changed = [...byId("edit").querySelectorAll("textarea")].filter((box) => box.value !== box.defaultValue);
  const changes = Object.fromEntries(changed.map((box) => [box.name, "text" in box.dataset ? JSON.stringify(box.value) : box.value]));
  edit = await post("edit", { id: byId("answer").dataset.id, changes });
  byId("edited").innerHTML = edit.html;
  byId("approve-edit").scrollIntoView({ block: "nearest" });
}

async function approveEdit() {
  const [{ decision }] = await approve({ edit: edit.args_hash }, { arguments: edit.arguments });
  if (decision.decision === "deny") throw new Error(`the policy refuses this edit: ${decision.message}`);
  location.assign(`/requests/${decision.intent_id}`);
}

const reloading = (posted) => posted.then(() => location.reload());
const actions = {
  enrol,
  preview,
  approve: () => approve(),
  "approve-edit": approveEdit,
  "approve-grant": () =>
    byId("grant-calls").reportValidity() && approve({ grant: { seconds: Number(byId("grant-seconds").value), calls: Number(byId("grant-calls").value) } }),
  reject: () => answer({ to: "reject", id: byId("answer").dataset.id, args_hash: byId("answer").dataset.hash, reason: byId("reason").value }),
  "approve-ticked": (button) => answerTicked(button, (batch) => ({ overruns: JSON.parse(batch.dataset.overruns) })),
  "reject-ticked": (button) => answerTicked(button, (batch) => ({ rejection: batch.querySelector(".reason").value })),
  "revoke-grant": (button) => reloading(post("revoke-grant", { id: button.dataset.id })),
  "sign-in": async () => reloading(post("sign-in", await sign({ to: "sign_in" }))),
  "sign-out": () => reloading(post("sign-out")),
  freeze: () => reloading(post("switch", { frozen: true })),
  "freeze-scope": () => reloading(post("switch", { frozen: true, scope: byId("scope").value, name: byId("scope-name").value.trim(), reason: byId("scope-reason").value })),
  "thaw-scope": ({ dataset }) => reloading(post("switch", { frozen: false, scope: dataset.scope, name: dataset.name })),
  thaw: () => reloading(post("switch", { frozen: false })),
};

/** Beside the button or, if that has gone meanwhile, beside the page's state. */
function showFault(error, button) {
  const current = byId(button.id) ?? button;
  const anchor = current.checkVisibility() ? (current.closest("p") ?? current) : (byId("state") ?? byId("stale"));
  fault.textContent = error.name === "NotAllowedError" ? "the passkey was not used, so nothing has changed" : error.message;
  fault.hidden = false;
  anchor.after(fault);
  fault.scrollIntoView({ block: "nearest" });
}

addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-do]");
  if (!button || isBusy) return;
  isBusy = fault.hidden = true;
  button.ariaBusy = "true";
  try {
    await actions[button.dataset.do](button);
  } catch (error) {
    showFault(error, button);
  } finally {
    isBusy = false;
    button.ariaBusy = null;
  }
});

// An edit that has changed since it was checked must be checked again.
byId("edit")?.addEventListener("input", () => byId("edited").replaceChildren());
byId("answer")?.addEventListener("submit", (event) => event.preventDefault());

/** What a key stands for in the inbox, from the row that has the focus. */
function inInbox(key) {
  const rows = [...document.querySelectorAll("tr[data-id]")];
  const row = document.activeElement.closest("tr[data-id]");
  const step = { j: 1, k: -1 }[key];
  if (step) rows[row ? rows.indexOf(row) + step : 0]?.querySelector("input:enabled, a").focus();
  const batch = document.activeElement.closest(".batch");
  const [within, selector] = { x: [row, "input"], o: [row, "a"], a: [batch, "button.primary"], r: [batch, "button.danger"] }[key] ?? [];
  return within?.querySelector(selector);
}

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.repeat && !"jk".includes(event.key)) return;
  const keyed = [...document.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key === event.key) ?? inInbox(event.key);
  if (!keyed?.checkVisibility()) return;
  event.preventDefault();
  keyed.focus();
  keyed.click();
});

const enrolButton = document.querySelector("[data-do=enrol]");
if (enrolButton) post("challenge", { to: "enrol", invitation: location.hash.slice(1) }).catch((error) => showFault(error, enrolButton));

await keepFresh(() => isBusy);
