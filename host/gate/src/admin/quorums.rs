//! Finds quorums that too few people could meet.

use std::collections::BTreeMap;

use oncegate_core::{Approval, Person, Quorum, Role};

use crate::base::Result;
use crate::gate::Admin;
use crate::model::Approver;
use crate::model::view::{Intent, ShortQuorum};

const REPORTED_MAX: usize = 20;

impl Admin {
    /// Says so if the gate knows too few people who could approve this request.
    #[doc(hidden)]
    pub fn short_quorum_of(&self, request: &Intent) -> Result<Option<ShortQuorum>> {
        if self.has_unknown_approvers() {
            return Ok(None);
        }
        Ok(shortage(&request.tool, &request.quorum, &request.user, &self.known_approvers()?))
    }

    pub(super) fn short_quorums(&self) -> Result<Vec<ShortQuorum>> {
        let Ok(policy) = self.active_policy() else { return Ok(Vec::new()) };
        let rules = policy.manifest.approval_rules.iter();
        let mut quorums =
            rules.filter_map(|(tool, rule)| Some((tool, rule.quorum.as_ref()?))).peekable();
        if quorums.peek().is_none() || self.has_unknown_approvers() {
            return Ok(Vec::new());
        }
        let known = self.known_approvers()?;
        Ok(quorums
            .filter_map(|(tool, quorum)| shortage(tool, quorum, "", &known))
            .take(REPORTED_MAX)
            .collect())
    }

    /// Anyone at an identity provider may be an approver, without ever having come here.
    fn has_unknown_approvers(&self) -> bool {
        let identity = &self.settings().identity;
        identity.client_id.is_some() || identity.jwks_url.is_some() && !identity.audience.is_empty()
    }

    fn known_approvers(&self) -> Result<Vec<Approver>> {
        let people = self.people()?.into_iter().map(|person| person.identity);
        let identities = people.chain(self.keys()?.into_iter().map(|key| key.identity));
        let mut known = Vec::from_iter(
            identities
                .filter(|identity| identity.has(&[Role::Approver]))
                .map(|identity| Approver::from(&identity)),
        );
        for (name, workload) in &self.settings().identity.workloads {
            if workload.roles.contains(&Role::Approver) {
                known.push(
                    Approver::new(workload.user.as_ref().unwrap_or(name)).groups(&workload.groups),
                );
            }
        }
        Ok(known)
    }
}

fn shortage(
    tool: &str,
    quorum: &Quorum,
    user: &str,
    approvers: &[Approver],
) -> Option<ShortQuorum> {
    let by_person = BTreeMap::from_iter(approvers.iter().filter_map(|approver| {
        let approval = Approval { passkey: true, ..approver.approval(Default::default()) };
        quorum.includes(&approval, user).is_ok().then(|| (Person::key(&approver.name), approval))
    }));
    let lacking =
        quorum.still_needed(&Vec::from_iter(by_person.into_values()), user).into_iter().next()?;
    let is_it = |part: &&Quorum| part.groups == lacking.groups && part.count >= lacking.count;
    let needed = [quorum].into_iter().chain(&quorum.also).find(is_it)?.count;
    Some(ShortQuorum {
        tool: tool.into(),
        needed,
        known: (needed - lacking.count).into(),
        groups: lacking.groups,
    })
}
