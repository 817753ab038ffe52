//! A checked expression, and its value. It has no loop, so no part is evaluated more than once.

use std::{borrow::Cow, cmp::Ordering, fmt};

use super::inputs::{NumericInput, Strings};
use crate::{cache::NodeState, model::Pod};

/// A boolean is the number 0 or 1.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub(crate) enum Value<'a> {
    Number(f64),
    Text(Cow<'a, str>),
}

/// Why a formula has no value for a node.
#[derive(Debug, PartialEq)]
pub(crate) enum Undefined<'a> {
    NoSuchKey(Value<'a>),
    NotANumber(Cow<'a, str>),
    NotFinite,
}

impl fmt::Display for Undefined<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchKey(Value::Text(key)) => write!(f, "there is no key {key:?}"),
            Self::NoSuchKey(Value::Number(key)) => write!(f, "there is no key {key}"),
            Self::NotANumber(text) => write!(f, "{text:?} is not a number"),
            Self::NotFinite => f.write_str("the result is not a finite number"),
        }
    }
}

pub(super) enum Map {
    Strings(Strings),
    Literal(Vec<(Expression, Expression)>),
}

pub(super) enum Expression {
    Number(f64),
    Text(String),
    NumericInput(NumericInput),
    NodeName,
    Namespace,
    /// A map, a key, and an optional default for when the key is missing.
    Entry(Box<(Map, Self, Option<Self>)>),
    Has(Box<(Map, Self)>),
    If(Box<[Self; 3]>),
    /// `||` if the flag is true, and `&&` if it is false. An operand equal to the flag decides, even if the other is
    /// undefined.
    Logic(bool, Box<[Self; 2]>),
    Unary(fn(f64) -> f64, Box<Self>),
    Binary(fn(f64, f64) -> f64, Box<[Self; 2]>),
    Compare(fn(Option<Ordering>) -> bool, Box<[Self; 2]>),
    Match(fn(&str, &str) -> bool, Box<[Self; 2]>),
    Join(Box<[Self; 2]>),
    Parse(Box<Self>),
}

type Outcome<'a, T> = Result<T, Undefined<'a>>;

impl Map {
    fn get<'a>(&'a self, key: &Value, pod: &'a Pod, node: &'a NodeState) -> Outcome<'a, Option<Value<'a>>> {
        match (self, key) {
            (Self::Strings(strings), Value::Text(key)) => Ok(strings
                .of(pod, node)
                .iter()
                .find(|(own, _)| **own == **key)
                .map(|(_, value)| Value::Text((**value).into()))),
            (Self::Strings(_), Value::Number(_)) => Ok(None),
            (Self::Literal(entries), _) => {
                for (own, value) in entries {
                    if own.value(pod, node)? == *key {
                        return value.value(pod, node).map(Some);
                    }
                }
                Ok(None)
            }
        }
    }
}

impl Expression {
    pub fn number<'a>(&'a self, pod: &'a Pod, node: &'a NodeState) -> Outcome<'a, f64> {
        match self.value(pod, node)? {
            Value::Number(number) => Ok(number),
            Value::Text(text) => Err(Undefined::NotANumber(text)),
        }
    }

    fn value<'a>(&'a self, pod: &'a Pod, node: &'a NodeState) -> Outcome<'a, Value<'a>> {
        let (value, number) = (|term: &'a Self| term.value(pod, node), |term: &'a Self| term.number(pod, node));
        let truth = |term| number(term).map(|number| number != 0.0);
        let text = |term| value(term).map(|value| if let Value::Text(text) = value { text } else { Cow::default() });
        Ok(Value::Number(match self {
            Self::Text(text) => return Ok(Value::Text(text.into())),
            Self::NodeName => return Ok(Value::Text((*node.node.name).into())),
            Self::Namespace => return Ok(Value::Text((**pod.namespace()).into())),
            Self::Join(both) => return Ok(Value::Text(text(&both[0])? + text(&both[1])?)),
            Self::If(parts) => return value(&parts[if truth(&parts[0])? { 1 } else { 2 }]),
            Self::Entry(parts) => {
                let (map, key, otherwise) = (&parts.0, value(&parts.1)?, parts.2.as_ref());
                return map
                    .get(&key, pod, node)?
                    .map_or_else(|| value(otherwise.ok_or(Undefined::NoSuchKey(key))?), Ok);
            }
            Self::Number(number) => *number,
            Self::NumericInput(figure) => figure.of(pod, node),
            Self::Has(parts) => parts.0.get(&value(&parts.1)?, pod, node)?.is_some().into(),
            Self::Logic(decisive, both) => match truth(&both[0]) {
                Ok(first) if first == *decisive => first,
                first => {
                    if truth(&both[1])? == *decisive {
                        *decisive
                    } else {
                        first?
                    }
                }
            }
            .into(),
            Self::Unary(apply, operand) => apply(number(operand)?),
            Self::Binary(apply, both) => apply(number(&both[0])?, number(&both[1])?),
            Self::Compare(holds, both) => holds(value(&both[0])?.partial_cmp(&value(&both[1])?)).into(),
            Self::Match(holds, both) => holds(&text(&both[0])?, &text(&both[1])?).into(),
            Self::Parse(operand) => {
                let text = text(operand)?;
                text.parse().map_err(|_| Undefined::NotANumber(text))?
            }
        }))
    }
}
