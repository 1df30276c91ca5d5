//! A rule's `when`: a subset of CEL in which numbers and money are exact.
//!
//! The `cel` crate only parses. Its evaluator uses floats and knows no types before a call comes, so an
//! expression is checked here at load, and the checked tree is all that a decision sees.

mod arithmetic;
mod check;
mod evaluate;
mod from_json;
mod functions;
mod signatures;
mod syntax;
mod time;
mod tree;
mod types;
mod value;

pub(crate) use check::{Checked, check};
pub(crate) use evaluate::Scope;
pub(crate) use syntax::{Flaw, Syntax};
pub(crate) use tree::{Node, Variable};
pub(crate) use types::Type;
pub(crate) use value::{Money, Value};
