//! The devices that drivers publish, by pool and by node, and how much of each is allocated.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Index,
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use slab::Slab;
use smallvec::SmallVec;

use crate::model::{
    CounterName, Device, DeviceKey, DeviceResult, Node, Reach, ResourceName, ResourceSlice, Share, Sym,
};

/// A device's slot. It is reused once the device is neither published nor allocated.
pub(crate) type DeviceId = usize;
pub(crate) type DevicePoolId = usize;

/// A driver, and the name of one of its pools.
type PoolKey = (Sym, Sym);

/// What claims hold of one device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DeviceUse {
    whole: i32,
    shares: i32,
    /// In nanos, by the keys of the capacities.
    consumed: SmallVec<[(Sym, i128); 1]>,
}

impl DeviceUse {
    /// Adds a share or, for `None`, the whole device for a `sign` of 1, and takes it away for -1.
    pub fn charge(&mut self, share: Option<&Share>, sign: i32) {
        let Some(share) = share else { return self.whole += sign };
        self.shares += sign;
        for (key, amount) in share {
            let amount = i128::from(sign) * amount.nanos() as i128;
            match self.consumed.iter_mut().find(|(own, _)| own == key) {
                Some((_, sum)) => *sum += amount,
                None => self.consumed.push((key.clone(), amount)),
            }
        }
        self.consumed.retain(|(_, sum)| *sum != 0);
    }

    pub fn is_used(&self) -> bool {
        self.whole + self.shares > 0
    }

    fn consumed(&self, key: &Sym) -> u128 {
        self.consumed.iter().find(|(own, _)| own == key).map_or(0, |(_, sum)| (*sum).max(0) as u128)
    }

    /// Whether the device has room for a share, which has all its capacities in order, or for `None` is wholly free.
    pub fn has_room(&self, device: &Device, share: Option<&Share>) -> bool {
        let Some(share) = share else { return !self.is_used() };
        let mut charges = device.capacities.iter().zip(share);
        self.whole == 0 && charges.all(|(it, (key, amount))| self.consumed(key) + amount.nanos() <= it.value.nanos())
    }

    pub fn free_thousandths(&self, device: &Device) -> i64 {
        match self {
            _ if !self.is_used() => 1000,
            Self { whole: 0, .. } if device.is_shareable => 1000 - device.thousandths(|key| self.consumed(key)),
            _ => 0,
        }
    }

    fn is_overcommitted(&self, device: &Device) -> bool {
        self.whole + self.shares.min(1) > 1
            || device.capacities.iter().any(|it| self.consumed(&it.key) > it.value.nanos())
    }
}

pub(crate) struct PublishedDevice {
    pub device: Arc<Device>,
    pub pool: DevicePoolId,
    /// The positions of its counters among those of its pool, each with the nanos that it draws.
    pub draws: Vec<(usize, i128)>,
    /// The classes that it is in, as resources.
    pub(super) classes: Vec<ResourceName>,
    pub(super) is_tainted: bool,
}

pub(crate) struct DeviceSlot {
    key: DeviceKey,
    published: Option<PublishedDevice>,
    pub used: DeviceUse,
}

#[derive(Default)]
pub(crate) struct DevicePool {
    /// Why nothing is allocated from it, as words to follow "the pool".
    pub fault: Option<String>,
    /// What is left of each counter, in nanos.
    pub counters_left: Vec<i128>,
    pub counter_totals: Vec<i128>,
    devices: Vec<DeviceId>,
    /// The nodes of all its devices.
    reaches: Vec<Reach>,
}

/// A change to the slices takes effect in `publish`, so that a list of many costs each pool one update.
#[derive(Default)]
pub(crate) struct Inventory {
    pool_of_slice: HashMap<Sym, PoolKey>,
    slices: HashMap<PoolKey, BTreeMap<Sym, Arc<ResourceSlice>>>,
    changed: BTreeSet<PoolKey>,
    pool_ids: HashMap<PoolKey, DevicePoolId>,
    pools: Slab<DevicePool>,
    slots: Slab<DeviceSlot>,
    by_key: HashMap<DeviceKey, DeviceId>,
    /// By node, and in each list by driver and pool, and then as published.
    local: HashMap<Sym, Vec<DeviceId>>,
    /// The devices that name no one node.
    attachable: Vec<(Reach, Vec<DeviceId>)>,
    shareable: usize,
}

impl Index<DeviceId> for Inventory {
    type Output = PublishedDevice;

    fn index(&self, id: DeviceId) -> &PublishedDevice {
        self.slots[id].published.as_ref().expect("only published devices are listed")
    }
}

impl Inventory {
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    pub fn has_shareable(&self) -> bool {
        self.shareable > 0
    }

