//! What a node has free, before or after a pod is put there.

use smallvec::SmallVec;

use crate::{
    cache::NodeState,
    model::{ResourceName, Resources},
};

#[derive(Clone, Copy)]
pub(super) struct FreeRoom<'a> {
    node: &'a NodeState,
    taken: Option<&'a Resources>,
}

/// The free part of a node's devices of one kind, in the units of their resource.
pub(super) struct FreeDevices {
    /// What the unused ones add up to.
    pub whole: i64,
    /// What is left of each that is shared.
    parts: SmallVec<[i64; 8]>,
}

impl FreeDevices {
    pub fn total(&self) -> i64 {
        self.whole + self.parts.iter().sum::<i64>()
    }

    /// How many requests for this amount fit, and how much of the room such requests can use at all.
    pub fn fit(&self, amount: i64, unit: i64) -> (i64, i64) {
        let in_whole = if amount < unit { self.whole / unit * (unit / amount) } else { self.whole / amount };
        let large_enough = self.parts.iter().filter(|part| **part >= amount);
        large_enough.fold((in_whole, self.whole), |(copies, usable), part| (copies + part / amount, usable + part))
    }
}

impl<'a> FreeRoom<'a> {
    pub fn of(node: &'a NodeState) -> Self {
        Self { node, taken: None }
    }

    pub fn after(self, requests: &'a Resources) -> Self {
        Self { taken: Some(requests), ..self }
    }

    fn taken(self, name: &ResourceName) -> i64 {
        self.taken.map_or(0, |requests| if *name == ResourceName::Pods { 1 } else { requests.get(name) })
    }

    fn by_sums(self, name: &ResourceName) -> i64 {
        (self.node.room.level(name).free() - self.taken(name)).max(0)
    }

    pub fn amount(self, name: &ResourceName) -> i64 {
        if self.node.device_room.is_empty() { self.by_sums(name) } else { self.devices(name).total() }
    }

    /// A share is taken from the fullest device that has room for it, as DynamicResources would take it.
    pub fn devices(self, name: &ResourceName) -> FreeDevices {
        let Some((_, each)) = self.node.device_room.iter().find(|(class, _)| class == name) else {
            return FreeDevices { whole: self.by_sums(name), parts: SmallVec::new() };
        };
        let (taken, mut parts) = (self.taken(name), SmallVec::from_iter(each.iter().map(|part| i64::from(*part))));
        if let Some(part) = parts.iter_mut().filter(|part| **part >= taken % 1000).min() {
            *part -= taken % 1000;
        }
        let unused = parts.iter().filter(|part| **part == 1000).count() as i64;
        parts.retain(|part| (1..1000).contains(part));
        FreeDevices { whole: 1000 * (unused - taken / 1000).max(0), parts }
    }
}
