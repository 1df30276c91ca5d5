// The answer to one request. There is one way to approve, and it signs the form as it stands.

import { ticks, typed } from "./kept.js";
import { refresh } from "./live.js";
import { answer, post } from "./passkeys.js";

const byId = (id) => document.getElementById(id);
const form = byId("answer");
const { id, hash } = form?.dataset ?? {};
const boxes = [...document.querySelectorAll("#edit textarea")];
const controls = [...document.querySelectorAll("#answer :is(textarea, input, select)")];
const grant = byId("grant-wanted");
/** The edit that the page shows as it will run. */
let checked;

const changedBoxes = () => boxes.filter((box) => box.value !== box.defaultValue);
const changes = () => Object.fromEntries(changedBoxes().map(({ dataset, value }) => [dataset.name, "text" in dataset ? JSON.stringify(value) : value]));

function show() {
  const isEdited = changedBoxes().length > 0;
  if (isEdited) byId("edit").open = true;
  if (grant) Object.assign(grant, { disabled: isEdited, checked: grant.checked && !isEdited });
  for (const part of document.querySelectorAll("[data-when]")) {
    part.hidden = !{ edited: isEdited, unedited: !isEdited, granting: grant?.checked }[part.dataset.when];
  }
  const verb = isEdited ? "Approve the edit" : grant?.checked ? "Approve and grant" : "Approve";
  byId("approve").textContent = `${verb} with passkey`;
}

function keep() {
  show();
  for (const control of controls) typed.set(control.id, id, control === grant ? String(grant.checked) : control.value);
  // Whoever has begun to change a call does not want it approved with a list, as it was asked.
  if (changedBoxes().length) ticks.set(id, "no");
}

function forgetCheck() {
  checked = undefined;
  byId("edited").replaceChildren();
}

async function checkEdit() {
  const asked = changes();
  const edit = await post("edit", { id, changes: asked });
  if (JSON.stringify(asked) !== JSON.stringify(changes())) throw new Error("the edit has changed meanwhile, so try again");
  checked = edit;
  byId("edited").innerHTML = edit.html;
  byId("approve").scrollIntoView({ block: "nearest" });
  return edit;
}

async function approveEdit() {
  const wasShown = Boolean(checked);
  const edit = checked ?? (await checkEdit());
  if (!wasShown && !edit.is_as_typed) throw new Error("the policy spells your edit in another way, so read it above, and then approve again");
  const asked = { to: "answer", answer: { requests: { [id]: hash }, edit: edit.args_hash } };
  const [{ decision }] = await answer(asked, { arguments: edit.arguments });
  if (decision.decision === "deny") throw new Error(`the policy refuses this edit: ${decision.message}`);
  location.assign(`/requests/${decision.intent_id}`);
}

function approve() {
  if (changedBoxes().length) return approveEdit();
  const overruns = JSON.parse(byId("state").dataset.overruns);
  if (!grant?.checked && !overruns.length) return answer({ to: "approve", id, args_hash: hash });
  const agreed = { requests: { [id]: hash }, overruns };
  if (grant?.checked) {
    if (!byId("grant-calls").reportValidity()) return;
    agreed.grant = { seconds: Number(byId("grant-seconds").value), calls: Number(byId("grant-calls").value) };
  }
  return answer({ to: "answer", answer: agreed });
}

export const requestActions = {
  approve,
  preview: checkEdit,
  reject: () => answer({ to: "reject", id, args_hash: hash, reason: byId("reason").value }),
  retract: () => post("retract", { id }).finally(() => refresh(true)),
  "undo-edit": () => {
    for (const box of boxes) box.value = box.defaultValue;
    forgetCheck();
    keep();
  },
};

export function watchRequest() {
  for (const control of controls) {
    const kept = typed.get(control.id, id);
    if (control === grant) grant.checked = kept === "true";
    else if (kept !== null) control.value = kept;
  }
  show();
  form.addEventListener("input", keep);
  byId("edit")?.addEventListener("input", forgetCheck);
  // An edit that counts stays in sight.
  byId("edit")?.addEventListener("toggle", show);
}
