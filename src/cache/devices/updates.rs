//! Every way in which devices and claims change, and what that means for nodes and pods.

use std::{sync::Arc, time::Duration};

use super::{ClaimState, Outdated, UnseenWrite};
use crate::{
    cache::{Cache, Change, NodeId, NodeSet, PodId},
    model::{
        ClaimAssignment, ClaimChange, DeviceObject, Key, Kind, Name, ObjectChange, Pod, Reach, ResourceClaim,
        ResourceName, Sym, Time, Uid, Write,
    },
};

/// How long the claim controller is given to free a claim whose pods have gone. Meanwhile nobody is evicted in its place.
const RELEASE_WITHIN: Duration = Duration::from_mins(2);

impl Cache {
    /// Stores an object, or removes it. All but a claim take effect in `settle_devices`.
    pub(in crate::cache) fn replace_device_object(&mut self, key: &Key, object: Option<DeviceObject>) {
        let (Key::Named { kind, namespace, name }, devices) = (key, &mut self.devices) else { return };
        let (full_name, mut outdated) = ((namespace.clone(), name.clone()), Outdated::Everything);
        let has_changed = match object {
            Some(DeviceObject::Claim(claim)) => return self.replace_claim(&full_name, Some(claim)),
            Some(DeviceObject::Slice(slice)) => return devices.inventory.replace_slice(name, Some(slice)),
            Some(DeviceObject::Class(class)) => devices.classes.insert(name.clone(), class.clone()) != Some(class),
            Some(DeviceObject::TaintRule(rule)) => devices.taint_rules.insert(name.clone(), rule.clone()) != Some(rule),
            Some(DeviceObject::Template(spec)) => {
                outdated = Outdated::WaitingPods;
                devices.templates.insert(full_name, spec.clone()) != Some(spec)
            }
            None => match kind {
                Kind::ResourceClaim => return self.replace_claim(&full_name, None),
                Kind::ResourceSlice => return devices.inventory.replace_slice(name, None),
                Kind::DeviceClass => devices.classes.remove(name).is_some(),
                Kind::DeviceTaintRule => devices.taint_rules.remove(name).is_some(),
                _ => {
                    outdated = Outdated::WaitingPods;
                    devices.templates.remove(&full_name).is_some()
                }
            },
        };
        if has_changed {
            devices.outdated = devices.outdated.max(outdated);
        }
    }

    /// Follows the changes to slices, classes, taint rules and templates since the last call.
    pub fn settle_devices(&mut self) {
        let outdated = std::mem::take(&mut self.devices.outdated);
        if outdated == Outdated::Nothing && !self.devices.inventory.has_changes() {
            return;
        }
        let (mut devices, mut affected) = self.devices.inventory.publish();
        let mut pods = Vec::from_iter(self.devices.unbound.iter().copied());
        if outdated == Outdated::Everything {
            self.devices.index_classes();
            let pair =
                |(resource, class): &(ResourceName, Sym)| (resource.clone(), ResourceName::of_device_class(class));
            self.nodes.backed_resources = self.devices.backed.iter().map(pair).collect();
            (devices, affected) = (self.devices.inventory.ids().collect(), vec![Reach::AllNodes]);
            pods = self.pod_ids().collect();
        }
        self.devices.matching.get_mut().forget_matches();
        devices.into_iter().for_each(|id| self.devices.classify(id));
        for id in self.nodes_within(&affected).iter() {
            self.upsert_node(self.nodes[id].node.clone());
            self.refresh_device_room(id);
            pods.extend(self.nodes[id].pods.iter().filter(|pod| self.pod(**pod).claims.is_some()));
        }
        self.report_freed(&affected);
        for id in pods {
            if self.recount_devices_of(id) && self.pod(id).node.is_none() {
                self.changes.push(Change::PodTerms(id));
            }
        }
    }

    fn nodes_within(&self, reaches: &[Reach]) -> NodeSet {
        let mut nodes = NodeSet::default();
        for reach in reaches {
            match reach {
                Reach::Node(name) => self.nodes.find(name).into_iter().for_each(|id| nodes.set(id, true)),
                _ => nodes
                    .unite(&self.nodes.existing().iter().filter(|id| reach.includes(&self.nodes[*id].node)).collect()),
            }
        }
        nodes
    }

