//! What the gate promises where its features meet, as plainly as possible. It shares no code with the gate.

use std::collections::BTreeMap;

pub(super) const CAP: u32 = 50;
pub(super) const ASKS_ABOVE: u32 = 20;
pub(super) const BUDGET: i64 = 100;
pub(super) const GRANTED_CALLS: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Payment {
    pub(super) user: String,
    /// Paying a stranger needs a person, who may grant more of it.
    pub(super) to_stranger: bool,
    pub(super) amounts: Vec<u32>,
    pub(super) call_id: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Pending,
    Approved,
    /// Approved, by an approval that an unsent call has left.
    Carried,
    Spent,
    Done,
    Failed,
    Rejected,
    Void,
    /// It was carried, and then its call was rejected.
    Overruled,
}

#[derive(Clone, Debug)]
pub(super) struct Intent {
    pub(super) payment: Payment,
    pub(super) state: State,
    charged: i64,
    /// Whose approval could still come back.
    approver: Option<String>,
    answered_at: u32,
    is_erased: bool,
}

#[derive(Clone)]
struct Grant {
    intent: usize,
    giver: String,
    calls_left: u32,
}

/// Operations on an intent name it by its place in [`Model::intents`].
#[derive(Clone, Debug)]
pub(super) enum Operation {
    Authorize(Payment),
    Approve { intent: usize, by: String, grants: bool },
    Edit { intent: usize, by: String, amount: u32 },
    Reject(usize),
    Settle { intent: usize, failed: bool },
    Unsent(usize),
    Correct { intent: usize, amount: u32 },
    Raise { user: String, amount: u32 },
    RevokeIntent(usize),
    RevokeUser(String),
    Freeze(Scope),
    Thaw(Scope),
    Erase(String),
    BeginTask,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Scope {
    All,
    Agent,
    Tool,
    User(String),
}

#[derive(Clone, Default)]
pub(super) struct Model {
    pub(super) intents: Vec<Intent>,
    pub(super) freezes: Vec<Scope>,
    grants: Vec<Grant>,
    raised: BTreeMap<String, i64>,
    step: u32,
}

impl Payment {
    fn sum(&self) -> u32 {
        self.amounts.iter().sum()
    }

    fn is_of(&self, user: &str) -> bool {
        self.user.eq_ignore_ascii_case(user)
    }

    fn is_in(&self, scope: &Scope) -> bool {
        match scope {
            Scope::User(user) => self.is_of(user),
            _ => true,
        }
    }

    fn is_same_under_any_id(&self, other: &Self) -> bool {
        Self { call_id: other.call_id, ..self.clone() } == *other
    }
}

impl State {
    pub(super) fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Approved | Self::Carried)
    }
}

impl Model {
    pub(super) fn left(&self, user: &str) -> i64 {
        let own = self.intents.iter().filter(|intent| intent.payment.is_of(user));
        let raised = self.raised.get(&user.to_lowercase()).unwrap_or(&0);
        BUDGET + raised - own.map(|intent| intent.charged).sum::<i64>()
    }

