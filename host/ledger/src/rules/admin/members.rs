//! An identity provider has the last word on the people who have signed in through it, whichever
//! credential speaks in their name.

use oncegate_core::{Approval, Person, Role};

use crate::{Error, Result, Txn};

impl Txn<'_> {
    /// Fails for a person whom their provider does not vouch for now.
    pub fn require_standing(&self, person: &Person) -> Result<()> {
        person.check_standing(self.now).map_err(Error::Forbidden)
    }

    /// Fails if the provider has taken away all roles of the person of this name. A provider that is
    /// only out of reach has not.
    pub fn refuse_if_disowned(&self, name: &str) -> Result<()> {
        match self.member(name)? {
            Some(member) if member.identity.roles.is_empty() => self.require_standing(&member),
            _ => Ok(()),
        }
    }

    /// `approval` with no more power than the provider now gives its person.
    pub(crate) fn within_membership(&self, approval: &Approval) -> Result<Approval> {
        let mut approval = approval.clone();
        let Some(member) = self.member(&approval.name)? else { return Ok(approval) };
        self.require_standing(&member)?;
        if !member.identity.has(&[Role::Approver]) {
            let name = approval.name;
            return Err(Error::Forbidden(format!(
                "the identity provider does not give {name} the role approver"
            )));
        }
        approval.groups.retain(|group| member.identity.groups.contains(group));
        Ok(approval)
    }

    /// Whether a user's own confirmation counts, as it does unless the provider has disowned them.
    pub(crate) fn may_confirm(&self, user: &str) -> Result<bool> {
        Ok(self.member(user)?.is_none_or(|member| !member.identity.roles.is_empty()))
    }

    fn member(&self, name: &str) -> Result<Option<Person>> {
        Ok(self.person(&Person::key(name))?.filter(|person| person.membership.is_some()))
    }
}
