//! What a user may touch, as `action:resource`.

use std::collections::BTreeSet;
use std::fmt;

/// One permission. Either half may be `*`, for any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Permission<'p> {
    /// Such as `read`.
    pub action: &'p str,
    /// Such as `orders`.
    pub resource: &'p str,
}

impl<'p> Permission<'p> {
    /// `None` for a text that is no permission, and so permits nothing.
    pub fn parse(text: &'p str) -> Option<Self> {
        text.split_once(':').map(|(action, resource)| Self { action, resource })
    }

    /// Each of `texts` that is a permission.
    pub fn each_of(texts: &'p [String]) -> impl Iterator<Item = Self> {
        texts.iter().filter_map(|text| Self::parse(text))
    }

    /// Whether one of `held` allows all that this does.
    pub fn is_within(self, held: &'p [String]) -> bool {
        Self::each_of(held).any(|held| held.and(self) == Some(self))
    }

    /// The permissions that allow just what both lists do.
    pub fn in_common(some: &'p [String], others: &'p [String]) -> Vec<String> {
        let mut common = BTreeSet::new();
        for one in Self::each_of(some) {
            let both = Self::each_of(others).filter_map(|other| one.and(other));
            common.extend(both.map(|permission| permission.to_string()));
        }
        Vec::from_iter(common)
    }

    fn and(self, other: Self) -> Option<Self> {
        let narrower = |one: &'p str, other: &'p str| match (one, other) {
            ("*", half) | (half, "*") => Some(half),
            _ => (one == other).then_some(one),
        };
        Some(Self {
            action: narrower(self.action, other.action)?,
            resource: narrower(self.resource, other.resource)?,
        })
    }
}

impl fmt::Display for Permission<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.action, self.resource)
    }
}
