//! The engine alone, for the benchmarks and the allocation budgets. It is no part of the library's API.

use indicatif::ProgressBar;
use serde_json::Value;

use super::driver::Simulation;
use crate::{
    engine::Input,
    model::{Object, Pod, Time},
    placement,
    plugin::Registry,
    wire,
};

/// Decoded objects.
#[derive(Clone)]
pub struct Records(Vec<Object>);

impl FromIterator<Value> for Records {
    fn from_iter<I: IntoIterator<Item = Value>>(objects: I) -> Self {
        let decode = |object: Value| {
            let text = |key| object[key].as_str().unwrap_or_default();
            let kind = wire::kind_of(text("apiVersion"), text("kind")).expect("a kind that berth follows");
            match wire::decode_strictly(kind, &object.to_string()) {
                Ok(Input::Apply(record)) => record,
                _ => panic!("no record can be made of {object}"),
            }
        };
        Self(objects.into_iter().map(decode).collect())
    }
}

pub struct Harness(Simulation);

impl Harness {
    pub fn new(config: &Value) -> Self {
        let config = placement::load(config.to_string().as_bytes(), &Registry::new()).expect("a valid config");
        Self(Simulation::new(config, 0, None, &ProgressBar::hidden()))
    }

    /// Gives the engine the objects, answers all its calls, and shows it each pod that it bound, as a watch would.
    /// Returns how many it bound.
    pub fn feed(&mut self, records: Records) -> usize {
        records.0.into_iter().for_each(|record| self.0.apply(record));
        self.0.settle(Time::MAX);
        let binds = std::mem::take(&mut self.0.binds);
        for (pod, node, _) in &binds {
            self.0.apply(Object::Pod(Pod { node: Some(node.clone()), status: None, ..(**pod).clone() }));
        }
        binds.len()
    }

    /// Deletes the objects.
    pub fn remove(&mut self, records: &Records) {
        records.0.iter().for_each(|record| self.0.delete(record.key()));
    }
}
