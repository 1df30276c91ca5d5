//! A checked expression.

use serde::{Deserialize, Serialize};

use super::value::Value;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Node {
    Literal(Value),
    Variable(Variable),
    /// The item of a loop around it, counted from the outermost.
    Item(usize),
    Member(Box<Node>, String),
    Has(Box<Node>, String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
    All(Vec<Node>),
    Any(Vec<Node>),
    Choice(Box<Choice>),
    Loop(Box<Loop>),
    Call(Function, Vec<Node>),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Variable {
    Args,
    Tool,
    Action,
    Resource,
    Target,
    User,
    Agent,
    Attributes,
    Now,
    Amounts,
    Destinations,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub(super) condition: Node,
    pub(super) then: Node,
    pub(super) otherwise: Node,
}

/// One of CEL's macros over a list, or over a map's keys.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Loop {
    pub(super) over: Node,
    pub(super) test: Node,
    pub(super) gives: Gives,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Gives {
    All,
    Exists,
    ExistsOne,
    /// This, for each item that passes the test.
    Each(Node),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Function {
    Not,
    Negate { is_integer: bool },
    Arithmetic { operator: Operator, is_integer: bool },
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Index,
    Size,
    Contains,
    StartsWith,
    EndsWith,
    Matches,
    LowerAscii,
    UpperAscii,
    Trim,
    ToInteger,
    ToNumber,
    ToText,
    ToMoney,
    ToDate,
    ToTimestamp,
    ToDuration,
    Part(TimePart),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum TimePart {
    FullYear,
    Month,
    Date,
    DayOfMonth,
    DayOfWeek,
    DayOfYear,
    Hours,
    Minutes,
    Seconds,
    Milliseconds,
}
