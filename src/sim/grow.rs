//! Adds nodes of one shape until more would not help.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
    sync::Arc,
};

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::{LoadedCluster, copy_pod, daemon_pod, scenario_run::ScenarioRun, unhelped::unhelped_notes};
use crate::model::{
    AffinityKind, Device, DeviceKey, DeviceObject, HOSTNAME, Key, Kind, Node, Object, Pod, Quantity, Reach,
    ResourceName, ResourceSlice, Storage, Sym, Time,
};

const MAX_ADDED: usize = 100_000;

#[derive(Clone, Debug)]
pub(crate) enum NodeShape {
    /// Copies of the node of this name.
    Like(Sym),
    /// A node of this size, with these labels.
    Sized(BTreeMap<ResourceName, Quantity>, BTreeMap<Sym, Sym>),
}

impl FromStr for NodeShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.contains('=') {
            return Ok(Self::Like(text.into()));
        }
        let mut sizes = BTreeMap::from([(ResourceName::Pods, Quantity::from_milli(110_000))]);
        let mut labels = BTreeMap::from([("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64")]);
        for part in text.split(',') {
            let (name, amount) = part.split_once('=').ok_or_else(|| format!("{part:?} is not RESOURCE=AMOUNT"))?;
            if let Some(key) = name.trim().strip_prefix("label:") {
                labels.insert(key, amount.trim());
                continue;
            }
            let resource = ResourceName::parse(name.trim());
            sizes.insert(
                resource.ok_or_else(|| format!("{name:?} is not a resource such as cpu, memory or nvidia.com/gpu"))?,
                amount.parse().map_err(|cause| format!("{cause}; a label is written label:KEY=VALUE"))?,
            );
        }
        Ok(Self::Sized(sizes, labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect()))
    }
}

/// What would keep the pod off the node even if that were empty.
pub(super) fn why_never_fits(pod: &Pod, node: &Node) -> Option<String> {
    let shape = &pod.shape;
    let near = shape.affinity.iter().filter(|term| term.kind == AffinityKind::Required).map(|term| &term.topology_key);
    let mut keys = shape.spread.iter().filter(|it| it.hard).map(|it| &it.topology_key).chain(near);
    if let Some((name, _)) = shape.demand.requests.iter().find(|(name, amount)| *amount > node.allocatable.get(name)) {
        Some(format!("has too little {}", name.as_str()))
    } else if !shape.node_rule.matches(node) {
        let unmet = shape.node_rule.unmet(node);
        Some(unmet.first().map_or("does not meet their node affinity".into(), |rule| format!("does not meet {rule}")))
    } else if let Some(key) = keys.find(|key| &***key != HOSTNAME && node.labels.get(key).is_none()) {
        Some(format!("lacks the label {key}"))
    } else {
        (!shape.tolerations.admit(node)).then(|| "has a taint that they do not tolerate".into())
    }
}

/// A lower bound on the copies of `node` that `pods` need. It counts only pods limited by resources or by one copy for
/// each node.
fn lower_bound<'a>(pods: impl Iterator<Item = &'a Pod>, node: &Node) -> usize {
    let is_plain = |pod: &&Pod| {
        let shape = &pod.shape;
        let mut terms = shape.affinity.iter();
        terms.all(|term| match term.kind {
            AffinityKind::Required => false,
            AffinityKind::RequiredAnti => &*term.topology_key == HOSTNAME,
            AffinityKind::Preferred(_) => true,
        }) && pod.mounts.is_empty()
            && shape.spread.iter().all(|constraint| !constraint.hard)
            && shape.unsupported.is_none()
            && why_never_fits(pod, node).is_none()
    };
    let plain: Vec<_> = pods.filter(is_plain).collect();
    let mut own_node_counts = HashMap::<_, usize>::default();
    plain
        .iter()
        .filter(|pod| pod.needs_own_node())
        .for_each(|pod| *own_node_counts.entry(&pod.shape).or_default() += 1);
    let nodes_for =
        |(name, each)| plain.iter().map(|pod| pod.shape.demand.takes(name) as f64).sum::<f64>() / each as f64;
    let for_room = node.allocatable.iter().map(nodes_for).fold(0.0, f64::max) as usize;
    own_node_counts.into_values().fold(for_room, usize::max)
}

