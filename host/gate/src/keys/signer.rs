//! What signs tokens, and the keys that verify them.

use std::fmt;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use aws_lc_rs::{hmac, rsa};
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse, ThumbprintHash};
use zeroize::Zeroizing;

use crate::base::{Error, Result};

const PKCS8_LABEL: &str = "PRIVATE KEY";
const SECRET_LABEL: &str = "ONCEGATE HS256 SECRET";
static P256: &signature::EcdsaSigningAlgorithm = &signature::ECDSA_P256_SHA256_FIXED_SIGNING;

/// Signs tokens. Implement it to keep the key in a KMS or an HSM.
pub trait Signer: Send + Sync {
    /// The key that verifies what [`Signer::sign`] returns. It must not change.
    fn verifying_key(&self) -> &VerifyingKey;

    /// The JWS signature of `message`; for ES256, `r` and `s` in 64 bytes, not DER.
    /// An error refuses the call with `UNAVAILABLE`.
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>>;

    /// Whether [`Signer::sign`] never waits. Otherwise a server calls it on another thread.
    fn is_in_memory(&self) -> bool {
        false
    }
}

/// A token's signature algorithm. Each key has exactly one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// ECDSA with P-256.
    #[default]
    Es256,
    /// RSA PKCS#1 v1.5, with at least 2048 bits.
    Rs256,
    /// Ed25519.
    EdDsa,
    /// A shared secret, which is never published: for a single deployment.
    Hs256,
}

impl Algorithm {
    pub(super) fn jose(self) -> jsonwebtoken::Algorithm {
        match self {
            Self::Es256 => jsonwebtoken::Algorithm::ES256,
            Self::Rs256 => jsonwebtoken::Algorithm::RS256,
            Self::EdDsa => jsonwebtoken::Algorithm::EdDSA,
            Self::Hs256 => jsonwebtoken::Algorithm::HS256,
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.jose())
    }
}

impl std::str::FromStr for Algorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = [Self::Es256, Self::Rs256, Self::EdDsa, Self::Hs256].into_iter();
        all.find(|algorithm| algorithm.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::Invalid("the algorithms are ES256, RS256, EdDSA and HS256".into())
        })
    }
}

/// A key that verifies tokens.
#[derive(Clone)]
pub struct VerifyingKey {
    id: String,
    algorithm: Algorithm,
    pub(super) key: DecodingKey,
    /// `None` for a shared secret.
    pub(crate) public_jwk: Option<String>,
}

impl VerifyingKey {
    /// From a public JWK for P-256, Ed25519 or RSA.
    pub fn from_jwk(json: &str) -> Result<Self> {
        let jwk: Jwk = serde_json::from_str(json).map_err(unusable)?;
        let algorithm = match &jwk.algorithm {
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => {
                Algorithm::Es256
            }
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => {
                Algorithm::EdDsa
            }
            AlgorithmParameters::RSA(_) => Algorithm::Rs256,
            _ => return Err(unusable("it is not a public P-256, Ed25519 or RSA key")),
        };
        Self::new(DecodingKey::from_jwk(&jwk).map_err(unusable)?, algorithm)
    }

    pub(super) fn new(key: DecodingKey, algorithm: Algorithm) -> Result<Self> {
        let mut jwk = Jwk::from_decoding_key(&key, Some(algorithm.jose())).map_err(unusable)?;
        let id = jwk.thumbprint(ThumbprintHash::SHA256).map_err(unusable)?;
        jwk.common.key_id = Some(id.clone());
        jwk.common.public_key_use = Some(PublicKeyUse::Signature);
        let public_jwk = (algorithm != Algorithm::Hs256).then(|| serde_json::to_string(&jwk));
        Ok(Self { id, algorithm, key, public_jwk: public_jwk.transpose().map_err(unusable)? })
    }

