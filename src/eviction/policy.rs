//! Who may go.
//!
//! - In the claimant's own queue, and where there are no queues: pods of lower priority.
//! - In other queues: borrowed work, if the claimant stays within its own entitlement.
//! - Never a pod of a queue that is not reclaimable, nor one within its queue's `minRuntime`.
//! - For a job whose reserved start has come: pods that were backfilled, and are preemptible or past their estimate.
//! - A gang goes whole, or gives up only the members above its minimum.

use std::time::Duration;

use foldhash::HashSet;

use super::{Cause, cost::NO_BOUND, movable::MovablePods};
use crate::{
    cache::{EvictionState, NodeId, PodId, Seniority},
    fairness::{Claimant, PoolId, QueueId, Reclaimable},
    framework::{ClusterState, PreemptionRules},
    model::{AffinityKind, CRITICAL_PRIORITY, Demand, Key, Pod, Shape, Shared, Sym, Time},
    placement::{Profile, Work},
};

/// A terminating pod that the claimant does not outrank is counted on only if it is due to be gone this soon.
const WORTH_THE_WAIT: Duration = Duration::from_mins(5);

/// A pod that is this far past its estimate counts as having none. A shorter overrun does not change who is next.
const OVERRUN_SECONDS: u32 = 600;

/// `None` if there are no queues.
pub(super) fn claimant<'a>(pods: &[(PodId, PoolId)], cluster: &'a ClusterState) -> Option<Claimant<'a>> {
    let placings = Vec::from_iter(pods.iter().map(|(id, pool)| (Some(*id), &**cluster.pod(*id), *pool)));
    Claimant::new(&placings, cluster.ledger()?)
}

/// It is made before any pod is moved in a draft, and holds for that draft.
pub(super) struct VictimPolicy {
    /// `None` if nobody is evicted, and the pods in the way are moved or waited for.
    rules: Option<PreemptionRules>,
    /// Set if the pods in the way are moved.
    movable: Option<MovablePods>,
    /// Set if backfilled pods give way to the waiting pods, and no others are evicted.
    takes_backfilled: bool,
    /// The waiting pods are preemptible themselves, so nobody gives way to them.
    is_preemptible: bool,
    /// That of the waiting pods. Nobody of higher priority in it gives way to them.
    own_queue: Option<QueueId>,
    /// Set for a job that gets its first reservation, and need not plan around those of its juniors.
    pub newcomer: Option<Seniority>,
    /// Set for a job that has nodes already, and takes others only if they are free before this.
    pub start_to_beat: Option<u32>,
    /// The Unix time at which the waiting pod was created.
    created: Option<Duration>,
    overrides_budgets: bool,
    /// The lowest among the waiting pods.
    priority: i32,
    gang: Option<Key>,
    /// Set if priority counts only within this queue.
    queue: Option<QueueId>,
    pub reclaimable: Reclaimable,
    /// Pods of the claimant's own queue that would reclaim from another queue if they were evicted.
    would_come_back: HashSet<PodId>,
}

/// Lone pods that agree in this need the same victims on a node.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct VictimsKey {
    profile: Sym,
    demand: Shared<Demand>,
    priority: i32,
    queue: Option<QueueId>,
    overrides_budgets: bool,
}

/// What a gang can give up.
pub(super) struct GangVictims {
    /// How many members can go one by one.
    pub surplus: usize,
    /// The members that cannot be among those.
    pub essential: HashSet<PodId>,
    /// All its placed members, if they may all go.
    pub whole: Option<Vec<PodId>>,
}

impl VictimPolicy {
    /// Any pod may be waited for, but for a service's, which is not meant to end.
    pub fn waiting(pod: &Pod, cluster: &ClusterState) -> Self {
        let (reclaimable, would_come_back) = Default::default();
        Self {
            rules: None,
            movable: None,
            takes_backfilled: false,
            is_preemptible: cluster.is_preemptible(pod),
            own_queue: cluster.ledger().map(|ledger| ledger.queue_of(pod)),
            newcomer: None,
            start_to_beat: None,
            created: cluster.created(pod),
            overrides_budgets: false,
            priority: pod.priority(),
            gang: pod.gang().cloned(),
            queue: None,
            reclaimable,
            would_come_back,
        }
    }

    /// Any pod may be moved that Consolidation's rules allow, whatever its priority.
    pub fn moving(pod: &Pod, movable: MovablePods, cluster: &ClusterState) -> Self {
        Self { movable: Some(movable), ..Self::waiting(pod, cluster) }
    }

