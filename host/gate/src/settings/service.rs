//! The sections that only `serve` and `mcp` use. They share the file, so the gate checks them too.

use std::collections::BTreeMap;
use std::path::PathBuf;

use oncegate_core::Role;
use serde::Deserialize;

use super::{MIB, Sensitive, section};

section! {
    /// How the gate listens.
    Server {
        /// An address and a port.
        listen: String = "127.0.0.1:8470".into(),
        /// The origin at which people reach it. Passkeys are bound to its host name.
        public_url: Option<String> = None,
        /// A PEM chain, read again when it changes.
        tls_certificate: Option<PathBuf> = None,
        /// Its private key.
        tls_key: Option<PathBuf> = None,
        /// A proxy in front provides TLS, so plain HTTP may be served beyond loopback.
        behind_tls_proxy: bool = false,
        /// A policy file to activate whenever it changes.
        watch_policy: Option<PathBuf> = None,
        /// Its module, if not the built-in one.
        watch_module: Option<PathBuf> = None,
        /// `error`, `warn`, `info` or `debug`.
        log_level: String = "info".into(),
        /// A request's body, except a policy's.
        body_bytes: usize = 4 * MIB,
        /// All large bodies that are arriving or waiting, together.
        buffer_bytes: usize = 32 * MIB,
        /// The memory in which large calls are parsed and decided.
        working_bytes: usize = 160 * MIB,
        /// The memory in which answers are read from the ledger, and as much again for those that
        /// clients have not taken yet.
        answer_bytes: usize = 64 * MIB,
        /// A request's headers.
        header_bytes: usize = 32 << 10,
        /// How long a client may take over its headers, over its body, or stay idle, and how
        /// long a request may wait for memory.
        client_timeout_seconds: u32 = 10,
        /// Open connections.
        connections: usize = 960,
        /// Requests at work at once.
        requests: usize = 384,
        /// One credential's requests at once, including those that wait for a person.
        requests_per_credential: usize = 256,
        /// One credential's requests in any one second.
        requests_per_second: u32 = 50_000,
    }
}

section! {
    /// Credentials other than API keys.
    Identity {
        /// Where an identity provider publishes its keys. Without it, no JWT is taken.
        jwks_url: Option<String> = None,
        /// The `iss` that a JWT must have.
        issuer: String = String::new(),
        /// The `aud` that a JWT must have.
        audience: String = String::new(),
        /// The gate's id at that issuer. With it, people sign in to the pages by OpenID Connect.
        client_id: Option<String> = None,
        /// The secret that goes with that id.
        client_secret: Option<Sensitive> = None,
        /// The scopes that a sign-in asks for; by default the usual ones that the provider has.
        sign_in_scopes: Vec<String> = Vec::new(),
        /// More parameters for a sign-in. OpenID Connect gives a refresh token only after asking.
        sign_in_parameters: BTreeMap<String, String> = [("prompt".into(), "consent".into())].into(),
        /// How often the provider is asked about each person who has signed in.
        recheck_seconds: u32 = 120,
        /// The claim that names the user.
        user_claim: String = "sub".into(),
        /// The claim that lists roles.
        roles_claim: String = "roles".into(),
        /// The claim that lists permissions.
        permissions_claim: String = "permissions".into(),
        /// The claim that lists groups.
        groups_claim: String = "groups".into(),
        /// Claims that become attributes.
        attribute_claims: Vec<String> = Vec::new(),
        /// The claims that may name an agent's client. The first that a token has counts.
        client_claims: Vec<String> = ["client_id", "azp", "cid", "appid"].map(Into::into).into(),
        /// More permissions for an agent whose token fits a key: `CLAIM=VALUE`, or `*` for any.
        permissions: BTreeMap<String, Vec<String>> = BTreeMap::new(),
        /// More roles for a token that fits a key.
        roles: BTreeMap<String, Vec<Role>> = BTreeMap::new(),
        /// The scopes that an MCP client is told to ask for.
        scopes: Vec<String> = Vec::new(),
        /// For a provider whose tokens do not have a hosted server's URL as their audience, the
        /// `aud` that stands for each server.
        server_audiences: BTreeMap<String, String> = BTreeMap::new(),
        /// For each of these servers, the scopes to ask for instead of `scopes`.
        server_scopes: BTreeMap<String, Vec<String>> = BTreeMap::new(),
        /// How far the provider's clock may be ahead.
        clock_skew_seconds: u32 = 60,
        /// For mutual TLS, each SPIFFE trust domain's PEM bundle.
        trust_bundles: BTreeMap<String, PathBuf> = BTreeMap::new(),
        /// What each SPIFFE id may do.
        workloads: BTreeMap<String, Workload> = BTreeMap::new(),
    }
}

