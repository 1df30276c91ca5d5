//! Each operation, declared once. The routes, the OpenAPI document, the client and the command line
//! all come from this table, so none can drift from the others.

use http::{Method, StatusCode};
use oncegate::Role::{
    Agent, ApprovalApp, Approver, Auditor, Executor, Issuer, LayerOperator, Operator,
};
use oncegate::{
    ApiKey, Call, Decision, DecisionRequest, Identity, Redemption, Result, audit, view,
};

use crate::context::Context;
use crate::handlers::{admin, answers, calls, intents, log, policies, tasks};
use crate::route::{CallOperation, Kind, Operation, Route, Visitor, decision_status};
use crate::spans::Span;
use crate::wire::*;

/// Declares the operations that decide a call. Each names the status of a pending answer.
macro_rules! call_operations {
    ($(#[doc = $summary:literal] $name:ident: $path:literal, [$($role:ident),+], pending $pending:ident, $input:ty => $read:path;)*) => {
        $(
            #[doc = $summary]
            pub enum $name {}

            impl Operation for $name {
                const ROUTE: Route = Route {
                    name: stringify!($name),
                    method: Method::POST,
                    path: $path,
                    roles: &[$($role),+],
                    summary: $summary,
                    kind: Kind::Decision { pending: StatusCode::$pending },
                };
                type Input = $input;
                type Output = Decision;

                fn run(context: &Context, _: &str, input: $input) -> Result<Decision> {
                    let request = Self::request(context, input)?;
                    let span = Span::begin(&context.gate, &request, None);
                    let decision = context.gate.decide(request.as_ref());
                    span.into_iter().for_each(|span| span.end(&decision));
                    Ok(context.with_link(decision))
                }

                fn status(decision: &Decision) -> StatusCode {
                    decision_status(decision, StatusCode::$pending)
                }
            }

            impl CallOperation for $name {
                fn request(context: &Context, input: $input) -> Result<DecisionRequest<Call, Redemption>> {
                    $read(context, input).map(DecisionRequest::$name)
                }
            }
        )*

        fn each_call_operation(visitor: &mut impl Visitor) {
            $(visitor.call::<$name>();)*
        }
    };
}

macro_rules! kind {
    () => {
        Kind::Plain
    };
    ($kind:ident) => {
        Kind::$kind
    };
}

macro_rules! operations {
    ($(#[doc = $summary:literal] $name:ident $(as $kind:ident)?: $method:ident $path:literal, [$($role:ident),+], $run:path, $input:ty => $output:ty;)*) => {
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
                    kind: kind!($($kind)?),
                };
                type Input = $input;
                type Output = $output;

                fn run(context: &Context, id: &str, input: $input) -> Result<$output> {
                    $run(context, id, input)
                }
            }
        )*

        /// Shows `visitor` every operation.
        pub fn each_operation(visitor: &mut impl Visitor) {
            each_call_operation(visitor);
            visitor.waiting::<Collect>();
            $(visitor.other::<$name>();)*
        }
    };
}

// From `authorize` and `redeem`, only an allow is ever 2xx.
call_operations! {
    /// Says what `propose` would say, and writes nothing
    Check: "/v1/check", [Agent, Issuer, Executor, Operator], pending ACCEPTED, CallRequest => calls::call;
    /// Records an intent: a token if it needs no person, else pending
    Propose: "/v1/propose", [Agent, Executor], pending ACCEPTED, CallRequest => calls::call;
    /// Records a call that its user has just confirmed, and gives its token
    Issue: "/v1/issue", [Issuer], pending ACCEPTED, CallRequest => calls::call;
    /// Proposes and spends a call in one commit, with no token
    Authorize: "/v1/authorize", [Executor], pending FORBIDDEN, CallRequest => calls::call;
    /// Spends a token on the call that is about to run
    Redeem: "/v1/redeem", [Executor], pending FORBIDDEN, RedeemRequest => calls::redemption;
}

/// Gives an intent's state and, once it is approved, its token
pub enum Collect {}

