//! The queues as a tree, what is wrong with any of them, and which one a pod joins.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::model::{Pod, PoolQuota, QueueSpec, ResourceName, Sym};

pub(crate) type QueueId = usize;

/// Above every queue. It has no name and no limit.
pub(super) const ROOT: QueueId = 0;

const DEFAULT_QUEUE: &str = "default";
const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Default)]
pub(super) struct QueueNode {
    pub spec: QueueSpec,
    pub parent: QueueId,
    pub children: Vec<QueueId>,
    /// A queue with a fault has no guarantee.
    pub fault: Option<Fault>,
    /// Why it starts no pod. What its pods already use is still counted.
    pub closed: Option<String>,
    /// It only holds the pods of the namespaces that its parent lists.
    pub is_implicit_leaf: bool,
    /// It or an ancestor has a limit of some kind.
    pub is_limited: bool,
    /// Its share of its parent, if that is a seller.
    pub bought: Option<f64>,
}

#[derive(Default)]
pub(super) struct Tree {
    pub nodes: Vec<QueueNode>,
    pub sellers: Vec<QueueId>,
    pub protects_any_pod: bool,
    /// Where a pod that names each queue goes.
    by_name: HashMap<Sym, QueueId>,
    by_namespace: HashMap<Sym, QueueId>,
    default: QueueId,
}

impl std::ops::Index<QueueId> for Tree {
    type Output = QueueNode;

    fn index(&self, id: QueueId) -> &QueueNode {
        &self.nodes[id]
    }
}

/// What keeps a queue from its place under the root.
fn structural_fault(spec: &QueueSpec, specs: &BTreeMap<Sym, QueueSpec>) -> Option<Fault> {
    let fault = |reason, message| Some(Fault { reason, message });
    if let Some(defect) = &spec.defect {
        return fault("InvalidSpec", defect.clone());
    }
    let mut current = spec;
    for _ in 0..MAX_DEPTH {
        let name = current.parent.as_ref()?;
        match specs.get(name) {
            None => return fault("MissingParent", format!("the queue {name:?} above it does not exist")),
            Some(parent) if parent.name == spec.name => return fault("Cycle", "it is its own ancestor".into()),
            Some(QueueSpec { defect: Some(_), .. }) => {
                return fault("InvalidParent", format!("the queue {name:?} above it is invalid"));
            }
            Some(parent) => current = parent,
        }
    }
    fault("InvalidParent", format!("the queues above it form a cycle, or are more than {} deep", MAX_DEPTH - 1))
}

/// A queue that is not reclaimable has its guarantee as a limit too.
fn within_guarantee(spec: &QueueSpec) -> QueueSpec {
    let mut spec = spec.clone();
    for PoolQuota { guaranteed, max, .. } in spec.pools.iter_mut().filter(|_| spec.is_unreclaimable) {
        max.extend(guaranteed.iter().cloned());
        max.sort_unstable();
        max.dedup_by(|(later, _), (earlier, _)| later == earlier);
    }
    spec
}

impl QueueNode {
    /// Its own `max`, whatever those of its ancestors are.
    pub fn own_max(&self, pool: &Sym, name: &ResourceName) -> Option<i64> {
        let quota = self.spec.pools.iter().find(|quota| quota.pool == *pool)?;
        quota.max.iter().find(|(own, _)| own == name).map(|(_, max)| *max)
    }
}

impl Tree {
    pub fn new(specs: &BTreeMap<Sym, QueueSpec>) -> Self {
        let implicit = QueueSpec { name: DEFAULT_QUEUE.into(), weight: 1, ..QueueSpec::default() };
        let all = specs.values().chain((!specs.contains_key(&implicit.name)).then_some(&implicit));
        let node = |spec: &QueueSpec| {
            let fault = structural_fault(spec, specs);
            let closed = fault.as_ref().map(|fault| format!("the queue {:?} is invalid: {}", spec.name, fault.message));
            QueueNode { spec: within_guarantee(spec), fault, closed, ..QueueNode::default() }
        };
        let mut tree =
            Self { nodes: [QueueNode::default()].into_iter().chain(all.map(node)).collect(), ..Self::default() };
        tree.by_name = (tree.nodes.iter().enumerate().skip(1)).map(|(id, node)| (node.spec.name.clone(), id)).collect();
        let queues = 1..tree.nodes.len();
        for id in queues.clone() {
            let parent = tree[id].spec.parent.as_ref().filter(|_| tree[id].fault.is_none());
            let parent = parent.map_or(ROOT, |name| tree.by_name[name]);
            tree.nodes[id].parent = parent;
            tree.nodes[parent].children.push(id);
        }
        for id in queues.clone() {
            tree.nodes[id].fault = tree[id].fault.clone().or_else(|| tree.guarantee_above_limit(id));
        }
        tree.sellers = queues.clone().filter(|id| tree[*id].spec.market.is_some()).collect();
        queues.for_each(|id| tree.add_implicit_leaf(id));

        let mut leaves: Vec<_> = tree.by_name.values().copied().collect();
        leaves.sort_by_key(|id| (tree[*id].closed.is_some(), &tree[*id].spec.name));
        for id in leaves {
            for namespace in &tree.nodes[id].spec.namespaces {
                tree.by_namespace.entry(namespace.clone()).or_insert(id);
            }
            let limits = |spec: &QueueSpec| {
                spec.is_unreclaimable
                    || spec.max_driver_percent.or(spec.max_user_percent).is_some()
                    || spec.pools.iter().any(|pool| !pool.max.is_empty())
            };
            let is_limited = tree.chain(id).any(|id| limits(&tree[id].spec));
            tree.nodes[id].is_limited = is_limited;
        }
        tree.protects_any_pod = specs.values().any(|spec| spec.is_unreclaimable || spec.min_runtime.is_some());
        tree.default = tree.by_name[&implicit.name];
        tree
    }

