// What the pages' buttons, forms and keys do.

import { inboxActions, keyedInInbox, watchInbox } from "./inbox.js";
import { typed } from "./kept.js";
import { keepFresh, refresh } from "./live.js";
import { enrol, post, sign } from "./passkeys.js";
import { requestActions, watchRequest } from "./request.js";

const byId = (id) => document.getElementById(id);
const fault = byId("fault");
let isBusy = false;

const reloading = (posted) => posted.then(() => location.reload());
const actions = {
  ...inboxActions,
  ...requestActions,
  enrol,
  "revoke-grant": ({ dataset }) => reloading(post("revoke-grant", { id: dataset.id })),
  "sign-in": async () => reloading(post("sign-in", await sign({ to: "sign_in" }))),
  "sign-out": () => reloading(post("sign-out").then(typed.forgetAll)),
  freeze: ({ form }) => turnSwitch(form, true),
  thaw: ({ form }) => turnSwitch(form, false),
};

async function turnSwitch(form, frozen) {
  if (!form.reportValidity()) return;
  const { scope, name, reason } = Object.fromEntries(new FormData(form));
  await post("switch", { frozen, scope, name: name?.trim(), reason: reason || undefined });
  form.reset();
  await refresh(true);
}

/** Beside the button or, if that has gone meanwhile, beside the page's state. */
function showFault(error, button) {
  const current = byId(button.id) ?? button;
  const anchor = current.checkVisibility() ? (current.closest("p, form") ?? current) : (byId("state") ?? byId("stale"));
  fault.textContent = error.name === "NotAllowedError" ? "the passkey was not used, so nothing has changed" : error.message;
  fault.hidden = false;
  anchor.after(fault);
  fault.scrollIntoView({ block: "nearest" });
}

// Enter in a form clicks its button, so it comes here too.
addEventListener("click", async (event) => {
  const button = event.target.closest("[data-do]");
  if (!button) return;
  event.preventDefault();
  if (isBusy) return;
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

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.repeat && !"jk".includes(event.key)) return;
  const keyed = [...document.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key === event.key) ?? keyedInInbox(event.key);
  if (!keyed?.checkVisibility()) return;
  event.preventDefault();
  keyed.focus();
  keyed.click();
});

const offerNames = () => byId("scope-name").setAttribute("list", `${byId("scope").value}-names`);
for (const name of ["input", "focusin"]) byId("stop")?.addEventListener(name, offerNames);

// A day that is searched for is the person's own, and so the gate is told when it begins for them.
byId("audit-search")?.addEventListener("formdata", ({ formData }) => {
  for (const name of ["from", "to"].filter((name) => formData.get(name))) {
    formData.set(`${name}_offset`, -new Date(`${formData.get(name)}T${name === "from" ? "00:00" : "23:59"}`).getTimezoneOffset());
  }
});

const enrolButton = document.querySelector("[data-do=enrol]");
if (enrolButton) post("challenge", { to: "enrol", invitation: location.hash.slice(1) }).catch((error) => showFault(error, enrolButton));
if (byId("arrivals")) watchInbox();
if (byId("answer")) watchRequest();
keepFresh(() => isBusy);
