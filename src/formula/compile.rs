//! Checks the names, the types and the size of a CEL expression, and makes a [`Expression`] of it.

use std::{cmp::Ordering, fmt};

use cel::{
    common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators as op},
    parser::Parser,
};

use super::{
    Formula,
    inputs::{NumericInput, Strings, UsedInputs},
    term::{Expression, Map},
};
use crate::{
    config::unknown,
    model::{ResourceName, parse_cel},
};

const MAX_BYTES: usize = 4096;
const MAX_PARTS: usize = 256;
const MAX_DEPTH: u16 = 32;

const VARIABLES: [&str; 15] = [
    "load",
    "pref",
    "node.name",
    "node.labels",
    "node.annotations",
    "node.allocatable",
    "node.free",
    "node.usage",
    "node.measured",
    "node.pods",
    "pod.namespace",
    "pod.labels",
    "pod.annotations",
    "pod.requests",
    "pod.priority",
];
const FUNCTIONS: [&str; 12] = [
    "double",
    "int",
    "has",
    "orValue",
    "startsWith",
    "endsWith",
    "contains",
    "math.least",
    "math.greatest",
    "math.abs",
    "math.floor",
    "math.ceil",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    Int,
    Double,
    Bool,
    Text,
}

use Type::{Bool, Double, Int, Text};

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Int | Double => "a number",
            Bool => "a bool",
            Text => "a string",
        })
    }
}

impl Type {
    /// Unlike in CEL proper, an int goes with a double.
    fn with(self, other: Self, what: &str) -> Result<Self> {
        match (self, other) {
            _ if self == other => Ok(self),
            (Int | Double, Int | Double) => Ok(Double),
            (Text, Int | Double) => {
                Err(format!("{what} has a string where it needs a number; convert it with double()"))
            }
            (Bool, Int | Double) => Err(format!("{what} has a bool where it needs a number; write (TEST ? 1 : 0)")),
            _ => Err(format!("{what} has {self} where it needs {other}")),
        }
    }
}

type Result<T> = std::result::Result<T, String>;
type Typed = (Expression, Type);

/// The dotted name that an expression consists of, such as `node.free`.
fn path(expr: &IdedExpr) -> Option<String> {
    match &expr.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) if !select.test => Some(format!("{}.{}", path(&select.operand)?, select.field)),
        _ => None,
    }
}

/// An operator as the user writes it.
fn operator_symbol(name: &str) -> String {
    format!("\"{}\"", name.replace(['_', '@'], ""))
}

#[derive(Default)]
struct Compiler {
    reads: UsedInputs,
    parts: usize,
    depth: u16,
}

impl Formula {
    pub(super) fn compile(source: &str) -> Result<Self> {
        let parser = || Parser::new().enable_optional_syntax(true).max_recursion_depth(MAX_DEPTH);
        parse_cel(source, MAX_BYTES, parser, |expr| {
            let mut compiler = Compiler::default();
            let (root, kind) = compiler.term(&expr)?;
            kind.with(Double, "the result")?;
            Ok(Self { root, reads: compiler.reads })
        })
    }
}

impl Compiler {
    fn term(&mut self, expr: &IdedExpr) -> Result<Typed> {
        (self.parts, self.depth) = (self.parts + 1, self.depth + 1);
        if self.parts > MAX_PARTS || self.depth > MAX_DEPTH {
            return Err(format!("has more than {MAX_PARTS} parts, or is more than {MAX_DEPTH} operations deep"));
        }
        let typed = match &expr.expr {
            Expr::Literal(LiteralValue::Int(number)) => Ok((Expression::Number(**number as f64), Int)),
            Expr::Literal(LiteralValue::UInt(number)) => Ok((Expression::Number(**number as f64), Int)),
            Expr::Literal(LiteralValue::Double(number)) => Ok((Expression::Number(**number), Double)),
            Expr::Literal(LiteralValue::Boolean(truth)) => Ok((Expression::Number((**truth).into()), Bool)),
            Expr::Literal(LiteralValue::String(text)) => Ok((Expression::Text(text.inner().into()), Text)),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(select) => {
                let key = (Expression::Text(select.field.clone()), Text);
                match path(expr).filter(|path| path.matches('.').count() == 1) {
                    Some(name) => self.variable(&name),
                    None if select.test => self.has(&select.operand, key),
                    None => self.entry(&select.operand, key, None),
                }
            }
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(_) => Err("may not loop, as all, exists, map and filter do".into()),
            Expr::List(_) | Expr::Map(_) => Err("may have a list or a map only to look a key up in it".into()),
            _ => Err("may have only numbers, strings and bools".into()),
        };
        self.depth -= 1;
        typed
    }

    fn figure(&mut self, figure: NumericInput, kind: Type) -> Typed {
        self.reads.note_numeric_input(&figure);
        (Expression::NumericInput(figure), kind)
    }

