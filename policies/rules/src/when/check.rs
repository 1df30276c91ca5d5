//! Gives each part of an expression its type, so that a mistake is an error at load, with its place.

use std::collections::BTreeSet;

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, MapExpr, operators,
};
use oncegate_guest::closest;

use super::signatures::{FUNCTIONS, Form, for_types, result_of};
use super::syntax::{DEPTH_MAX, Flaw, Syntax, too_deep};
use super::tree::{Choice, Function, Gives, Loop, Node, Variable};
use super::types::{Spelling, TEXT, Type};
use super::value::Value;
use super::{functions, time};

/// A third would take the cube of a list's length.
const LOOPS_MAX: usize = 2;
const VARIABLES: [(&str, Variable); 11] = [
    ("args", Variable::Args),
    ("tool", Variable::Tool),
    ("action", Variable::Action),
    ("resource", Variable::Resource),
    ("target", Variable::Target),
    ("user", Variable::User),
    ("agent", Variable::Agent),
    ("attributes", Variable::Attributes),
    ("now", Variable::Now),
    ("amounts", Variable::Amounts),
    ("destinations", Variable::Destinations),
];

/// A condition that fits one tool.
pub(crate) struct Checked {
    pub(crate) node: Node,
    pub(crate) variables: Vec<Variable>,
    /// The top-level arguments that it reads.
    pub(crate) fields: BTreeSet<String>,
}

struct Typed {
    node: Node,
    of: Type,
}

struct Checker<'c> {
    syntax: &'c Syntax,
    /// The type of `args`.
    arguments: &'c Type,
    /// The name and the type of each loop's item.
    items: Vec<(&'c str, Type)>,
    depth: u16,
    variables: Vec<Variable>,
    fields: BTreeSet<String>,
}

pub(crate) fn check(syntax: &Syntax, arguments: &Type) -> Result<Checked, Flaw> {
    let mut checker = Checker {
        syntax,
        arguments,
        items: Vec::new(),
        depth: 0,
        variables: Vec::new(),
        fields: BTreeSet::new(),
    };
    let node = checker.condition(&syntax.root)?;
    Ok(Checked { node, variables: checker.variables, fields: checker.fields })
}

impl<'c> Checker<'c> {
    fn condition(&mut self, at: &'c IdedExpr) -> Result<Node, Flaw> {
        match self.expression(at)? {
            Typed { node, of: Type::Bool | Type::Any } => Ok(node),
            Typed { of, .. } => {
                Err(self.syntax.flaw(at, format!("this must be true or false, but is {of}")))
            }
        }
    }

