//! Which pods a gang, or a pod in a queue, may have evicted.
//!
//! Within its queue those of lower priority; from other queues those that `fairness::Claimant` allows. A gang goes whole, or
//! gives up only its surplus.

use std::rc::Rc;

use foldhash::HashMap;

use super::{
    Profile,
    preemption::{WORTH_THE_WAIT, over_budget},
};
use crate::{
    cache::{Cache, EvictionState, GangMembers, NodeId, PodId},
    fairness::{Claimant, Loss, PoolId, QueueId},
    model::{Demand, Key, Pod, Shared, Time},
    plugins::Preemption,
};

/// Pods that are evicted together or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unit<P = PodId> {
    pub pods: Vec<P>,
    /// The gang, if they are all that is left of one.
    pub whole: Option<Key>,
}

impl Unit {
    /// Adds it to `units`. A whole gang takes in those of its members that are there already.
    pub(super) fn join(mut self, units: &mut Vec<Self>, cache: &Cache) {
        if self.whole.is_some() {
            let mates = units.extract_if(.., |unit| cache.pod(unit.pods[0]).gang() == self.whole.as_ref());
            let mates: Vec<_> = mates.flat_map(|unit| unit.pods).filter(|id| !self.pods.contains(id)).collect();
            self.pods.extend(mates);
        }
        units.push(self);
    }
}

fn claimant<'a>(members: &[PodId], cache: &'a Cache) -> Option<Claimant<'a>> {
    Claimant::new(&Vec::from_iter(members.iter().map(|id| (Some(*id), &**cache.pod(*id)))), cache.ledger()?)
}

/// False if no other queue could be made to give up anything for a pod like this.
pub(crate) fn may_reclaim(pod: &Pod, cache: &Cache) -> bool {
    cache.ledger().is_some_and(|ledger| {
        let claimant = Claimant::new(&[(None, pod)], ledger);
        claimant.is_some_and(|claimant| {
            ledger.pools.ids().any(|pool| ledger.pools[pool].offers(pod) && claimant.has_prospects(pool))
        })
    })
}

pub(super) struct Judge<'a> {
    cache: &'a Cache,
    /// The member of the lowest priority.
    pod: &'a Pod,
    /// `None` if pods are only being waited out, so that any will do.
    rules: Option<Preemption>,
    claimant: Option<Claimant<'a>>,
    /// Victims that are off their nodes already.
    earlier: &'a [Unit],
    /// For one pod with this queue, pool and demand: how far ahead its queue is, if it may go.
    excesses: HashMap<(QueueId, PoolId, Shared<Demand>), Option<f64>>,
    rolls: HashMap<Key, Rc<GangMembers>>,
}

impl<'a> Judge<'a> {
    /// For a gang that evicts nobody, and waits for pods to end.
    pub fn patient(member: PodId, cache: &'a Cache) -> Self {
        let pod = cache.pod(member);
        Self {
            cache,
            pod,
            rules: None,
            claimant: None,
            earlier: &[],
            excesses: HashMap::default(),
            rolls: HashMap::default(),
        }
    }

    /// `None` if the members may evict nobody.
    pub fn new(members: &[PodId], profile: &Profile, earlier: &'a [Unit], cache: &'a Cache) -> Option<Self> {
        let least = members.iter().copied().min_by_key(|id| cache.pod(*id).priority())?;
        let rules =
            profile.preemption.clone().filter(|_| members.iter().all(|id| !cache.pod(*id).shape.never_preempts))?;
        let claimant = claimant(members, cache).filter(|_| profile.queues.is_some());
        Some(Self { rules: Some(rules), claimant, earlier, ..Self::patient(least, cache) })
    }

    /// False if it would allow no eviction anywhere.
    pub fn has_prospects(&self) -> bool {
        let ledger = self.cache.ledger().zip(self.claimant.as_ref());
        self.rules.is_none()
            || self.cache.has_pods_below(self.pod.priority())
            || self.cache.has_leavers()
            || ledger.is_some_and(|(ledger, claimant)| ledger.pools.ids().any(|pool| claimant.has_prospects(pool)))
    }

    pub fn evicts(&self) -> bool {
        self.rules.is_some()
    }

    /// Whether a pod is in another queue than the members.
    pub fn is_foreign(&self, other: &Pod) -> bool {
        self.claimant.is_some() && !self.cache.share_a_queue(self.pod, other)
    }

