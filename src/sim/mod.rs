//! Drives the engine from files, with no cluster.

mod budgets;
mod controllers;
mod driver;
mod grow;
#[cfg(feature = "harness")]
pub mod harness;
mod load;
mod loaded;
mod moves;
mod replay;
mod replay_report;
pub(crate) mod resource_claims;
mod scenario;
mod scenario_run;
mod unhelped;
mod volumes;

use std::sync::Arc;

pub(crate) use self::{
    grow::NodeShape,
    load::Loader,
    loaded::{InputPod, Lifetime, LoadedCluster},
    scenario::Scenario,
};
use crate::model::{Node, NodeRule, NodeTerm, Pod, Requirement, Shape, Shared, Uid};

/// A copy of a pod under another name and UID.
fn copy_pod(model: &Pod, name: &str) -> Pod {
    let uid = Uid(Arc::from(format!("{}/{name}", model.namespace())));
    Pod { uid, name: name.into(), ..model.clone() }
}

/// The pod that a DaemonSet would make for a node, if it would run there.
fn daemon_pod(template: &Pod, node: &Node) -> Option<Pod> {
    let shape = &*template.shape;
    let is_wanted = template.node.as_ref().is_none_or(|only| *only == node.name);
    (is_wanted && shape.node_rule.matches(node) && shape.tolerations.admit(node)).then(|| {
        let name = vec![Requirement::equals(&"metadata.name".into(), &node.name)];
        let rule = NodeRule { terms: Some(vec![NodeTerm { name, ..NodeTerm::default() }]), ..NodeRule::default() };
        let shape = Shared::new(Shape { node_rule: Shared::new(rule), ..shape.clone() });
        Pod { shape, ..copy_pod(template, &format!("{}-{}", template.name, node.name)) }
    })
}