    /// The answer's code, `BRAKED` for a freeze or a revocation, `DONE` for a success that has no code,
    /// or `ERROR`.
    pub(super) fn apply(&mut self, operation: &Operation) -> &'static str {
        self.step += 1;
        match operation.clone() {
            Operation::Authorize(payment) => return self.authorize(payment),
            Operation::Approve { intent, by, grants } => {
                if grants {
                    self.grants.push(Grant {
                        intent,
                        giver: by.clone(),
                        calls_left: GRANTED_CALLS,
                    });
                }
                return self.approve(intent, by);
            }
            Operation::Edit { intent, by, amount } => return self.edit(intent, by, amount),
            Operation::Reject(intent) => return self.reject(intent),
            Operation::Settle { intent, failed: false } => self.intents[intent].state = State::Done,
            Operation::Settle { intent, failed: true } => self.fail(intent),
            Operation::Unsent(intent) => self.unsent(intent),
            Operation::Correct { intent, amount } => self.intents[intent].charged = amount.into(),
            Operation::Raise { user, amount } => {
                *self.raised.entry(user.to_lowercase()).or_default() += i64::from(amount);
            }
            Operation::RevokeIntent(intent) => {
                let has_grant = self.grants.iter().any(|grant| grant.intent == intent);
                if !has_grant && !self.intents[intent].state.is_open() {
                    return "ERROR";
                }
                self.brake(|place, _| place == intent);
            }
            Operation::RevokeUser(user) => self.brake(|_, intent| intent.payment.is_of(&user)),
            Operation::Freeze(scope) => {
                self.brake(|_, intent| intent.payment.is_in(&scope));
                self.freezes.push(scope);
            }
            Operation::Thaw(scope) => self.freezes.retain(|frozen| *frozen != scope),
            Operation::Erase(name) => {
                self.grants.retain(|grant| grant.giver != name);
                self.brake(|_, intent| {
                    intent.payment.is_of(&name) || intent.approver.as_ref() == Some(&name)
                });
                for intent in &mut self.intents {
                    intent.is_erased |= intent.payment.is_of(&name);
                }
            }
            Operation::BeginTask => {}
        }
        "DONE"
    }

    /// The model of a backup that is made now.
    pub(super) fn backed_up(&self) -> Self {
        let mut backup = self.clone();
        backup.freezes.retain(|scope| *scope != Scope::All);
        backup.apply(&Operation::Freeze(Scope::All));
        backup
    }

    fn authorize(&mut self, payment: Payment) -> &'static str {
        if payment.sum() > CAP {
            return "OVER_PER_CALL";
        }
        let earlier = self.earlier(&payment);
        let state = earlier.map(|place| self.intents[place].state);
        let is_frozen = self.freezes.iter().any(|scope| payment.is_in(scope));
        match state {
            _ if is_frozen && payment.call_id.is_none() => return "BRAKED",
            Some(State::Spent | State::Done | State::Failed) => return "REPLAY",
            Some(State::Rejected | State::Overruled) => return "REJECTED",
            Some(State::Void) => return "BRAKED",
            _ if is_frozen => return "BRAKED",
            _ if i64::from(payment.sum()) > self.left(&payment.user) => return "OVER_BUDGET",
            _ => {}
        }
        let is_approved = matches!(state, Some(State::Approved | State::Carried));
        let is_large = payment.sum() > ASKS_ABOVE;
        let runs = is_approved || !is_large && (!payment.to_stranger || self.use_grant(&payment));
        let place = earlier.unwrap_or_else(|| self.add(payment.clone()));
        if !runs {
            return "HUMAN_APPROVAL_REQUIRED";
        }
        self.intents[place].state = State::Spent;
        self.intents[place].charged = payment.sum().into();
        "OK"
    }

    /// Under an id, the call's latest intent. Otherwise an approved one, then one that waits, then a rejection.
    fn earlier(&self, payment: &Payment) -> Option<usize> {
        let mut same =
            (0..self.intents.len()).filter(|place| self.intents[*place].payment == *payment);
        if payment.call_id.is_some() {
            return same.next_back();
        }
        let rank = |place: &usize| match self.intents[*place] {
            Intent { state: State::Approved | State::Carried, .. } => Some(0),
            Intent { state: State::Pending, .. } => Some(1),
            Intent { state: State::Rejected, is_erased: false, .. } => Some(2),
            _ => None,
        };
        same.filter(|place| rank(place).is_some()).min_by_key(rank)
    }

    fn add(&mut self, payment: Payment) -> usize {
        let intent = Intent {
            payment,
            state: State::Pending,
            charged: 0,
            approver: None,
            answered_at: 0,
            is_erased: false,
        };
        self.intents.push(intent);
        self.intents.len() - 1
    }

    fn use_grant(&mut self, payment: &Payment) -> bool {
        let covers = |grant: &&mut Grant| {
            let approved = &self.intents[grant.intent].payment;
            approved.user == payment.user && approved.to_stranger && payment.sum() <= approved.sum()
        };
        let Some(grant) = self.grants.iter_mut().find(covers) else { return false };
        grant.calls_left -= 1;
        self.grants.retain(|grant| grant.calls_left > 0);
        true
    }

    fn approve(&mut self, place: usize, by: String) -> &'static str {
        let intent = &mut self.intents[place];
        intent.state = State::Approved;
        intent.approver = Some(by);
        intent.answered_at = self.step;
        "APPROVED_BY_HUMAN"
    }

    fn reject(&mut self, place: usize) -> &'static str {
        self.intents[place].state = State::Rejected;
        self.intents[place].answered_at = self.step;
        let rejected = self.intents[place].payment.clone();
        for intent in &mut self.intents {
            if intent.state == State::Carried && intent.payment.is_same_under_any_id(&rejected) {
                intent.state = State::Overruled;
            }
        }
        "REJECTED"
    }

    fn edit(&mut self, place: usize, by: String, amount: u32) -> &'static str {
        let edited = Payment { amounts: vec![amount], ..self.intents[place].payment.clone() };
        if self
            .intents
            .iter()
            .any(|intent| intent.state == State::Pending && intent.payment == edited)
        {
            return "ERROR";
        }
        if i64::from(amount) > self.left(&edited.user) {
            return "OVER_BUDGET";
        }
        self.reject(place);
        let new = self.add(edited);
        self.approve(new, by)
    }

    fn fail(&mut self, place: usize) {
        self.intents[place].state = State::Failed;
        self.intents[place].charged = 0;
    }

    fn unsent(&mut self, place: usize) {
        self.fail(place);
        let unsent = self.intents[place].clone();
        let objects = |other: &Intent| {
            other.state == State::Rejected
                && !other.is_erased
                && other.payment.is_same_under_any_id(&unsent.payment)
                && (other.payment == unsent.payment || other.answered_at > unsent.answered_at)
        };
        if unsent.approver.is_some() && !self.intents.iter().any(objects) {
            self.intents.push(Intent { state: State::Carried, ..unsent });
        }
    }

    /// Voids what is open, ends grants, and keeps spent approvals from coming back.
    fn brake(&mut self, covers: impl Fn(usize, &Intent) -> bool) {
        for (place, intent) in self.intents.iter_mut().enumerate() {
            if covers(place, intent) {
                self.grants.retain(|grant| grant.intent != place);
                intent.approver = None;
                if intent.state.is_open() {
                    intent.state = State::Void;
                }
            }
        }
    }
}