/// A new node, and the pods and CSINode that come with it.
struct NodeTemplate<'w> {
    node: Node,
    daemon_sets: Vec<&'w Pod>,
    /// The static pods of the node that is copied, and its daemon pods whose DaemonSets are not in the input.
    node_local_pods: Vec<&'w Pod>,
    csi: Option<&'w Storage>,
    /// By name, the slices of the devices that only the copied node can use.
    slices: Vec<(&'w str, &'w ResourceSlice)>,
}

/// A copy of a node's slice, for another node.
fn slice_for(node: &Sym, slice: &ResourceSlice) -> ResourceSlice {
    let pool = Sym::from(format!("{}-{node}", slice.pool));
    let copy = |device: &Arc<Device>| {
        let key = DeviceKey { pool: pool.clone(), ..device.key.clone() };
        Arc::new(Device { key, reach: Reach::Node(node.clone()), ..(**device).clone() })
    };
    ResourceSlice { devices: slice.devices.iter().map(copy).collect(), pool, ..slice.clone() }
}

impl NodeTemplate<'_> {
    fn copy(&self, name: &Sym) -> Vec<Object> {
        let labels = self.node.labels.iter().filter(|(key, _)| &**key != HOSTNAME).cloned();
        let labels = labels.chain([(HOSTNAME.into(), name.clone())]).collect();
        let node = Node { name: name.clone(), labels, ..self.node.clone() };
        let pods = (self.daemon_sets.iter().filter_map(|template| daemon_pod(template, &node)))
            .chain(self.node_local_pods.iter().map(|pod| copy_pod(pod, &format!("{}-{name}", pod.name))))
            .map(|pod| Object::Pod(Pod { node: Some(name.clone()), status: None, ..pod }));
        let csi = self.csi.map(|csi| Object::Storage(Key::cluster_scoped(Kind::CsiNode, name), csi.clone()));
        let slices = self.slices.iter().map(|(own, slice)| {
            let key = Key::cluster_scoped(Kind::ResourceSlice, &format!("{own}-{name}").into());
            Object::Devices(key, DeviceObject::Slice(Arc::new(slice_for(name, slice))))
        });
        csi.into_iter().chain(slices).chain([Object::Node(node.clone())]).chain(pods).collect()
    }
}

impl NodeShape {
    fn node(&self, loaded: &LoadedCluster) -> Result<Node> {
        match self {
            Self::Like(name) => {
                let node = loaded.nodes().find(|node| node.name == *name);
                let mut node = node
                    .with_context(|| {
                        format!("--add-nodes {name}: no node has this name; or give a size, as in cpu=8,memory=32Gi")
                    })?
                    .clone();
                // These describe the state of that one node, so they are not copied.
                node.taints.retain(|taint| !taint.key.starts_with("node.kubernetes.io/"));
                Ok(Node { cordoned: false, is_not_ready: false, images: Box::default(), ..node })
            }
            Self::Sized(sizes, labels) => Ok(Node {
                allocatable: sizes.clone().into_iter().collect(),
                labels: labels.clone().into_iter().collect(),
                ..Node::default()
            }),
        }
    }

    fn model<'w>(&self, loaded: &'w LoadedCluster, notes: &mut BTreeSet<String>) -> Result<NodeTemplate<'w>> {
        let mut model = NodeTemplate {
            node: self.node(loaded)?,
            daemon_sets: Vec::new(),
            node_local_pods: Vec::new(),
            csi: None,
            slices: Vec::new(),
        };
        let csi_key = Key::cluster_scoped(Kind::CsiNode, &model.node.name);
        for object in &loaded.objects {
            match object {
                Object::DaemonSet(template) => model.daemon_sets.push(template),
                Object::Storage(key, csi) if *key == csi_key => model.csi = Some(csi),
                Object::Devices(key, DeviceObject::Slice(slice)) => model.slices.push((key.name().1, slice)),
                _ => {}
            }
        }
        // A slice with only counters goes with the devices of its pool.
        let is_local = |slice: &ResourceSlice| {
            slice.devices.first().is_some_and(|it| it.reach == Reach::Node(model.node.name.clone()))
        };
        let pools = BTreeSet::from_iter(
            model.slices.iter().filter(|(_, it)| is_local(it)).map(|(_, it)| (&it.driver, &it.pool)),
        );
        model
            .slices
            .retain(|(_, it)| pools.contains(&(&it.driver, &it.pool)) && (it.devices.is_empty() || is_local(it)));
        let sets: BTreeSet<_> = model.daemon_sets.iter().map(|set| (set.namespace(), &*set.name)).collect();
        let has_set = |pod: &Pod| pod.shape.daemon_set().is_some_and(|name| sets.contains(&(pod.namespace(), name)));
        let pods = loaded.pods.iter().map(|input_pod| &input_pod.pod);
        let mut orphans = pods.filter(|pod| pod.shape.is_daemon() && !pod.terminating && !has_set(pod));
        match self {
            Self::Like(name) => model.node_local_pods.extend(orphans.filter(|pod| pod.node.as_ref() == Some(name))),
            Self::Sized(..) => notes.extend(orphans.find_map(|pod| pod.shape.daemon_set()).map(|set| {
                format!("the new nodes keep no room for DaemonSets that are not in the input, such as {set}")
            })),
        }
        Ok(model)
    }

    pub(super) fn growth<'w>(&self, loaded: &'w LoadedCluster, notes: &mut BTreeSet<String>) -> Result<Growth<'w>> {
        Ok(Growth { model: self.model(loaded, notes)?, added: 0, named: 0 })
    }
}

