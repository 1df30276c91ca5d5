//! A JWT's parts, and whether a provider's key has signed them.

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// `jsonwebtoken` does not know it.
const ES512: &str = "ES512";

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
    crit: Option<Value>,
}

/// A token that has the shape of a credential. Nothing in it is believed yet.
pub(super) struct Unverified<'t> {
    header: Header,
    signed: &'t str,
    signature: &'t str,
}

impl<'t> Unverified<'t> {
    pub(super) fn read(token: &'t str) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        let header: Header = decode(signed.split_once('.')?.0)?;
        let is_public = header.alg == ES512
            || header
                .alg
                .parse()
                .is_ok_and(|known: Algorithm| known.family() != AlgorithmFamily::Hmac);
        let is_own = header.typ.as_deref().is_some_and(|kind| kind.starts_with("oncegate-"));
        (is_public && !is_own && header.crit.is_none()).then_some(Self {
            header,
            signed,
            signature,
        })
    }

    /// Whether `key` is the one that it names or, if it names none, one that could have signed.
    pub(super) fn may_be_signed_by(&self, key: &Value) -> bool {
        let stated = |name: &str| key.get(name).and_then(Value::as_str);
        (self.header.kid.is_none() || stated("kid") == self.header.kid.as_deref())
            && stated("use").is_none_or(|purpose| purpose == "sig")
            && stated("alg").is_none_or(|algorithm| algorithm == self.header.alg)
    }

    /// Its claims, if `key` has signed them.
    pub(super) fn claims(&self, key: &Value) -> Option<Value> {
        let is_signed = if self.header.alg == ES512 {
            let bytes = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text).ok();
            // Some providers leave out a coordinate's leading zeros.
            let coordinate = |name| {
                bytes(key.get(name)?.as_str()?)
                    .and_then(|own| Some([vec![0; 66_usize.checked_sub(own.len())?], own].concat()))
            };
            let point = [vec![4], coordinate("x")?, coordinate("y")?].concat();
            UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point)
                .verify(self.signed.as_bytes(), &bytes(self.signature)?)
                .is_ok()
        } else {
            let (key, algorithm) = (
                DecodingKey::from_jwk(&Deserialize::deserialize(key).ok()?).ok()?,
                self.header.alg.parse::<Algorithm>().ok()?,
            );
            key.family() == algorithm.family()
                && jsonwebtoken::crypto::verify(
                    self.signature,
                    self.signed.as_bytes(),
                    &key,
                    algorithm,
                )
                .ok()?
        };
        is_signed.then(|| decode(self.signed.split_once('.')?.1))?
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}