    pub fn slice_names(&self) -> impl Iterator<Item = &Sym> {
        self.pool_of_slice.keys()
    }

    /// A bound on every id.
    pub fn capacity(&self) -> usize {
        self.slots.capacity()
    }

    pub fn ids(&self) -> impl Iterator<Item = DeviceId> {
        self.slots.iter().filter(|(_, slot)| slot.published.is_some()).map(|(id, _)| id)
    }

    /// The id of a device that is published.
    pub fn find(&self, key: &DeviceKey) -> Option<DeviceId> {
        self.by_key.get(key).copied().filter(|id| self.slots[*id].published.is_some())
    }

    pub fn used(&self, id: DeviceId) -> &DeviceUse {
        &self.slots[id].used
    }

    pub fn pool(&self, id: DevicePoolId) -> &DevicePool {
        &self.pools[id]
    }

    /// The devices that only this node can use.
    pub fn local_to(&self, node: &Sym) -> &[DeviceId] {
        self.local.get(node).map_or(&[], Vec::as_slice)
    }

    /// All the devices that a node can use, its own first.
    pub fn reaching(&self, node: &Node) -> impl Iterator<Item = DeviceId> {
        let attachable = self.attachable.iter().filter(|(reach, _)| reach.includes(node)).flat_map(|(_, ids)| ids);
        self.local_to(&node.name)
            .iter()
            .chain(attachable)
            .copied()
            .filter(|id| node.can_skip(&self[*id].device.skipped_operations))
    }

    /// The part of a device that can still be allocated, in thousandths.
    pub fn free_thousandths(&self, id: DeviceId) -> i64 {
        let PublishedDevice { device, pool, is_tainted, .. } = &self[id];
        let is_offered = self.pools[*pool].fault.is_none() && !is_tainted && device.unsupported.is_none();
        if is_offered && self.has_counters_for(id) { self.used(id).free_thousandths(device) } else { 0 }
    }

    /// A device that is in use has drawn its counters already.
    pub fn has_counters_for(&self, id: DeviceId) -> bool {
        let PublishedDevice { pool, draws, .. } = &self[id];
        self.used(id).is_used()
            || draws.iter().all(|(index, amount)| *amount <= self.pools[*pool].counters_left[*index])
    }

