//! Devices as amounts of a resource, which is how queues, the market, scores and reports count them.
//!
//! A class is the resource `deviceclass.resource.kubernetes.io/CLASS`, in thousandths of a device. A node has the devices
//! that are local to it, and a pod asks for those of its claims. If the class backs an extended resource, whole devices
//! count under that name too, and that resource's amounts count for the class.

use std::{collections::BTreeMap, sync::Arc};

use smallvec::SmallVec;

use super::{Devices, matching::MatchSummary};
use crate::{
    cache::{Cache, PodId},
    model::{
        ClaimAllocation, ClaimSpec, Demand, DeviceDemand, DeviceRequest, MAX_RESULTS, Node, Pod, PodClaim, PodClaims,
        ResourceClaim, ResourceName, Resources, Shape, Shared, Sym,
    },
};

/// For each class, the free part of each of a node's devices, in thousandths.
pub(crate) type DeviceRoom = Vec<(ResourceName, SmallVec<[u16; 8]>)>;

/// Thousandths of a device, by class.
type ByClass = BTreeMap<Sym, i64>;

impl Devices {
    pub(super) fn room_of(&self, node: &Sym) -> DeviceRoom {
        let mut room = DeviceRoom::new();
        for &id in self.inventory.local_to(node) {
            let free = self.inventory.free_thousandths(id) as u16;
            for class in &self.inventory[id].classes {
                match room.iter_mut().find(|(own, _)| own == class) {
                    Some((_, parts)) => parts.push(free),
                    None => room.push((class.clone(), SmallVec::from_elem(free, 1))),
                }
            }
        }
        room
    }

    /// The node, with its devices among what is allocatable.
    pub(in crate::cache) fn with_amounts(&self, node: Node) -> Node {
        if self.class_resources.is_empty() && node.reported.is_none() {
            return node;
        }
        let (reported, room, mut amounts) = (node.reported().clone(), self.room_of(&node.name), Vec::new());
        for (class, resource) in &self.class_resources {
            let devices = room.iter().find(|(own, _)| own == resource).map_or(0, |(_, parts)| parts.len() as i64);
            let extended = self.extended_resource_of(class);
            let of_plugin = extended.map_or(0, |name| reported.get(name));
            amounts.push((resource.clone(), devices.saturating_add(of_plugin).saturating_mul(1000)));
            amounts.extend(extended.filter(|_| of_plugin == 0).map(|name| (name.clone(), devices)));
        }
        let allocatable = reported.with(&amounts);
        Node { reported: (allocatable != reported).then_some(reported), allocatable, ..node }
    }

    fn add_held(&self, spec: &ClaimSpec, allocation: &ClaimAllocation, amounts: &mut ByClass) {
        for result in allocation.taken() {
            let device = self.inventory.find(&result.device).map(|id| &self.inventory[id].device);
            let part = device.zip(result.share.as_ref()).map_or(1000, |(device, share)| device.part_taken_by(share));
            if let Some(request) = spec.requests.iter().flatten().find(|request| request.name == result.request) {
                *amounts.entry(request.filter.class.clone()).or_default() += part;
            }
        }
    }

    /// The most that a request could come to, so that no allocation takes a queue past its limit.
    fn most_for(&self, request: &DeviceRequest) -> i64 {
        let needs_summary = request.count.is_none() || self.inventory.has_shareable();
        let summary = if needs_summary { self.summary(&request.filter) } else { MatchSummary::default() };
        let count = request.count.unwrap_or(summary.most_on_a_node.max(1)).min(MAX_RESULTS) as i64;
        count * if summary.largest_part > 0 { summary.largest_part } else { 1000 }
    }

    fn add_asked(&self, spec: &ClaimSpec, amounts: &mut ByClass) {
        for choices in &spec.requests {
            let mut most = ByClass::new();
            for request in choices.iter().filter(|request| !request.is_admin) {
                let amount = most.entry(request.filter.class.clone()).or_default();
                *amount = self.most_for(request).max(*amount);
            }
            most.into_iter().for_each(|(class, amount)| *amounts.entry(class).or_default() += amount);
        }
    }
}

impl Demand {
    fn with_amounts(&self, amounts: &[(ResourceName, i64)], devices: Option<Shared<DeviceDemand>>) -> Self {
        let [requests, padded, padded_containers] = [&self.requests, &self.padded, &self.padded_containers]
            .map(|resources: &Resources| resources.with(amounts));
        Self { requests, padded, padded_containers, devices }
    }

    /// As the pod's own spec has it.
    fn without_devices(&self) -> Self {
        let Some(devices) = &self.devices else { return self.clone() };
        let own = |name| devices.extended.iter().find(|(own, ..)| own == name).map_or(0, |(_, amount, _)| *amount);
        self.with_amounts(&Vec::from_iter(devices.counted.iter().map(|name| (name.clone(), own(name)))), None)
    }
}

