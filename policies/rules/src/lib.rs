//! Oncegate's built-in policy: tools, fields and budgets, declared in TOML.
//!
//! A module of your own can keep all of it and add what TOML cannot say. Implement [`Extension`]
//! and export `Rules<YourType>`.

mod config;
mod rule;
mod summary;

use std::marker::PhantomData;

use oncegate_guest::{Call, Diagnostic, Manifest, Object, Policy, Refusal, Terms};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[cfg(feature = "component")]
oncegate_guest::export!(Rules);

/// The TOML policy, followed by the extension `E`.
pub struct Rules<E = NoExtension>(PhantomData<E>);

/// A rule in Rust on top of the TOML. Its value is read from the policy's `[custom]` table.
///
/// It travels with each tool's rule in a format that does not describe itself, so avoid serde's
/// `untagged`, `flatten` and `skip_serializing_if`.
pub trait Extension: Serialize + DeserializeOwned {
    /// Runs once each value is within the TOML's bounds. It may refuse the call or change its terms.
    fn evaluate(
        &self,
        call: &Call,
        arguments: &Object<'_>,
        terms: &mut Terms,
    ) -> Result<(), Refusal>;

    /// Budgets that only [`Extension::evaluate`] charges, so that they are not reported as unused.
    fn budgets(&self) -> Vec<&str> {
        Vec::new()
    }
}

/// Adds nothing, and takes no `[custom]` settings.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoExtension {}

impl Extension for NoExtension {
    fn evaluate(&self, _: &Call, _: &Object<'_>, _: &mut Terms) -> Result<(), Refusal> {
        Ok(())
    }
}

impl<E: Extension> Policy for Rules<E> {
    type Rule = (rule::Rule, E);

    fn load(config: &str) -> Result<Manifest, Vec<Diagnostic>> {
        config::load::<E>(config)
    }

    fn keeps_order((rule, _): &Self::Rule) -> bool {
        rule.keeps_order
    }

    fn canonicalize((rule, _): &Self::Rule, arguments: &mut Object<'_>) -> Result<(), Refusal> {
        arguments.retain(|name, _| rule.ignore.iter().all(|ignored| ignored != name));
        rule.fields.canonicalize(arguments)
    }

    fn evaluate(
        (rule, extension): &Self::Rule,
        call: &Call,
        arguments: &Object<'_>,
    ) -> Result<Terms, Refusal> {
        rule.evaluate(arguments, |terms| extension.evaluate(call, arguments, terms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_ordered_field_keeps_the_order_that_was_sent() {
        let config = "[tools.t]\naction = 'read'\nresource = 'r'\nrisk = 'low'\nwide = 'a test'\n\
            summary = '{query.sort}'\nfields.any = 'any'\n\
            fields.query = { type = 'object', fields = { a = 'any', sort = { type = 'any', ordered = true } } }";
        let sent = r#"{"query":{"sort":[{"z":1.0,"y":2}],"a":{"z":1,"y":2}},"any":{"z":1,"y":2}}"#;
        let (canonical, terms) = <Rules>::decide(config, &Call::new("t", sent)).unwrap();
        let expected =
            r#"{"any":{"y":2,"z":1},"query":{"a":{"y":2,"z":1},"sort":[{"z":1,"y":2}]}}"#;
        assert_eq!(canonical, expected);
        assert_eq!(terms.summary, r#"[{"z":1,"y":2}]"#);
        assert_eq!(<Rules>::decide(config, &Call::new("t", expected)).unwrap().0, expected);
    }
}