    /// Gives an inner queue a leaf for the pods that come to it, so that only leaves have pods.
    fn add_implicit_leaf(&mut self, id: QueueId) {
        let QueueSpec { name, namespaces, .. } = self[id].spec.clone();
        if self[id].children.is_empty() {
            return;
        }
        let closed = Some(format!("the queue {name:?} has children, and only a leaf queue takes pods"));
        let leaf = self.nodes.len();
        self.by_name.insert(name.clone(), leaf);
        let spec = QueueSpec { name, namespaces, weight: 1, ..QueueSpec::default() };
        self.nodes.push(QueueNode { spec, parent: id, closed, is_implicit_leaf: true, ..QueueNode::default() });
        self.nodes[id].children.push(leaf);
    }

    fn guarantee_above_limit(&self, id: QueueId) -> Option<Fault> {
        let mut guarantees =
            self[id].spec.pools.iter().flat_map(|quota| quota.guaranteed.iter().map(|each| (&quota.pool, each)));
        guarantees.find_map(|(pool, (name, amount))| {
            let (max, of) = self.max(id, pool, name).filter(|(max, _)| max < amount)?;
            let (amount, of, max) = (name.show(*amount), &self[of].spec.name, name.show(max));
            let own = format!("its guarantee of {amount} {name} in the pool {pool:?}");
            Some(Fault {
                reason: "GuaranteeAboveLimit",
                message: format!("{own} is more than the limit of {of:?}, {max}"),
            })
        })
    }

    /// The queues that can have pods.
    pub fn leaves(&self) -> impl Iterator<Item = QueueId> {
        (1..self.nodes.len()).filter(|id| self[*id].children.is_empty())
    }

    /// A queue and its ancestors, but for the root.
    pub fn chain(&self, id: QueueId) -> impl Iterator<Item = QueueId> + Clone {
        std::iter::successors(Some(id), |id| Some(self[*id].parent)).take_while(|id| *id != ROOT)
    }

    /// The ancestors of two queues that are siblings, or the same.
    pub fn diverging_ancestors(&self, own: QueueId, other: QueueId) -> Option<(QueueId, QueueId)> {
        self.chain(own)
            .find_map(|own| Some((own, self.chain(other).find(|other| self[*other].parent == self[own].parent)?)))
    }

    /// The queue of an object, and never the implicit leaf below it.
    pub fn named(&self, name: &Sym) -> Option<QueueId> {
        self.by_name.get(name).map(|id| if self[*id].is_implicit_leaf { self[*id].parent } else { *id })
    }

    /// Never 0, so that it can be divided by.
    pub fn weight(&self, id: QueueId) -> f64 {
        self[id].bought.unwrap_or(self[id].spec.weight.max(1).into()).max(1e-18)
    }

    /// Whether it is a buyer that has no share.
    pub fn is_outbid(&self, id: QueueId) -> bool {
        self[id].bought == Some(0.0)
    }

    /// The tightest `max` on a queue or above it, and whose it is.
    pub fn max(&self, id: QueueId, pool: &Sym, name: &ResourceName) -> Option<(i64, QueueId)> {
        self.chain(id).filter_map(|id| Some((self[id].own_max(pool, name)?, id))).min()
    }

    /// The leaf that a pod counts in, and whether that is one that it asked for.
    pub fn join(&self, pod: &Pod) -> (QueueId, bool) {
        let own = self.by_namespace.get(pod.namespace()).copied().unwrap_or(self.default);
        let membership = &pod.shape.membership;
        let is_meant_for_berth = |name: &&Sym| !membership.is_queue_inherited || self.by_name.contains_key(*name);
        let Some(name) = membership.queue.as_ref().filter(is_meant_for_berth) else { return (own, true) };
        let named =
            self.by_name.get(name).filter(|id| **id == own || self[**id].spec.namespaces.contains(pod.namespace()));
        named.map_or((own, false), |id| (*id, true))
    }

    /// Why a pod may not start at all.
    pub fn refusal(&self, pod: &Pod) -> Option<String> {
        match (self.join(pod), &pod.shape.membership.queue) {
            ((_, false), Some(name)) if self.by_name.contains_key(name) => {
                Some(format!("the queue {name:?} does not list the namespace {:?}", pod.namespace()))
            }
            ((_, false), Some(name)) => Some(format!("the queue {name:?} does not exist")),
            ((id, _), _) => self[id].closed.clone(),
        }
    }
}
