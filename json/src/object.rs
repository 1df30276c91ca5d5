//! An object's members, sorted or in the order in which they were sent.

use std::borrow::Cow;

use crate::Value;

pub(crate) type Member<'a> = (Cow<'a, str>, Value<'a>);

/// An object's members, each key once. They are sorted by code point, unless
/// [`parse_in_order`](crate::parse_in_order) read them. Equal objects have the same order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object<'a> {
    members: Vec<Member<'a>>,
    /// `None` where the members are sorted. Boxed, so that a [`Value`] stays small.
    index: Option<Box<Index>>,
}

/// The members' positions in key order, so that a look-up never reads them all.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Index(Vec<usize>);

impl<'a> Object<'a> {
    /// The member `key`.
    pub fn get(&self, key: &str) -> Option<&Value<'a>> {
        self.members.get(self.position(key).ok()?).map(|(_, value)| value)
    }

    /// The member `key`, to change it.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value<'a>> {
        let position = self.position(key).ok()?;
        self.members.get_mut(position).map(|(_, value)| value)
    }

    /// Sets the member `key`. A sorted object stays sorted; in any other, a new key comes last.
    pub fn insert(&mut self, key: impl Into<Cow<'a, str>>, value: Value<'a>) {
        let key = key.into();
        match (self.position(&key), &mut self.index) {
            (Ok(position), _) => drop(self.members.splice(position..=position, [(key, value)])),
            (Err(rank), None) => self.members.insert(rank, (key, value)),
            (Err(rank), Some(index)) => {
                index.0.insert(rank, self.members.len());
                self.members.push((key, value));
            }
        }
    }

    /// Drops each member that `keep` does not want.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &Value<'a>) -> bool) {
        self.members.retain(|(key, value)| keep(key, value));
        if self.index.is_some() {
            self.index = Index::of(&self.members);
        }
    }

    /// Puts the members in key order. Objects inside them keep their own order.
    pub fn sort(&mut self) {
        if self.index.take().is_some() {
            sort(&mut self.members);
        }
    }

    /// The members, in their order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value<'a>)> {
        self.members.iter().map(|(key, value)| (key.as_ref(), value))
    }

    /// The members, in their order, to change their values.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut Value<'a>)> {
        self.members.iter_mut().map(|(key, value)| (&**key, value))
    }

    /// The parser must still ask for [`Self::repeated_key`].
    pub(crate) fn sorted(mut members: Vec<Member<'a>>) -> Self {
        sort(&mut members);
        Self { members, index: None }
    }

    /// The parser must still ask for [`Self::repeated_key`].
    pub(crate) fn in_order(members: Vec<Member<'a>>) -> Self {
        Self { index: Index::of(&members), members }
    }

    pub(crate) fn repeated_key(&self) -> Option<&str> {
        match &self.index {
            None => (self.members.array_windows())
                .find_map(|[(a, _), (b, _)]| (a == b).then_some(a.as_ref())),
            Some(index) => (index.0.array_windows())
                .map(|pair| pair.map(|position| key_at(&self.members, position)))
                .find_map(|[a, b]| (a == b).then_some(a)),
        }
    }

    pub(crate) fn into_owned(self) -> Object<'static> {
        let owned = |(key, value): Member<'_>| (key.into_owned().into(), value.into_owned());
        Object { members: self.members.into_iter().map(owned).collect(), index: self.index }
    }

    /// Where `key` is among the members, or else how many keys sort before it.
    fn position(&self, key: &str) -> Result<usize, usize> {
        let Some(index) = &self.index else {
            return self.members.binary_search_by(|(candidate, _)| candidate.as_ref().cmp(key));
        };
        let rank = index.0.binary_search_by(|at| key_at(&self.members, *at).cmp(key))?;
        index.0.get(rank).copied().ok_or(rank)
    }
}

impl Index {
    fn of(members: &[Member<'_>]) -> Option<Box<Self>> {
        if members.is_sorted_by(|(a, _), (b, _)| a <= b) {
            return None;
        }
        let mut positions = Vec::from_iter(0..members.len());
        positions.sort_unstable_by_key(|position| key_at(members, *position));
        Some(Box::new(Self(positions)))
    }
}

fn sort(members: &mut [Member<'_>]) {
    members.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
}

fn key_at<'m>(members: &'m [Member<'_>], position: usize) -> &'m str {
    members.get(position).map_or("", |(key, _)| key)
}

#[cfg(test)]
mod tests {
    use crate::{Value, parse, parse_in_order};

    const SENT: &str = r#"{"year":-1,"name":{"b":1,"a":[{"z":1,"y":2}]},"id":3}"#;

    #[test]
    fn the_order_that_was_sent_is_kept_at_every_depth_and_each_key_is_found() {
        let value = parse_in_order(SENT, 4).unwrap().into_owned();
        assert_eq!(value.to_text(), SENT);
        let found = ["year", "id", "zone"].map(|key| value.get(key).map(Value::to_text));
        assert_eq!(found, [Some("-1".into()), Some("3".into()), None]);

        let sorted = parse(SENT, 4).unwrap();
        assert_ne!(value, sorted);
        assert_eq!(parse_in_order(&sorted.to_text(), 4).unwrap(), sorted);
    }

    #[test]
    fn an_object_in_order_can_be_changed_and_sorted() {
        let Ok(Value::Object(mut members)) = parse_in_order(SENT, 4) else { panic!() };
        members.insert("age", Value::Null);
        members.insert("year", Value::Bool(true));
        members.retain(|key, _| key != "name");
        *members.get_mut("id").unwrap() = Value::Bool(false);
        let text = Value::Object(members.clone()).to_text();
        assert_eq!(text, r#"{"year":true,"id":false,"age":null}"#);
        members.sort();
        assert_eq!(Value::Object(members), parse(&text, 1).unwrap());
    }

    #[test]
    fn a_repeated_key_is_refused_among_many_in_any_order() {
        let many: String = (0..100_000).rev().map(|n| format!(r#""{n}":0,"#)).collect();
        for text in [format!(r#"{{{many}"\u0037":1}}"#), r#"{"7":1,"7":2}"#.into()] {
            let error = parse_in_order(&text, 1).unwrap_err();
            assert!(error.cause.contains(r#"the key "7" appears twice"#), "{error}");
        }
    }
}
