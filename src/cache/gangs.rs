//! Which pods are in each gang, and how many it needs.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Cache, PodId};
use crate::model::{Key, Pod, PodGroup};

#[derive(Default)]
struct Gang {
    members: BTreeSet<PodId>,
    group: Option<PodGroup>,
}

/// A gang is kept while it has a member or a PodGroup.
#[derive(Default)]
pub(crate) struct Gangs(HashMap<Key, Gang>);

impl Gangs {
    fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut Gang)) {
        let gang = self.0.entry(key.clone()).or_default();
        edit(gang);
        if gang.members.is_empty() && gang.group.is_none() {
            self.0.remove(key);
        }
    }

    pub(super) fn replace_group(&mut self, key: &Key, group: Option<PodGroup>) {
        self.edit(key, |gang| gang.group = group);
    }

    /// Follows one record of a pod being replaced by another.
    pub(super) fn replace_member(&mut self, id: PodId, old: Option<&Pod>, new: Option<&Pod>) {
        let (old, new) = (old.and_then(Pod::gang), new.and_then(Pod::gang));
        if old != new {
            old.into_iter().for_each(|key| self.edit(key, |gang| _ = gang.members.remove(&id)));
            new.into_iter().for_each(|key| self.edit(key, |gang| _ = gang.members.insert(id)));
        }
    }
}

/// A gang's members, but for those that are on their way out.
#[derive(Default)]
pub(crate) struct GangMembers {
    /// `None` if nothing says how many it needs.
    pub min: Option<usize>,
    /// Bound or assumed.
    pub placed: Vec<PodId>,
    pub unplaced: Vec<PodId>,
}

impl Gangs {
    /// In no particular order.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.keys()
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }

    /// Whether it has any member, even one that is on its way out.
    pub fn has_members(&self, key: &Key) -> bool {
        self.0.get(key).is_some_and(|gang| !gang.members.is_empty())
    }

    pub fn pod_group(&self, key: &Key) -> Option<&PodGroup> {
        self.0.get(key)?.group.as_ref()
    }

    /// How many members the gang needs. `None` if nothing says.
    pub fn minimum(&self, key: &Key, cache: &Cache) -> Option<usize> {
        let Gang { members, group } = self.0.get(key)?;
        let annotated = || members.iter().filter_map(|id| cache.pod(*id).shape.membership.min_members).max();
        group.as_ref().map(|group| group.min_members).or_else(annotated).map(|min| min as usize)
    }

    pub(super) fn members(&self, key: &Key, cache: &Cache) -> GangMembers {
        let members = self.0.get(key).into_iter().flat_map(|gang| &gang.members);
        let staying = members.copied().filter(|id| !cache.disruptions().is_leaving(*id));
        let (placed, unplaced) = staying.partition(|id| cache.node_of(*id).is_some());
        GangMembers { min: self.minimum(key, cache), placed, unplaced }
    }
}
