//! `policy serve`: a throw-away gate for another program's tests.

use anyhow::{Context, Result};
use oncegate::{Clock, Gate, Identity, ManualClock, Role, Settings, SystemClock};
use oncegate_server::{Scope, Server};
use serde_json::json;

use crate::address_space;
use crate::options::Files;
use crate::output::{Output, Status};

pub(super) fn run(files: &Files, author: &Settings, out: Output) -> Result<Status> {
    // No webhook or upstream of a real gate may hear of a test.
    let mut settings = Settings::default();
    (settings.limits, settings.cache) = (author.limits.clone(), author.cache.clone());
    settings.lifetimes = author.lifetimes.clone();
    let (source, clock) = (files.read(&settings.limits)?, ManualClock::new(SystemClock.now()));
    let gate = Gate::builder().settings(settings).clock(clock.clone()).temporary(&source)?;
    let mut tester = Identity::new(
        "test",
        [Role::Issuer, Role::Executor, Role::ApprovalApp, Role::Operator, Role::Auditor],
    );
    tester.groups.push("*".into());
    let key = gate.admin().add_key(&tester, None)?.key;
    let server = Server::bind(&gate, &std::env::temp_dir(), "127.0.0.1:0", Scope::Everything)?;
    let url = server.url().to_owned();
    let runtime = address_space::runtime()?;
    runtime.spawn(server.run(std::future::pending()));
    out.show(&json!({"url": url, "key": key}), || vec![format!("{url} {key}")])?;
    for line in std::io::stdin().lines() {
        clock.advance(line?.trim().parse().context("each line of input is a number of seconds")?);
        out.show(&json!({"now": clock.now()}), || vec![clock.now().to_string()])?;
    }
    Ok(Status::Success)
}
