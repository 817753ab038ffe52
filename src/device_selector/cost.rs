//! A bound on the time and the memory that a selector takes. The `cel` crate has none.
//!
//! Each part of an expression that makes a value, and each loop, is wrapped in a call that charges for it.

use std::cell::Cell;

use cel::{
    ExecutionError,
    common::{
        ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators},
        types::{CelBytes, CelInt, CelList, CelMap, CelOptional, CelString},
        value::{CowVal, Val},
    },
};

pub(super) const MAX_DEPTH: u16 = 40;
/// No source can spell this name.
pub(super) const CHARGE: &str = "@charge";

/// A step is about one operation, or one item or 16 bytes of a value.
const MAX_STEPS: i64 = 100_000;
/// What each evaluation adds to a selector's allowance. It keeps many evaluations just under the limit from adding up.
const STEPS_PER_EVALUATION: i64 = 1000;
/// A call such as `replace` can square the size of a value before its result is charged.
const MAX_VALUE_STEPS: i64 = 1000;

thread_local! {
    /// The crate's functions are plain function pointers, so this cannot be passed to them.
    static STEPS_LEFT: Cell<i64> = const { Cell::new(0) };
}

/// The steps that a selector may still take.
pub(super) struct Allowance(i64);

impl Default for Allowance {
    fn default() -> Self {
        Self(MAX_STEPS)
    }
}

impl Allowance {
    /// `None` if the evaluation has used up the allowance.
    pub fn spend_on<T>(&mut self, evaluate: impl FnOnce() -> T) -> Option<T> {
        STEPS_LEFT.set((self.0 + STEPS_PER_EVALUATION).min(MAX_STEPS));
        let result = evaluate();
        self.0 = STEPS_LEFT.get();
        (self.0 >= 0).then_some(result)
    }
}

fn size(value: &dyn Val) -> i64 {
    let bytes = |count: usize| count as i64 / 16;
    let inner = (value.downcast_ref::<CelString>().map(|text| bytes(text.inner().len())))
        .or_else(|| value.downcast_ref::<CelBytes>().map(|data| bytes(data.inner().len())))
        .or_else(|| value.downcast_ref::<CelList>().map(|list| list.inner().iter().map(|item| size(&**item)).sum()))
        .or_else(|| {
            value
                .downcast_ref::<CelMap>()
                .map(|map| map.iter().map(|(key, item)| size(key.inner()) + size(&**item)).sum())
        })
        .or_else(|| value.downcast_ref::<CelOptional>()?.option().map(size))
        .or_else(|| Some(*value.as_sizer()?.size().inner()));
    1 + inner.unwrap_or(0)
}

/// Charges the size of its first argument times its second, and returns the first.
pub(super) fn charge<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let (size, times) = (size(&*args[0]), args[1].downcast_ref::<CelInt>().map_or(1, |times| *times.inner()));
    let left = if size > MAX_VALUE_STEPS { -1 } else { STEPS_LEFT.get() - size * times };
    STEPS_LEFT.set(left);
    if left < 0 { Err(ExecutionError::function_error(CHARGE, "the limit is reached")) } else { Ok(args.swap_remove(0)) }
}

fn wrap(expr: &mut IdedExpr, times: i64) {
    let times = IdedExpr { id: expr.id, expr: Expr::Literal(LiteralValue::Int(times.into())) };
    let args = vec![IdedExpr { id: expr.id, expr: std::mem::take(&mut expr.expr) }, times];
    expr.expr = Expr::Call(CallExpr { func_name: CHARGE.into(), target: None, args });
}

/// Returns how many parts the expression has.
fn add_charges(expr: &mut IdedExpr, depth: u16) -> Result<i64, String> {
    if depth > MAX_DEPTH {
        return Err(format!("is more than {MAX_DEPTH} operations deep"));
    }
    let visit = |parts: &mut dyn Iterator<Item = &mut IdedExpr>| parts.map(|part| add_charges(part, depth + 1)).sum();
    let (parts, makes_value): (Result<i64, String>, _) = match &mut expr.expr {
        Expr::Call(CallExpr { func_name, target, args }) => {
            // The interpreter appends to a loop's result in place only while it can see that step unwrapped.
            let is_append =
                matches!(args.first(), Some(IdedExpr { expr: Expr::Ident(name), .. }) if name.starts_with('@'));
            let is_function = func_name.starts_with(char::is_alphabetic);
            if let ([_, IdedExpr { expr: Expr::List(list), .. }], true) = (&mut args[..], is_append) {
                let parts = visit(&mut list.elements.iter_mut());
                list.elements.iter_mut().for_each(|item| wrap(item, 1));
                (parts, false)
            } else {
                (visit(&mut target.as_deref_mut().into_iter().chain(args)), is_function || func_name == operators::ADD)
            }
        }
        Expr::Comprehension(it) => {
            let body = visit(&mut [&mut it.loop_cond, &mut it.loop_step].into_iter())?;
            let rest = visit(&mut [&mut it.iter_range, &mut it.accu_init, &mut it.result].into_iter())?;
            wrap(&mut it.iter_range, body);
            (Ok(body + rest), true)
        }
        Expr::List(list) => {
            let is_constant = list.elements.iter().all(|item| matches!(item.expr, Expr::Literal(_)));
            (visit(&mut list.elements.iter_mut()), !is_constant)
        }
        Expr::Map(map) => {
            let entries = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                EntryExpr::StructField(_) => None,
            });
            (visit(&mut entries.flatten()), true)
        }
        Expr::Select(select) => (add_charges(&mut select.operand, depth + 1), false),
        Expr::Ident(_) | Expr::Literal(_) => (Ok(0), false),
        Expr::Struct(_) | Expr::Unspecified => return Err("builds a message, and selectors have none".into()),
    };
    if makes_value {
        wrap(expr, 1);
    }
    Ok(1 + parts?)
}

pub(super) fn with_charges(mut expr: IdedExpr) -> Result<IdedExpr, String> {
    add_charges(&mut expr, 0).map(|_| expr)
}
