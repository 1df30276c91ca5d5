//! Who is calling: an API key, an identity provider's JWT, or a SPIFFE certificate.

mod claims;
mod jwt;
mod keys;
mod sign_in;
mod signature;
mod spiffe;
mod uses;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::http::{StatusCode, header};
use oncegate::{API_KEY_PREFIX, Actor, Digest, Error, Gate, Identity, Role, Time, check_identity};
use oncegate_api::{Context, Problem};
use parking_lot::RwLock;
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use sign_in::{CALLBACK_PATH, SignIn, keep_checking};
pub(crate) use spiffe::Peer;

use crate::App;
use crate::routes::Incoming;

const KNOWN_KEYS_MAX: usize = 10_000;

pub(crate) struct Identities {
    provider: Option<jwt::Provider>,
    pub(crate) sign_in: Option<SignIn>,
    workloads: BTreeMap<String, Arc<Identity>>,
    /// Only to admit a request. The ledger is asked before anything is done.
    known_keys: Arc<RwLock<HashMap<Digest, Arc<Identity>>>>,
    pub(crate) uses: uses::KeyUses,
}

/// A caller who has been let in, with their place among their credential's requests.
#[derive(Clone)]
pub(crate) struct Credential {
    pub(crate) identity: Arc<Identity>,
    /// The same for all requests that count against one limit.
    pub(crate) id: Digest,
    proof: Proof,
    /// An operator who pulls a brake needs none.
    _place: Option<Arc<OwnedSemaphorePermit>>,
}

#[derive(Clone)]
enum Proof {
    Key(Arc<str>, Arc<RwLock<HashMap<Digest, Arc<Identity>>>>),
    /// With its kind.
    Until(Time, &'static str),
}

impl Identities {
    pub(crate) fn new(all: &oncegate::Settings, origin: &str) -> oncegate::Result<Self> {
        let settings = &all.identity;
        claims::check_settings(settings)?;
        check_server_audiences(all)?;
        let mut workloads = BTreeMap::new();
        for (id, workload) in &settings.workloads {
            let mut identity = Identity::new(id, workload.roles.clone());
            (identity.user, identity.permissions) =
                (workload.user.clone(), workload.permissions.clone());
            (identity.attributes, identity.groups) =
                (workload.attributes.clone(), workload.groups.clone());
            identity.agents.clone_from(&workload.agents);
            let invalid =
                |cause: String| Error::Invalid(format!("`identity.workloads.\"{id}\"`: {cause}"));
            check_identity(&identity).map_err(|error| invalid(error.to_string()))?;
            if !spiffe::trust_domain(id)
                .is_some_and(|domain| settings.trust_bundles.contains_key(domain))
            {
                return Err(invalid(
                    "this is no SPIFFE id in a domain of `identity.trust_bundles`".into(),
                ));
            }
            workloads.insert(id.clone(), Arc::new(identity));
        }
        Ok(Self {
            provider: jwt::Provider::new(
                settings,
                !all.upstreams.is_empty() || !all.apis.is_empty(),
            )?,
            sign_in: SignIn::new(settings, origin)?,
            workloads,
            known_keys: Arc::default(),
            uses: Default::default(),
        })
    }
}

/// A token must work on one hosted server, and on no other route.
fn check_server_audiences(all: &oncegate::Settings) -> oncegate::Result<()> {
    let settings = &all.identity;
    let mut names = settings.server_audiences.keys().chain(settings.server_scopes.keys());
    if let Some(name) = names.find(|name| !all.upstreams.contains_key(*name)) {
        return Err(Error::Invalid(format!(
            "`{name}` in `identity.server_audiences` or `server_scopes` is none of `upstreams`"
        )));
    }
    let mut taken = std::collections::BTreeSet::from([&settings.audience]);
    match settings.server_audiences.iter().find(|(_, audience)| !taken.insert(audience)) {
        Some((name, _)) => Err(Error::Invalid(format!(
            "`identity.server_audiences.{name}` must differ from `identity.audience` and from \
             every other server's"
        ))),
        None => Ok(()),
    }
}

impl Incoming {
    /// Lets in a caller who has one of `roles`. A bearer token wins over a certificate.
    pub(crate) async fn credential(&self, roles: &[Role]) -> Result<Credential, Problem> {
        self.credential_for(roles, &[]).await
    }

