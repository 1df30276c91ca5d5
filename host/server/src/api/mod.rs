//! Each operation, declared once. The routes, the OpenAPI document, the client and the command line
//! all come from this table, so none can drift from the others.

mod admin;
mod calls;
mod http;
mod intents;
mod log;
mod openapi;
pub mod wire;

use std::any::Any;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use oncegate::Role::{self, Agent, Approver, Auditor, Executor, Issuer, Operator};
use oncegate::{Actor, ApiKey, Code, Decision, Gate, Identity, Result, Verdict, audit, view};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use http::mount;
pub(crate) use intents::{intent_id, visible_to};
pub use openapi::document as openapi;
use wire::*;

use crate::App;
use crate::identity::Credential;

/// Who asks, and the gate that is asked in their name.
#[derive(Clone)]
pub struct Context {
    gate: Gate,
    identity: Arc<Identity>,
    /// Where the approval pages are, if anywhere.
    origin: Option<Arc<str>>,
    /// Whether the caller has a thread to itself, which a decision may block.
    has_thread: bool,
}

impl Context {
    pub(crate) fn local(gate: &Gate, identity: Identity, origin: Option<&str>) -> Self {
        let (gate, origin) = (gate.acting_as((&identity).into()), origin.map(Into::into));
        Self { gate, identity: Arc::new(identity), origin, has_thread: true }
    }

    fn served(app: &App, credential: &Credential) -> Self {
        let (identity, origin) =
            (credential.identity.clone(), Some(app.site.origin.as_str().into()));
        let actor = Actor::from(&*identity).with_api_key(credential.api_key());
        Self { gate: app.gate.acting_as(actor), identity, origin, has_thread: false }
    }
}

/// How an operation stands in HTTP.
pub struct Route {
    pub(crate) name: &'static str,
    pub(crate) method: Method,
    pub(crate) path: &'static str,
    /// A caller needs one of them.
    roles: &'static [Role],
    summary: &'static str,
}

/// One thing that can be asked of a gate.
pub trait Operation: 'static {
    /// Its route.
    const ROUTE: Route;
    /// A POST's body, or a GET's query.
    type Input: Serialize + DeserializeOwned + JsonSchema + Clone + Send + Sync + 'static;
    /// Its answer.
    type Output: Serialize + DeserializeOwned + JsonSchema + Send + 'static;

    /// Whether [`Operation::run`] needs a thread to itself. Those that judge a call do not.
    const BLOCKS: bool;

    /// Carries it out. `id` is the path's parameter, and the caller's role has been checked.
    fn run(
        context: &Context,
        id: &str,
        input: Self::Input,
    ) -> impl Future<Output = Result<Self::Output>> + Send;
}

pub(crate) trait Visitor {
    fn visit<O: Operation>(&mut self);
}

macro_rules! finish {
    ($call:expr) => {
        $call
    };
    ($call:expr, async) => {
        $call.await
    };
}

