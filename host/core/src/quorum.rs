//! Who must agree to a call, and who is still missing.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Approval;

/// Who must agree when a person is needed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Quorum {
    /// Distinct people.
    pub count: u8,
    /// Each must be in one of these. Empty means any approver.
    pub groups: Vec<String>,
    /// Whether the call's own user may be one of them.
    pub user_counts: bool,
    /// Whether each must sign with a passkey. The gate's settings say so, not the policy.
    pub passkeys: bool,
    /// More quorums that must be met beside this one. One person counts towards only one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Quorum>,
}

impl Quorum {
    /// One that needs no passkeys, and has no others beside it.
    pub fn new(count: u8, groups: Vec<String>, user_counts: bool) -> Self {
        Self { count, groups, user_counts, passkeys: false, also: Vec::new() }
    }

    /// Whether any one approver will do.
    pub fn is_anyone(&self) -> bool {
        self.count == 1 && self.groups.is_empty() && self.user_counts && self.also.is_empty()
    }

    /// Whether this approval of a call for `user` counts, and if not, why.
    pub fn admits(&self, approval: &Approval, user: &str) -> Result<(), String> {
        self.includes(approval, user)?;
        match self.passkeys && !approval.passkey {
            true => Err("this request can only be approved with a passkey, in the browser".into()),
            false => Ok(()),
        }
    }

    /// Whether the person behind `approval` has a say in a call for `user`, and if not, why.
    pub fn includes(&self, approval: &Approval, user: &str) -> Result<(), String> {
        if self.parts().any(|part| part.has_place_for(approval, user)) {
            return Ok(());
        }
        let open =
            Vec::from_iter(self.parts().filter(|part| part.user_counts || !approval.is_by(user)));
        if open.is_empty() {
            return Err("a user may not approve their own request for this tool".into());
        }
        let groups = Vec::from_iter(open.iter().flat_map(|part| &part.groups).map(String::as_str));
        Err(format!("an approver must be in the group {}", groups.join(" or ")))
    }

    /// How many people it takes in all.
    pub fn people(&self) -> usize {
        self.parts().map(|part| usize::from(part.count)).sum()
    }

    /// How many more people must agree. `approvals` are by distinct people.
    pub fn missing(&self, approvals: &[Approval], user: &str) -> usize {
        self.still_needed(approvals, user).iter().map(Self::people).sum()
    }

    /// Each quorum that is not met, with the number of people that it still lacks.
    pub fn still_needed(&self, approvals: &[Approval], user: &str) -> Vec<Quorum> {
        let parts = Vec::from_iter(self.parts());
        let mut seating =
            Seating::new(parts, |part: &Self, approval| part.has_place_for(approval, user));
        for approval in approvals.iter().filter(|approval| approval.passkey || !self.passkeys) {
            seating.seat(approval, &mut Vec::new());
        }
        let lacking = seating.parts.iter().zip(&seating.seated).filter_map(|(part, seated)| {
            let count = part
                .count
                .checked_sub(u8::try_from(seated.len()).ok()?)
                .filter(|count| *count > 0)?;
            Some(Self::new(count, part.groups.clone(), part.user_counts))
        });
        lacking.collect()
    }

    /// Whether any people who meet this quorum also meet `other`.
    pub fn is_as_strict_as(&self, other: &Self) -> bool {
        let mut seating = Seating::new(other.parts().collect(), |place: &Self, person: &Self| {
            let is_in_group = place.groups.is_empty()
                || !person.groups.is_empty()
                    && person.groups.iter().all(|group| place.groups.contains(group));
            is_in_group && (place.user_counts || !person.user_counts)
        });
        let people = self.parts().flat_map(|part| std::iter::repeat_n(part, part.count.into()));
        let seated = people.filter(|person| seating.seat(person, &mut Vec::new())).count();
        seated == other.people() && (self.passkeys || !other.passkeys)
    }

    fn parts(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.also)
    }

    fn has_place_for(&self, approval: &Approval, user: &str) -> bool {
        let is_in_group = self.groups.is_empty()
            || self.groups.iter().any(|group| approval.groups.contains(group));
        is_in_group && (self.user_counts || !approval.is_by(user))
    }
}

/// Such as "1 from leads and 2 from finance".
impl fmt::Display for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|Self { count, groups, user_counts, .. }| {
            let others = if *user_counts { "" } else { " besides the user" };
            match (&groups[..], count) {
                ([], 1) => format!("1 person{others}"),
                ([], _) => format!("{count} people{others}"),
                _ => format!("{count} from {}{others}", groups.join(" or ")),
            }
        });
        f.write_str(&Vec::from_iter(parts).join(" and "))
    }
}

/// Gives each person to one quorum, so that as many places as can be are filled, whoever answered first.
struct Seating<'s, Person, Fits> {
    parts: Vec<&'s Quorum>,
    seated: Vec<Vec<&'s Person>>,
    fits: Fits,
}

impl<'s, Person, Fits: Fn(&Quorum, &Person) -> bool> Seating<'s, Person, Fits> {
    fn new(parts: Vec<&'s Quorum>, fits: Fits) -> Self {
        Self { seated: vec![Vec::new(); parts.len()], parts, fits }
    }

    /// Where a quorum is full, one of its people may move on to another that is not among those `tried`.
    fn seat(&mut self, person: &'s Person, tried: &mut Vec<usize>) -> bool {
        for (index, part) in self.parts.clone().into_iter().enumerate() {
            if tried.contains(&index) || !(self.fits)(part, person) {
                continue;
            }
            tried.push(index);
            let mut own = self.seated.get(index).cloned().unwrap_or_default();
            if own.len() == usize::from(part.count) {
                let Some(moved) = own.iter().position(|other| self.seat(other, tried)) else {
                    continue;
                };
                own.remove(moved);
            }
            own.push(person);
            self.seated.splice(index..=index, [own]);
            return true;
        }
        false
    }
}