    /// The same, at a hosted server that has these audiences.
    pub(crate) async fn credential_for(
        &self,
        roles: &[Role],
        resources: &[String],
    ) -> Result<Credential, Problem> {
        let (identities, now) = (&self.app.identities, self.app.gate.now());
        let (identity, proof) = match (self.bearer()?, self.head.extensions.get::<Peer>()) {
            (Some(key), _) if key.starts_with(API_KEY_PREFIX) => {
                (self.key_holder(key).await?, Proof::Key(key.into(), identities.known_keys.clone()))
            }
            (Some(token), _) => {
                let provider = identities.provider.as_ref().ok_or(Error::CredentialLapsed)?;
                let (identity, until) = provider.verify(token, resources, now).await?;
                if now >= until {
                    return Err(Error::CredentialLapsed.into());
                }
                (Arc::new(identity), Proof::Until(until, "jwt"))
            }
            (None, Some(peer)) => {
                let (id, until) = peer.0.as_ref().map_err(|fault| unauthorized(fault))?;
                let identity = identities.workloads.get(&**id).filter(|_| now < *until);
                let unknown = || {
                    unauthorized("the certificate has expired, or is not in `identity.workloads`")
                };
                (identity.ok_or_else(unknown)?.clone(), Proof::Until(*until, "certificate"))
            }
            (None, None) => {
                return Err(unauthorized("send a credential, as `Authorization: Bearer KEY`"));
            }
        };

        let id = match &proof {
            Proof::Key(key, _) => identities.uses.note(Digest::of(&**key)),
            // A fresh JWT is easily had, and must not bring a fresh allowance.
            Proof::Until(..) => {
                Digest::of_parts(&[identity.name.as_bytes(), identity.person().as_bytes()])
            }
        };
        let has_role = identity.has(roles);
        let place = match has_role && self.brake.is_some() {
            true => None,
            false => Some(Arc::new(self.app.admit(id)?)),
        };
        let credential = Credential { _place: place, identity, id, proof };
        if has_role {
            self.prove(id);
            return Ok(credential);
        }
        self.app.work(move |gate| credential.confirm(gate)).await?;
        let roles: Vec<_> = roles.iter().map(|role| role.as_str()).collect();
        Err(Problem::new(
            StatusCode::FORBIDDEN,
            format!("this needs the role {}; see `oncegate key add`", roles.join(" or ")),
        ))
    }

    fn bearer(&self) -> Result<Option<&str>, Problem> {
        let mut headers = self.head.headers.get_all(header::AUTHORIZATION).iter();
        let Some(value) = headers.next() else { return Ok(None) };
        let parts = value.to_str().ok().and_then(|value| value.split_once(' '));
        match parts
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer") && headers.next().is_none())
        {
            Some((_, token)) => Ok(Some(token.trim())),
            None => Err(unauthorized("expected one `Authorization: Bearer KEY` header")),
        }
    }

    async fn key_holder(&self, key: &str) -> Result<Arc<Identity>, Problem> {
        let (known, hash) = (&self.app.identities.known_keys, Digest::of(key));
        if let Some(identity) = known.read().get(&hash) {
            return Ok(identity.clone());
        }
        let (gate, key) = (self.app.gate.clone(), key.to_owned());
        let identity = self.look_up(move || gate.admin().authenticate(&key)).await?;
        let identity = Arc::new(identity.ok_or(Error::CredentialLapsed)?);
        let mut known = known.write();
        if known.len() >= KNOWN_KEYS_MAX {
            known.clear();
        }
        known.insert(hash, identity.clone());
        Ok(identity)
    }
}

impl Credential {
    /// Fails unless it still holds, by the ledger.
    pub(crate) fn confirm(&self, gate: &Gate) -> oncegate::Result<()> {
        let holds = match &self.proof {
            Proof::Key(key, _) => gate.admin().authenticate(key)?.is_some(),
            Proof::Until(end, _) => gate.now() < *end,
        };
        if !holds {
            return Err(self.lapse());
        }
        match self.identity.has(&[Role::Approver, Role::Operator, Role::Auditor]) {
            true => gate.admin().refuse_if_disowned(self.identity.person()),
            false => Ok(()),
        }
    }

    /// What its operations run in.
    pub(crate) fn context(&self, app: &App) -> Context {
        Context::new(&app.gate, self.identity.clone(), self.actor(), Some(&app.site.origin))
    }

    /// One whose calls are decided only while this holds.
    pub(crate) fn actor(&self) -> Actor {
        let actor = match self.proof {
            Proof::Key(..) => Actor::from(&*self.identity).with_api_key(Some(self.id)),
            Proof::Until(end, _) => Actor::from(&*self.identity).valid_until(end),
        };
        actor.with_credential(&self.label())
    }

    /// How the audit log names it.
    pub(crate) fn label(&self) -> String {
        match self.proof {
            Proof::Key(..) => format!("key {:.12}", self.id),
            Proof::Until(_, kind) => kind.into(),
        }
    }

    /// Forgets it, and says why it is refused.
    pub(crate) fn lapse(&self) -> Error {
        if let Proof::Key(_, known) = &self.proof {
            known.write().remove(&self.id);
        }
        Error::CredentialLapsed
    }
}

fn unauthorized(detail: &str) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, detail)
}
