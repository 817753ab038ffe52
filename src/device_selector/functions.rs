//! What Kubernetes adds to CEL for selectors: quantities, semantic versions, sets and `cel.bind`.

use std::{any::Any, cmp::Ordering, sync::LazyLock};

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        ast::{ComprehensionExpr, Expr, IdedExpr, ListExpr, LiteralValue},
        functions::Function,
        types::{CelBool, CelDouble, CelInt, CelList, CelString, DYN_TYPE, Type},
        value::{CowVal, StaticVal, Val},
    },
    extensions,
    parser::{Macro, MacroExprHelper, ParseError},
};
use semver::Version;

use super::cost;
use crate::model::Quantity;

const NANOS: i128 = 1_000_000_000;

/// In billionths.
#[derive(Clone, Debug)]
pub(super) struct CelQuantity(pub i128);

#[derive(Clone, Debug)]
pub(super) struct CelSemver(pub Version);

macro_rules! compared_by_value {
    ($type:ty, $name:literal) => {
        impl StaticVal for $type {}

        impl Val for $type {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                static TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type($name));
                &TYPE
            }

            fn equals(&self, other: &dyn Val) -> bool {
                compare(self, other).is_ok_and(Ordering::is_eq)
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
        }
    };
}

compared_by_value!(CelQuantity, "quantity");
compared_by_value!(CelSemver, "semver");

type Result<T> = std::result::Result<T, ExecutionError>;

fn mismatch(value: &dyn Val, want: &str) -> ExecutionError {
    ExecutionError::UnexpectedType { got: value.get_type().name().into(), want: want.into() }
}

fn text(value: &dyn Val) -> Result<&str> {
    value.downcast_ref::<CelString>().map(CelString::inner).ok_or_else(|| mismatch(value, "string"))
}

fn nanos(value: &dyn Val) -> Result<i128> {
    value.downcast_ref::<CelQuantity>().map(|it| it.0).ok_or_else(|| mismatch(value, "quantity"))
}

/// `add` and `sub` take an int too.
fn nanos_or_int(value: &dyn Val) -> Result<i128> {
    value.downcast_ref::<CelInt>().map_or_else(|| nanos(value), |number| Ok(i128::from(*number.inner()) * NANOS))
}

fn version(value: &dyn Val) -> Result<&Version> {
    value.downcast_ref::<CelSemver>().map(|it| &it.0).ok_or_else(|| mismatch(value, "semver"))
}

fn compare(a: &dyn Val, b: &dyn Val) -> Result<Ordering> {
    match version(a) {
        Ok(a) => Ok(a.cmp_precedence(version(b)?)),
        Err(_) => Ok(nanos(a)?.cmp(&nanos(b)?)),
    }
}

fn parse_quantity(text: &str) -> Result<CelQuantity> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let quantity: Quantity = digits.parse().map_err(|why| ExecutionError::function_error("quantity", why))?;
    Ok(CelQuantity(sign * quantity.nanos() as i128))
}

/// With a second argument that is true, it takes a `v` in front, leading zeros, and a missing minor or patch.
fn parse_semver(args: &[CowVal]) -> Result<CelSemver> {
    let mut source = text(&*args[0])?.to_owned();
    if args.get(1).and_then(|lenient| lenient.downcast_ref::<CelBool>()).is_some_and(|lenient| *lenient.inner()) {
        let bare = source.strip_prefix('v').unwrap_or(&source);
        let (numbers, rest) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let mut numbers =
            Vec::from_iter(numbers.split('.').map(|it| it.parse().map_or(it.into(), |n: u64| n.to_string())));
        if rest.is_empty() && numbers.len() < 3 {
            numbers.resize(3, "0".into());
        }
        source = numbers.join(".") + rest;
    }
    source.parse().map(CelSemver).map_err(|why| ExecutionError::function_error("semver", why))
}

fn as_integer(value: &dyn Val) -> Result<i64> {
    let whole =
        Some(nanos(value)?).filter(|nanos| nanos % NANOS == 0).and_then(|nanos| (nanos / NANOS).try_into().ok());
    whole.ok_or_else(|| ExecutionError::function_error("asInteger", "the quantity is no integer"))
}

/// For each item of `items`, whether `list` has it.
fn found_in(list: &dyn Val, items: &dyn Val) -> Result<Vec<bool>> {
    let [list, items] = [list, items].map(|it| it.downcast_ref::<CelList>().ok_or_else(|| mismatch(it, "list")));
    let (list, items) = (list?.inner(), items?.inner());
    Ok(items.iter().map(|item| list.iter().any(|listed| listed.equals(&**item))).collect())
}

fn has_all(list: &dyn Val, items: &dyn Val) -> Result<bool> {
    Ok(!found_in(list, items)?.contains(&false))
}