    /// Whether claims hold more of a device, or of its counters, than there is.
    pub fn is_overcommitted(&self, id: DeviceId) -> bool {
        let PublishedDevice { device, pool, draws, .. } = &self[id];
        self.used(id).is_overcommitted(device)
            || draws.iter().any(|(index, _)| self.pools[*pool].counters_left[*index] < 0)
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(super) fn replace_slice(&mut self, name: &Sym, new: Option<Arc<ResourceSlice>>) {
        let old_pool = self.pool_of_slice.remove(name);
        let old = old_pool.as_ref().and_then(|pool| self.slices.get_mut(pool)?.remove(name));
        let has_changed = old != new;
        self.changed.extend(old_pool.filter(|_| has_changed));
        if let Some(slice) = new {
            let pool = (slice.driver.clone(), slice.pool.clone());
            self.changed.extend(has_changed.then(|| pool.clone()));
            self.pool_of_slice.insert(name.clone(), pool.clone());
            self.slices.entry(pool).or_default().insert(name.clone(), slice);
        }
    }

    /// Applies the changes to the slices. Returns the devices that are new, and the nodes that are affected.
    pub(super) fn publish(&mut self) -> (Vec<DeviceId>, Vec<Reach>) {
        let (mut new, mut affected) = (Vec::new(), Vec::new());
        for key in std::mem::take(&mut self.changed) {
            if let Some(old) = self.pool_ids.remove(&key).map(|id| self.pools.remove(id)) {
                old.devices.into_iter().for_each(|id| self.withdraw(id));
                affected.extend(old.reaches);
            }
            let all = self.slices.get(&key).into_iter().flat_map(BTreeMap::values);
            let Some(generation) = all.clone().map(|slice| slice.generation).max() else {
                self.slices.remove(&key);
                continue;
            };
            let current = Vec::from_iter(all.filter(|slice| slice.generation == generation).cloned());
            let id = self.add_pool(&current);
            self.pool_ids.insert(key, id);
            new.extend(&self.pools[id].devices);
            affected.extend(self.pools[id].reaches.iter().cloned());
        }
        self.local.retain(|_, ids| !ids.is_empty());
        self.attachable.retain(|(_, ids)| !ids.is_empty());
        (new, affected)
    }

    fn add_pool(&mut self, slices: &[Arc<ResourceSlice>]) -> DevicePoolId {
        let (id, mut pool) = (self.pools.vacant_key(), DevicePool::default());
        let (mut counters, mut sets) = (HashMap::<CounterName, usize>::default(), HashSet::default());
        for (set, values) in slices.iter().flat_map(|slice| &slice.counter_sets) {
            if !sets.insert(set) {
                pool.fault = Some(format!("has two counter sets named {set:?}"));
            }
            for (name, value) in values {
                counters.insert((set.clone(), name.clone()), pool.counter_totals.len());
                pool.counter_totals.push(value.nanos() as i128);
            }
        }
        pool.counters_left.clone_from(&pool.counter_totals);
        for device in slices.iter().flat_map(|slice| &slice.devices) {
            let (slot, mut draws) = (self.slot(&device.key), Vec::new());
            if self.slots[slot].published.is_some() {
                pool.fault = Some(format!("has two devices named {:?}", device.key.name));
                continue;
            }
            for (name, amount) in &device.counters {
                match counters.get(name) {
                    Some(index) => draws.push((*index, amount.nanos() as i128)),
                    None => pool.fault = Some(format!("lacks the counter {:?} in a set {:?}", name.1, name.0)),
                }
            }
            for (index, amount) in draws.iter().filter(|_| self.slots[slot].used.is_used()) {
                pool.counters_left[*index] -= amount;
            }
            if !pool.reaches.contains(&device.reach) {
                pool.reaches.push(device.reach.clone());
            }
            pool.devices.push(slot);
            self.offer(
                slot,
                PublishedDevice { device: device.clone(), pool: id, draws, classes: Vec::new(), is_tainted: false },
            );
        }
        if slices.len() != slices[0].slice_count {
            pool.fault = Some(format!("has {} of its {} ResourceSlices", slices.len(), slices[0].slice_count));
        }
        self.pools.insert(pool)
    }

    fn slot(&mut self, key: &DeviceKey) -> DeviceId {
        let new = || self.slots.insert(DeviceSlot { key: key.clone(), published: None, used: DeviceUse::default() });
        *self.by_key.entry(key.clone()).or_insert_with(new)
    }

    fn free_slot_if_unused(&mut self, id: DeviceId) {
        if self.slots[id].published.is_none() && !self.slots[id].used.is_used() {
            self.by_key.remove(&self.slots.remove(id).key);
        }
    }

    fn list_for<'a>(
        reach: &Reach,
        local: &'a mut HashMap<Sym, Vec<DeviceId>>,
        attachable: &'a mut Vec<(Reach, Vec<DeviceId>)>,
    ) -> &'a mut Vec<DeviceId> {
        if let Reach::Node(name) = reach {
            return local.entry(name.clone()).or_default();
        }
        let position = attachable.iter().position(|(own, _)| own == reach).unwrap_or_else(|| {
            attachable.push((reach.clone(), Vec::new()));
            attachable.len() - 1
        });
        &mut attachable[position].1
    }

    fn offer(&mut self, id: DeviceId, published: PublishedDevice) {
        let list = Self::list_for(&published.device.reach, &mut self.local, &mut self.attachable);
        let pool_of = |id: DeviceId| (&self.slots[id].key.driver, &self.slots[id].key.pool);
        list.insert(list.partition_point(|other| pool_of(*other) <= pool_of(id)), id);
        self.shareable += usize::from(published.device.is_shareable);
        self.slots[id].published = Some(published);
    }

    fn withdraw(&mut self, id: DeviceId) {
        if let Some(PublishedDevice { device, .. }) = self.slots[id].published.take() {
            Self::list_for(&device.reach, &mut self.local, &mut self.attachable).retain(|other| *other != id);
            self.shareable -= usize::from(device.is_shareable);
        }
        self.free_slot_if_unused(id);
    }

    pub(super) fn classify(&mut self, id: DeviceId, classes: Vec<ResourceName>, is_tainted: bool) {
        if let Some(published) = &mut self.slots[id].published {
            (published.classes, published.is_tainted) = (classes, is_tainted);
        }
    }

    /// Counts a result for a `sign` of 1, and takes it away for -1. Adds the nodes that this affects to `affected`.
    pub(super) fn charge(&mut self, result: &DeviceResult, sign: i32, affected: &mut Vec<Reach>) {
        let id = self.slot(&result.device);
        let DeviceSlot { published, used, .. } = &mut self.slots[id];
        let was_used = used.is_used();
        used.charge(result.share.as_ref(), sign);
        if let Some(PublishedDevice { device, pool, draws, .. }) = published {
            let pool = &mut self.pools[*pool];
            for (index, amount) in draws.iter().filter(|_| was_used != used.is_used()) {
                pool.counters_left[*index] -= i128::from(sign) * amount;
            }
            for reach in if draws.is_empty() { std::slice::from_ref(&device.reach) } else { &pool.reaches } {
                affected.extend((!affected.contains(reach)).then(|| reach.clone()));
            }
        }
        self.free_slot_if_unused(id);
    }
}