    fn expression(&mut self, at: &'c IdedExpr) -> Result<Typed, Flaw> {
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err(self.syntax.flaw(at, too_deep()));
        }
        let typed = match &at.expr {
            Expr::Literal(literal) => self.literal(at, literal),
            Expr::Ident(name) => self.name(at, name),
            Expr::Select(select) => self.member(at, &select.operand, &select.field, select.test),
            Expr::List(list) => {
                let (nodes, types) = self.expressions(&list.elements)?;
                let item = self.one_type(at, types)?;
                Ok(Typed { node: Node::List(nodes), of: Type::List(Box::new(item)) })
            }
            Expr::Map(map) => self.map(at, map),
            Expr::Call(call) => self.call(at, call),
            Expr::Comprehension(each) => self.each(at, each),
            Expr::Struct(_) | Expr::Unspecified => Err(self.left_out(at, "messages")),
        };
        self.depth -= 1;
        typed
    }

    fn expressions(
        &mut self,
        all: impl IntoIterator<Item = &'c IdedExpr>,
    ) -> Result<(Vec<Node>, Vec<Type>), Flaw> {
        all.into_iter().map(|at| self.expression(at).map(|typed| (typed.node, typed.of))).collect()
    }

    /// Values of different types cannot be compared, so such a list would only ever refuse calls.
    fn one_type(&self, at: &IdedExpr, types: Vec<Type>) -> Result<Type, Flaw> {
        let are_known = types.iter().all(|own| !matches!(own, Type::Any));
        match types.into_iter().reduce(Type::or) {
            Some(Type::Any) if are_known => Err(self.left_out(at, "lists and maps of mixed types")),
            common => Ok(common.unwrap_or(Type::Any)),
        }
    }

    fn literal(&self, at: &IdedExpr, literal: &LiteralValue) -> Result<Typed, Flaw> {
        let (value, of) = match literal {
            LiteralValue::Null => (Ok(Value::Null), Type::Null),
            LiteralValue::Boolean(value) => (Ok(Value::Bool(*value.inner())), Type::Bool),
            LiteralValue::Int(value) => (Value::integer(value.inner()), Type::Integer),
            LiteralValue::String(text) => (Ok(Value::text(text.inner())), TEXT),
            // The parser has rounded it to a float, so its digits are read again.
            LiteralValue::Double(rounded) => {
                let sign = if rounded.inner().is_sign_negative() { "-" } else { "" };
                let digits = self.syntax.text_of(at).trim_start_matches(['-', '0']);
                let zero = if digits.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" };
                (format!("{sign}{zero}{digits}").parse().map(Value::Number), Type::Number)
            }
            LiteralValue::Bytes(_) => return Err(self.left_out(at, "bytes")),
            LiteralValue::UInt(_) => return Err(self.left_out(at, "unsigned numbers")),
        };
        let value = value.map_err(|cause| self.syntax.flaw(at, format!("this number {cause}")))?;
        Ok(Typed { node: Node::Literal(value), of })
    }

    fn name(&mut self, at: &IdedExpr, name: &str) -> Result<Typed, Flaw> {
        if let Some((level, (_, of))) =
            self.items.iter().enumerate().rfind(|(_, (own, _))| *own == name)
        {
            return Ok(Typed { node: Node::Item(level), of: of.clone() });
        }
        let Some((_, variable)) = VARIABLES.into_iter().find(|(own, _)| *own == name) else {
            let flaw = self.syntax.flaw(at, format!("a condition knows no `{name}`"));
            return Err(match self.arguments {
                Type::Object(fields) if fields.contains_key(name) => {
                    flaw.help(format!("write `args.{name}`"))
                }
                _ => suggest(flaw, name, &VARIABLES.map(|(name, _)| name)),
            });
        };
        if let (Variable::Args, Type::Object(fields)) = (variable, self.arguments) {
            self.fields.extend(fields.keys().cloned());
        }
        Ok(self.variable(variable))
    }

    fn variable(&mut self, variable: Variable) -> Typed {
        self.variables.push(variable);
        let of = match variable {
            Variable::Args => self.arguments.clone(),
            Variable::Action => Type::Text(Spelling::Action),
            Variable::Tool
            | Variable::Resource
            | Variable::Target
            | Variable::User
            | Variable::Agent => TEXT,
            Variable::Attributes => Type::Map(Box::new(TEXT)),
            Variable::Now => Type::Timestamp,
            Variable::Amounts => Type::of_amounts(),
            Variable::Destinations => Type::of_destinations(),
        };
        Typed { node: Node::Variable(variable), of }
    }

    fn member(
        &mut self,
        at: &IdedExpr,
        outer: &'c IdedExpr,
        name: &str,
        is_test: bool,
    ) -> Result<Typed, Flaw> {
        let outer = if self.is_args(outer) {
            self.fields.insert(name.into());
            self.variable(Variable::Args)
        } else {
            self.expression(outer)?
        };
        let missing = |names: &[&str]| {
            suggest(self.syntax.flaw(at, format!("there is no field `{name}` here")), name, names)
        };
        let of = match (&outer.of, name) {
            (Type::Object(fields), _) => fields
                .get(name)
                .cloned()
                .ok_or_else(|| missing(&Vec::from_iter(fields.keys().map(String::as_str))))?,
            (Type::Map(values), _) => (**values).clone(),
            (Type::Money(_), "amount") => Type::Number,
            (Type::Money(_), "currency") => Type::Text(Spelling::Currency),
            (Type::Money(_), _) => return Err(missing(&["amount", "currency"])),
            (Type::Any, _) => Type::Any,
            (other, _) => {
                return Err(self.syntax.flaw(at, format!("{other} has no field `{name}`")));
            }
        };
        Ok(match is_test {
            true => Typed { node: Node::Has(Box::new(outer.node), name.into()), of: Type::Bool },
            false => Typed { node: Node::Member(Box::new(outer.node), name.into()), of },
        })
    }

    fn is_args(&self, at: &IdedExpr) -> bool {
        matches!(&at.expr, Expr::Ident(name) if name == "args")
            && self.items.iter().all(|(item, _)| *item != "args")
    }

    fn map(&mut self, at: &IdedExpr, map: &'c MapExpr) -> Result<Typed, Flaw> {
        let mut entries = Vec::new();
        let mut types = Vec::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else {
                return Err(self.left_out(at, "messages"));
            };
            let Typed { node: key, of: Type::Text(_) } = self.expression(&entry.key)? else {
                return Err(self.left_out(&entry.key, "keys that are not texts"));
            };
            let value = self.expression(&entry.value)?;
            entries.push((key, value.node));
            types.push(value.of);
        }
        let values = self.one_type(at, types)?;
        Ok(Typed { node: Node::Map(entries), of: Type::Map(Box::new(values)) })
    }

    fn call(&mut self, at: &IdedExpr, call: &'c CallExpr) -> Result<Typed, Flaw> {
        match (call.func_name.as_str(), &call.args[..]) {
            (operators::LOGICAL_AND, parts) => {
                Ok(Typed { node: Node::All(self.conditions(parts)?), of: Type::Bool })
            }
            (operators::LOGICAL_OR, parts) => {
                Ok(Typed { node: Node::Any(self.conditions(parts)?), of: Type::Bool })
            }
            (operators::CONDITIONAL, [condition, then, otherwise]) => {
                let condition = self.condition(condition)?;
                let then = self.expression(then)?;
                let otherwise = self.expression(otherwise)?;
                let choice = Choice { condition, then: then.node, otherwise: otherwise.node };
                Ok(Typed { node: Node::Choice(Box::new(choice)), of: then.of.or(otherwise.of) })
            }
            (operators::INDEX, [outer, key])
                if let Expr::Literal(LiteralValue::String(name)) = &key.expr =>
            {
                self.member(key, outer, name.inner(), false)
            }
            (operators::IN, [key, outer])
                if let Expr::Literal(LiteralValue::String(name)) = &key.expr
                    && self.is_args(outer) =>
            {
                self.member(key, outer, name.inner(), true)
            }
            _ => self.function(at, call),
        }
    }

    fn conditions(&mut self, parts: &'c [IdedExpr]) -> Result<Vec<Node>, Flaw> {
        parts.iter().map(|part| self.condition(part)).collect()
    }

    fn function(&mut self, at: &IdedExpr, call: &'c CallExpr) -> Result<Typed, Flaw> {
        let name = call.func_name.as_str();
        let form = if call.target.is_some() { Form::Method } else { Form::Plain };
        let known = FUNCTIONS
            .into_iter()
            .find(|(own, written, _)| *own == name && [form, Form::Both].contains(written));
        let Some((.., function)) = known else {
            let names = FUNCTIONS
                .map(|(name, ..)| name)
                .into_iter()
                .filter(|own| *own != name && own.starts_with(char::is_alphabetic));
            return Err(suggest(
                self.left_out(at, &format!("`{name}` written like this")),
                name,
                &Vec::from_iter(names),
            ));
        };
        let (nodes, types) =
            self.expressions(call.target.as_deref().into_iter().chain(&call.args))?;
        let of = result_of(function, &types).ok_or_else(|| self.misfit(at, name, &types))?;
        self.check_literals(at, function, &nodes, &types)?;
        let function = for_types(function, &types);
        if let (
            Function::ToMoney | Function::ToDate | Function::ToTimestamp | Function::ToDuration,
            [Node::Literal(text)],
        ) = (function, &nodes[..])
            && matches!(text, Value::Text(_))
        {
            let value = functions::apply(function, std::slice::from_ref(text), "UTC");
            let value = value.map_err(|cause| self.syntax.flaw(at, cause))?;
            let of = if let Value::Money(money) = &value {
                Type::Money(money.currency.clone())
            } else {
                of
            };
            return Ok(Typed { node: Node::Literal(value), of });
        }
        Ok(Typed { node: Node::Call(function, nodes), of })
    }

    /// A mistake in a literal would otherwise show only when a call comes, or never.
    fn check_literals(
        &self,
        at: &IdedExpr,
        function: Function,
        nodes: &[Node],
        types: &[Type],
    ) -> Result<(), Flaw> {
        let flaw = |message: String| self.syntax.flaw(at, message);
        match (function, nodes, types) {
            (Function::Matches, [_, Node::Literal(Value::Text(pattern))], _) => {
                functions::pattern(pattern).map(drop).map_err(flaw)
            }
            (Function::Matches, ..) => Err(self.left_out(at, "patterns that are not written out")),
            (Function::Part(_), [_, Node::Literal(Value::Text(zone))], _) => {
                time::time_zone(zone).map(drop).map_err(flaw)
            }
            (Function::In, [_, Node::List(items)], [Type::Text(spelling), _]) => {
                items.iter().try_for_each(|item| self.require_possible(at, *spelling, item))
            }
            (
                Function::Equal | Function::NotEqual,
                [left, right],
                [Type::Text(one), Type::Text(other)],
            ) => {
                self.require_possible(at, *one, right).and(self.require_possible(at, *other, left))
            }
            (
                Function::EndsWith,
                [_, end],
                [Type::Text(spelling @ (Spelling::Domain | Spelling::Address)), _],
            ) => self.require_possible(at, *spelling, end),
            _ => Ok(()),
        }
    }

    fn require_possible(
        &self,
        at: &IdedExpr,
        spelling: Spelling,
        other: &Node,
    ) -> Result<(), Flaw> {
        let Node::Literal(Value::Text(text)) = other else { return Ok(()) };
        match spelling.advice_on(text) {
            Some(advice) => {
                Err(self.syntax.flaw(at, format!("this value is never `{text:.64}`")).help(advice))
            }
            None => Ok(()),
        }
    }

    /// The parser has turned the macro into a fold, whose first value and step tell which it was.
    fn each(&mut self, at: &IdedExpr, each: &'c ComprehensionExpr) -> Result<Typed, Flaw> {
        let over = self.expression(&each.iter_range)?;
        let item = match over.of {
            Type::List(item) => *item,
            Type::Map(_) | Type::Object(_) => TEXT,
            Type::Any => Type::Any,
            other => {
                return Err(self
                    .syntax
                    .flaw(at, format!("this goes through a list or a map, not {other}")));
            }
        };
        if self.items.len() == LOOPS_MAX {
            let message = format!(
                "this is too costly: at most {LOOPS_MAX} macros such as `exists` may be inside each other"
            );
            return Err(self.syntax.flaw(at, message));
        }
        self.items.push((&each.iter_var, item));
        let (test, gives, of) = match (&each.accu_init.expr, operands(&each.loop_step)) {
            _ if each.iter_var2.is_some() => {
                return Err(self.left_out(at, "macros with two variables"));
            }
            (Expr::Literal(LiteralValue::Boolean(is_all)), [_, test]) => {
                let gives = if *is_all.inner() { Gives::All } else { Gives::Exists };
                (self.condition(test)?, gives, Type::Bool)
            }
            (Expr::Literal(LiteralValue::Int(_)), [test, _, _]) => {
                (self.condition(test)?, Gives::ExistsOne, Type::Bool)
            }
            (Expr::List(_), step) => {
                let (test, appending) = match step {
                    [test, appending, _] => (self.condition(test)?, operands(appending)),
                    appending => (Node::Literal(Value::Bool(true)), appending),
                };
                let result = match appending.last().map(|appended| &appended.expr) {
                    Some(Expr::List(list)) if let [result] = &list.elements[..] => {
                        self.expression(result)?
                    }
                    _ => return Err(self.left_out(at, "this macro")),
                };
                (test, Gives::Each(result.node), Type::List(Box::new(result.of)))
            }
            _ => return Err(self.left_out(at, "this macro")),
        };
        self.items.pop();
        Ok(Typed { node: Node::Loop(Box::new(Loop { over: over.node, test, gives })), of })
    }

    fn misfit(&self, at: &IdedExpr, name: &str, types: &[Type]) -> Flaw {
        let given = Vec::from_iter(types.iter().map(Type::to_string)).join(" and ");
        let flaw = self
            .syntax
            .flaw(at, format!("`{}` does not take {given}", name.replace(['_', '@'], "")));
        let has = |test: fn(&Type) -> bool| types.iter().any(test);
        match types {
            [Type::Money(_), Type::Money(_)] => {
                flaw.help("two currencies cannot be compared or added")
            }
            _ if has(|of| *of == Type::Date) && has(|of| *of == Type::Timestamp) => {
                flaw.help("`date(now)` is a timestamp's day")
            }
            _ if has(|of| matches!(of, Type::Money(_))) => {
                flaw.help("write an amount as `money(\"1000 EUR\")`")
            }
            _ if has(|of| *of == Type::Date) => flaw.help("write a date as `date(\"2026-01-31\")`"),
            _ => flaw,
        }
    }

    fn left_out(&self, at: &IdedExpr, what: &str) -> Flaw {
        self.syntax.flaw(at, format!("Oncegate's subset of CEL has no {what}"))
    }
}

fn operands(of: &IdedExpr) -> &[IdedExpr] {
    if let Expr::Call(call) = &of.expr { &call.args } else { &[] }
}

fn suggest(flaw: Flaw, name: &str, names: &[&str]) -> Flaw {
    match closest(name, names.iter().copied()) {
        Some(closest) => flaw.help(format!("the closest name is `{closest}`")),
        None if (1..=12).contains(&names.len()) => {
            flaw.help(format!("the choices are {}", names.join(", ")))
        }
        None => flaw,
    }
}
