//! Pods that fit nowhere, grouped so that a change is tried once for all the pods alike.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;

use crate::{
    cache::PodId,
    model::{EquivalenceKey, Pod},
    placement::FilterSet,
};

/// Names a group.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ParkedKey {
    equivalence_key: EquivalenceKey,
    cause: FilterSet,
    watches_arrivals: bool,
}

struct ParkedGroup {
    example: Arc<Pod>,
    members: BTreeSet<PodId>,
}

/// The groups that no pod's arrival can wake, then the others.
#[derive(Default)]
pub(super) struct Parked([HashMap<ParkedKey, ParkedGroup>; 2]);

impl Parked {
    pub fn insert(&mut self, id: PodId, pod: &Arc<Pod>, cause: FilterSet, watches_arrivals: bool) -> ParkedKey {
        let key = ParkedKey { equivalence_key: pod.equivalence_key(), cause, watches_arrivals };
        let group = self.0[usize::from(watches_arrivals)].entry(key.clone());
        group.or_insert_with(|| ParkedGroup { example: pod.clone(), members: BTreeSet::new() }).members.insert(id);
        key
    }

    pub fn remove(&mut self, id: PodId, key: &ParkedKey) {
        let groups = &mut self.0[usize::from(key.watches_arrivals)];
        if groups.get_mut(key).is_some_and(|group| group.members.remove(&id) && group.members.is_empty()) {
            groups.remove(key);
        }
    }

    /// The members of the groups that `wakes` picks, in no particular order.
    pub fn select(&self, is_arrival: bool, wakes: impl Fn(&Pod, FilterSet) -> bool) -> Vec<PodId> {
        let groups = self.0[usize::from(is_arrival)..].iter().flatten();
        let woken = groups.filter(|(key, group)| wakes(&group.example, key.cause));
        woken.flat_map(|(_, group)| &group.members).copied().collect()
    }
}
