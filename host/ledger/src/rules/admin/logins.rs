//! Tokens for the servers behind the gate. They are sealed before they come here.

use crate::format::Space;
use crate::values::Sealed;
use crate::{Result, Txn};

impl Txn<'_> {
    /// The sealed login with this id.
    pub fn login(&self, id: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.get(Space::Login, id)?.map(|Sealed { sealed }| sealed))
    }

    /// Stores a sealed login, or removes it.
    pub fn set_login(&mut self, id: &[u8], sealed: Option<Vec<u8>>) -> Result<()> {
        match sealed {
            Some(sealed) => self.put(Space::Login, id, &Sealed { sealed })?,
            None => self.delete(Space::Login, id),
        }
        Ok(())
    }

    /// Removes each login whose id starts with `start`.
    pub fn forget_logins(&mut self, start: &[u8]) -> Result<()> {
        self.scan(Space::Login, start, |txn, id, _: Sealed| {
            if id.starts_with(start) {
                txn.delete(Space::Login, id);
            }
            Ok(id.starts_with(start))
        })
    }
}
