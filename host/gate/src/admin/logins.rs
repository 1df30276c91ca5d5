//! The proxy's tokens for the servers behind the gate, sealed under the gate's secret.

use oncegate_core::folded_name;

use crate::base::{Error, Result};
use crate::gate::Admin;

impl Admin {
    /// What is kept for `user` at `server`. The user is empty for a login that all share.
    #[doc(hidden)]
    pub fn login(&self, user: &str, server: &str) -> Result<Option<String>> {
        let id = self.login_id(user, server);
        let sealed = self.shared.ledger.read(|txn| txn.login(&id))?;
        Ok(sealed.and_then(|sealed| self.shared.secret.unseal(&id, &sealed)))
    }

    /// Replaces or removes it, and says whether it did. With `expected`, only if that is what is
    /// kept, so that two processes do not spend one refresh token and an erasure stays erased.
    #[doc(hidden)]
    pub fn set_login(
        &self,
        user: &str,
        server: &str,
        expected: Option<&str>,
        new: Option<&str>,
    ) -> Result<bool> {
        let (id, gate) = (self.login_id(user, server), self.clone());
        let unsealable = || Error::Unavailable("a login cannot be encrypted".into());
        let sealed = new
            .map(|text| self.shared.secret.seal(&id, text).ok_or_else(unsealable))
            .transpose()?;
        let expected = expected.map(String::from);
        Ok(self.ledger().commit(move |txn| {
            let kept = txn.login(&id)?.and_then(|sealed| gate.shared.secret.unseal(&id, &sealed));
            if expected.is_some() && expected != kept {
                return Ok(false);
            }
            txn.set_login(&id, sealed.clone()).map(|()| true)
        })?)
    }

    pub(crate) fn forget_logins(&self, user: &str) -> Result<()> {
        let start = self.logins_of(user);
        Ok(self.ledger().commit(move |txn| txn.forget_logins(&start))?)
    }

    /// An erasure takes a name in any letter case, and a call only the exact one.
    fn login_id(&self, user: &str, server: &str) -> Vec<u8> {
        [self.logins_of(user), self.fingerprint(&format!("login {user:?} {server:?}")).0].concat()
    }

    fn logins_of(&self, user: &str) -> [u8; 32] {
        self.fingerprint(&format!("logins {}", folded_name(user))).0
    }
}
