//! How many members a gang still needs, in all and of each role and subgroup.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{Cache, PodId};
use crate::model::{Key, PodGroup, Role, SubGroupPolicy, SucceededPod, Sym};

/// A gang's members, but for those that are on their way out.
#[derive(Default)]
pub(crate) struct GangMembers {
    /// How many have to be placed, now that some may have succeeded. `None` if nothing says.
    pub min: Option<usize>,
    /// Bound or assumed.
    pub placed: Vec<PodId>,
    pub unplaced: Vec<PodId>,
    pub succeeded: usize,
    /// The roles that have to have members placed, each with how many.
    pub role_minimums: Vec<(Sym, usize)>,
}

/// The members that one of Volcano's subgroup policies puts together.
#[derive(Default)]
pub(crate) struct SubGroup {
    pub placed: Vec<PodId>,
    pub unplaced: Vec<PodId>,
}

impl GangMembers {
    pub fn is_short(&self) -> bool {
        self.min.is_some_and(|min| self.placed.len() < min.max(1))
    }

    pub fn placed_in_role(&self, role: &Sym, cache: &Cache) -> impl Iterator<Item = PodId> {
        self.placed.iter().copied().filter(move |id| cache.pod(*id).role() == Some(role))
    }

    /// In the order of their labels' values, as numbers where they are those.
    pub fn sub_groups(&self, policy: &SubGroupPolicy, cache: &Cache) -> Vec<SubGroup> {
        let mut groups = BTreeMap::<Vec<(usize, &Sym)>, SubGroup>::new();
        for &id in self.placed.iter().chain(&self.unplaced) {
            if let Some(values) = policy.sub_group_of(cache.pod(id)) {
                let group = groups.entry(values.into_iter().map(|value| (value.len(), value)).collect()).or_default();
                if cache.node_of(id).is_some() { &mut group.placed } else { &mut group.unplaced }.push(id);
            }
        }
        groups.into_values().collect()
    }

    /// The placed members that a role or a subgroup cannot do without. They are evicted only with the whole gang.
    pub fn essential(&self, key: &Key, cache: &Cache) -> HashSet<PodId> {
        let mut essential = HashSet::default();
        for (role, min) in self.role_minimums.iter().filter(|_| self.min > Some(1)) {
            let mut members = Vec::from_iter(self.placed_in_role(role, cache));
            members.sort_by_cached_key(|id| cache.pod(*id).rank());
            essential.extend(members.into_iter().take(*min));
        }
        for policy in cache.gangs().pod_group(key).into_iter().flat_map(|group| &group.sub_group_policies) {
            essential.extend(self.sub_groups(policy, cache).into_iter().flat_map(|group| group.placed));
        }
        essential
    }
}

impl Cache {
    pub fn gang_members(&self, key: &Key) -> GangMembers {
        let staying = self.gangs.ids(key).filter(|id| !self.disruptions.is_leaving(*id));
        let (placed, unplaced) = staying.partition(|id| self.node_of(*id).is_some());
        let mut gang = GangMembers { placed, unplaced, ..GangMembers::default() };
        let (group, size) = (self.gangs.pod_group(key), self.gangs.size(key, self));
        let succeeded = self.succeeded_in_this_run(key, group);
        gang.succeeded = succeeded.len().max(group.map_or(0, |group| group.succeeded as usize));

        // What the roles with their own minimum leave of the size can be made up by any member.
        let (mut of_any_role, mut succeeded_beyond_roles, mut missing) = (size.unwrap_or(0), gang.succeeded, 0);
        for role @ Role { name, min_members, .. } in group.into_iter().flat_map(|group| &group.roles) {
            let min = *min_members as usize;
            let seen = succeeded.iter().filter(|pod| pod.membership.role.as_ref() == Some(name)).count();
            of_any_role = of_any_role.saturating_sub(min);
            succeeded_beyond_roles = succeeded_beyond_roles.saturating_sub(seen.min(min));
            let existing = || self.gangs.ids(key).filter(|id| self.pod(*id).role() == Some(name));
            let has_begun = !role.is_deferred || existing().next().is_some();
            let left = if has_begun { min.saturating_sub(seen.max(role.succeeded as usize)) } else { 0 };
            let only_leaders = role.leaders.map(|count| count as usize).filter(|count| existing().count() <= *count);
            let left = left.min(only_leaders.unwrap_or(left));
            if left > 0 {
                missing += left.saturating_sub(gang.placed_in_role(name, self).count());
                gang.role_minimums.push((name.clone(), left));
            }
        }
        let of_roles: usize = gang.role_minimums.iter().map(|(_, min)| min).sum();
        let min = of_roles + of_any_role.saturating_sub(succeeded_beyond_roles);
        gang.min = size.map(|_| if missing > 0 { min.max(gang.placed.len() + missing) } else { min });
        gang
    }

    /// A gang's name may be used again while the pods of an earlier run are still there. Those must not let the new
    /// run start with too few members.
    fn succeeded_in_this_run(&self, key: &Key, group: Option<&PodGroup>) -> Vec<&SucceededPod> {
        let since = group.map_or(0, |group| group.created);
        // A pod may be created before its PodGroup, but not before its job.
        let is_recent = |pod: &&SucceededPod| key.kind().is_explicit_gang() || pod.created >= since;
        let mut succeeded = Vec::from_iter(self.gangs.succeeded_in(key).filter(is_recent));
        if !succeeded.is_empty() && key.kind().is_explicit_gang() {
            let members = || self.gangs.ids(key).map(|id| self.pod(id));
            let jobs = HashSet::from_iter(members().filter_map(|pod| pod.shape.membership.job.as_ref()));
            let controllers = HashSet::from_iter(members().map(|pod| pod.workload()));
            succeeded.retain(|pod| {
                pod.membership.job.as_ref().is_some_and(|job| jobs.contains(job))
                    || controllers.contains(&pod.controller.as_ref())
            });
        }
        succeeded
    }
}