/// The nodes that have been added so far.
pub(super) struct Growth<'w> {
    model: NodeTemplate<'w>,
    added: usize,
    /// How many names have been given out.
    named: usize,
}

/// The pods that have been tried, and still wait.
fn refused(scenario_run: &ScenarioRun) -> Vec<&Pod> {
    let cache = scenario_run.sim.cache();
    scenario_run.sim.reasons.keys().filter_map(|uid| Some(&**cache.pod(cache.pod_id(uid)?))).collect()
}

/// Pods that berth has not tried, such as gated ones, count too, so that a note says why a node does not help them.
fn has_waiting_pods(scenario_run: &ScenarioRun) -> bool {
    let cache = scenario_run.sim.cache();
    cache.pod_ids().any(|id| cache.node_of(id).is_none())
}

/// How many members the largest gang is waiting with.
fn largest_waiting_gang(scenario_run: &ScenarioRun) -> usize {
    let mut sizes = HashMap::<&Key, usize>::default();
    refused(scenario_run).into_iter().filter_map(Pod::gang).for_each(|key| *sizes.entry(key).or_default() += 1);
    sizes.into_values().max().unwrap_or(0)
}

impl Growth<'_> {
    /// Adds nodes until no pod waits that they would help. The clock does not pass `until`.
    pub fn grow(&mut self, scenario_run: &mut ScenarioRun, until: Time, notes: &mut BTreeSet<String>) {
        let mut batch = 1;
        while self.added < MAX_ADDED && has_waiting_pods(scenario_run) {
            let (first_name, mut new) = (self.named, Vec::new());
            while new.len() < batch {
                self.named += 1;
                let name = Sym::from(format!("added-{}", self.named));
                new.extend(
                    scenario_run.sim.cache().nodes().id(&name).is_none().then(|| (self.model.copy(&name), name)),
                );
            }
            new.iter().flat_map(|(objects, _)| objects).for_each(|object| scenario_run.sim.apply(object.clone()));
            scenario_run.settle(until);
            let nodes = scenario_run.sim.cache().nodes();
            let (used, spare): (Vec<_>, Vec<_>) =
                new.into_iter().partition(|(_, name)| nodes.id(name).is_some_and(|id| nodes[id].workloads > 0));
            self.added += used.len();
            // A gang takes no new node until there are enough for all of it.
            let is_stuck = used.is_empty() && batch >= largest_waiting_gang(scenario_run);
            if is_stuck {
                notes.extend(unhelped_notes(&self.model.node, &spare[0].1, scenario_run));
            }
            spare.iter().flat_map(|(objects, _)| objects).for_each(|object| scenario_run.sim.delete(object.key()));
            if used.is_empty() {
                self.named = first_name;
                if is_stuck {
                    return;
                }
                batch += batch.div_ceil(4);
            } else {
                // Adding only half of the lower bound makes even a spreading profile fill each node.
                batch = (lower_bound(refused(scenario_run).into_iter(), &self.model.node) / 2).clamp(1, self.added);
            }
        }
    }

    /// Returns how many nodes were added.
    pub fn finish(self, scenario_run: &ScenarioRun, notes: &mut BTreeSet<String>) -> usize {
        if self.added >= MAX_ADDED {
            notes.insert(format!("no more nodes are added, since the limit is {MAX_ADDED}"));
        } else if self.added == 0 && scenario_run.pending().is_empty() {
            notes.insert("no node is added, since no pod is left pending".into());
        }
        self.added
    }
}