    /// Takes only backfilled pods that have to give way.
    pub fn of_backfilled(pod: &Pod, cluster: &ClusterState) -> Self {
        Self { takes_backfilled: true, ..Self::waiting(pod, cluster) }
    }

    /// Takes only pods of lower priority. `None` if the pod may evict nobody.
    pub fn by_priority(pod: &Pod, profile: &Profile, cluster: &ClusterState) -> Option<Self> {
        let rules = Some(profile.preemption.clone().filter(|_| !pod.shape.never_preempts)?);
        let queue = cluster.ledger().filter(|_| profile.queues.is_some()).map(|ledger| ledger.queue_of(pod));
        Some(Self { rules, queue, ..Self::waiting(pod, cluster) })
    }

    /// Adds what the queues allow the claimant.
    pub fn with_queues(
        mut self,
        claimant: Option<Claimant>,
        may_reclaim: bool,
        work: &mut Work,
        cluster: &ClusterState,
    ) -> Self {
        let Some(claimant) = claimant.filter(|_| self.queue.is_some()) else { return self };
        let is_critical = self.priority >= CRITICAL_PRIORITY;
        if may_reclaim {
            self.reclaimable = claimant.reclaimable(is_critical, cluster);
            let due = self.created.zip(claimant.overrides_budgets_after()).map(|(created, grace)| created + grace);
            self.overrides_budgets = due.is_some_and(|due| cluster.time_at(due) <= cluster.now);
            *work += Work::scan(4 * self.reclaimable.judged);
        }
        if !is_critical && cluster.has_pods_below(self.priority) {
            self.would_come_back = claimant.would_come_back(cluster);
        }
        self
    }

    pub fn evicts(&self) -> bool {
        self.rules.is_some() || self.takes_backfilled
    }

    pub fn moves(&self) -> bool {
        self.movable.is_some()
    }

    pub fn waits(&self) -> bool {
        !self.evicts() && !self.moves()
    }

    /// Set if a pod can be a victim only by being borrowed, or by having a priority below this.
    pub fn takes_only_below(&self) -> Option<i32> {
        self.rules.as_ref().map(|_| self.priority)
    }

    /// `None` if the victims that `pod` needs on a node may depend on more than this and that node.
    pub fn victims_key(&self, pod: &Pod, cluster: &ClusterState) -> Option<VictimsKey> {
        let Shape { affinity, spread, ports, demand, scheduler, .. } = &*pod.shape;
        let needs_only_room = affinity.iter().all(|term| matches!(term.kind, AffinityKind::Preferred(_)))
            && spread.iter().all(|it| !it.hard)
            && ports.is_empty()
            && demand.devices.is_none()
            && pod.mounts.is_empty()
            && cluster.terms_near(pod).all(|term| term.kind != AffinityKind::RequiredAnti);
        let is_plain = self.gang.is_none() && pod.nominated().is_none() && self.would_come_back.is_empty();
        (needs_only_room && is_plain && !pod.is_critical()).then(|| VictimsKey {
            profile: scheduler.clone(),
            demand: demand.clone(),
            priority: self.priority,
            queue: self.queue.filter(|_| cluster.has_pods_below(self.priority)).or(self.reclaimable.own_leaf),
            overrides_budgets: self.overrides_budgets,
        })
    }

    /// Whether what it allows on the node is the same for all pods with one `victims_key`, and does not become more
    /// with time, or with a change on another node.
    pub fn is_settled_on(&self, node: NodeId, cluster: &ClusterState) -> bool {
        let is_settled = |id: &PodId| {
            let pod = cluster.pod(*id);
            let is_far_off =
                matches!(cluster.eviction_state(*id), EvictionState::Leaving(by) if by > cluster.now + WORTH_THE_WAIT);
            pod.gang().is_none()
                && cluster.protected_until(pod).is_none()
                && cluster.disruptions().refusal(*id, cluster.now).is_none()
                && !(is_far_off && pod.priority() >= self.priority)
        };
        let state = &cluster.nodes()[node];
        state.pods.iter().all(is_settled)
            && (cluster.reservations().on(&state.node.name).is_empty()
                || cluster.lowest_nominee_priority(node).is_some_and(|lowest| lowest >= self.priority))
    }

    /// False if it allows no eviction anywhere.
    pub fn may_find_victims(&self, cluster: &ClusterState) -> bool {
        !self.evicts() || cluster.has_pods_below(self.priority) || !self.reclaimable.is_empty()
    }

    fn is_of_other_queue(&self, pod: &Pod, cluster: &ClusterState) -> bool {
        self.queue.zip(cluster.ledger()).is_some_and(|(own, ledger)| ledger.queue_of(pod) != own)
    }

