//! The pods of one decision: a lone pod, or the members of a gang that have to start together.

use std::{cmp::Reverse, collections::VecDeque};

use foldhash::HashSet;
use smallvec::{SmallVec, smallvec};

use crate::{
    cache::{Cache, PodId},
    model::{AffinityKind, HOSTNAME, Key, Mount, Pod, ResourceName, Shape, Shared, Uid},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodSet {
    /// In the order in which they are tried. There is at least one.
    pub members: SmallVec<[PodId; 1]>,
    /// How many of them have to start.
    pub need: usize,
    /// How many of the first are tried. The rest only wait with them, since they could not take a needed role.
    pub(super) tried: usize,
    /// The gang that they start, complete or join. A member that can join its gang on any node is a lone pod.
    pub gang: Option<Key>,
    /// The gang has its minimum without them.
    pub is_surplus: bool,
}

/// For sorting: the most of any device, then the CPU, then the memory.
pub(super) fn size(pod: &Pod) -> (Option<i64>, i64, i64) {
    let requests = &pod.shape.demand.requests;
    let devices = requests.iter().filter(|(name, _)| name.is_device());
    let most = devices.map(|(name, amount)| amount.saturating_mul(1000 / name.unit())).max();
    (most, requests.get(&ResourceName::Cpu), requests.get(&ResourceName::Memory))
}

impl PodSet {
    pub fn lone(id: PodId) -> Self {
        Self { members: smallvec![id], need: 1, tried: 1, gang: None, is_surplus: false }
    }

    /// The member whose profile's rules count for the whole set.
    pub fn leader(&self) -> PodId {
        self.members[0]
    }

    /// The members among which the `need` are found.
    pub fn candidates(&self) -> &[PodId] {
        &self.members[..self.tried]
    }

    /// How many of the candidates the set can do without.
    pub fn spare(&self) -> usize {
        self.tried - self.need
    }

    /// The first of the largest candidates. Pools and domains are chosen to suit it.
    pub fn largest(&self, cache: &Cache) -> PodId {
        self.candidates().iter().copied().min_by_key(|id| Reverse(size(cache.pod(*id)))).unwrap_or(self.leader())
    }

    /// The gang that cannot run without them.
    pub fn starting_gang(&self) -> Option<&Key> {
        self.gang.as_ref().filter(|_| !self.is_surplus)
    }

    pub fn is_uniform(&self, cache: &Cache) -> bool {
        let demand = |id: &PodId| &cache.pod(*id).shape.demand;
        self.candidates().iter().all(|id| demand(id) == demand(&self.members[0]))
    }

    /// Whether trying the members one by one, each on its best node, may miss a placement that exists.
    pub fn may_need_search(&self, cache: &Cache) -> bool {
        let (first, mut pods) = (cache.pod(self.leader()), self.candidates().iter().map(|id| cache.pod(*id)));
        let repels_widely = first
            .shape
            .affinity
            .iter()
            .any(|term| term.kind == AffinityKind::RequiredAnti && *term.topology_key != *HOSTNAME);
        self.tried > 1
            && (first.may_need_other_pods()
                || repels_widely
                || pods.any(|pod| pod.shape != first.shape || pod.mounts != first.mounts))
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

pub(super) type MemberKind = (Shared<Shape>, Shared<Vec<Mount>>, Option<Uid>);

pub(super) fn kind_of(pod: &Pod) -> MemberKind {
    (pod.shape.clone(), pod.mounts.clone(), pod.has_unique_claims().then(|| pod.uid.clone()))
}

impl MemberOrder {
    pub fn new(pods: &PodSet) -> Self {
        let to_try = pods.candidates().iter().copied().collect();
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
