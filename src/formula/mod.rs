//! A number for a pod and a node, from an expression in a subset of CEL.
//!
//! The `cel` crate parses it. Its interpreter is not used, since it cannot check an expression before running it, nor say
//! which inputs it reads, and so for which pods and for how long a result holds.

mod compile;
mod inputs;
mod term;
#[cfg(test)]
mod tests;

use self::{inputs::UsedInputs, term::Expression};
pub(crate) use self::{inputs::View, term::Undefined};
use crate::{
    cache::NodeState,
    config::{self, Field},
    model::{Extras, Pod},
};

pub(crate) struct Formula {
    root: Expression,
    reads: UsedInputs,
}

impl Formula {
    pub fn read(field: &Field) -> config::Result<Self> {
        Self::compile(field.required_text()?).map_err(|cause| field.problem(cause))
    }

    /// The result is always finite.
    pub fn evaluate<'a>(&'a self, pod: &'a Pod, node: &'a NodeState) -> Result<f64, Undefined<'a>> {
        Some(self.root.number(pod, node)?).filter(|value| value.is_finite()).ok_or(Undefined::NotFinite)
    }

    /// Pods with equal inputs get equal results on a node.
    pub fn view(&self, pod: &Pod) -> View {
        self.reads.view(pod)
    }

    /// Whether a result can change as pods come and go on the node.
    pub fn follows_pods(&self) -> bool {
        self.reads.room
    }

    pub fn extras(&self) -> &Extras {
        &self.reads.extras
    }
}
