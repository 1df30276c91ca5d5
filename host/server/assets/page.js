// Talks to passkeys, and keeps a page's live part fresh. All markup comes from the server.

const REFRESH_MS = 1500;
const HANDLE_BYTES = 32;

const fromBase64 = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const toBase64 = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const fromHex = (text) => Uint8Array.from(text.match(/../g), (pair) => parseInt(pair, 16));
const toHex = (bytes) => Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");

async function post(action, body = {}) {
  const response = await fetch(`/ui/${action}`, { method: "POST", body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

async function sign(asked) {
  const { rp_id, person, fresh } = await post("challenge", asked);
  const allowCredentials = (person?.passkeys ?? []).map((id) => ({ type: "public-key", id: fromBase64(id) }));
  const { id, response } = await navigator.credentials.get({
    publicKey: { challenge: fromBase64(fresh.challenge), rpId: rp_id, allowCredentials, userVerification: "required" },
  });
  const assertion = {
    passkey_id: id,
    nonce: fresh.nonce,
    authenticator_data: toBase64(response.authenticatorData),
    client_data: toBase64(response.clientDataJSON),
    signature: toBase64(response.signature),
  };
  return { asked, assertion, handle: person ? null : toHex(response.userHandle.slice(-HANDLE_BYTES)) };
}

async function enrol() {
  const invitation = location.hash.slice(1);
  const { rp_id, gate, person, fresh } = await post("challenge", { to: "enrol", invitation });
  const { name } = person.identity;
  const { id, response } = await navigator.credentials.create({
    publicKey: {
      challenge: fromBase64(fresh.challenge),
      rp: { id: rp_id, name: "Oncegate" },
      // With the gate in the id, a passkey for another gate on this host is not overwritten.
      user: { id: fromHex(gate + person.handle), name, displayName: name },
      pubKeyCredParams: [-7, -8, -257].map((alg) => ({ type: "public-key", alg })),
      authenticatorSelection: { residentKey: "required", userVerification: "required" },
    },
  });
  await post("enrol", {
    invitation,
    nonce: fresh.nonce,
    passkey_id: id,
    public_key: toBase64(response.getPublicKey()),
    algorithm: response.getPublicKeyAlgorithm(),
    authenticator_data: toBase64(response.getAuthenticatorData()),
    client_data: toBase64(response.clientDataJSON),
  });
  location.replace("/");
}

async function answer(asked) {
  const { id, hash } = document.getElementById("answer").dataset;
  try {
    await post("answer", await sign({ ...asked, id, args_hash: hash }));
  } finally {
    await refresh();
  }
  document.getElementById("state").focus();
}

const reloading = (posted) => posted.then(() => location.reload());

const actions = {
  enrol,
  approve: () => answer({ to: "approve" }),
  reject: () => answer({ to: "reject", reason: document.getElementById("reason").value }),
  "sign-in": async () => reloading(post("sign-in", await sign({ to: "sign_in" }))),
  "sign-out": () => reloading(post("sign-out")),
  freeze: () => reloading(post("switch", { frozen: true })),
  thaw: () => reloading(post("switch", { frozen: false })),
};

let isBusy = false;
document.addEventListener("click", async ({ target }) => {
  const action = actions[target.dataset.do];
  if (!action || isBusy) return;
  const fault = document.getElementById("fault");
  isBusy = fault.hidden = true;
  try {
    await action();
  } catch (error) {
    fault.textContent = error.name === "NotAllowedError" ? "the passkey was not used, so nothing has changed" : error.message;
    fault.hidden = false;
    fault.scrollIntoView({ block: "nearest" });
  } finally {
    isBusy = false;
  }
});

const live = document.querySelector("[data-live]");
let shown;

async function refresh() {
  const response = await fetch(location.pathname, { headers: { "oncegate-live": "1" } }).catch(() => null);
  if (response?.status === 401) return location.reload();
  const html = response?.ok ? await response.text() : shown;
  if (html === shown) return;
  const focused = document.activeElement.id;
  live.innerHTML = shown = html;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

while (live) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (!document.hidden && !isBusy) await refresh();
}