fn truth<'b, 'v>(value: bool) -> CowVal<'b, 'v> {
    CowVal::owned(CelBool::from(value))
}

fn int<'b, 'v>(value: i64) -> CowVal<'b, 'v> {
    CowVal::owned(CelInt::from(value))
}

/// Each with its number of arguments.
const FUNCTIONS: [(&str, usize, Function); 10] = [
    (cost::CHARGE, 2, cost::charge),
    ("quantity", 1, |args| parse_quantity(text(&*args[0])?).map(CowVal::owned)),
    ("isQuantity", 1, |args| Ok(truth(parse_quantity(text(&*args[0])?).is_ok()))),
    ("semver", 1, |args| parse_semver(&args).map(CowVal::owned)),
    ("semver", 2, |args| parse_semver(&args).map(CowVal::owned)),
    ("isSemver", 1, |args| Ok(truth(parse_semver(&args).is_ok()))),
    ("isSemver", 2, |args| Ok(truth(parse_semver(&args).is_ok()))),
    ("sets.contains", 2, |args| has_all(&*args[0], &*args[1]).map(truth)),
    ("sets.equivalent", 2, |args| Ok(truth(has_all(&*args[0], &*args[1])? && has_all(&*args[1], &*args[0])?))),
    ("sets.intersects", 2, |args| Ok(truth(found_in(&*args[0], &*args[1])?.contains(&true)))),
];

/// Each with its number of arguments after the one that it is called on.
const METHODS: [(&str, usize, Function); 12] = [
    ("compareTo", 1, |args| Ok(int(compare(&*args[0], &*args[1])? as i64))),
    ("isLessThan", 1, |args| Ok(truth(compare(&*args[0], &*args[1])?.is_lt()))),
    ("isGreaterThan", 1, |args| Ok(truth(compare(&*args[0], &*args[1])?.is_gt()))),
    ("sign", 0, |args| Ok(int(nanos(&*args[0])?.signum() as i64))),
    ("add", 1, |args| Ok(CowVal::owned(CelQuantity(nanos(&*args[0])?.saturating_add(nanos_or_int(&*args[1])?))))),
    ("sub", 1, |args| Ok(CowVal::owned(CelQuantity(nanos(&*args[0])?.saturating_sub(nanos_or_int(&*args[1])?))))),
    ("isInteger", 0, |args| nanos(&*args[0]).map(|_| truth(as_integer(&*args[0]).is_ok()))),
    ("asInteger", 0, |args| as_integer(&*args[0]).map(int)),
    ("asApproximateFloat", 0, |args| Ok(CowVal::owned(CelDouble::from(nanos(&*args[0])? as f64 / NANOS as f64)))),
    ("major", 0, |args| Ok(int(version(&*args[0])?.major as i64))),
    ("minor", 0, |args| Ok(int(version(&*args[0])?.minor as i64))),
    ("patch", 0, |args| Ok(int(version(&*args[0])?.patch as i64))),
];

/// Turns `cel.bind(name, value, result)` into a loop that runs no step, with `name` as its accumulator.
fn expand_bind(
    helper: &mut MacroExprHelper,
    target: &mut Option<IdedExpr>,
    args: &mut Vec<IdedExpr>,
) -> std::result::Result<Option<IdedExpr>, ParseError> {
    if !matches!(target, Some(IdedExpr { expr: Expr::Ident(name), .. }) if name == "cel") {
        return Ok(None);
    }
    let (result, value, variable) = (args.remove(2), args.remove(1), args.remove(0));
    let Expr::Ident(name) = &variable.expr else {
        return Err(helper.new_error(variable.id, "the first argument of cel.bind must be a name"));
    };
    let binding = ComprehensionExpr {
        iter_range: helper.next_expr(Expr::List(ListExpr::default())),
        iter_var: "@none".into(),
        iter_var2: None,
        accu_var: name.clone(),
        accu_init: value,
        loop_cond: helper.next_expr(Expr::Literal(LiteralValue::Boolean(false.into()))),
        loop_step: variable.clone(),
        result,
    };
    Ok(Some(helper.next_expr(Expr::Comprehension(Box::new(binding)))))
}

pub(super) fn environment() -> std::result::Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::lists)?;
    env.add_macro(Macro::receiver("bind", 3, expand_bind))?;
    let any_types = |count| (0..count).map(|_| DYN_TYPE).collect();
    for (name, count, function) in FUNCTIONS {
        env.add_overload(name, &format!("{name}/{count}"), any_types(count), function)?;
    }
    for (name, count, function) in METHODS {
        env.add_member_overload(name, name, DYN_TYPE, any_types(count), function)?;
    }
    Ok(env)
}
