//! What a plugin can see.

use crate::{
    cache::{Cache, NodeId},
    model::{self, Allocation, Labels, ResourceName},
};

fn label<'a>(labels: &'a Labels, key: &str) -> Option<&'a str> {
    labels.iter().find(|(own, _)| **own == *key).map(|(_, value)| &**value)
}

/// A pod.
#[derive(Clone, Copy)]
pub struct Pod<'a>(pub(super) &'a model::Pod);

impl<'a> Pod<'a> {
    /// `metadata.name`
    pub fn name(&self) -> &'a str {
        &self.0.name
    }

    /// `metadata.namespace`
    pub fn namespace(&self) -> &'a str {
        self.0.namespace()
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&'a str> {
        label(&self.0.labels, key)
    }

    /// `spec.priority`
    pub fn priority(&self) -> i32 {
        self.0.priority()
    }

    /// What it takes of a resource in all: `cpu` in millicores, anything else in bytes or units.
    pub fn request(&self, resource: &str) -> i64 {
        ResourceName::parse(resource).map_or(0, |name| self.0.shape.demand.takes(&name))
    }
}

/// A node and the pods on it, as they are or as they would be.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) cache: &'a Cache,
    pub(super) id: NodeId,
    /// The pods that are supposed to have come, with 1, or left, with -1.
    pub(super) shifts: &'a [(model::Pod, i32)],
}

impl<'a> Node<'a> {
    pub(super) fn new(cache: &'a Cache, id: NodeId) -> Self {
        Self { cache, id, shifts: &[] }
    }

    /// `metadata.name`
    pub fn name(&self) -> &'a str {
        self.cache.nodes().name(self.id)
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&'a str> {
        label(&self.cache.nodes()[self.id].node.labels, key)
    }

    /// How much of a resource it has, in the units of [`Pod::request`].
    pub fn allocatable(&self, resource: &str) -> i64 {
        ResourceName::parse(resource).map_or(0, |name| self.cache.nodes()[self.id].room.level(&name).allocatable)
    }

    /// How much of a resource its pods take.
    pub fn requested(&self, resource: &str) -> i64 {
        let Some(name) = ResourceName::parse(resource) else { return 0 };
        let shifted =
            self.shifts.iter().map(|(pod, sign)| i128::from(pod.shape.demand.takes(&name)) * i128::from(*sign));
        (self.cache.nodes()[self.id].room.level(&name).requested + shifted.sum::<i128>()).min(i64::MAX.into()) as i64
    }

    /// Its pods, of any scheduler, and those that berth has chosen it for but not yet bound.
    pub fn pods(&self) -> impl Iterator<Item = Pod<'a>> + use<'a> {
        let shifts = self.shifts;
        let staying =
            self.cache.pods_on(self.id).filter(move |pod| !shifts.iter().any(|(other, _)| other.uid == pod.uid));
        staying.chain(shifts.iter().filter(|(_, sign)| *sign > 0).map(|(pod, _)| pod)).map(Pod)
    }

    /// What a plugin has [reserved](super::Plugin::reserve) here for pods that berth has not yet seen bound. For a bound
    /// pod, the record is what `pre_bind` wrote.
    pub fn allocations(&self, plugin: &'a str) -> impl Iterator<Item = (Pod<'a>, &'a str)> + use<'a> {
        let cache = self.cache;
        self.pods().flat_map(move |pod| {
            let all = cache.pod_id(&pod.0.uid).into_iter().flat_map(move |id| cache.allocations(id));
            all.filter_map(move |allocation| match allocation {
                Allocation::Named { plugin: own, name } if *own == plugin => Some((pod, &**name)),
                _ => None,
            })
        })
    }
}

/// The whole cluster.
#[derive(Clone, Copy)]
pub struct Cluster<'a>(pub(super) &'a Cache);

impl<'a> Cluster<'a> {
    /// In no particular order.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'a>> + use<'a> {
        let cache = self.0;
        cache.nodes().existing().iter().map(move |id| Node::new(cache, id))
    }
}
