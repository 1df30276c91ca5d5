//! What the gate promises about refunds, written again as plainly as possible. It shares no code
//! with the gate.

pub(super) const DAY: i64 = 86_400;

#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) daily_cents: u64,
    pub(super) needs_person: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Pending,
    Approved,
    Issued,
    Spent { at: i64, attempt: u32, failed: Option<bool> },
    FrozenOut,
    Closed(&'static str),
}

#[derive(Clone, Debug)]
pub(super) struct Refund {
    pub(super) user: u32,
    pub(super) cents: u64,
    pub(super) state: State,
    /// When it got its deadline.
    pub(super) began: i64,
    pub(super) deadline: i64,
    /// The latest time of any commit since then.
    pub(super) seen_until: i64,
    pub(super) is_approved: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Propose {
        user: u32,
        cents: u64,
    },
    Issue {
        user: u32,
        cents: u64,
    },
    Authorize {
        user: u32,
        cents: u64,
        attempt: u32,
    },
    /// `authorize` for the call of an earlier intent.
    AuthorizeAgain {
        refund: usize,
        attempt: u32,
    },
    Redeem {
        refund: usize,
        attempt: u32,
        is_changed: bool,
    },
    Answer {
        refund: usize,
        agrees: bool,
    },
    Collect {
        refund: usize,
    },
    Settle {
        refund: usize,
        failed: bool,
    },
    Revoke {
        refund: usize,
    },
    Freeze(bool),
    Swap(Rules),
}

#[derive(Clone)]
pub(super) struct Model {
    pub(super) rules: Rules,
    pub(super) frozen: bool,
    pub(super) refunds: Vec<Refund>,
}

impl Refund {
    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Pending | State::Approved | State::Issued)
    }

    /// By this clock, by any earlier commit's, or for starting more than its whole life from now.
    pub(super) fn has_run_out(&self, now: i64) -> bool {
        now.max(self.seen_until) >= self.deadline || self.began - now > self.deadline - self.began
    }

    fn renew(&mut self, state: State, now: i64, life: i64) {
        (self.state, self.began, self.deadline, self.seen_until) = (state, now, now + life, now);
    }
}

impl Model {
    /// From the start of `now`'s day on, whatever clock recorded it.
    pub(super) fn spent(&self, user: u32, now: i64) -> u64 {
        let counts = |refund: &&Refund| match refund.state {
            State::Spent { at, failed, .. } => at >= now - now % DAY && failed != Some(true),
            _ => false,
        };
        self.refunds.iter().filter(|r| r.user == user).filter(counts).map(|r| r.cents).sum()
    }