section! {
    /// One SPIFFE id, which is also its name.
    Workload {
        /// What it may do.
        roles: Vec<Role> = Vec::new(),
        /// For an agent, whom it acts for.
        user: Option<String> = None,
        /// For an agent, its user's permissions; for an executor or an issuer, the most it may state.
        permissions: Vec<String> = Vec::new(),
        /// For an agent, facts that a policy may use.
        attributes: BTreeMap<String, String> = BTreeMap::new(),
        /// For an executor or an issuer, the only agents for which it may speak, if there are any.
        agents: Vec<String> = Vec::new(),
        /// For an approver, its groups.
        groups: Vec<String> = Vec::new(),
    }
}

section! {
    /// One receiver of webhooks.
    Webhook {
        /// Where to post.
        url: Sensitive = Sensitive::default(),
        /// `whsec_` and at least 24 bytes in base64.
        secret: Sensitive = Sensitive::default(),
        /// What to send.
        events: Vec<WebhookEvent> = vec![WebhookEvent::IntentMismatch],
        /// How to write it.
        format: WebhookFormat = WebhookFormat::Standard,
    }
}

/// How a webhook's messages are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WebhookFormat {
    /// Standard Webhooks: signed JSON, one message for each event.
    Standard,
    /// Text for Slack, Mattermost or Discord, one message for each burst.
    Slack,
}

/// What a webhook can report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WebhookEvent {
    /// A token was shown with another call.
    IntentMismatch,
    /// A new request waits for a person.
    Pending,
    /// The audit log has a new signed checkpoint.
    Checkpoint,
    /// A person has approved or rejected a request.
    Answered,
    /// Any record of the audit log, whole.
    Record,
}

section! {
    /// Where decisions go as OpenTelemetry spans.
    Telemetry {
        /// An OTLP/HTTP endpoint for traces, which usually ends in `/v1/traces`.
        traces_url: Option<Sensitive> = None,
        /// Headers for that endpoint.
        headers: BTreeMap<String, Sensitive> = BTreeMap::new(),
        /// The spans' `service.name`.
        service_name: String = "oncegate".into(),
    }
}

section! {
    /// One MCP server behind the gate.
    Upstream {
        /// A program and its arguments, for stdio.
        command: Vec<String> = Vec::new(),
        /// More environment for that program.
        env: BTreeMap<String, Sensitive> = BTreeMap::new(),
        /// Whether the program gets all of the gate's variables, and not only basics such as `PATH`.
        /// By default it does only from a proxy that its client has started.
        inherit_env: Option<bool> = None,
        /// The folder in which it starts.
        cwd: Option<PathBuf> = None,
        /// Or else a Streamable HTTP endpoint.
        url: Option<Sensitive> = None,
        /// The bearer token for that endpoint.
        token: Option<Sensitive> = None,
        /// More headers for that endpoint.
        headers: BTreeMap<String, Sensitive> = BTreeMap::new(),
        /// Whose OAuth tokens it gets.
        login: Login = Login::Shared,
        /// The gate's id at the endpoint's authorization server. Without one, the gate registers.
        client_id: Option<String> = None,
        /// The secret that goes with that id.
        client_secret: Option<Sensitive> = None,
        /// Without `client_id`, name the gate by a document that it serves, where the authorization
        /// server takes one. With `false` it registers, as it must if that server cannot reach it.
        client_document: bool = true,
        /// The only authorization server that the endpoint may name.
        issuer: Option<String> = None,
        /// The scopes to ask for; by default those that the endpoint names.
        scopes: Vec<String> = Vec::new(),
        /// How long a call waits for a person, where the client cannot open links.
        wait_seconds: u32 = 0,
        /// How long a request may go with no answer and no progress.
        timeout_seconds: u32 = 300,
        /// A tool's error proves that nothing happened, so its charge is returned.
        errors_mean_nothing_happened: bool = false,
        /// Hide and refuse a tool whose definition is not the one that the policy records.
        withhold_changed_tools: bool = true,
        /// What passes besides tools.
        pass: Vec<McpFeature> = Vec::new(),
    }
}

/// A part of MCP that the gate does not judge, and so is closed unless it is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum McpFeature {
    /// Listing, reading and subscribing to resources.
    Resources,
    /// Listing and getting prompts.
    Prompts,
    /// Completing their arguments.
    Completions,
    /// The upstream's log messages.
    Logging,
    /// The client's roots, which some servers take as their allowed folders.
    Roots,
    /// The upstream's use of the client's model, during a tool that reads.
    Sampling,
}

/// Whose OAuth tokens an upstream gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Login {
    /// Those of whoever ran `oncegate mcp login`, for every user.
    Shared,
    /// Those of the call's own user.
    EachUser,
    /// The gate's own, from its `client_id` and `client_secret`.
    ClientCredentials,
}
