//! Which of a gang's waiting members have to start together.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::{Diagnosis, Layout, PodSet, pod_set::size};
use crate::{
    cache::{GangMembers, PodId, SubGroup},
    framework::ClusterState,
    model::{Key, Kind, Reason, SubGroupPolicy, counted},
};

/// A gang whose member has its turn.
pub(crate) struct GangStart<'a> {
    pub key: &'a Key,
    pub gang: &'a GangMembers,
    /// The waiting members that nothing else holds.
    pub ready: Vec<PodId>,
    /// A gang that has run whole may have lost members that succeeded and were deleted. If this is set, the rest start
    /// without them.
    pub accepts_fewer: bool,
}

fn waiting_for_gang(message: &str) -> Diagnosis {
    Diagnosis::held(Reason::WaitingForGang, message)
}

fn size_is_unknown(key: &Key) -> Diagnosis {
    let name = key.full_name();
    waiting_for_gang(&match key.kind() {
        Kind::NativePodGroup => format!("the gang {name} has no PodGroup"),
        Kind::Workload => format!("the gang {name} has no Workload with such a pod group"),
        kind if kind.is_job() => {
            format!("the gang {name} takes its size from the pod's owner, which berth has not seen")
        }
        _ => format!("the gang {name} has no PodGroup, and no member has the annotation berth.dev/min-members"),
    })
}

