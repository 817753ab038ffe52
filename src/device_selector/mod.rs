//! A CEL expression that says whether a device will do.
//!
//! It is compiled once, and evaluated once for each kind of device. Devices are of one kind if they agree in all that the
//! expression has ever read, so a serial number that it does not read costs nothing.

mod cost;
mod device_value;
mod functions;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, Value, common::ast::IdedExpr};
use foldhash::HashMap;

use self::{cost::Allowance, device_value::Reads};
use crate::model::{Attribute, Device, QualifiedName, Quantity, Sym, parse_cel};

/// The API's own limit.
const MAX_BYTES: usize = 10 * 1024;
const MAX_KINDS: usize = 1024;

static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(functions::environment().expect("no two functions have the same name and id")));

#[derive(PartialEq, Eq, Hash)]
struct DeviceKind {
    driver: Sym,
    is_shareable: bool,
    attributes: Vec<(QualifiedName, Attribute)>,
    capacities: Vec<(QualifiedName, Quantity)>,
}

pub(crate) struct DeviceSelector {
    /// An error here holds for every device.
    expression: Result<IdedExpr, Sym>,
    allowance: Allowance,
    reads: Reads,
    results: HashMap<DeviceKind, Result<bool, Sym>>,
}

impl DeviceSelector {
    pub fn compile(source: &str) -> Self {
        let parser = || ENVIRONMENT.parser().max_recursion_depth(cost::MAX_DEPTH);
        let expression = parse_cel(source, MAX_BYTES, parser, cost::with_charges).map_err(Sym::from);
        Self { expression, allowance: Allowance::default(), reads: Reads::default(), results: HashMap::default() }
    }

    fn kind_of(&self, device: &Device) -> DeviceKind {
        let capacities = device.capacities.iter().filter(|capacity| self.reads.includes(&capacity.name));
        DeviceKind {
            driver: device.key.driver.clone(),
            is_shareable: device.is_shareable,
            attributes: device.attributes.iter().filter(|(name, _)| self.reads.includes(name)).cloned().collect(),
            capacities: capacities.map(|capacity| (capacity.name.clone(), capacity.value)).collect(),
        }
    }

    /// An error is worded to follow "the selector".
    pub fn matches(&mut self, device: &Device) -> Result<bool, Sym> {
        let expression = self.expression.as_ref().map_err(Sym::clone)?;
        if let Some(result) = self.results.get(&self.kind_of(device)) {
            return result.clone();
        }
        let mut context = Context::with_env(ENVIRONMENT.clone());
        context.add_variable_as_val("device", device_value::of(device));
        let value = self.allowance.spend_on(|| Value::resolve(expression, &context));
        if self.reads.add_latest() || self.results.len() >= MAX_KINDS {
            self.results.clear();
        }
        let result = match value {
            Some(Ok(Value::Bool(matches))) => Ok(matches),
            Some(Ok(other)) => Err(format!("gives a value of the type {}, not a bool", other.type_of()).into()),
            Some(Err(ExecutionError::UndeclaredReference(name))) => {
                Err(format!("uses {name:.60}, which berth does not implement").into())
            }
            Some(Err(error)) => Err(format!("fails: {:.200}", error.to_string()).into()),
            None => {
                let error = Sym::from("costs more than berth's limit");
                self.expression = Err(error.clone());
                Err(error)
            }
        };
        self.results.insert(self.kind_of(device), result.clone());
        result
    }
}