    /// The answer's code, `DONE` for a success that has none, or `ERROR`.
    pub(super) fn apply(&mut self, operation: Operation, now: i64) -> &'static str {
        let states = |model: &Self| model.refunds.iter().map(|r| r.state).collect::<Vec<_>>();
        let (before, code) = (states(self), self.answer(operation, now));
        let is_poll = matches!(operation, Operation::Collect { .. })
            || matches!(operation, Operation::Settle { .. }) && code == "DONE";
        if !is_poll || states(self) != before {
            self.refunds
                .iter_mut()
                .for_each(|refund| refund.seen_until = refund.seen_until.max(now));
        }
        code
    }

    fn answer(&mut self, operation: Operation, now: i64) -> &'static str {
        match operation {
            Operation::Propose { user, cents } => self.record(user, cents, false, None, now),
            Operation::Issue { user, cents } => self.record(user, cents, true, None, now),
            Operation::Authorize { user, cents, attempt } => {
                self.record(user, cents, false, Some(attempt), now)
            }
            Operation::AuthorizeAgain { refund, attempt } => self.spend(refund, attempt, now),
            Operation::Redeem { refund, attempt, is_changed } => {
                let Refund { state, deadline, .. } = *self.look_at(refund, now);
                match state {
                    State::Spent { attempt: won, .. } if won == attempt && !is_changed => {
                        "SAME_ATTEMPT"
                    }
                    _ if now >= deadline || state == State::Closed("EXPIRED") => "EXPIRED",
                    _ if is_changed => "INTENT_MISMATCH",
                    _ => self.spend(refund, attempt, now),
                }
            }
            Operation::Freeze(frozen) => {
                self.frozen = frozen;
                let voided = self.refunds.iter_mut().filter(|refund| frozen && refund.is_open());
                voided.for_each(|refund| refund.state = State::FrozenOut);
                "DONE"
            }
            Operation::Swap(rules) => {
                self.rules = rules;
                "DONE"
            }
            Operation::Answer { refund, .. }
            | Operation::Collect { refund }
            | Operation::Settle { refund, .. }
            | Operation::Revoke { refund } => self.change(refund, operation, now),
        }
    }

    fn record(
        &mut self,
        user: u32,
        cents: u64,
        is_approved: bool,
        attempt: Option<u32>,
        now: i64,
    ) -> &'static str {
        let (state, life, code) = match attempt {
            _ if cents > 5000 => return "OVER_PER_CALL",
            _ if self.frozen => return "READ_ONLY",
            _ if !self.fits(user, cents, now) => return "OVER_DAILY_CAP",
            _ if is_approved => (State::Issued, 120, "APPROVED_BY_HUMAN"),
            _ if self.rules.needs_person => (State::Pending, DAY, "HUMAN_APPROVAL_REQUIRED"),
            Some(attempt) => (State::Spent { at: now, attempt, failed: None }, 0, "OK"),
            None => (State::Issued, 120, "APPROVED_BY_POLICY"),
        };
        self.refunds.push(Refund {
            user,
            cents,
            state,
            began: now,
            deadline: now + life,
            seen_until: now,
            is_approved,
        });
        code
    }

    fn spend(&mut self, index: usize, attempt: u32, now: i64) -> &'static str {
        let Refund { user, cents, state, is_approved, .. } = self.refunds[index];
        let lacks_person = self.rules.needs_person && !is_approved;
        let (state, code) = match state {
            State::Spent { attempt: won, .. } if won == attempt => return "SAME_ATTEMPT",
            State::Spent { .. } => return "REPLAY",
            _ if self.frozen => return "READ_ONLY",
            State::FrozenOut => return "REVOKED",
            State::Closed(code) => return code,
            State::Issued if lacks_person => (State::Closed("POLICY_CHANGED"), "POLICY_CHANGED"),
            _ if !self.fits(user, cents, now) => return "OVER_DAILY_CAP",
            _ if lacks_person => return "HUMAN_APPROVAL_REQUIRED",
            _ => (State::Spent { at: now, attempt, failed: None }, "OK"),
        };
        self.refunds[index].state = state;
        code
    }

    fn change(&mut self, index: usize, operation: Operation, now: i64) -> &'static str {
        let frozen = self.frozen;
        let refund = self.look_at(index, now);
        match (operation, refund.state) {
            (Operation::Answer { agrees: true, .. }, State::Pending) => {
                refund.renew(State::Approved, now, 900);
                refund.is_approved = true;
            }
            (Operation::Answer { .. }, State::Pending) => refund.state = State::Closed("REJECTED"),
            (Operation::Collect { .. }, State::Approved) => {
                refund.renew(State::Issued, now, 120);
            }
            (Operation::Collect { .. }, _) => {}
            (Operation::Settle { failed, .. }, State::Spent { at, attempt, failed: first })
                if first != Some(!failed) =>
            {
                refund.state = State::Spent { at, attempt, failed: Some(failed) };
                return "DONE";
            }
            (Operation::Revoke { .. }, _) if refund.is_open() => {
                refund.state = State::Closed("REVOKED");
                return "DONE";
            }
            _ => return "ERROR",
        }
        match refund.state {
            State::Pending => "HUMAN_APPROVAL_REQUIRED",
            State::Spent { .. } => "REPLAY",
            State::FrozenOut if frozen => "READ_ONLY",
            State::FrozenOut => "REVOKED",
            State::Closed(code) => code,
            _ if refund.is_approved => "APPROVED_BY_HUMAN",
            _ => "APPROVED_BY_POLICY",
        }
    }

    fn fits(&self, user: u32, cents: u64, now: i64) -> bool {
        self.spent(user, now) + cents <= self.rules.daily_cents
    }

    /// What any clock has seen run out stays so.
    fn look_at(&mut self, index: usize, now: i64) -> &mut Refund {
        let refund = &mut self.refunds[index];
        if refund.is_open() && refund.has_run_out(now) {
            refund.state = State::Closed("EXPIRED");
        }
        refund
    }
}
