// Talks to the gate, and to passkeys.

import { refresh } from "./live.js";

const HANDLE_BYTES = 32;
const PATIENCE_MS = 30_000;

const fromBase64 = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const toBase64 = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const fromHex = (text) => Uint8Array.from(text.match(/../g), (pair) => parseInt(pair, 16));
const toHex = (bytes) => Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");

export async function post(action, body = {}) {
  const request = { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(`/ui/${action}`, request).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (!answer) throw new Error("the gate did not answer; check the connection, and look at the request before you try again");
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

export async function sign(asked) {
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

/** Has the passkey sign `asked`, and gives each request's answer. */
export async function answer(asked, more = {}) {
  try {
    const { answers = [] } = await post("answer", { ...(await sign(asked)), ...more });
    const errors = answers.flatMap(({ error }) => error ?? []);
    if (errors.length) throw new Error(answers.length > 1 ? `${errors.length} of ${answers.length} took no answer: ${errors[0]}` : errors[0]);
    return answers;
  } finally {
    await refresh(true);
    document.getElementById("state").focus({ preventScroll: Boolean(document.getElementById("arrivals")) });
  }
}

export async function enrol() {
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
