//! Signs in Vault's transit engine, so that the private key never enters this process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::DecodingKey;
use oncegate_core::Digest;
use parking_lot::Mutex;
use reqwest::blocking::{Client, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Algorithm, Signer, VerifyingKey};
use crate::base::files::read_key;
use crate::base::{Error, Result};
use crate::settings::{Sensitive, Signing};

/// A redirect would carry the token to wherever it points.
static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    let never = reqwest::redirect::Policy::none();
    Client::builder()
        .proxy(crate::base::proxy::https_only_proxy())
        .timeout(Duration::from_secs(2))
        .redirect(never)
        .build()
});

/// One version of one transit key. Pinning it keeps `kid` true when Vault rotates.
pub(super) struct Transit {
    login: Login,
    sign_url: String,
    version: u64,
    verifying: VerifyingKey,
}

enum Login {
    Token(Sensitive),
    /// Read for each request, since a Vault agent replaces it.
    TokenFile(PathBuf),
}

#[derive(Deserialize)]
struct Key {
    r#type: String,
    latest_version: u64,
    keys: BTreeMap<u64, serde_json::Value>,
}

#[derive(Deserialize)]
struct Signature {
    signature: String,
}

impl Transit {
    pub(super) fn connect(url: &str, settings: &Signing, dir: &Path) -> Result<Self> {
        let invalid = |message: &str| Error::Invalid(message.into());
        let login = match (&settings.vault_token, &settings.vault_token_file) {
            (Some(token), None) => Login::Token(token.clone()),
            (None, Some(file)) => Login::TokenFile(dir.join(file)),
            _ => {
                return Err(invalid(
                    "set one of `signing.vault_token` and `signing.vault_token_file`",
                ));
            }
        };
        let (mount, name) = (settings.vault_key.rsplit_once('/')).ok_or_else(|| {
            invalid("`signing.vault_key` is a mount and a name: transit/oncegate")
        })?;
        let base = format!("{}/v1", url.trim_end_matches('/'));
        let url = |verb| format!("{base}/{mount}/{verb}/{name}");
        if let Login::Token(token) = &login {
            renew_if_due(&base, token);
        }

        let key: Key = login.send(|client| client.get(url("keys")))?;
        let public = key.keys.get(&key.latest_version).and_then(|v| v.get("public_key")?.as_str());
        let (decoding, algorithm) =
            public.and_then(|public| decode(&key.r#type, public)).ok_or_else(|| {
                invalid(
                    "the transit key must be of type ecdsa-p256, ed25519, or rsa-2048 or larger",
                )
            })?;
        let verifying = VerifyingKey::new(decoding, algorithm)?;
        Ok(Self { login, sign_url: url("sign"), version: key.latest_version, verifying })
    }
}

impl Signer for Transit {
    fn verifying_key(&self) -> &VerifyingKey {
        &self.verifying
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let body = json!({
            "input": BASE64_STANDARD.encode(message),
            "key_version": self.version,
            "marshaling_algorithm": "jws",
            // Only RSA reads this; its default is PSS.
            "signature_algorithm": "pkcs1v15",
        });
        let Signature { signature } =
            self.login.send(|client| client.post(&self.sign_url).body(body.to_string()))?;
        let encoded = signature.rsplit(':').next().unwrap_or_default();
        BASE64_URL_SAFE_NO_PAD.decode(encoded).map_err(unavailable)
    }
}

impl Login {
    fn send<T: DeserializeOwned>(&self, request: impl Fn(&Client) -> RequestBuilder) -> Result<T> {
        #[derive(Deserialize)]
        struct Answer<T> {
            data: T,
        }
        let request = request(CLIENT.as_ref().map_err(unavailable)?);
        let request = match self {
            Self::Token(token) => request.bearer_auth(token.reveal()),
            Self::TokenFile(file) => request.bearer_auth(read_key(file)?.trim()),
        };
        let body = request.send().and_then(|answer| answer.error_for_status()?.bytes());
        let answer: Answer<T> =
            serde_json::from_slice(&body.map_err(unavailable)?).map_err(unavailable)?;
        Ok(answer.data)
    }
}

/// Half way through each lease. A token that cannot be renewed, such as a root token, works on as it is.
fn renew_if_due(base: &str, token: &Sensitive) {
    static DUE: Mutex<BTreeMap<Digest, Instant>> = Mutex::new(BTreeMap::new());
    let (key, now) = (Digest::of(token.reveal()), Instant::now());
    if DUE.lock().get(&key).is_some_and(|due| now < *due) {
        return;
    }
    let renew = || {
        let request = CLIENT.as_ref().ok()?.post(format!("{base}/auth/token/renew-self"));
        let body = request.bearer_auth(token.reveal()).send().ok()?.bytes().ok()?;
        serde_json::from_slice::<serde_json::Value>(&body)
            .ok()?
            .pointer("/auth/lease_duration")?
            .as_u64()
    };
    DUE.lock()
        .insert(key, now + Duration::from_secs(renew().map_or(30, |lease| (lease / 2).min(3600))));
}

fn decode(key_type: &str, public: &str) -> Option<(DecodingKey, Algorithm)> {
    let der = || pem::parse(public).ok().map(pem::Pem::into_contents);
    Some(match key_type {
        "ed25519" => {
            (DecodingKey::from_ed_der(&BASE64_STANDARD.decode(public).ok()?), Algorithm::EdDsa)
        }
        // A P-256 `SubjectPublicKeyInfo` ends in its uncompressed point.
        "ecdsa-p256" => (DecodingKey::from_ec_der(der()?.last_chunk::<65>()?), Algorithm::Es256),
        "rsa-2048" | "rsa-3072" | "rsa-4096" => {
            let key = aws_lc_rs::rsa::PublicKey::from_der(&der()?).ok()?;
            (DecodingKey::from_rsa_der(key.as_ref()), Algorithm::Rs256)
        }
        _ => return None,
    })
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("Vault did not answer as it should: {cause}"))
}