    fn variable(&mut self, name: &str) -> Result<Typed> {
        self.reads.namespace |= name == "pod.namespace";
        Ok(match name {
            "load" => self.figure(NumericInput::Usage(ResourceName::Cpu), Double),
            "pref" => self.figure(NumericInput::Preference, Double),
            "node.pods" => self.figure(NumericInput::Pods, Double),
            "node.measured" => self.figure(NumericInput::Measured, Bool),
            "pod.priority" => self.figure(NumericInput::Priority, Double),
            "node.name" => (Expression::NodeName, Text),
            "pod.namespace" => (Expression::Namespace, Text),
            _ if VARIABLES.contains(&name) => {
                return Err(format!("{name} is a map; give a key, as in {name}[\"KEY\"]"));
            }
            _ => return Err(unknown("variable", name, VARIABLES)),
        })
    }

    /// Also returns the type of the map's values.
    fn map(&mut self, expr: &IdedExpr, (key, key_type): &Typed) -> Result<(Map, Type)> {
        let name = path(expr).unwrap_or_default();
        let strings = match &*name {
            "node.labels" => Strings::NodeLabels,
            "node.annotations" => Strings::NodeAnnotations,
            "pod.labels" => Strings::PodLabels,
            "pod.annotations" => Strings::PodAnnotations,
            "" => return self.literal_map(expr, *key_type),
            _ if VARIABLES.contains(&&*name) => return Err(format!("{name} is no map of strings")),
            _ => return Err(unknown("variable", &format!("{name:.60}"), VARIABLES)),
        };
        key_type.with(Text, &format!("the key of {name}"))?;
        match key {
            Expression::Text(key) => self.reads.note_key(strings, key.as_str().into()),
            _ if strings == Strings::NodeLabels => {}
            _ => return Err(format!("the key of {name} must be a quoted string")),
        }
        Ok((Map::Strings(strings), Text))
    }

    fn literal_map(&mut self, expr: &IdedExpr, key_type: Type) -> Result<(Map, Type)> {
        let (Expr::Map(map), mut entries, mut values) = (&expr.expr, Vec::new(), None) else {
            return Err("looks a key up in something that is no map".into());
        };
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { continue };
            let ((key, own), (value, kind)) = (self.term(&entry.key)?, self.term(&entry.value)?);
            key_type.with(own, "the key of a map")?;
            values = Some(kind.with(values.unwrap_or(kind), "a map")?);
            entries.push((key, value));
        }
        Ok((Map::Literal(entries), values.ok_or("has an empty map")?))
    }

    fn entry(&mut self, map: &IdedExpr, key: Typed, otherwise: Option<Typed>) -> Result<Typed> {
        let name = path(map).unwrap_or_default();
        let figure = match &*name {
            "node.allocatable" => NumericInput::Allocatable,
            "node.free" => NumericInput::Free,
            "node.usage" => NumericInput::Usage,
            "pod.requests" => NumericInput::Requests,
            _ => {
                let (map, kind) = self.map(map, &key)?;
                let kind = otherwise.as_ref().map_or(Ok(kind), |(_, own)| own.with(kind, "orValue"))?;
                return Ok((Expression::Entry(Box::new((map, key.0, otherwise.map(|(term, _)| term)))), kind));
            }
        };
        let (Expression::Text(key), None) = (key.0, otherwise) else {
            return Err(format!("{name} takes a quoted name and no orValue; a resource that is absent is 0"));
        };
        let resource = ResourceName::parse(&key)
            .ok_or_else(|| format!("{key:?} is not a resource such as cpu or nvidia.com/gpu"))?;
        Ok(self.figure(figure(resource), Double))
    }

    fn has(&mut self, among: &IdedExpr, key: Typed) -> Result<Typed> {
        let map = if let Expr::List(list) = &among.expr {
            let item = |item| {
                let (term, kind) = self.term(item)?;
                kind.with(key.1, "a list").map(|_| (term, Expression::Number(1.0)))
            };
            Map::Literal(list.elements.iter().map(item).collect::<Result<_>>()?)
        } else {
            self.map(among, &key)?.0
        };
        Ok((Expression::Has(Box::new((map, key.0))), Bool))
    }

    fn call(&mut self, CallExpr { func_name, target, args }: &CallExpr) -> Result<Typed> {
        let in_math = target.as_deref().and_then(path).is_some_and(|name| name == "math");
        let name = if in_math { format!("math.{func_name}") } else { func_name.clone() };
        let operands = Vec::from_iter(target.as_deref().filter(|_| !in_math).into_iter().chain(args));
        match (&*name, &operands[..]) {
            (op::INDEX, [map, key]) => {
                let key = self.term(key)?;
                self.entry(map, key, None)
            }
            (op::IN, [key, among]) => {
                let key = self.term(key)?;
                self.has(among, key)
            }
            ("orValue", [IdedExpr { expr: Expr::Call(lookup), .. }, otherwise])
                if matches!(&*lookup.func_name, op::OPT_INDEX | op::OPT_SELECT) && lookup.args.len() == 2 =>
            {
                let (key, otherwise) = (self.term(&lookup.args[1])?, self.term(otherwise)?);
                self.entry(&lookup.args[0], key, Some(otherwise))
            }
            ("orValue" | op::OPT_INDEX | op::OPT_SELECT, _) => {
                Err("an optional lookup is written MAP[?KEY].orValue(DEFAULT)".into())
            }
            _ => apply(&name, operands.into_iter().map(|operand| self.term(operand)).collect::<Result<_>>()?),
        }
    }
}