    pub(in crate::cache) fn refresh_device_room(&mut self, id: NodeId) {
        self.nodes.set_device_room(id, self.devices.room_of(self.nodes.name(id)));
    }

    fn report_freed(&mut self, reaches: &[Reach]) {
        if reaches.iter().all(|reach| matches!(reach, Reach::Node(_))) {
            self.changes.extend(self.nodes_within(reaches).iter().map(|id| Change::Devices(Some(id))));
        } else {
            self.changes.push(Change::Devices(None));
        }
    }

    /// Edits a claim's state, and has the inventory count what it then holds.
    fn edit_claim(&mut self, name: &Name, edit: impl FnOnce(&mut ClaimState)) {
        let [before, after] = self.devices.claims.edit(name, edit);
        let (mut freed, mut taken) = (Vec::new(), Vec::new());
        for (own, other, sign, affected) in [(&after, &before, 1, &mut taken), (&before, &after, -1, &mut freed)] {
            for allocation in own.iter().filter(|it| !other.iter().any(|other| other.has_same_devices(it))) {
                allocation.taken().for_each(|result| self.devices.inventory.charge(result, sign, affected));
            }
        }
        if !freed.is_empty() {
            self.report_freed(&freed);
        }
        if !(freed.is_empty() && taken.is_empty()) {
            self.changes.extend(self.nodes_within(&taken).iter().next().map(Change::Reserved));
            taken.append(&mut freed);
            self.nodes_within(&taken).iter().for_each(|id| self.refresh_device_room(id));
        }
    }

    fn replace_claim(&mut self, name: &Name, new: Option<Arc<ResourceClaim>>) {
        let old = self.devices.claims.object(name).cloned();
        if old == new {
            return;
        }
        let owner = old.iter().chain(&new).find(|claim| claim.is_extended).and_then(|claim| claim.controller.clone());
        self.edit_claim(name, |state| (state.object, state.unseen_write, state.unseen_allocation) = (new, None, None));
        self.review_abandoned(name);
        self.follow_claim(name, owner.and_then(|uid| self.pod_id(&uid)));
    }

    /// Tells the pods that name a claim, and one other, that it has changed.
    fn follow_claim(&mut self, name: &Name, other: Option<PodId>) {
        let users = self.devices.claims.get(name).map(|state| state.users.clone()).unwrap_or_default();
        for id in users.into_iter().chain(other) {
            self.recount_devices_of(id);
            self.changes.extend(self.get(id).is_some_and(|pod| pod.node.is_none()).then_some(Change::PodTerms(id)));
        }
    }

    /// Whether a holder of a claim is a pod that has gone.
    pub fn is_gone_from(&self, claim: &ClaimState, uid: &Uid) -> bool {
        let mut consumers = claim.object.iter().flat_map(|claim| &claim.reserved_for);
        self.pod_id(uid).is_none() && consumers.any(|consumer| consumer.uid == *uid && consumer.is_pod())
    }

    fn review_abandoned(&mut self, name: &Name) {
        let is_abandoned = |state: &ClaimState| {
            state.holders().next().is_some() && state.holders().all(|uid| self.is_gone_from(state, uid))
        };
        if self.devices.claims.get(name).is_some_and(is_abandoned) {
            self.devices.claims.abandoned.entry(name.clone()).or_insert(self.now);
        } else {
            self.devices.claims.abandoned.remove(name);
        }
    }

    pub fn has_abandoned_claims(&self) -> bool {
        !self.devices.claims.abandoned.is_empty()
    }

    /// The claims with devices for this node that the claim controller is about to free, each with by when.
    pub fn claims_being_freed(&self, node: NodeId) -> impl Iterator<Item = (&ClaimState, Time)> {
        let (claims, node) = (&self.devices.claims, &self.nodes[node].node);
        let due =
            claims.abandoned.iter().filter_map(|(name, since)| Some((claims.get(name)?, *since + RELEASE_WITHIN)));
        due.filter(move |(state, by)| *by > self.now && state.counted.iter().any(|it| it.nodes.matches(node)))
    }

