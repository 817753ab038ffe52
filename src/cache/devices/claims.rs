//! The ResourceClaims, with what berth has assumed of them and written to them, and so which devices are taken.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use crate::{
    cache::PodId,
    model::{ClaimAllocation, Name, ResourceClaim, Time, Uid},
};

/// A write of berth's that the watch has not shown. It can land only on the version of the claim that the cache has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UnseenWrite {
    Reserve,
    Release,
}

pub(super) type Allocations = SmallVec<[Arc<ClaimAllocation>; 1]>;

#[derive(Default)]
pub(crate) struct ClaimState {
    pub object: Option<Arc<ResourceClaim>>,
    pub unseen_write: Option<UnseenWrite>,
    /// The allocation in such a write. Its devices stay taken until the claim has another version, whatever the answer
    /// was, since a write with no answer can still land.
    pub unseen_allocation: Option<Arc<ClaimAllocation>>,
    /// The assumed pods that use it, each with the allocation that it counts on.
    pub assumed: Vec<(Uid, Arc<ClaimAllocation>)>,
    /// A draft has taken off all the pods that it is reserved for.
    pub is_released: bool,
    /// The allocations whose devices the inventory counts as taken.
    pub counted: Allocations,
    /// The pods that name it, in order of arrival.
    pub(super) users: Vec<PodId>,
}

impl ClaimState {
    fn stored_allocation(&self) -> Option<&Arc<ClaimAllocation>> {
        self.object.as_ref()?.allocation.as_ref().filter(|_| !self.is_released)
    }

    /// The allocation that one more pod would have to share.
    pub fn allocation(&self) -> Option<&Arc<ClaimAllocation>> {
        self.stored_allocation().or(self.assumed.first().map(|(_, allocation)| allocation))
    }

    /// Whether it is being taken back, so that what it shows may not hold.
    pub fn is_changing(&self) -> bool {
        self.unseen_write == Some(UnseenWrite::Release) || (self.unseen_allocation.is_some() && self.assumed.is_empty())
    }

    /// Whatever it is reserved for, or about to be. One may come twice.
    pub fn holders(&self) -> impl Iterator<Item = &Uid> {
        let reserved = self.object.iter().flat_map(|claim| &claim.reserved_for).map(|consumer| &consumer.uid);
        reserved.chain(self.assumed.iter().map(|(uid, _)| uid))
    }

    /// The allocations whose devices are taken, each once.
    pub(super) fn taken(&self) -> Allocations {
        let mut all = Allocations::new();
        let assumed = self.assumed.iter().map(|(_, allocation)| allocation);
        for allocation in self.stored_allocation().into_iter().chain(&self.unseen_allocation).chain(assumed) {
            if !all.iter().any(|other| Arc::ptr_eq(other, allocation) || other.has_same_devices(allocation)) {
                all.push(allocation.clone());
            }
        }
        all
    }

    /// The pods that are found by this claim: its holders, and the pod whose extended resources it was made for.
    fn related_pods(&self) -> Vec<Uid> {
        let owner = self.object.as_ref().filter(|claim| claim.is_extended).and_then(|claim| claim.controller.as_ref());
        self.holders().chain(owner).cloned().collect()
    }
}

#[derive(Default)]
pub(crate) struct Claims {
    by_name: HashMap<Name, ClaimState>,
    by_pod: HashMap<Uid, SmallVec<[Name; 1]>>,
    /// The allocated claims whose pods have all gone, each with since when. The claim controller is about to free them.
    pub(super) abandoned: BTreeMap<Name, Time>,
    /// The holders that a draft supposes to have gone.
    pub(super) supposed_gone: HashSet<Uid>,
}

impl Claims {
    pub fn get(&self, name: &Name) -> Option<&ClaimState> {
        self.by_name.get(name)
    }

    pub fn object(&self, name: &Name) -> Option<&Arc<ResourceClaim>> {
        self.get(name)?.object.as_ref()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.by_name.iter().filter(|(_, state)| state.object.is_some()).map(|(name, _)| name)
    }

    /// The claims that a pod holds, and any that was made for its extended resources.
    pub fn related_to(&self, uid: &Uid) -> impl Iterator<Item = (&Name, &ClaimState)> + use<'_> {
        let names = (!self.by_pod.is_empty()).then(|| self.by_pod.get(uid)).flatten();
        names.into_iter().flatten().map(|name| (name, &self.by_name[name]))
    }

    /// The claims that a scheduler has made for the pod's extended resources.
    pub fn extended_of<'a>(&'a self, uid: &'a Uid) -> impl Iterator<Item = (&'a ResourceClaim, &'a ClaimState)> {
        let objects = self.related_to(uid).filter_map(|(_, state)| Some((&**state.object.as_ref()?, state)));
        objects.filter(move |(claim, _)| claim.is_extended && claim.controller.as_ref() == Some(uid))
    }

    /// Edits a claim's state. Returns the allocations that were counted before, and those that have to be now.
    pub(super) fn edit(&mut self, name: &Name, edit: impl FnOnce(&mut ClaimState)) -> [Allocations; 2] {
        let state = self.by_name.entry(name.clone()).or_default();
        let before = state.related_pods();
        edit(state);
        let after = state.related_pods();
        for uid in before.iter().filter(|uid| !after.contains(uid)) {
            self.by_pod.get_mut(uid).into_iter().for_each(|names| names.retain(|other| other != name));
            if self.by_pod.get(uid).is_some_and(SmallVec::is_empty) {
                self.by_pod.remove(uid);
            }
        }
        for uid in after.into_iter().filter(|uid| !before.contains(uid)) {
            let names = self.by_pod.entry(uid).or_default();
            names.extend((!names.contains(name)).then(|| name.clone()));
        }
        let reserved = state.object.as_ref().map_or(&[][..], |claim| &claim.reserved_for);
        state.is_released = !reserved.is_empty() && reserved.iter().all(|it| self.supposed_gone.contains(&it.uid));
        let taken = state.taken();
        let counted = std::mem::replace(&mut state.counted, taken.clone());
        if state.object.is_none() && state.assumed.is_empty() && state.users.is_empty() {
            self.by_name.remove(name);
        }
        [counted, taken]
    }
}