macro_rules! operations {
    ($(#[doc = $summary:literal] $name:ident: $method:ident $path:literal, [$($role:ident),+], $run:path $(as $async:ident)?, $input:ty => $output:ty;)*) => {
        $(
            #[doc = $summary]
            pub enum $name {}

            impl Operation for $name {
                const ROUTE: Route = Route {
                    name: stringify!($name),
                    method: Method::$method,
                    path: $path,
                    roles: &[$($role),+],
                    summary: $summary,
                };
                type Input = $input;
                type Output = $output;

                const BLOCKS: bool = stringify!($($async)?).is_empty();

                async fn run(context: &Context, id: &str, input: $input) -> Result<$output> {
                    finish!($run(context, id, input) $(, $async)?)
                }
            }
        )*

        pub(crate) fn each_operation(visitor: &mut impl Visitor) {
            $(visitor.visit::<$name>();)*
        }
    };
}

operations! {
    /// Says what `propose` would say, and writes nothing
    Check: POST "/v1/check", [Agent, Issuer, Executor, Operator], calls::check as async, CallRequest => Decision;
    /// Records an intent: a token if it needs no person, else pending
    Propose: POST "/v1/propose", [Agent], calls::propose as async, CallRequest => Decision;
    /// Records a call that its user has just confirmed, and gives its token
    Issue: POST "/v1/issue", [Issuer], calls::issue as async, CallRequest => Decision;
    /// Proposes and spends a call in one commit, with no token
    Authorize: POST "/v1/authorize", [Executor], calls::authorize as async, CallRequest => Decision;
    /// Spends a token on the call that is about to run
    Redeem: POST "/v1/redeem", [Executor], calls::redeem as async, RedeemRequest => Decision;

    /// Gives an intent's state and, once it is approved, its token
    Collect: POST "/v1/intents/{id}/collect", [Agent, Issuer], intents::collect, Nothing => Decision;
    /// Adds the caller's approval
    Approve: POST "/v1/intents/{id}/approve", [Approver], intents::approve, Nothing => Decision;
    /// Ends a request, with a reason for the agent
    Reject: POST "/v1/intents/{id}/reject", [Approver], intents::reject, Rejection => Decision;
    /// Records what came of a call; only `failed` returns its charge
    Settle: POST "/v1/intents/{id}/settle", [Executor, Operator], intents::settle, Settlement => view::Intent;
    /// Voids one open intent
    Revoke: POST "/v1/intents/{id}/revoke", [Operator], intents::revoke, Nothing => Revoked;
    /// Voids all open intents of a user, of an agent, or of everyone
    RevokeAll: POST "/v1/revoke", [Operator], intents::revoke_all, Owner => Revoked;
    /// Lists the intents that the caller may see, oldest first
    ListIntents: GET "/v1/intents", [Agent, Approver, Operator, Auditor], intents::list, IntentQuery => Page<view::Intent>;
    /// Shows one intent that the caller may see
    GetIntent: GET "/v1/intents/{id}", [Agent, Approver, Operator, Auditor], intents::get, Nothing => view::Intent;

    /// Refuses every tool that does more than read, and voids their open intents
    Freeze: POST "/v1/freeze", [Operator], admin::freeze, Nothing => view::Status;
    /// Undoes a freeze
    Thaw: POST "/v1/thaw", [Operator], admin::thaw, Nothing => view::Status;
    /// Shows the active policy and the read-only switch
    GetStatus: GET "/v1/status", [Executor, Operator, Auditor], admin::status, Nothing => view::Status;
    /// Lists what has been spent of each budget
    ListBudgets: GET "/v1/budgets", [Operator, Auditor], admin::budgets, Paging => Page<view::Balance>;
    /// Searches the audit log
    ListAudit: GET "/v1/audit", [Operator, Auditor], log::search, audit::Search => audit::Found;
    /// Gives the next entries of the log byte for byte, to verify or export it
    ListEntries: GET "/v1/audit/entries", [Operator, Auditor], log::entries, After => Vec<audit::Entry>;
    /// Gives the next signed checkpoints, by their size
    ListCheckpoints: GET "/v1/audit/checkpoints", [Operator, Auditor], log::checkpoints, After => Vec<String>;
    /// Signs the log as it stands
    SignCheckpoint: POST "/v1/audit/checkpoints", [Operator, Auditor], log::checkpoint, Nothing => audit::Checkpoint;
    /// Shows the key that verifies checkpoints
    GetAuditKey: GET "/v1/audit/key", [Operator, Auditor], log::key, Nothing => PublicKey;
    /// Erases personal data, by user or by age
    Erase: POST "/v1/audit/erase", [Operator], log::erase, ErasureRequest => Erased;
    /// Gives a stored policy's configuration and module
    GetPolicyFiles: GET "/v1/policies/{id}/files", [Operator, Auditor], log::policy_files, Nothing => PolicyFiles;

    /// Lists the stored policies, oldest first
    ListPolicies: GET "/v1/policies", [Operator, Auditor], admin::policies, Paging => Page<view::PolicyEntry>;
    /// Shows a policy, named by its version, the start of that, or `active`
    GetPolicy: GET "/v1/policies/{id}", [Executor, Operator, Auditor], admin::policy, Nothing => view::PolicyDetails;
    /// Stores a policy; one that does not load changes nothing
    PushPolicy: POST "/v1/policies", [Operator], admin::push, Upload => Pushed;
    /// Makes a stored policy the active one
    Activate: POST "/v1/policies/{id}/activate", [Operator], admin::activate, Activation => view::Swap;
    /// Goes back to the policy that was active before
    Rollback: POST "/v1/rollback", [Operator], admin::rollback, Nothing => view::Swap;

    /// Lists the API keys
    ListKeys: GET "/v1/keys", [Operator, Auditor], admin::keys, Nothing => Vec<ApiKey>;
    /// Makes an API key, which is shown this once
    AddKey: POST "/v1/keys", [Operator], admin::add_key, KeyRequest => view::NewKey;
    /// Revokes the key with this id, or all with this name, and an agent's open intents with it
    RevokeKey: POST "/v1/keys/{id}/revoke", [Operator], admin::revoke_key, Nothing => view::RevokedKeys;
    /// Lists the people who sign in with passkeys
    ListPeople: GET "/v1/people", [Operator, Auditor], admin::people, Nothing => Vec<view::PersonEntry>;
    /// Invites a person by a one-time link
    Invite: POST "/v1/people", [Operator], admin::invite, Identity => view::Invitation;
    /// Removes the person with this name, and their passkeys
    RemovePerson: POST "/v1/people/{id}/remove", [Operator], admin::remove_person, Nothing => view::PersonEntry;
    /// Replaces the key that signs tokens; live tokens stay good
    RotateSigningKey: POST "/v1/signing-keys", [Operator], admin::rotate, Rotation => view::SigningKey;
    /// Withdraws a key that no longer signs
    RetireSigningKey: POST "/v1/signing-keys/{id}/retire", [Operator], admin::retire, Nothing => Nothing;
}

impl Route {
    /// Whether its status follows the verdict. An answer that was recorded is a success.
    pub(crate) fn decides(&self) -> bool {
        matches!(self.name, "Check" | "Propose" | "Issue" | "Authorize" | "Redeem" | "Collect")
    }

    /// From `authorize` and `redeem`, only an allow is ever 2xx.
    fn pending_status(&self) -> StatusCode {
        match self.name {
            "Authorize" | "Redeem" => StatusCode::FORBIDDEN,
            _ => StatusCode::ACCEPTED,
        }
    }
}

/// The output of an operation that decides a call.
fn decision_of<O: Operation>(output: &O::Output) -> Option<&Decision> {
    (output as &dyn Any).downcast_ref().filter(|_| O::ROUTE.decides())
}

pub(crate) fn status_of<O: Operation>(output: &O::Output) -> StatusCode {
    match decision_of::<O>(output).map(|decision| (decision.verdict, &decision.code)) {
        Some((_, Code::Unavailable)) => StatusCode::SERVICE_UNAVAILABLE,
        Some((Verdict::Deny, _)) => StatusCode::FORBIDDEN,
        Some((Verdict::Pending, _)) => O::ROUTE.pending_status(),
        Some((Verdict::Allow, _)) | None => StatusCode::OK,
    }
}
