//! What a schema lets through, rounded outwards to what a policy can say.

use std::collections::BTreeMap;

use oncegate_json::Value;

#[derive(Clone, Default)]
pub(super) struct Shape {
    pub(super) kind: Kind,
    pub(super) nullable: bool,
    /// Each allowed scalar, as JSON.
    pub(super) values: Option<Vec<Value<'static>>>,
    /// By the policy's own option names. Each is a JSON number.
    pub(super) bounds: BTreeMap<&'static str, String>,
    pub(super) description: String,
    pub(super) format: String,
    /// What the schema says and the draft does not enforce.
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) enum Kind {
    /// The schema says nothing, so another part of it may.
    #[default]
    Unstated,
    /// No value but, perhaps, null.
    Nothing,
    Text,
    Integer,
    Number,
    Boolean,
    List(Box<Shape>),
    /// Its declared members, and whether the schema forbids any other.
    Object(BTreeMap<String, Member>, bool),
    /// Free keys, with this for each value.
    Map(Box<Shape>),
    /// One shape for each kind of JSON value that it may be, by the policy's name for that kind.
    Either(BTreeMap<&'static str, Shape>),
    /// A policy cannot say it, for this reason.
    Wide(String),
}

#[derive(Clone, Default)]
pub(super) struct Member {
    pub(super) shape: Shape,
    pub(super) required: bool,
}

impl Shape {
    pub(super) fn of(kind: Kind) -> Self {
        let nullable = matches!(kind, Kind::Unstated | Kind::Wide(_));
        Self { kind, nullable, ..Self::default() }
    }

    pub(super) fn wide(reason: impl Into<String>) -> Self {
        Self::of(Kind::Wide(reason.into()))
    }

    /// Lets through all that either does.
    pub(super) fn or(self, other: Self) -> Self {
        let nullable = self.nullable || other.nullable;
        let notes = [self.notes.clone(), other.notes.clone()].concat();
        let kind = match (self.kind.clone(), other.kind.clone()) {
            (Kind::Nothing, _) => return Self { nullable, notes, ..other },
            (_, Kind::Nothing) => return Self { nullable, notes, ..self },
            (wide @ Kind::Wide(_), _) | (_, wide @ Kind::Wide(_)) => wide,
            (Kind::Unstated, _) | (_, Kind::Unstated) => Kind::Unstated,
            (Kind::List(a), Kind::List(b)) => Kind::List(Box::new(a.or(*b))),
            (Kind::Object(a, a_closed), Kind::Object(b, b_closed)) => {
                if a.is_empty() && !a_closed || b.is_empty() && !b_closed {
                    Kind::Object(BTreeMap::new(), false)
                } else {
                    Kind::Object(either_members(a, b), a_closed && b_closed)
                }
            }
            (Kind::Map(a), Kind::Map(b)) => Kind::Map(Box::new(a.or(*b))),
            (Kind::Map(_), Kind::Object(..)) | (Kind::Object(..), Kind::Map(_)) => {
                Kind::Object(BTreeMap::new(), false)
            }
            (Kind::Integer, Kind::Number) | (Kind::Number, Kind::Integer) => Kind::Number,
            (a, b) if a.json_kind().is_some() && a.json_kind() == b.json_kind() => a,
            _ => {
                let mut choices = self.choices();
                for (kind, shape) in other.choices() {
                    let either = match choices.remove(kind) {
                        Some(known) => known.or(shape),
                        None => shape,
                    };
                    choices.insert(kind, either);
                }
                Kind::Either(choices)
            }
        };
        let mut bounds = self.bounds;
        bounds.retain(|name, bound| other.bounds.get(name) == Some(bound));
        Self {
            kind,
            nullable,
            values: self.values.zip(other.values).map(|(a, b)| [a, b].concat()),
            bounds,
            description: first_of(self.description, other.description),
            format: first_of(self.format, other.format),
            notes,
        }
    }

    /// Lets through all that both do. Where that is hard to say, either one's limit will do.
    pub(super) fn and(self, other: Self) -> Self {
        if let Some(both) = self.common_choices(&other) {
            return Self {
                nullable: self.nullable && other.nullable,
                description: first_of(self.description, other.description),
                notes: [self.notes, other.notes].concat(),
                ..both
            };
        }
        let kind = match (self.kind, other.kind) {
            (Kind::Unstated, kind) | (kind, Kind::Unstated) => kind,
            // It may declare members that the other does not.
            (wide @ Kind::Wide(_), Kind::Object(..) | Kind::Either(_))
            | (Kind::Object(..) | Kind::Either(_), wide @ Kind::Wide(_)) => wide,
            (Kind::Wide(_), kind) | (kind, Kind::Wide(_)) => kind,
            (Kind::List(a), Kind::List(b)) => Kind::List(Box::new(a.and(*b))),
            (Kind::Object(mut members, a_closed), Kind::Object(others, b_closed)) => {
                for (name, other) in others {
                    let both = match members.remove(&name) {
                        Some(Member { shape, required }) => Member {
                            shape: shape.and(other.shape),
                            required: required || other.required,
                        },
                        None => other,
                    };
                    members.insert(name, both);
                }
                Kind::Object(members, a_closed || b_closed)
            }
            (Kind::Map(_), Kind::Object(..)) | (Kind::Object(..), Kind::Map(_)) => {
                Kind::Object(BTreeMap::new(), false)
            }
            (Kind::Number, Kind::Integer) => Kind::Integer,
            (kind, _) => kind,
        };
        Self {
            kind,
            nullable: self.nullable && other.nullable,
            values: self.values.or(other.values),
            bounds: other.bounds.into_iter().chain(self.bounds).collect(),
            description: first_of(self.description, other.description),
            format: first_of(self.format, other.format),
            notes: [self.notes, other.notes].concat(),
        }
    }

    /// Why this value can only be an `any`, if so.
    pub(super) fn why_wide(&self) -> Option<&str> {
        match &self.kind {
            Kind::Wide(reason) => Some(reason),
            Kind::Unstated => Some("the schema gives it no type"),
            Kind::Object(members, false) if members.is_empty() => Some("it is a free-form object"),
            Kind::Either(choices) => choices.values().find_map(Self::why_wide),
            _ => None,
        }
    }

    /// Its part for each kind of JSON value. Null and the notes stay with the whole.
    fn choices(&self) -> BTreeMap<&'static str, Self> {
        if let Kind::Either(choices) = &self.kind {
            return choices.clone();
        }
        let part = Self { nullable: false, notes: Vec::new(), ..self.clone() };
        self.kind.json_kind().map(|kind| (kind, part)).into_iter().collect()
    }

    /// Where one of the two has several kinds, what both let through in the kinds that they share.
    fn common_choices(&self, other: &Self) -> Option<Self> {
        if !matches!((&self.kind, &other.kind), (Kind::Either(_), _) | (_, Kind::Either(_))) {
            return None;
        }
        let mut others = other.choices();
        let choices = self.choices().into_iter();
        choices.filter_map(|(kind, shape)| Some(shape.and(others.remove(kind)?))).reduce(Self::or)
    }
}

impl Kind {
    fn json_kind(&self) -> Option<&'static str> {
        match self {
            Self::Text => Some("string"),
            Self::Integer | Self::Number => Some("number"),
            Self::Boolean => Some("boolean"),
            Self::List(_) => Some("list"),
            Self::Object(..) | Self::Map(_) => Some("object"),
            Self::Unstated | Self::Nothing | Self::Either(_) | Self::Wide(_) => None,
        }
    }
}

fn either_members(
    mut members: BTreeMap<String, Member>,
    mut others: BTreeMap<String, Member>,
) -> BTreeMap<String, Member> {
    for (name, member) in &mut members {
        let other = others.remove(name);
        member.required &= other.as_ref().is_some_and(|other| other.required);
        if let Some(other) = other {
            member.shape = std::mem::take(&mut member.shape).or(other.shape);
        }
    }
    let optional = |(name, member)| (name, Member { required: false, ..member });
    members.extend(others.into_iter().map(optional));
    members
}

fn first_of(text: String, other: String) -> String {
    if text.is_empty() { other } else { text }
}
