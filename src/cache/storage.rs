//! Claims, volumes and the other storage objects, and what berth has reserved of them for pods not yet bound.

use std::collections::{BTreeSet, hash_map::Entry};

use foldhash::{HashMap, HashSet};

use super::Change;
use crate::model::{
    Capacity, Claim, CsiDriver, CsiNode, Key, Kind, Mount, Name, Pod, Storage, StorageClass, Sym, Volume,
    VolumeReservation,
};

/// Sets by key. An empty one is dropped.
struct Index<K, V>(HashMap<K, BTreeSet<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Clone + Eq + std::hash::Hash, V: Ord> Index<K, V> {
    fn set(&mut self, key: &K, value: V, member: bool) {
        let values = self.0.entry(key.clone()).or_default();
        _ = if member { values.insert(value) } else { values.remove(&value) };
        if values.is_empty() {
            self.0.remove(key);
        }
    }

    fn get(&self, key: &K) -> impl Iterator<Item = &V> + use<'_, K, V> {
        self.0.get(key).into_iter().flatten()
    }
}

#[derive(Default)]
pub(crate) struct StorageObjects {
    objects: HashMap<Key, Storage>,
    /// By class: the size and name of each volume that no claim has.
    unclaimed: Index<Sym, (i64, Sym)>,
    /// By claim: the volumes that name it.
    by_claim: Index<Name, Sym>,
    /// By class.
    capacities: Index<Sym, Key>,
    /// By node.
    attachments: Index<Sym, Key>,
    /// How many placed pods use each claim.
    users: HashMap<Name, i32>,
    /// By claim, each with the number of pods that rely on it.
    reservations: HashMap<Name, (VolumeReservation, usize)>,
    reserved_volumes: HashSet<Sym>,
}

/// The object under a key, if it is this variant of `Storage`.
macro_rules! lookup {
    ($stores:expr, $key:expr, $variant:ident) => {
        match $stores.objects.get(&$key)? {
            Storage::$variant(object) => Some(object),
            _ => None,
        }
    };
}

impl StorageObjects {
    pub fn claim(&self, name: &Name) -> Option<&Claim> {
        lookup!(self, Key::namespaced(Kind::PersistentVolumeClaim, name), Claim)
    }

    pub fn claim_of(&self, pod: &Pod, name: &Sym) -> Option<&Claim> {
        self.claim(&(pod.namespace().clone(), name.clone()))
    }

    pub fn volume(&self, name: &Sym) -> Option<&Volume> {
        lookup!(self, Key::cluster_scoped(Kind::PersistentVolume, name), Volume)
    }

    pub fn class(&self, name: &Sym) -> Option<&StorageClass> {
        lookup!(self, Key::cluster_scoped(Kind::StorageClass, name), Class)
    }

    pub fn csi_node(&self, name: &Sym) -> Option<&CsiNode> {
        lookup!(self, Key::cluster_scoped(Kind::CsiNode, name), CsiNode)
    }

    pub fn driver(&self, name: &Sym) -> Option<&CsiDriver> {
        lookup!(self, Key::cluster_scoped(Kind::CsiDriver, name), Driver)
    }

    pub fn capacities(&self, class: &Sym) -> impl Iterator<Item = &Capacity> {
        self.capacities.get(class).filter_map(|key| lookup!(self, *key, Capacity))
    }

    /// The driver and the volume of each VolumeAttachment on a node.
    pub fn attachments(&self, node: &Sym) -> impl Iterator<Item = (&Sym, &Sym)> {
        self.attachments.get(node).filter_map(|key| match &self.objects[key] {
            Storage::Attachment { driver, volume, .. } => Some((driver, volume)),
            _ => None,
        })
    }

    pub fn users(&self, claim: &Name) -> i32 {
        self.users.get(claim).copied().unwrap_or(0)
    }

    /// The node that a claim is being provisioned for, or is about to be.
    pub fn selected_node<'a>(&'a self, claim: &'a Claim) -> Option<&'a Sym> {
        claim.selected_node.as_ref().or(match self.reservations.get(&claim.name) {
            Some((VolumeReservation::Node(node), _)) => Some(node),
            _ => None,
        })
    }

