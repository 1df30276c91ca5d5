//! Each connection is a call of the tool `connect`. Nothing is looked up or sent before its allow.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use oncegate::{Code, Decision, Gate};
use oncegate_api::wire::{Arguments, CallRequest};
use oncegate_executor::explain;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::brakes::{Brakes, TOOL};
use super::place::{Place, is_own, is_private};
use super::terms::Terms;

const CONNECT_TIME: Duration = Duration::from_secs(10);
const BRAKES_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Connections {
    pub(super) terms: Terms,
    brakes: Arc<Mutex<Brakes>>,
    /// A program opens many connections at once, and one answer is to cover them.
    turns: Mutex<HashMap<Place, Arc<tokio::sync::Mutex<()>>>>,
}

pub(super) enum Failure {
    Refused(String),
    Unreachable(String),
}

/// An allowed connection's brakes.
#[derive(Default)]
pub(super) struct Leave(Vec<CancellationToken>);

impl Connections {
    pub(super) fn new(terms: Terms) -> oncegate::Result<Self> {
        let brakes = Arc::new(Mutex::new(Brakes::new(&terms.gate)?));
        Ok(Self { terms, brakes, turns: Mutex::default() })
    }

    pub(super) async fn follow_brakes(&self) {
        loop {
            tokio::time::sleep(BRAKES_PAUSE).await;
            self.catch_up().await;
        }
    }

    pub(super) async fn open(&self, place: &Place) -> Result<(TcpStream, Leave), Failure> {
        let deadline = Instant::now() + self.terms.wait;
        let mut leave = Leave::default();
        if let Ok(address) = place.host.parse() {
            self.refuse_if_gates(place, SocketAddr::new(address, place.port)).await?;
        }
        self.ask(place, None, deadline, &mut leave).await?;
        let found = tokio::net::lookup_host((place.host.as_str(), place.port)).await;
        let unreachable = |cause: &dyn std::fmt::Display| {
            Failure::Unreachable(format!("{place} is allowed, but cannot be reached: {cause}"))
        };
        let mut addresses = Vec::from_iter(found.map_err(|error| unreachable(&error))?);
        addresses.sort_by_key(|address| (is_private(address.ip()), address.is_ipv6()));
        let mut failure = unreachable(&"it has no address");
        let mut asked = HashSet::from([place.clone()]);
        for address in addresses {
            self.refuse_if_gates(place, address).await?;
            let is_inner = is_private(address.ip()) || is_own(address.ip());
            if is_inner && !self.terms.known.contains(place) && asked.insert(Place::at(address)) {
                self.ask(&Place::at(address), Some(place), deadline, &mut leave).await?;
            }
            match tokio::time::timeout(CONNECT_TIME, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok((stream, leave)),
                Ok(Err(error)) => failure = unreachable(&error),
                Err(late) => failure = unreachable(&late),
            }
        }
        Err(failure)
    }

    async fn refuse_if_gates(&self, place: &Place, address: SocketAddr) -> Result<(), Failure> {
        let ip = address.ip().to_canonical();
        let why = if is_own(ip) && (self.terms.own_ports)().contains(&address.port()) {
            "is the gate's own port"
        } else if self.is_apis_address(address).await {
            "is an API that the gate stands in for, under another name"
        } else {
            return Ok(());
        };
        let refusal = Decision::new(Code::ValueNotAllowed, format!("{place} {why}"));
        Err(Failure::Refused(explain(
            &self.terms.executor.refuse(&self.call(place, false), refusal).await,
        )))
    }

    /// A public address may serve many other hosts, so only a private one is compared with names.
    async fn is_apis_address(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        let mut places = Vec::new();
        for (_, url) in self.terms.apis.urls() {
            places.extend(Place::of_url(url.as_str()));
        }
        places.retain(|place| place.port == address.port() && is_private(ip));
        for place in places {
            let found = tokio::net::lookup_host((place.host, place.port)).await;
            if found.is_ok_and(|mut all| all.any(|one| one.ip().to_canonical() == ip)) {
                return true;
            }
        }
        self.terms.is_api(&Place::at(address))
    }

    async fn ask(
        &self,
        place: &Place,
        name: Option<&Place>,
        deadline: Instant,
        leave: &mut Leave,
    ) -> Result<(), Failure> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            turns.entry(place.clone()).or_default().clone()
        };
        let _turn = turn.lock().await;
        self.catch_up().await;
        let (is_agreed, brake) = {
            let brakes = self.brakes.lock();
            (brakes.agreed.contains(place) || self.terms.known.contains(place), brakes.all.clone())
        };
        let mut call = self.call(place, is_agreed);
        call.context = name.map(|name| [("address_of".into(), name.to_string())].into());
        let wait = deadline.saturating_duration_since(Instant::now());
        let waiting = |decision: &mut Decision| {
            (self.terms.on_pending)(&format!("a connection to {place}"), decision)
        };
        let cleared = self.terms.executor.clear_within(&call, wait, waiting).await;
        let permit = cleared.map_err(|decision| {
            Failure::Refused(format!("no connection to {place}. {}", explain(&decision)))
        })?;
        let intent = permit.intent_id();
        let under_grant = permit.decision().grant_id;
        // Whether or not the server answers: to give the call back would carry a yes into a later run.
        permit.begin().done(None).await;

        let gate = self.terms.gate.clone();
        let is_plain_yes = !is_agreed
            && under_grant.is_none()
            && tokio::task::spawn_blocking(move || is_plain_yes(&gate, intent))
                .await
                .unwrap_or(false);
        let mut brakes = self.brakes.lock();
        if is_plain_yes && !brake.is_cancelled() {
            brakes.agreed.insert(place.clone());
        }
        leave.0.push(brake);
        if !is_agreed {
            leave.0.push(brakes.of_grant(under_grant.unwrap_or(intent)));
        }
        Ok(())
    }

    fn call(&self, place: &Place, is_agreed: bool) -> CallRequest {
        let arguments = serde_json::json!({"host": place.host, "port": place.port});
        let mut call = self.terms.call(TOOL, Arguments(arguments.to_string()));
        let agreed = serde_json::json!(Vec::from_iter(is_agreed.then_some(&place.host)));
        call.attributes.get_or_insert_default().insert("agreed_hosts".into(), agreed.to_string());
        call
    }

    async fn catch_up(&self) {
        let brakes = self.brakes.clone();
        let gate = self.terms.gate.clone();
        let caller = self.terms.caller.clone();
        let task = self.terms.task;
        _ = tokio::task::spawn_blocking(move || brakes.lock().catch_up(&gate, &caller, task)).await;
    }
}

impl Leave {
    pub(super) async fn withdrawn(&self) {
        futures_util::future::select_all(self.0.iter().map(|brake| Box::pin(brake.cancelled())))
            .await;
    }
}

/// A yes with a grant reaches as far as the grant does, and no further.
fn is_plain_yes(gate: &Gate, intent: oncegate::IntentId) -> bool {
    gate.intent(intent).is_ok_and(|intent| !intent.approvers.is_empty())
        && gate.admin().grant(intent).is_ok_and(|grant| grant.is_none())
}