    /// When a pod that is on its way out should be gone, if its room is worth waiting for.
    pub fn leaves_by(&self, id: PodId, cluster: &ClusterState) -> Option<Time> {
        let EvictionState::Leaving(by) = cluster.eviction_state(id) else { return None };
        let pod = cluster.pod(id);
        let is_worth_it = !self.evicts()
            || pod.priority() < self.priority
            || by <= cluster.now + WORTH_THE_WAIT
            || self.is_of_other_queue(pod, cluster);
        is_worth_it.then_some(by)
    }

    /// The cause for which a running pod may be evicted, if there is one. Its gang and its budgets have a say too.
    pub fn cause(&self, id: PodId, cluster: &ClusterState) -> Option<Cause> {
        self.cause_if_running(id, cluster).filter(|_| cluster.eviction_state(id) == EvictionState::Evictable)
    }

    /// The same for a pod that may be marked for eviction already.
    pub fn cause_if_running(&self, id: PodId, cluster: &ClusterState) -> Option<Cause> {
        let pod = cluster.pod(id);
        let is_lower = pod.priority() < self.priority;
        let cause = match &self.rules {
            None if self.takes_backfilled => (self.gives_way(id, cluster)
                && self.end_of(id, cluster) <= cluster.unix_seconds())
            .then_some(Cause::Backfill),
            Some(_) if cluster.is_unreclaimable(pod) => None,
            Some(_) if self.priority < CRITICAL_PRIORITY && cluster.protected_until(pod).is_some() => None,
            None => match &self.movable {
                Some(movable) => movable.allows(id, cluster).then_some(Cause::Move),
                None => (!pod.shape.is_service()).then_some(Cause::Priority),
            },
            Some(rules) if self.reclaimable.contains(id) => {
                // The Eviction API always refuses a pod that is under two budgets.
                let overrides = self.overrides_budgets && cluster.disruptions().has_budgets_beside(pod);
                let is_refused = !overrides && cluster.disruptions().budgets_of(pod).nth(1).is_some();
                let is_exempt = pod.shape.is_daemon() || (pod.is_critical() && !is_lower);
                (rules.may_evict(pod) && !is_refused && !is_exempt).then_some(if overrides {
                    Cause::Override
                } else {
                    Cause::Reclaim
                })
            }
            Some(rules) => {
                let is_allowed = is_lower && rules.may_evict(pod) && !self.would_come_back.contains(&id);
                (is_allowed && !self.is_of_other_queue(pod, cluster)).then_some(Cause::Priority)
            }
        };
        cause.filter(|_| self.gang.is_none() || pod.gang() != self.gang.as_ref())
    }

    /// Whether the pod was backfilled, and will be evicted if it is still in the way when its time is up.
    fn gives_way(&self, id: PodId, cluster: &ClusterState) -> bool {
        let pod = cluster.pod(id);
        !self.is_preemptible
            && cluster.is_backfilled(id)
            && (pod.priority() <= self.priority
                || cluster.ledger().map(|ledger| ledger.queue_of(pod)) != self.own_queue)
            && !cluster.is_unreclaimable(pod)
            && cluster.disruptions().budgets_of(pod).next().is_none()
    }

    /// When a placed pod should be out of the way, in seconds of Unix time.
    pub fn end_of(&self, id: PodId, cluster: &ClusterState) -> u32 {
        let (pod, gives_way) = (cluster.pod(id), self.gives_way(id, cluster));
        if gives_way && cluster.is_preemptible(pod) {
            return 0;
        }
        let is_credible = |end: &u32| gives_way || end.saturating_add(OVERRUN_SECONDS) > cluster.unix_seconds();
        cluster.expected_end(pod).filter(is_credible).unwrap_or(NO_BOUND)
    }

    pub fn gang_victims(&self, key: &Key, cluster: &ClusterState) -> GangVictims {
        if !self.evicts() {
            return GangVictims { surplus: usize::MAX, essential: HashSet::default(), whole: None };
        }
        let gang = cluster.gang_members(key);
        let surplus =
            gang.min.map_or(0, |min| if min <= 1 { usize::MAX } else { gang.placed.len().saturating_sub(min) });
        let causes = || gang.placed.iter().map(|id| self.cause(*id, cluster));
        let may_all_go = self.takes_backfilled
            || causes().next().flatten().is_some_and(|first| causes().all(|cause| cause == Some(first)));
        GangVictims { surplus, essential: gang.essential(key, cluster), whole: may_all_go.then_some(gang.placed) }
    }
}
