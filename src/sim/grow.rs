//! Adds nodes of one shape until more would not help.

use std::{collections::BTreeMap, str::FromStr};

use anyhow::{Context, Result};

use super::{World, daemon_pod, scenario::Trial};
use crate::model::{Key, Kind, Node, Object, Pod, Quantity, ResourceName, Sym, Time};

const HOSTNAME: &str = "kubernetes.io/hostname";
const MAX_ADDED: usize = 100_000;

#[derive(Clone, Debug)]
pub(crate) enum NodeShape {
    /// Copies of the node of this name.
    Like(Sym),
    Sized(BTreeMap<ResourceName, Quantity>),
}

impl FromStr for NodeShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.contains('=') {
            return Ok(Self::Like(text.into()));
        }
        let mut sizes = BTreeMap::from([(ResourceName::Pods, Quantity::from_milli(110_000))]);
        for part in text.split(',') {
            let (name, amount) = part.split_once('=').ok_or_else(|| format!("{part:?} is not RESOURCE=AMOUNT"))?;
            let resource = ResourceName::parse(name.trim());
            sizes.insert(
                resource.ok_or_else(|| format!("{name:?} is not a resource such as cpu, memory or nvidia.com/gpu"))?,
                amount.parse()?,
            );
        }
        Ok(Self::Sized(sizes))
    }
}

/// The fewest nodes that could hold those of `pods` that nothing but a lack of room can be keeping off `node`.
fn lower_bound<'a>(pods: impl Iterator<Item = &'a Pod>, node: &Node) -> usize {
    let is_plain = |pod: &&Pod| {
        let shape = &pod.shape;
        pod.mounts.is_empty()
            && shape.affinity.is_empty()
            && shape.spread.is_empty()
            && shape.unsupported.is_none()
            && shape.node_rule.matches(node)
            && shape.tolerations.admit(node)
            && shape.demand.requests.iter().all(|(name, amount)| amount <= node.allocatable.get(name))
    };
    let plain: Vec<_> = pods.filter(is_plain).collect();
    let nodes_for =
        |(name, each)| plain.iter().map(|pod| pod.shape.demand.takes(name) as f64).sum::<f64>() / each as f64;
    node.allocatable.iter().map(nodes_for).fold(0.0, f64::max) as usize
}

impl NodeShape {
    fn model(&self, world: &World) -> Result<Node> {
        match self {
            Self::Like(name) => {
                let node = world.nodes().find(|node| node.name == *name);
                let mut node = node
                    .with_context(|| {
                        format!("--add-nodes {name}: no node has this name; or give a size, as in cpu=8,memory=32Gi")
                    })?
                    .clone();
                // These say how the one node is faring, not what kind it is.
                node.taints.retain(|taint| !taint.key.starts_with("node.kubernetes.io/"));
                Ok(Node { cordoned: false, images: Box::default(), ..node })
            }
            Self::Sized(sizes) => {
                let labels = [("kubernetes.io/os".into(), "linux".into()), ("berth.dev/pool".into(), "added".into())];
                Ok(Node {
                    allocatable: sizes.clone().into_iter().collect(),
                    labels: labels.into_iter().collect(),
                    ..Node::default()
                })
            }
        }
    }

    /// Returns how many nodes it added.
    pub(super) fn grow(&self, world: &World, trial: &mut Trial) -> Result<usize> {
        let model = self.model(world)?;
        let daemons = world
            .objects
            .iter()
            .filter_map(|object| if let Object::DaemonSet(pod) = object { Some(pod) } else { None });
        let daemons: Vec<_> = daemons.collect();
        let (mut added, mut names) = (0, (1..).map(|number| Sym::from(&*format!("added-{number}"))));
        let mut batch = 1;
        while added < MAX_ADDED && !trial.pending().is_empty() {
            let mut new = Vec::new();
            while new.len() < batch {
                let Some(name) = names.next().filter(|name| trial.sim.cache().nodes().id(name).is_none()) else {
                    continue;
                };
                let labels = model.labels.iter().filter(|(key, _)| &**key != HOSTNAME).cloned();
                let node = Node {
                    name: name.clone(),
                    labels: labels.chain([(HOSTNAME.into(), name)]).collect(),
                    ..model.clone()
                };
                let pods: Vec<_> = daemons.iter().filter_map(|template| daemon_pod(template, &node)).collect();
                trial.sim.apply(Object::Node(node.clone()));
                for pod in &pods {
                    trial.sim.apply(Object::Pod(Pod { node: Some(node.name.clone()), status: None, ..pod.clone() }));
                }
                new.push((node.name, pods));
            }
            trial.settle(Time::MAX);
            let before = added;
            for (name, pods) in new {
                let nodes = trial.sim.cache().nodes();
                if nodes.id(&name).is_some_and(|id| nodes[id].workloads > 0) {
                    added += 1;
                } else {
                    trial.sim.delete(Key::cluster_scoped(Kind::Node, &name));
                    pods.into_iter().for_each(|pod| trial.sim.delete(Key::Pod(pod.uid)));
                }
            }
            if added == before {
                break;
            }
            // Half of what is sure to be needed, so that a spreading profile still has to fill each node.
            let refused = trial.pending().into_iter().filter(|(pod, _)| trial.sim.reasons.contains_key(&pod.uid));
            batch = (lower_bound(refused.map(|(pod, _)| pod), &model) / 2).clamp(1, added);
        }
        Ok(added)
    }
}