    /// When a pod that is on its way out should be gone, if its room is worth waiting for.
    pub fn leaves_by(&self, id: PodId) -> Option<Time> {
        let (EvictionState::Leaving(by), other) = (self.cache.eviction_state(id), self.cache.pod(id)) else {
            return None;
        };
        let is_worth_it = self.rules.is_none()
            || other.priority() < self.pod.priority()
            || self.is_foreign(other)
            || by <= self.cache.now + WORTH_THE_WAIT;
        (is_worth_it && !other.shape.is_daemon()).then_some(by)
    }

    /// All that can be said of one pod without the shares.
    pub fn is_in_reach(&self, id: PodId) -> bool {
        let other = self.cache.pod(id);
        let is_outranked = other.priority() < self.pod.priority();
        let may_evict = |rules: &Preemption| {
            rules.may_evict(other) && (is_outranked || (self.is_foreign(other) && !other.is_critical()))
        };
        !other.shape.is_daemon()
            && (other.gang().is_none() || other.gang() != self.pod.gang())
            && self.rules.as_ref().is_none_or(may_evict)
            && self.cache.eviction_state(id) == EvictionState::Evictable
    }

    /// `None` if the pod could not go even alone. Otherwise how far ahead its queue is, or 0 for the members' own.
    pub fn excess(&mut self, id: PodId, node: NodeId) -> Option<f64> {
        let other = Some(&**self.cache.pod(id)).filter(|_| self.is_in_reach(id))?;
        let Some((claimant, ledger)) = self.claimant.as_ref().zip(self.cache.ledger()) else { return Some(0.0) };
        let (queue, pool) = (ledger.queue_of(other), ledger.pools.of(node)?);
        if queue == claimant.queue() {
            return Some(0.0);
        }
        let work_out = || claimant.allows(&[(id, other)], &[pool]).then(|| claimant.excess(other, pool));
        *self.excesses.entry((queue, pool, other.shape.demand.clone())).or_insert_with(work_out)
    }

    /// What has to go with a pod, given the units that go already. `None` if some of that can't.
    pub fn unit(&mut self, id: PodId, taken: &[Unit]) -> Option<Unit> {
        let (cache, alone) = (self.cache, Some(Unit { pods: vec![id], whole: None }));
        let Some(key) = cache.pod(id).gang().filter(|_| self.rules.is_some()) else { return alone };
        let roll = self.rolls.entry(key.clone()).or_insert_with(|| Rc::new(cache.roll(key))).clone();
        let gone = taken.iter().flat_map(|unit| &unit.pods).filter(|id| cache.pod(**id).gang() == Some(key)).count();
        if roll.min.is_some_and(|min| min <= 1 || roll.placed.len() > min + gone) {
            return alone;
        }
        roll.placed
            .iter()
            .all(|id| self.is_in_reach(*id))
            .then(|| Unit { pods: roll.placed.clone(), whole: Some(key.clone()) })
    }

    /// How many of the pods a disruption budget would rather keep. `None` if one is of another queue, and so must stay.
    pub fn violations(&self, units: &[Unit]) -> Option<usize> {
        let pods = self.earlier.iter().chain(units).flat_map(|unit| &unit.pods).copied();
        let uncounted: Vec<_> = pods.filter(|id| self.rules.is_some() && !self.cache.is_leaving(*id)).collect();
        let broken: Vec<_> =
            over_budget(&uncounted, self.cache).into_iter().filter(|(_, violates)| *violates).collect();
        broken.iter().all(|(id, _)| !self.is_foreign(self.cache.pod(*id))).then_some(broken.len())
    }

    /// Whether all of `units` may go, for members that are to start on `nodes`.
    pub fn allows(&self, units: &[Unit], nodes: impl Iterator<Item = NodeId>) -> bool {
        self.claimant.as_ref().zip(self.cache.ledger()).is_none_or(|(claimant, ledger)| {
            let losses: Vec<Loss> =
                units.iter().flat_map(|unit| &unit.pods).map(|id| (*id, &**self.cache.pod(*id))).collect();
            self.violations(units).is_some()
                && claimant.allows(&losses, &Vec::from_iter(nodes.filter_map(|node| ledger.pools.of(node))))
        })
    }
}
