//! Guards: rules about the tools of every layer, which can refuse, ask or charge, and never allow.
//!
//! Implement [`Guard`] and name your type in [`export_guard!`](crate::export_guard). The contract's
//! documentation in `guard.wit` says what the host does with each answer.

#[doc(hidden)]
#[allow(missing_docs, unsafe_code, clippy::all, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({
        path: "guard-wit",
        pub_export_macro: true,
        export_macro_name: "export_rules",
        additional_derives: [PartialEq, Eq, serde::Serialize, serde::Deserialize],
    });
}

pub use bindings::exports::oncegate::guard::guard::{
    Budget, Call, Charge, Diagnostic, Field, Finding, Guest as Guard, Loaded, Outcome, Owner,
    Quorum, Rule, Tool, Watch, Window,
};

/// Makes a type that implements [`Guard`](crate::guard::Guard) the module's export.
#[macro_export]
macro_rules! export_guard {
    ($guard:ty) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            type Exported = $guard;
    $crate::guard::bindings::export_rules!(Exported with_types_in $crate::guard::bindings);
        };
    };
}

impl From<crate::Diagnostic> for Diagnostic {
    fn from(crate::Diagnostic { message, help, bytes }: crate::Diagnostic) -> Self {
        Self { message, help, bytes }
    }
}

impl From<crate::Charge> for Charge {
    fn from(crate::Charge { budget, owner, amount, limit }: crate::Charge) -> Self {
        let owner = match owner {
            crate::Owner::User => Owner::User,
            crate::Owner::Agent => Owner::Agent,
            crate::Owner::Everyone => Owner::Everyone,
            crate::Owner::Other(name) => Owner::Other(name),
        };
        Self { budget, owner, unit: amount.unit, scale: amount.scale, steps: amount.steps, limit }
    }
}
