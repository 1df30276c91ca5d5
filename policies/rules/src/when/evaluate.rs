//! Evaluates a checked expression for one call.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::functions;
use super::tree::{Gives, Loop, Node, Variable};
use super::value::{Evaluated, Value};

/// What a condition sees.
pub(crate) struct Scope<'s> {
    variable: &'s dyn Fn(Variable) -> Evaluated,
    zone: &'s str,
    items: Vec<Value>,
}

impl<'s> Scope<'s> {
    pub(crate) fn new(variable: &'s dyn Fn(Variable) -> Evaluated, zone: &'s str) -> Self {
        Self { variable, zone, items: Vec::new() }
    }

    pub(crate) fn holds(&mut self, condition: &Node) -> Evaluated<bool> {
        self.value(condition)?.as_bool()
    }

    fn value(&mut self, node: &Node) -> Evaluated {
        match node {
            Node::Literal(value) => Ok(value.clone()),
            Node::Variable(variable) => (self.variable)(*variable),
            Node::Item(level) => {
                self.items.get(*level).cloned().ok_or_else(|| "a loop has no item".into())
            }
            Node::Member(outer, name) => self.value(outer)?.member(name),
            Node::Has(outer, name) => match self.value(outer)? {
                outer @ (Value::Map(_) | Value::Money(_)) => {
                    Ok(Value::Bool(outer.member(name).is_ok()))
                }
                _ => Err("`has` looks into a value that has no members".into()),
            },
            Node::List(items) => Ok(Value::List(self.values(items)?.into())),
            Node::Map(entries) => self.map(entries),
            Node::All(parts) => first_that_is(false, parts.iter().map(|part| self.holds(part))),
            Node::Any(parts) => first_that_is(true, parts.iter().map(|part| self.holds(part))),
            Node::Choice(choice) => match self.holds(&choice.condition)? {
                true => self.value(&choice.then),
                false => self.value(&choice.otherwise),
            },
            Node::Loop(each) => self.run(each),
            // Most conditions are of this shape, which needs no list.
            Node::Call(function, operands) if let [left, right] = &operands[..] => {
                functions::apply(*function, &[self.value(left)?, self.value(right)?], self.zone)
            }
            Node::Call(function, operands) => {
                functions::apply(*function, &self.values(operands)?, self.zone)
            }
        }
    }

    fn values(&mut self, nodes: &[Node]) -> Evaluated<Vec<Value>> {
        nodes.iter().map(|node| self.value(node)).collect()
    }

    fn map(&mut self, entries: &[(Node, Node)]) -> Evaluated {
        let mut map = BTreeMap::new();
        for (key, value) in entries {
            if map.insert(self.value(key)?.as_text()?.to_owned(), self.value(value)?).is_some() {
                return Err("a map has a key twice".into());
            }
        }
        Ok(Value::Map(Rc::new(map)))
    }

    fn run(&mut self, each: &Loop) -> Evaluated {
        let items: Rc<[Value]> = match self.value(&each.over)? {
            Value::List(items) => items,
            Value::Map(members) => members.keys().map(|key| Value::text(key)).collect(),
            _ => return Err("it goes through a value that is no list".into()),
        };
        let mut passes = |item: &Value| self.value_for(item, &each.test)?.as_bool();
        match &each.gives {
            Gives::All => first_that_is(false, items.iter().map(passes)),
            Gives::Exists => first_that_is(true, items.iter().map(passes)),
            Gives::ExistsOne => {
                let count = items
                    .iter()
                    .map(|item| passes(item).map(usize::from))
                    .sum::<Evaluated<usize>>()?;
                Ok(Value::Bool(count == 1))
            }
            Gives::Each(result) => {
                let mut results = Vec::new();
                for item in items.iter() {
                    if self.value_for(item, &each.test)?.as_bool()? {
                        results.push(self.value_for(item, result)?);
                    }
                }
                Ok(Value::List(results.into()))
            }
        }
    }

    fn value_for(&mut self, item: &Value, node: &Node) -> Evaluated {
        self.items.push(item.clone());
        let value = self.value(node);
        self.items.pop();
        value
    }
}

/// As in CEL, a part that decides the answer outweighs an error in another, wherever it stands.
fn first_that_is(deciding: bool, parts: impl Iterator<Item = Evaluated<bool>>) -> Evaluated {
    let mut otherwise = Ok(Value::Bool(!deciding));
    for part in parts {
        match part {
            Ok(value) if value == deciding => return Ok(Value::Bool(deciding)),
            Ok(_) => {}
            Err(error) => otherwise = otherwise.and(Err(error)),
        }
    }
    otherwise
}