impl Cache {
    /// A claim counts for the first pod that it is reserved for. Until then it counts for each pod that names it, but
    /// only once in a gang.
    fn counts_for(&self, claim: &ResourceClaim, pod: &Pod) -> bool {
        if let Some(first) = claim.reserved_for.first() {
            return first.uid == pod.uid;
        }
        let users = self.devices.claims.get(&claim.name).into_iter().flat_map(|state| &state.users);
        let mut members = users.filter_map(|id| self.get(*id)).filter(|other| other.gang() == pod.gang());
        pod.gang().is_none() || members.next().is_none_or(|first| first.uid == pod.uid)
    }

    /// Adds one of the pod's claims to `amounts`. Returns its spec, and whether it is ready to be allocated.
    fn add_claim(&self, pod: &Pod, entry: &PodClaim, amounts: &mut ByClass) -> Option<(Shared<ClaimSpec>, bool)> {
        let (devices, named) = (&self.devices, |name: &Sym| (pod.namespace().clone(), name.clone()));
        let Some(claim) = entry.claim.as_ref().and_then(|name| devices.claims.object(&named(name))) else {
            let spec = devices.template(&named(entry.template.as_ref()?))?;
            devices.add_asked(spec, amounts);
            return Some((spec.clone(), false));
        };
        match &claim.allocation {
            _ if !self.counts_for(claim, pod) => {}
            Some(allocation) => devices.add_held(&claim.spec, allocation, amounts),
            None => devices.add_asked(&claim.spec, amounts),
        }
        let is_own = entry.template.is_none() || claim.controller.as_ref() == Some(&pod.uid);
        Some((claim.spec.clone(), is_own && claim.allocation.is_none() && !claim.deleting))
    }

    /// The pod, with its devices among its requests.
    pub(in crate::cache) fn with_device_amounts(&self, pod: Pod) -> Pod {
        let (devices, demand) = (&self.devices, &pod.shape.demand);
        let is_backed = |(name, _): (&ResourceName, _)| name.is_scalar() && devices.class_behind(name).is_some();
        if pod.claims.is_none()
            && demand.devices.is_none()
            && (devices.classes.is_empty() || !demand.requests.iter().any(is_backed))
        {
            return pod;
        }
        let (own, mut needs, mut by_class) = (demand.without_devices(), DeviceDemand::default(), ByClass::new());
        let mut is_unique = devices.claims.extended_of(&pod.uid).next().is_some();
        for entry in pod.resource_claims() {
            let found = self.add_claim(&pod, entry, &mut by_class);
            is_unique |= !found.as_ref().is_some_and(|(_, is_ready)| *is_ready);
            needs.claims.extend(found.map(|(spec, _)| (entry.alias.clone(), spec)));
        }
        for (name, amount) in own.requests.iter() {
            if let Some(class) = devices.class_behind(name) {
                needs.extended.push((name.clone(), amount, class.clone()));
                let sum = by_class.entry(class.clone()).or_default();
                *sum = sum.saturating_add(amount.saturating_mul(1000 / name.unit()));
            }
        }
        let mut amounts = Vec::new();
        for (class, amount) in by_class {
            amounts.extend(devices.extended_resource_of(&class).map(|name| (name.clone(), amount / 1000)));
            amounts.push((ResourceName::of_device_class(&class), amount));
        }
        needs.counted = amounts.iter().map(|(name, _)| name.clone()).collect();
        // A request for a class that does not exist is the pod's own, and is left as it is.
        needs.counted.retain(|name| devices.class_behind(name).is_some() || own.requests.get(name) == 0);
        amounts.retain(|(name, _)| needs.counted.contains(name));
        let needs = (!pod.resource_claims().is_empty() || !needs.extended.is_empty()).then(|| Shared::new(needs));

        let demand = Shared::new(own.with_amounts(&amounts, needs));
        let shape = if demand == pod.shape.demand {
            pod.shape.clone()
        } else {
            Shared::new(Shape { demand, ..(*pod.shape).clone() })
        };
        is_unique &= pod.node.is_none();
        let claims = if is_unique == pod.has_unique_claims() {
            pod.claims.clone()
        } else {
            Some(Arc::new(PodClaims { is_unique, ..pod.claims.as_deref().cloned().unwrap_or_default() }))
        };
        Pod { shape, claims, ..pod }
    }

    /// Works a pod's devices out again.
    pub(super) fn recount_devices_of(&mut self, id: PodId) -> bool {
        let Some(old) = self.get(id).cloned() else { return false };
        let new = self.with_device_amounts((*old).clone());
        let has_changed = (&new.shape, &new.claims) != (&old.shape, &old.claims);
        if has_changed {
            self.store_pod(new);
        }
        has_changed
    }
}