/// A function or an operator that needs only the values of its operands.
fn apply(name: &str, operands: Vec<Typed>) -> Result<Typed> {
    let (what, mut operands) = (operator_symbol(name), operands.into_iter());
    let typed = match [(); 4].map(|()| operands.next()) {
        [Some(only), None, ..] => unary(name, &what, only)?,
        [Some(left), Some(right), None, _] => binary(name, &what, left, right)?,
        [Some(test), Some(yes), Some(no), None] if name == op::CONDITIONAL => {
            test.1.with(Bool, "the test of \"?:\"")?;
            Some((Expression::If(Box::new([test.0, yes.0, no.0])), no.1.with(yes.1, &what)?))
        }
        _ => None,
    };
    typed.ok_or_else(|| {
        if FUNCTIONS.contains(&name) {
            format!("{what} has the wrong number of arguments")
        } else {
            unknown("function", name, FUNCTIONS)
        }
    })
}

fn unary(name: &str, what: &str, (mut term, mut kind): Typed) -> Result<Option<Typed>> {
    if kind == Text && matches!(name, "double" | "int") {
        (term, kind) = (Expression::Parse(Box::new(term)), Double);
    }
    let (apply, operand, result): (fn(f64) -> f64, _, _) = match name {
        op::LOGICAL_NOT => (|truth| 1.0 - truth, Bool, Bool),
        op::NEGATE => (|number| -number, Double, kind),
        "double" => (|number| number, Double, Double),
        "int" => (f64::trunc, Double, Int),
        "math.abs" => (f64::abs, Double, kind),
        "math.floor" => (f64::floor, Double, kind),
        "math.ceil" => (f64::ceil, Double, kind),
        _ => return Ok(None),
    };
    kind.with(operand, what)?;
    Ok(Some((Expression::Unary(apply, Box::new(term)), result)))
}

fn binary(name: &str, what: &str, (left, a): Typed, (right, b): Typed) -> Result<Option<Typed>> {
    let both = Box::new([left, right]);
    let of = |kind: Type| a.with(kind, what).and(b.with(kind, what));
    let are_ints = (a, b) == (Int, Int);
    let number = || of(Double).map(|_| if are_ints { Int } else { Double });
    let compare =
        |holds: fn(Option<Ordering>) -> bool, both| b.with(a, what).map(|_| (Expression::Compare(holds, both), Bool));
    Ok(Some(match name {
        op::ADD if (a, b) == (Text, Text) => (Expression::Join(both), Text),
        op::ADD => (Expression::Binary(|a, b| a + b, both), number()?),
        op::SUBSTRACT => (Expression::Binary(|a, b| a - b, both), number()?),
        op::MULTIPLY => (Expression::Binary(|a, b| a * b, both), number()?),
        op::DIVIDE if are_ints => (Expression::Binary(|a, b| (a / b).trunc(), both), Int),
        op::DIVIDE => (Expression::Binary(|a, b| a / b, both), number()?),
        op::MODULO => (Expression::Binary(|a, b| a % b, both), number()?),
        "math.least" => (Expression::Binary(f64::min, both), number()?),
        "math.greatest" => (Expression::Binary(f64::max, both), number()?),
        op::LOGICAL_AND | op::LOGICAL_OR => (Expression::Logic(name == op::LOGICAL_OR, both), of(Bool)?),
        op::EQUALS => compare(|order| order == Some(Ordering::Equal), both)?,
        op::NOT_EQUALS => compare(|order| order != Some(Ordering::Equal), both)?,
        op::LESS => compare(|order| order.is_some_and(Ordering::is_lt), both)?,
        op::LESS_EQUALS => compare(|order| order.is_some_and(Ordering::is_le), both)?,
        op::GREATER => compare(|order| order.is_some_and(Ordering::is_gt), both)?,
        op::GREATER_EQUALS => compare(|order| order.is_some_and(Ordering::is_ge), both)?,
        "startsWith" => (Expression::Match(|text, part| text.starts_with(part), both), of(Text).and(Ok(Bool))?),
        "endsWith" => (Expression::Match(|text, part| text.ends_with(part), both), of(Text).and(Ok(Bool))?),
        "contains" => (Expression::Match(|text, part| text.contains(part), both), of(Text).and(Ok(Bool))?),
        _ => return Ok(None),
    }))
}