    /// The tokens' `kid`: the key's RFC 7638 thumbprint.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The only algorithm that it verifies.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

/// Signs with a key in this process's memory.
pub struct KeySigner {
    private: PrivateKey,
    verifying: VerifyingKey,
}

enum PrivateKey {
    Ecdsa(EcdsaKeyPair),
    Rsa(RsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Secret(Box<hmac::Key>),
}

impl KeySigner {
    /// Reads an unencrypted PKCS#8 key, or a secret that `oncegate init` made. The key decides the
    /// algorithm.
    pub fn from_pem(text: &str) -> Result<Self> {
        let pem = pem::parse(text).map_err(|_| unusable("it is not PEM"))?;
        let label = pem.tag().to_owned();
        let der = Zeroizing::new(pem.into_contents());
        let (private, key, algorithm) = if label == SECRET_LABEL && der.len() >= 32 {
            let secret = Box::new(hmac::Key::new(hmac::HMAC_SHA256, &der));
            (
                PrivateKey::Secret(secret),
                DecodingKey::from_secret(&der).map_err(unusable)?,
                Algorithm::Hs256,
            )
        } else if let Ok(pair) = EcdsaKeyPair::from_pkcs8(P256, &der) {
            let key = DecodingKey::from_ec_der(pair.public_key().as_ref());
            (PrivateKey::Ecdsa(pair), key, Algorithm::Es256)
        } else if let Ok(pair) = Ed25519KeyPair::from_pkcs8(&der) {
            let key = DecodingKey::from_ed_der(pair.public_key().as_ref());
            (PrivateKey::Ed25519(pair), key, Algorithm::EdDsa)
        } else if let Ok(pair) = RsaKeyPair::from_pkcs8(&der) {
            let key = DecodingKey::from_rsa_der(pair.public_key().as_ref());
            (PrivateKey::Rsa(pair), key, Algorithm::Rs256)
        } else {
            return Err(unusable(format!(
                "expected a `{PKCS8_LABEL}` for P-256, Ed25519 or RSA of 2048 bits or more, and \
                 found a `{label:.40}`; `openssl pkcs8 -topk8 -nocrypt` converts other formats"
            )));
        };
        Ok(Self { private, verifying: VerifyingKey::new(key, algorithm)? })
    }

    /// A new key, as [`KeySigner::from_pem`] reads it.
    pub(crate) fn generate_pem(algorithm: Algorithm) -> Result<Zeroizing<String>> {
        let der = match algorithm {
            Algorithm::Es256 => {
                EcdsaKeyPair::generate(P256).and_then(|k| Ok(k.to_pkcs8v1()?.as_ref().to_vec()))
            }
            Algorithm::EdDsa => {
                Ed25519KeyPair::generate().and_then(|k| Ok(k.to_pkcs8v1()?.as_ref().to_vec()))
            }
            Algorithm::Rs256 => RsaKeyPair::generate(rsa::KeySize::Rsa2048)
                .and_then(|k| Ok(k.as_der()?.as_ref().to_vec())),
            Algorithm::Hs256 => Ok(rand::random::<[u8; 32]>().to_vec()),
        };
        let label = if algorithm == Algorithm::Hs256 { SECRET_LABEL } else { PKCS8_LABEL };
        let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        Ok(Zeroizing::new(pem::encode_config(&pem::Pem::new(label, der.map_err(unusable)?), unix)))
    }
}

impl Signer for KeySigner {
    fn is_in_memory(&self) -> bool {
        true
    }

    fn verifying_key(&self) -> &VerifyingKey {
        &self.verifying
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let signature = match &self.private {
            PrivateKey::Ecdsa(pair) => {
                pair.sign(&SystemRandom::new(), message).map(|s| s.as_ref().to_vec())
            }
            PrivateKey::Ed25519(pair) => pair.try_sign(message).map(|s| s.as_ref().to_vec()),
            PrivateKey::Secret(key) => Ok(hmac::sign(key, message).as_ref().to_vec()),
            PrivateKey::Rsa(pair) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(
                    &signature::RSA_PKCS1_SHA256,
                    &SystemRandom::new(),
                    message,
                    &mut signature,
                )
                .map(|()| signature)
            }
        };
        signature.map_err(|_| Error::Unavailable("the key did not sign".into()))
    }
}

fn unusable(cause: impl fmt::Display) -> Error {
    Error::Invalid(format!("the signing key cannot be used: {cause}"))
}
