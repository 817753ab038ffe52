//! Dynamic resource allocation: the devices, their classes, and the claims that hold them.

mod amounts;
mod claims;
mod inventory;
mod matching;
mod updates;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;

use self::matching::Matching;
pub(crate) use self::{
    amounts::DeviceRoom,
    claims::{ClaimState, Claims, UnseenWrite},
    inventory::{DeviceId, DevicePoolId, DeviceUse, Inventory},
    matching::DeviceMatch,
};
use super::PodId;
use crate::model::{ClaimSpec, DeviceClass, DeviceTaintRule, Key, Kind, Name, ResourceName, Shared, Sym};

/// What `Cache::settle_devices` has yet to follow, beside the slices.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Outdated {
    #[default]
    Nothing,
    WaitingPods,
    Everything,
}

#[derive(Default)]
pub(crate) struct Devices {
    pub inventory: Inventory,
    pub claims: Claims,
    classes: BTreeMap<Sym, Arc<DeviceClass>>,
    taint_rules: BTreeMap<Sym, Arc<DeviceTaintRule>>,
    templates: HashMap<Name, Shared<ClaimSpec>>,
    /// Each class, and its name as a resource.
    class_resources: Vec<(Sym, ResourceName)>,
    /// Each extended resource that a class backs, and that class.
    backed: Vec<(ResourceName, Sym)>,
    /// The pods that have claims and are not bound.
    unbound: BTreeSet<PodId>,
    outdated: Outdated,
    matching: RefCell<Matching>,
}

impl Devices {
    /// Whether the cluster shows no sign of dynamic resource allocation.
    pub fn is_empty(&self) -> bool {
        self.classes.is_empty() && self.templates.is_empty() && self.inventory.is_empty()
    }

    pub fn class(&self, name: &Sym) -> Option<&DeviceClass> {
        self.classes.get(name).map(|class| &**class)
    }

    pub fn template(&self, name: &Name) -> Option<&Shared<ClaimSpec>> {
        self.templates.get(name)
    }

    /// The class whose devices can meet a container's request for this resource.
    pub fn class_behind(&self, resource: &ResourceName) -> Option<&Sym> {
        let by_class_name = || self.class_resources.iter().find(|(_, own)| own == resource).map(|(class, _)| class);
        self.backed.iter().find(|(own, _)| own == resource).map(|(_, class)| class).or_else(by_class_name)
    }

    fn extended_resource_of(&self, class: &Sym) -> Option<&ResourceName> {
        self.backed.iter().find(|(_, own)| own == class).map(|(resource, _)| resource)
    }

    /// If two classes give one name, the newer backs it, and of equally old ones the first by name.
    fn index_classes(&mut self) {
        let mut classes = Vec::from_iter(&self.classes);
        self.class_resources =
            classes.iter().map(|(name, _)| ((*name).clone(), ResourceName::of_device_class(name))).collect();
        classes.sort_by_key(|(_, class)| std::cmp::Reverse(class.created));
        self.backed.clear();
        for (name, class) in classes {
            let is_new = |resource: &ResourceName| self.backed.iter().all(|(other, _)| other != resource);
            let resource = class.extended_resource.clone().filter(is_new);
            self.backed.extend(resource.map(|resource| (resource, name.clone())));
        }
    }

    pub(super) fn keys(&self, kind: Kind) -> Vec<Key> {
        let (scoped, namespaced) = (|name| Key::cluster_scoped(kind, name), |name| Key::namespaced(kind, name));
        match kind {
            Kind::DeviceClass => self.classes.keys().map(scoped).collect(),
            Kind::DeviceTaintRule => self.taint_rules.keys().map(scoped).collect(),
            Kind::ResourceSlice => self.inventory.slice_names().map(scoped).collect(),
            Kind::ResourceClaim => self.claims.names().map(namespaced).collect(),
            _ => self.templates.keys().map(namespaced).collect(),
        }
    }
}