impl GangStart<'_> {
    /// The pods to try in the turn of the member `id`. `None` if that is a lone pod.
    pub fn pod_set(mut self, id: PodId, cluster: &ClusterState) -> Result<Option<PodSet>, Diagnosis> {
        let (key, group) = (self.key, cluster.gangs().pod_group(self.key));
        if let Some(why) = group.and_then(|group| group.unsupported.as_ref()) {
            return Err(Diagnosis::held(Reason::Unsupported, why));
        }
        let min = self.gang.min.ok_or_else(|| size_is_unknown(key))?;
        let policies = group.map_or(&[][..], |group| &group.sub_group_policies);
        let need = min.max(1).saturating_sub(self.gang.placed.len());
        if need == 0 {
            return self.surplus(id, policies, cluster);
        }
        if self.ready.len() < need && (!self.accepts_fewer || self.ready.is_empty()) {
            return Err(self.too_few(self.ready.len(), min));
        }
        // The largest go first, while there are the most gaps to choose from.
        self.ready.sort_by_cached_key(|id| {
            let pod = cluster.pod(*id);
            (!pod.shape.membership.is_driver, Reverse(pod.priority()), Reverse(size(pod)), pod.rank())
        });
        let (mut need, mut tried) = (need.min(self.ready.len()), self.ready.len());
        if !(self.accepts_fewer || (self.gang.role_minimums.is_empty() && policies.is_empty())) {
            let chosen = self.choose(need, policies, cluster)?;
            if chosen.len() < need {
                return Err(self.too_few(chosen.len(), min));
            }
            self.ready.sort_by_key(|id| !chosen.contains(id));
            (need, tried) = (chosen.len(), chosen.len());
        }
        Ok(Some(PodSet { members: self.ready.into(), need, tried, gang: Some(key.clone()), is_surplus: false }))
    }

    /// `ready` is how many of the waiting members could start.
    fn too_few(&self, ready: usize, min: usize) -> Diagnosis {
        let (placed, waiting) = (self.gang.placed.len(), self.gang.unplaced.len());
        let (singular, plural) =
            if ready == waiting { ("exists", "exist") } else { ("is ready to start", "are ready to start") };
        let (count, min) = (placed + ready, counted(min.max(1), "member"));
        let verb = if count == 1 { singular } else { plural };
        waiting_for_gang(&format!("the gang {} is not complete: {count} of {min} {verb}", self.key.full_name()))
    }

    /// The members that give each role and each subgroup policy its minimum, and then others up to `need`.
    fn choose(
        &self,
        need: usize,
        policies: &[SubGroupPolicy],
        cluster: &ClusterState,
    ) -> Result<HashSet<PodId>, Diagnosis> {
        let (name, mut chosen) = (self.key.full_name(), HashSet::default());
        // For each member of a subgroup, those that have to start with it. `None` if too few are ready.
        let mut mates = HashMap::<PodId, Option<Vec<PodId>>>::default();
        for policy in policies {
            let mut complete = 0;
            let mut groups = self.gang.sub_groups(policy, cluster);
            groups.sort_by_key(|group| group.placed.is_empty());
            for group in groups {
                let missing = self.missing_from(&group, policy, cluster);
                if let Some(missing) = missing.as_ref().filter(|_| complete < policy.min_sub_groups) {
                    chosen.extend(missing);
                    complete += 1;
                }
                mates.extend(group.unplaced.iter().map(|id| (*id, missing.clone())));
            }
            if complete < policy.min_sub_groups && self.gang.succeeded == 0 {
                let (wanted, policy) = (counted(policy.min_sub_groups as usize, "whole subgroup"), &policy.name);
                return Err(waiting_for_gang(&format!(
                    "the gang {name} needs {wanted} of {policy:?}, and has {complete} ready to start"
                )));
            }
        }
        let add = |id: PodId, chosen: &mut HashSet<PodId>| match mates.get(&id) {
            Some(mates) => chosen.extend(mates.iter().flat_map(|mates| mates.iter().copied().chain([id]))),
            None => _ = chosen.insert(id),
        };
        for (role, min) in &self.gang.role_minimums {
            let mut count = self.gang.placed_in_role(role, cluster).count();
            for &id in self.ready.iter().filter(|id| cluster.pod(**id).role() == Some(role)) {
                if count < *min {
                    add(id, &mut chosen);
                    count += usize::from(chosen.contains(&id));
                }
            }
            if count < *min {
                let wanted = counted(*min, "member");
                return Err(waiting_for_gang(&format!(
                    "the gang {name} needs {wanted} in the role {role:?}, and has {count} ready to start"
                )));
            }
        }
        for &id in &self.ready {
            if chosen.len() < need {
                add(id, &mut chosen);
            }
        }
        Ok(chosen)
    }

    /// The ready members that would bring a subgroup to its size. `None` if there are too few.
    fn missing_from(&self, group: &SubGroup, policy: &SubGroupPolicy, cluster: &ClusterState) -> Option<Vec<PodId>> {
        let are_all_ready = self.ready.len() == self.gang.unplaced.len();
        let mut ready =
            Vec::from_iter(group.unplaced.iter().copied().filter(|id| are_all_ready || self.ready.contains(id)));
        let missing = (policy.size as usize).saturating_sub(group.placed.len());
        ready.sort_by_cached_key(|id| cluster.pod(*id).rank());
        ready.truncate(missing);
        (ready.len() == missing || self.gang.succeeded > 0).then_some(ready)
    }

    /// A member above the minimum starts with the rest of its subgroup, and keeps to its gang's pool and domain.
    fn surplus(
        &self,
        id: PodId,
        policies: &[SubGroupPolicy],
        cluster: &ClusterState,
    ) -> Result<Option<PodSet>, Diagnosis> {
        let mut members = vec![id];
        for policy in policies {
            for group in self.gang.sub_groups(policy, cluster).iter().filter(|group| group.unplaced.contains(&id)) {
                let Some(missing) = self.missing_from(group, policy, cluster) else {
                    let (size, count) = (
                        policy.size,
                        group.placed.len() + group.unplaced.iter().filter(|id| self.ready.contains(id)).count(),
                    );
                    return Err(waiting_for_gang(&format!(
                        "its subgroup needs {size} members, and has {count} ready to start"
                    )));
                };
                members.extend(missing);
            }
        }
        members.sort_by_cached_key(|id| (cluster.pod(*id).rank(), *id));
        members.dedup();
        let (need, gang) = (members.len(), Some(self.key.clone()));
        let is_confined = need > 1 || Layout::may_confine(cluster.pod(id), cluster);
        Ok(is_confined.then(|| PodSet { members: members.into(), need, tried: need, gang, is_surplus: true }))
    }
}