impl Operation for Collect {
    const ROUTE: Route = Route {
        name: "Collect",
        method: Method::POST,
        path: "/v1/intents/{id}/collect",
        roles: &[Agent, Issuer, Executor],
        summary: "Gives an intent's state and, once it is approved, its token",
        kind: Kind::Decision { pending: StatusCode::ACCEPTED },
    };
    type Input = Nothing;
    type Output = Decision;

    fn run(context: &Context, id: &str, _: Nothing) -> Result<Decision> {
        intents::collect(context, id)
    }

    fn status(decision: &Decision) -> StatusCode {
        decision_status(decision, StatusCode::ACCEPTED)
    }
}

operations! {
    /// Adds the caller's approval
    Approve: POST "/v1/intents/{id}/approve", [Approver, ApprovalApp], answers::approve, Approval => Decision;
    /// Ends a request, with a reason for the agent
    Reject: POST "/v1/intents/{id}/reject", [Approver, ApprovalApp], answers::reject, Rejection => Decision;
    /// Adds the caller's approval to each of several requests
    ApproveAll: POST "/v1/approve", [Approver, ApprovalApp], answers::approve_all, Approvals => Vec<view::Answered>;
    /// Ends each of several requests
    RejectAll: POST "/v1/reject", [Approver, ApprovalApp], answers::reject_all, Rejections => Vec<view::Answered>;
    /// Takes back an open intent that the caller asked for
    Withdraw: POST "/v1/intents/{id}/withdraw", [Agent, Issuer, Executor], intents::withdraw, Nothing => Revoked;
    /// Lists the live grants, oldest first; an approver sees those that they gave
    ListGrants: GET "/v1/grants", [Approver, Operator, Auditor], answers::grants, GrantQuery => Page<view::Grant>;
    /// Ends a grant; an approver may end those that they gave
    RevokeGrant as Brake: POST "/v1/grants/{id}/revoke", [Approver, Operator], answers::revoke_grant, Nothing => view::Grant;
    /// Records what came of a call; only `failed` returns its charge
    Settle: POST "/v1/intents/{id}/settle", [Executor, Operator], intents::settle, Settlement => view::Intent;
    /// Says what `check` would say, with each rule that the call met and its line in the policy
    Explain: POST "/v1/explain", [Operator], calls::explain, CallRequest => view::Explanation;
    /// Begins a task, whose key is shown this once
    BeginTask: POST "/v1/tasks", [Issuer, Executor], tasks::begin, TaskRequest => view::BegunTask;
    /// Tells a task a later message of its user's
    Say: POST "/v1/tasks/{id}/say", [Issuer, Executor], tasks::say, Message => view::Task;
    /// Ends a task, which voids its open intents and its key
    EndTask: POST "/v1/tasks/{id}/end", [Issuer, Executor, Operator], tasks::end, Nothing => view::Task;
    /// Shows one task
    GetTask: GET "/v1/tasks/{id}", [Issuer, Executor, Operator, Auditor], tasks::get, Nothing => view::Task;
    /// Lists tasks, oldest first
    ListTasks: GET "/v1/tasks", [Operator, Auditor], tasks::list, TaskQuery => Page<view::Task>;
    /// Voids one open intent
    Revoke as Brake: POST "/v1/intents/{id}/revoke", [Operator], intents::revoke, Nothing => Revoked;
    /// Voids all open intents of a user, of an agent, or of everyone
    RevokeAll as Brake: POST "/v1/revoke", [Operator], intents::revoke_all, Owner => Revoked;
    /// Lists the intents that the caller may see, oldest first
    ListIntents: GET "/v1/intents", [Agent, Approver, ApprovalApp, Operator, Auditor], intents::list, IntentQuery => Page<view::Intent>;
    /// Shows one intent that the caller may see
    GetIntent: GET "/v1/intents/{id}", [Agent, Issuer, Executor, Approver, ApprovalApp, Operator, Auditor], intents::get, Nothing => view::Intent;

    /// Refuses all but reads, for everyone or one agent, user or tool, and voids their open intents
    Freeze as Brake: POST "/v1/freeze", [Operator], admin::freeze, Switch => view::Status;
    /// Lifts the freeze of this very scope
    Thaw: POST "/v1/thaw", [Operator], admin::thaw, Switch => view::Status;
    /// Shows the active policy and the read-only switch
    GetStatus: GET "/v1/status", [Executor, Operator, LayerOperator, Auditor], admin::status, Nothing => view::Status;
    /// Lists what has been spent of each budget
    ListBudgets: GET "/v1/budgets", [Operator, Auditor], admin::budgets, Paging => Page<view::Balance>;
    /// Gives one owner more of this budget, for a time
    RaiseBudget: POST "/v1/budgets/{id}/raise", [Operator], admin::raise, Raise => view::Balance;
    /// Puts right what a spent intent is charged
    CorrectCharge: POST "/v1/intents/{id}/correct", [Operator], admin::correct, Correction => view::Intent;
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
    Erase: POST "/v1/audit/erase", [Operator], log::erase, ErasureRequest => oncegate::audit::Erased;
    /// Gives a stored policy's configuration and module
    GetPolicyFiles: GET "/v1/policies/{id}/files", [Operator, LayerOperator, Auditor], policies::files, Nothing => PolicyFiles;

    /// Lists the stored policies, oldest first
    ListPolicies: GET "/v1/policies", [Operator, LayerOperator, Auditor], policies::list, Paging => Page<view::PolicyEntry>;
    /// Shows a policy, named by its version, the start of that, or `active`
    GetPolicy: GET "/v1/policies/{id}", [Executor, Operator, LayerOperator, Auditor], policies::get, Nothing => view::PolicyDetails;
    /// Gives a stored policy's configuration, from which an executor learns which files are closed
    GetPolicyConfig: GET "/v1/policies/{id}/config", [Executor, Operator, Auditor], policies::config, WhichTool => PolicyConfig;
    /// Stores a policy; one that does not load changes nothing
    PushPolicy as Upload: POST "/v1/policies", [Operator, LayerOperator], policies::push, Upload => Pushed;
    /// Makes a stored policy the active one of its layer
    Activate: POST "/v1/policies/{id}/activate", [Operator, LayerOperator], policies::activate, Activation => view::Swap;
    /// Takes a layer back to the policy that it ran before
    Rollback: POST "/v1/rollback", [Operator, LayerOperator], policies::rollback, WhichLayer => view::Swap;
    /// Takes a layer out of the active policy
    RemoveLayer: POST "/v1/layers/{id}/remove", [Operator, LayerOperator], policies::remove, Nothing => view::Swap;

    /// Lists the API keys
    ListKeys: GET "/v1/keys", [Operator, Auditor], admin::keys, Nothing => Vec<ApiKey>;
    /// Makes an API key, which is shown this once
    AddKey: POST "/v1/keys", [Operator], admin::add_key, KeyRequest => view::NewKey;
    /// Revokes the key with this id, or all with this name, and an agent's open intents with it
    RevokeKey as Brake: POST "/v1/keys/{id}/revoke", [Operator], admin::revoke_key, Nothing => view::RevokedKeys;
    /// Makes a successor of the key with this name or id, which is shown this once
    RotateKey: POST "/v1/keys/{id}/rotate", [Operator], admin::rotate_key, Overlap => view::NewKey;
    /// Lists the people who sign in with passkeys
    ListPeople: GET "/v1/people", [Operator, Auditor], admin::people, Nothing => Vec<view::PersonEntry>;
    /// Invites a person by a one-time link
    Invite: POST "/v1/people", [Operator], admin::invite, Identity => view::Invitation;
    /// Removes the person with this name, with their passkeys, keys, grants and unspent approvals
    RemovePerson: POST "/v1/people/{id}/remove", [Operator], admin::remove_person, Nothing => view::PersonEntry;
    /// Replaces the key that signs tokens; live tokens stay good
    RotateSigningKey: POST "/v1/signing-keys", [Operator], admin::rotate, Rotation => view::SigningKey;
    /// Withdraws a key that no longer signs
    RetireSigningKey: POST "/v1/signing-keys/{id}/retire", [Operator], admin::retire, Nothing => Nothing;
}