    /// The volumes that are meant for this claim alone, or are about to be.
    pub fn reserved_for<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a Volume> {
        let reserved_by_berth = match self.reservations.get(&claim.name) {
            Some((VolumeReservation::Volume(name), _)) => self.volume(name).filter(|volume| volume.claim.is_none()),
            _ => None,
        };
        let named = self.by_claim.get(&claim.name).filter_map(|name| self.volume(name));
        named.filter(|volume| volume.is_for(claim)).chain(reserved_by_berth)
    }

    /// The volumes of a class that any claim may have, smallest first.
    pub fn unclaimed(&self, class: &Sym) -> impl Iterator<Item = &Volume> {
        let free = self.unclaimed.get(class).filter(|(_, name)| !self.reserved_volumes.contains(name));
        free.filter_map(|(_, name)| self.volume(name))
    }

    pub fn is_reserved(&self, claim: &Name) -> bool {
        self.reservations.contains_key(claim)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.objects.keys()
    }

    /// Stores an object, or removes it, and adds what that changed to `changes`.
    pub(super) fn replace(&mut self, key: &Key, mut new: Option<Storage>, changes: &mut Vec<Change>) {
        if let (Some(Storage::CsiNode(old)), Some(Storage::CsiNode(new))) = (self.objects.get(key), &mut new) {
            new.limits.extend(old.limits.iter().filter(|(driver, _)| !new.drivers.contains(driver)).cloned());
        }
        if self.objects.get(key) == new.as_ref() {
            return;
        }
        if let Some(old) = self.objects.remove(key) {
            changes.push(self.index(key, &old, false));
        }
        if let Some(new) = new {
            changes.push(self.index(key, &new, true));
            self.objects.insert(key.clone(), new);
        }
    }

    fn index(&mut self, key: &Key, object: &Storage, member: bool) -> Change {
        match object {
            Storage::Claim(claim) => return Change::Claim(claim.name.clone()),
            Storage::Volume(volume) => match &volume.claim {
                Some((claim, _)) => {
                    self.by_claim.set(claim, volume.name.clone(), member);
                    return Change::Claim(claim.clone());
                }
                None => self.unclaimed.set(&volume.terms.class, (volume.terms.bytes, volume.name.clone()), member),
            },
            Storage::Capacity(capacity) => self.capacities.set(&capacity.class, key.clone(), member),
            Storage::Attachment { node, .. } => self.attachments.set(node, key.clone(), member),
            Storage::Class(_) | Storage::CsiNode(_) | Storage::Driver(_) => {}
        }
        Change::Storage
    }

    pub(super) fn charge(&mut self, pod: &Pod, sign: i32) {
        for mount in pod.mounts.iter() {
            if let Mount::Claim(name) = mount {
                let name = (pod.namespace().clone(), name.clone());
                let users = self.users.entry(name.clone()).or_default();
                *users += sign;
                if *users == 0 {
                    self.users.remove(&name);
                }
            }
        }
    }

    /// Pods that share a claim see the first one's reservation, and so make the same.
    pub(super) fn reserve(&mut self, claim: &Name, reservation: &VolumeReservation) {
        let (reservation, pods) = self.reservations.entry(claim.clone()).or_insert_with(|| (reservation.clone(), 0));
        *pods += 1;
        if let VolumeReservation::Volume(name) = reservation {
            self.reserved_volumes.insert(name.clone());
        }
    }

    /// Returns what that changed, if this was the last pod to rely on the reservation.
    pub(super) fn release(&mut self, claim: &Name) -> Option<Change> {
        let Entry::Occupied(mut entry) = self.reservations.entry(claim.clone()) else { return None };
        entry.get_mut().1 -= 1;
        if entry.get().1 > 0 {
            return None;
        }
        let VolumeReservation::Volume(name) = entry.remove().0 else { return Some(Change::Claim(claim.clone())) };
        self.reserved_volumes.remove(&name);
        self.volume(&name).is_none_or(|volume| volume.claim.is_none()).then_some(Change::Storage)
    }
}
