//! Pods that fit nowhere, grouped so that a change is tried once for all the pods alike.

use std::{collections::BTreeSet, hash::Hash, sync::Arc};

use foldhash::HashMap;

use crate::{
    cache::PodId,
    model::{EquivalenceKey, Pod},
};

/// Names a group. `W` is whatever the caller needs to decide on waking it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Spot<W> {
    equivalence_key: EquivalenceKey,
    cause: W,
    watches_arrivals: bool,
}

struct Group {
    example: Arc<Pod>,
    members: BTreeSet<PodId>,
}

/// The groups that no pod's arrival can wake, then the others.
pub(super) struct Parked<W>([HashMap<Spot<W>, Group>; 2]);

impl<W> Default for Parked<W> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<W: Copy + Eq + Hash> Parked<W> {
    pub fn insert(&mut self, id: PodId, pod: &Arc<Pod>, cause: W, watches_arrivals: bool) -> Spot<W> {
        let spot = Spot { equivalence_key: pod.equivalence_key(), cause, watches_arrivals };
        let group = self.0[usize::from(watches_arrivals)].entry(spot.clone());
        group.or_insert_with(|| Group { example: pod.clone(), members: BTreeSet::new() }).members.insert(id);
        spot
    }

    pub fn remove(&mut self, id: PodId, spot: &Spot<W>) {
        let groups = &mut self.0[usize::from(spot.watches_arrivals)];
        if groups.get_mut(spot).is_some_and(|group| group.members.remove(&id) && group.members.is_empty()) {
            groups.remove(spot);
        }
    }

    /// The members of the groups that `wakes` picks, in no particular order.
    pub fn select(&self, is_arrival: bool, wakes: impl Fn(&Pod, W) -> bool) -> Vec<PodId> {
        let groups = self.0[usize::from(is_arrival)..].iter().flatten();
        let woken = groups.filter(|(spot, group)| wakes(&group.example, spot.cause));
        woken.flat_map(|(_, group)| &group.members).copied().collect()
    }
}
