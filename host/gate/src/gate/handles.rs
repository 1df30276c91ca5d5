//! The parts of a gate that no call needs.

use std::ops::Deref;

use super::Gate;

/// A gate's policies, keys, people, budgets and state, for its operators.
#[derive(Clone, Debug)]
pub struct Admin(Gate);

/// A gate's audit log: reading, signing, archiving and erasing it.
#[derive(Clone, Debug)]
pub struct Audit(Gate);

impl Gate {
    /// What operators do, in the name of this handle's actor.
    pub fn admin(&self) -> Admin {
        Admin(self.clone())
    }

    /// The audit log, in the name of this handle's actor.
    pub fn audit(&self) -> Audit {
        Audit(self.clone())
    }
}

impl Deref for Admin {
    type Target = Gate;

    fn deref(&self) -> &Gate {
        &self.0
    }
}

impl Deref for Audit {
    type Target = Gate;

    fn deref(&self) -> &Gate {
        &self.0
    }
}
