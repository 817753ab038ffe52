//! The pods of one decision: a lone pod, or the members of a gang that have to start together.

use std::{cmp::Reverse, collections::VecDeque};

use foldhash::HashSet;
use smallvec::{SmallVec, smallvec};

use super::Diagnosis;
use crate::{
    cache::{Cache, GangMembers, PodId},
    model::{Key, Kind, Mount, Pod, Reason, ResourceName, Shape, Shared, Uid},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodSet {
    /// In the order in which they are tried. There is at least one.
    pub members: SmallVec<[PodId; 1]>,
    /// How many of them have to start.
    pub need: usize,
    /// The gang that they start or complete. A member above its gang's minimum is a lone pod.
    pub gang: Option<Key>,
}

fn waiting_for_gang(message: &str) -> Diagnosis {
    Diagnosis::held(Reason::WaitingForGang, message)
}

impl PodSet {
    pub fn lone(id: PodId) -> Self {
        Self { members: smallvec![id], need: 1, gang: None }
    }

    /// Those of a gang's `ready` members that have to start together; `None` if each may start alone.
    ///
    /// A gang that has run whole may have lost members by their success. With `accepts_fewer`, the rest start without them.
    pub fn of_gang(
        key: &Key,
        gang: &GangMembers,
        mut ready: Vec<PodId>,
        accepts_fewer: bool,
        cache: &Cache,
    ) -> Result<Option<Self>, Diagnosis> {
        let ((_, name), group) = (key.name(), cache.gangs().pod_group(key));
        if let Some(why) = group.and_then(|group| group.unsupported.as_ref()) {
            return Err(Diagnosis::held(Reason::Unsupported, why));
        }
        let Some(min) = gang.min else {
            let is_native = key.kind() == Kind::NativePodGroup;
            let hint = if is_native { "" } else { ", and no member has the annotation berth.dev/min-members" };
            return Err(waiting_for_gang(&format!("the gang {name:?} has no PodGroup{hint}")));
        };
        let mut need = min.max(1).saturating_sub(gang.placed.len());
        if need == 0 {
            return Ok(None);
        }
        if ready.len() < need && (!accepts_fewer || ready.is_empty()) {
            return Err(waiting_for_gang(&format!(
                "the gang {name:?} needs {min} members, and fewer are ready to start"
            )));
        }
        let needs_all = group.is_some_and(|group| group.needs_all);
        if needs_all && ready.len() < gang.unplaced.len() {
            let message = format!("the gang {name:?} has minTaskMember, and not all its members are ready to start");
            return Err(waiting_for_gang(&message));
        }
        if ready.len() < need || needs_all {
            need = ready.len();
        }
        // The largest go first, while there are the most gaps to choose from.
        let size = |pod: &Pod| {
            let requests = &pod.shape.demand.requests;
            let scalars = requests
                .iter()
                .filter(|(name, _)| name.is_device())
                .map(|(name, amount)| amount.saturating_mul(1000 / name.unit()))
                .max();
            (scalars, requests.get(&ResourceName::Cpu), requests.get(&ResourceName::Memory))
        };
        ready.sort_by_cached_key(|id| {
            let pod = cache.pod(*id);
            (!pod.shape.membership.is_driver, Reverse(pod.priority()), Reverse(size(pod)), &pod.name)
        });
        Ok(Some(Self { members: ready.into(), need, gang: Some(key.clone()) }))
    }

    /// The member whose profile's rules count for the whole set.
    pub fn leader(&self) -> PodId {
        self.members[0]
    }

    pub(super) fn is_uniform(&self, cache: &Cache) -> bool {
        let demand = |id: &PodId| &cache.pod(*id).shape.demand;
        self.members.iter().all(|id| demand(id) == demand(&self.members[0]))
    }
}

/// Hands out a set's members to be placed one by one.
///
/// A member may need another beside it, so those that fail get another pass as long as each pass places some member.
pub(crate) struct MemberOrder {
    to_try: VecDeque<PodId>,
    failed: Vec<PodId>,
    /// Members that are like one which failed in this pass are not tried.
    failed_kinds: HashSet<MemberKind>,
    has_placed_in_pass: bool,
}

type MemberKind = (Shared<Shape>, Shared<Vec<Mount>>, Option<Uid>);

fn kind_of(pod: &Pod) -> MemberKind {
    (pod.shape.clone(), pod.mounts.clone(), pod.has_unique_claims().then(|| pod.uid.clone()))
}

impl MemberOrder {
    pub fn new(pods: &PodSet) -> Self {
        let to_try = pods.members.iter().copied().collect();
        Self { to_try, failed: Vec::new(), failed_kinds: HashSet::default(), has_placed_in_pass: false }
    }

    /// The member to try, until `record` is called. `None` if no more can be placed.
    pub fn current(&mut self, cache: &Cache) -> Option<PodId> {
        loop {
            match self.to_try.front() {
                Some(id) if !self.failed_kinds.contains(&kind_of(cache.pod(*id))) => return Some(*id),
                Some(_) => self.failed.extend(self.to_try.pop_front()),
                None if std::mem::take(&mut self.has_placed_in_pass) => {
                    self.to_try.extend(self.failed.drain(..));
                    self.failed_kinds.clear();
                }
                None => return None,
            }
        }
    }

    pub fn record(&mut self, is_placed: bool, cache: &Cache) {
        self.has_placed_in_pass |= is_placed;
        if let Some(id) = self.to_try.pop_front().filter(|_| !is_placed) {
            self.failed_kinds.insert(kind_of(cache.pod(id)));
            self.failed.push(id);
        }
    }

    /// The first member that the last pass could not place.
    pub fn first_failed(&self) -> Option<PodId> {
        self.failed.first().copied()
    }
}
