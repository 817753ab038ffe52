//! Says what is wrong with each of a node's devices for a request.

use std::collections::BTreeMap;

use crate::{
    cache::{Cache, DeviceMatch, NodeId},
    model::{DeviceRequest, counted},
};

/// A node's devices of one request's class.
pub(super) struct DeviceTally<'a> {
    request: &'a DeviceRequest,
    free: usize,
    in_use: usize,
    /// The rest, by words to follow their number.
    unfit: BTreeMap<String, usize>,
}

impl<'a> DeviceTally<'a> {
    pub fn new(request: &'a DeviceRequest, node: NodeId, cache: &Cache) -> Self {
        let (devices, mut tally) = (cache.devices(), Self { request, free: 0, in_use: 0, unfit: BTreeMap::new() });
        let inventory = &devices.inventory;
        devices.each_match(&request.filter, inventory.reaching(&cache.nodes()[node].node), |id, found| {
            let device = &inventory[id].device;
            let why = match (found, &inventory.pool(inventory[id].pool).fault) {
                (DeviceMatch::OtherClass, _) => return,
                (_, Some(fault)) => format!("in a pool that {fault}"),
                (DeviceMatch::SelectorError, _) => "on which a selector fails".into(),
                (DeviceMatch::NotSelected, _) => "not matching the selectors".into(),
                (DeviceMatch::LacksCapacity, _) => "too small for the capacity asked".into(),
                (DeviceMatch::Unsupported, _) => {
                    format!("with {}, which berth lacks", device.unsupported.unwrap_or_default())
                }
                (DeviceMatch::Tainted, _) => "with an untolerated taint".into(),
                (DeviceMatch::Matches, _) => {
                    let share = device.is_shareable.then(|| device.share_for(&request.filter.capacities)).flatten();
                    let has_room = request.is_admin || inventory.used(id).has_room(device, share.as_ref());
                    return *(if has_room && inventory.has_counters_for(id) {
                        &mut tally.free
                    } else {
                        &mut tally.in_use
                    }) += 1;
                }
            };
            *tally.unfit.entry(why).or_default() += 1;
        });
        tally
    }

    fn needed(&self) -> usize {
        self.request.count.unwrap_or((self.free + self.in_use).max(1))
    }

    /// Whether there would be enough, were they all free.
    pub fn has_enough_in_all(&self) -> bool {
        self.free + self.in_use >= self.needed()
    }

    /// The nearer miss sorts first.
    pub fn distance(&self) -> impl Ord + use<> {
        (!self.has_enough_in_all(), self.needed().saturating_sub(self.free), self.unfit.is_empty() && self.in_use == 0)
    }

    /// Words to follow the node's name, as in `has 8 devices of class "gpu" for a request of 4: 2 free, 6 in use`.
    pub fn describe(&self) -> String {
        let counts = [("free", self.free), ("in use", self.in_use)].into_iter().filter(|(_, count)| *count > 0);
        let counts = Vec::from_iter(counts.chain(self.unfit.iter().map(|(why, count)| (&**why, *count))));
        let (class, total) = (&self.request.filter.class, counts.iter().map(|(_, count)| count).sum());
        if total == 0 {
            return format!("has no device of class {class:?}");
        }
        let asked = self.request.count.map_or("all".into(), |count| count.to_string());
        let parts = Vec::from_iter(counts.iter().map(|(why, count)| format!("{count} {why}"))).join(", ");
        let is_enough = self.request.count.is_some_and(|count| self.free >= count);
        let rest =
            if is_enough { "; but no choice of them meets the constraints beside the other requests" } else { "" };
        format!("has {} of class {class:?} for a request of {asked}: {parts}{rest}", counted(total, "device"))
    }
}
