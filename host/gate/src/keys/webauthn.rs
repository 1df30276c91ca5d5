//! Checks what a browser says that a passkey signed (W3C WebAuthn, section 7).
//!
//! WebAuthn libraries pick their own challenge. Here it must bind the call that is approved, and be
//! checked again years later from the audit log alone.

use aws_lc_rs::signature::{self, ParsedPublicKey, VerificationAlgorithm};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use oncegate_core::{Assertion, Digest, IntentId, Passkey, SignedAnswer};
use serde::Deserialize;

const USER_PRESENT_AND_VERIFIED: u8 = 0b101;
const BACKUP_ELIGIBLE: u8 = 1 << 3;
const BACKED_UP: u8 = 1 << 4;
const PART_BYTES_MAX: usize = 4096;

type Checked<T> = Result<T, &'static str>;

/// What a signature is for. One made for any of these is good for no other.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Purpose<'p> {
    /// To add a passkey.
    Enrol,
    /// To start a session.
    SignIn,
    /// To approve this intent, whose arguments have this hash.
    Approve(IntentId, Digest),
    /// To reject it, for this reason.
    Reject(IntentId, Digest, &'p str),
    /// To answer several intents, or to agree to more than a call.
    Answer(&'p SignedAnswer),
}

impl Purpose<'_> {
    /// In base64url. `issuer` keeps two gates on one host name apart.
    pub(crate) fn challenge(self, issuer: &str, nonce: &str) -> String {
        let (word, call, reason) = match self {
            Self::Answer(answer) => return answer_challenge(answer, issuer, nonce),
            Self::Enrol => ("enrol", None, ""),
            Self::SignIn => ("sign-in", None, ""),
            Self::Approve(id, hash) => ("approve", Some((id, hash)), ""),
            Self::Reject(id, hash, reason) => ("reject", Some((id, hash)), reason.trim()),
        };
        let [id, hash] =
            call.map(|(id, hash)| [id.to_string(), hash.to_string()]).unwrap_or_default();
        let parts = ["oncegate passkey 1", issuer, word, &id, &hash, reason, nonce];
        BASE64_URL_SAFE_NO_PAD.encode(Digest::of_parts(&parts.map(str::as_bytes)).0)
    }
}

fn answer_challenge(answer: &SignedAnswer, issuer: &str, nonce: &str) -> String {
    let SignedAnswer { requests, rejection, overruns, grant, edit, .. } = answer;
    let requests =
        Vec::from_iter(requests.iter().map(|(id, hash)| format!("{id}:{hash}"))).join(",");
    let (word, reason) =
        rejection.as_ref().map_or(("approve", ""), |reason| ("reject", reason.trim()));
    let grant = grant.map(|terms| format!("{},{}", terms.seconds, terms.calls)).unwrap_or_default();
    let edit = edit.map(|hash| hash.to_string()).unwrap_or_default();
    let mut parts =
        vec!["oncegate passkey 2", issuer, word, &requests, reason, &grant, &edit, nonce];
    parts.extend(overruns.iter().map(String::as_str));
    BASE64_URL_SAFE_NO_PAD
        .encode(Digest::of_parts(&Vec::from_iter(parts.into_iter().map(str::as_bytes))).0)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientData {
    r#type: String,
    challenge: String,
    origin: String,
    #[serde(default)]
    cross_origin: bool,
    top_origin: Option<String>,
}

/// Returns the authenticator's counter. An auditor, who cannot know on which port the gate
/// listened, gives no `origin`.
pub(crate) fn verify(
    passkey: &Passkey,
    assertion: &Assertion,
    challenge: &str,
    origin: Option<&str>,
) -> Checked<u32> {
    let (client, authenticator) =
        (decode(&assertion.client_data)?, decode(&assertion.authenticator_data)?);
    let counter = check_ceremony(passkey, &client, &authenticator, "get", challenge, origin)?;
    let signed = [&authenticator[..], &Digest::of(client).0].concat();
    let verified = public_key(passkey)?.verify_sig(&signed, &decode(&assertion.signature)?);
    verified.map(|()| counter).map_err(|_| "the passkey's signature is wrong")
}

/// No attestation is asked for, so a new passkey is as good as the invitation that it came with.
pub(crate) fn check_new(
    passkey: &Passkey,
    client_data: &str,
    authenticator_data: &str,
    challenge: &str,
    origin: &str,
) -> Checked<u32> {
    decode(&passkey.id)?;
    public_key(passkey)?;
    let (client, authenticator) = (decode(client_data)?, decode(authenticator_data)?);
    check_ceremony(passkey, &client, &authenticator, "create", challenge, Some(origin))
}

fn check_ceremony(
    passkey: &Passkey,
    client: &[u8],
    authenticator: &[u8],
    ceremony: &str,
    challenge: &str,
    origin: Option<&str>,
) -> Checked<u32> {
    let client: ClientData = serde_json::from_slice(client).map_err(|_| MALFORMED)?;
    let (rp_id_hash, rest) = authenticator.split_first_chunk::<32>().ok_or(MALFORMED)?;
    let &[flags, a, b, c, d, ..] = rest else { return Err(MALFORMED) };
    if client.r#type.strip_prefix("webauthn.") != Some(ceremony) || client.challenge != challenge {
        Err("the passkey signed something else")
    } else if origin.is_some_and(|origin| origin != client.origin)
        || client.cross_origin
        || client.top_origin.is_some()
        || *rp_id_hash != Digest::of(&passkey.rp_id).0
    {
        Err("the passkey signed for another site")
    } else if flags & USER_PRESENT_AND_VERIFIED != USER_PRESENT_AND_VERIFIED {
        Err("the passkey did not verify that its owner was there")
    } else if flags & (BACKED_UP | BACKUP_ELIGIBLE) == BACKED_UP {
        Err(MALFORMED)
    } else {
        Ok(u32::from_be_bytes([a, b, c, d]))
    }
}

const MALFORMED: &str = "the passkey's answer is malformed";

fn public_key(passkey: &Passkey) -> Checked<ParsedPublicKey> {
    let algorithm: &'static dyn VerificationAlgorithm = match passkey.algorithm {
        -7 => &signature::ECDSA_P256_SHA256_ASN1,
        -8 => &signature::ED25519,
        -257 => &signature::RSA_PKCS1_2048_8192_SHA256,
        _ => return Err("the passkey is not for ES256, EdDSA or RS256"),
    };
    ParsedPublicKey::new(algorithm, decode(&passkey.public_key)?).map_err(|_| MALFORMED)
}

fn decode(text: &str) -> Checked<Vec<u8>> {
    let bytes = (text.len() <= PART_BYTES_MAX).then(|| BASE64_URL_SAFE_NO_PAD.decode(text).ok());
    bytes.flatten().ok_or(MALFORMED)
}
