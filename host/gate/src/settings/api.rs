//! The HTTP APIs whose credentials the gate holds.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::service::Login;
use super::{Sensitive, section};

section! {
    /// One HTTP API behind the gate.
    Api {
        /// What stands before each route's path. The credential goes nowhere else.
        url: String = String::new(),
        /// An address on which `serve` has this API alone, at the root, for SDKs that take no path.
        listen: Option<String> = None,
        /// The bearer token.
        token: Option<Sensitive> = None,
        /// Other headers for each request, such as one that holds a key.
        headers: BTreeMap<String, Sensitive> = BTreeMap::new(),
        /// Only `client_credentials`, for an OAuth token instead.
        login: Option<Login> = None,
        /// The gate's id at the authorization server.
        client_id: Option<String> = None,
        /// The secret that goes with that id.
        client_secret: Option<Sensitive> = None,
        /// The authorization server.
        issuer: Option<String> = None,
        /// The scopes to ask for.
        scopes: Vec<String> = Vec::new(),
        /// The header under which the API answers a repeat without running it again.
        idempotency_header: Option<String> = None,
        /// How long a call waits for a person.
        wait_seconds: u32 = 0,
        /// How long the API may be silent.
        timeout_seconds: u32 = 60,
        /// Globs for more of the agent's headers that go to the API.
        pass_headers: Vec<String> = Vec::new(),
        /// Globs for those that are left out.
        drop_headers: Vec<String> = Vec::new(),
    }
}