    /// Follows one record of a pod being replaced by another.
    pub(in crate::cache) fn follow_pod_claims(&mut self, id: PodId, old: Option<&Pod>, new: Option<&Pod>) {
        let Some(pod) = new.or(old) else { return };
        if old.is_some() != new.is_some() {
            let held = Vec::from_iter(self.devices.claims.related_to(&pod.uid).map(|(name, _)| name.clone()));
            held.iter().for_each(|name| self.review_abandoned(name));
        }
        if old.into_iter().chain(new).all(|pod| pod.claims.is_none()) {
            return;
        }
        if new.is_some_and(|pod| pod.node.is_none()) {
            self.devices.unbound.insert(id);
        } else {
            self.devices.unbound.remove(&id);
        }
        let [before, after] = [old, new].map(|pod| {
            Vec::from_iter(pod.into_iter().flat_map(Pod::resource_claims).filter_map(|entry| entry.claim.clone()))
        });
        for name in after.iter().filter(|name| !before.contains(name)) {
            self.edit_claim(&(pod.namespace().clone(), name.clone()), |state| state.users.push(id));
        }
        for name in before.iter().filter(|name| !after.contains(name)) {
            let name = (pod.namespace().clone(), name.clone());
            let was_first = self.devices.claims.get(&name).is_some_and(|state| state.users.first() == Some(&id));
            self.edit_claim(&name, |state| state.users.retain(|other| *other != id));
            if was_first {
                self.follow_claim(&name, None);
            }
        }
    }

    pub(in crate::cache) fn assume_devices(&mut self, uid: &Uid, assignment: &ClaimAssignment) {
        self.edit_claim(&assignment.claim, |state| state.assumed.push((uid.clone(), assignment.allocation.clone())));
    }

    pub(in crate::cache) fn forget_devices(&mut self, uid: &Uid, assignment: &ClaimAssignment) {
        self.edit_claim(&assignment.claim, |state| state.assumed.retain(|(other, _)| other != uid));
    }

    /// For a draft: counts a claim's devices as free once all that it is reserved for is supposed to have gone.
    /// Returns whether that is news.
    pub fn suppose_gone(&mut self, uid: &Uid, is_gone: bool) -> bool {
        let claims = &mut self.devices.claims;
        let held = Vec::from_iter(claims.related_to(uid).map(|(name, _)| name.clone()));
        let is_news = if is_gone {
            !held.is_empty() && claims.supposed_gone.insert(uid.clone())
        } else {
            claims.supposed_gone.remove(uid)
        };
        held.iter().filter(|_| is_news).for_each(|name| self.edit_claim(name, |_| {}));
        is_news
    }

    /// Records a write to a claim that is about to be sent. Other writes need no record.
    pub fn expect_write(&mut self, write: &Write) {
        let ObjectChange::ResourceClaim(name, change) = &write.change else { return };
        let (unseen, allocation) = match change {
            ClaimChange::Create(_) | ClaimChange::AddFinalizer(_) => return,
            ClaimChange::Reserve { allocation, .. } => (UnseenWrite::Reserve, allocation.clone()),
            ClaimChange::Release(_) | ClaimChange::RemoveFinalizer(_) | ClaimChange::Delete(_) => {
                (UnseenWrite::Release, None)
            }
        };
        self.edit_claim(name, |state| {
            state.unseen_write = Some(unseen);
            state.unseen_allocation = allocation.or(state.unseen_allocation.take());
        });
    }

    /// Records that a write which reserves a claim has failed. Its allocation stays taken if it `may_land` yet.
    pub fn write_failed(&mut self, write: &Write, may_land: bool) {
        let ObjectChange::ResourceClaim(name, ClaimChange::Reserve { allocation, .. }) = &write.change else { return };
        let is_awaited = |state: &ClaimState| {
            let version = state.object.as_ref().map(|claim| &claim.resource_version);
            state.unseen_write == Some(UnseenWrite::Reserve) && version == write.version.as_ref()
        };
        if !(may_land && allocation.is_some()) && self.devices.claims.get(name).is_some_and(is_awaited) {
            self.edit_claim(name, |state| (state.unseen_write, state.unseen_allocation) = (None, None));
            self.follow_claim(name, None);
        }
    }
}
