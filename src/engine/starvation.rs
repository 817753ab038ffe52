//! Decides which of the gangs and pods that lack room get some reserved, and for how long.
//!
//! In each pool those are the first `reservationDepth` in line. A gang that is partly bound needs no place in a line.
//! Every reservation expires, in case the pods that it waits for never end. The next one for the same pods lasts twice
//! as long, so that they outlast any job in the end.

use std::{collections::BTreeMap, time::Duration};

use foldhash::{HashMap, HashSet};

use super::{context::Context, timers::Timers, waiting_line::WaitingLine};
use crate::{
    cache::{NodeSet, PodId, ReservationKind, Seniority},
    eviction::{EvictionPlan, ReservationSearch},
    framework::{ClusterState, GangRules},
    model::{EquivalenceKey, Key, Sym, Time},
    placement::{Diagnosis, FilterSet, PodSet, pools_of, usable_pools},
};

/// From when the reservation is made, or from its start if that is known.
const FIRST_HOLD: Duration = Duration::from_hours(1);
const MAX_HOLD: Duration = Duration::from_hours(7 * 24);
/// How often, at most, a job that has a reservation looks for an earlier start.
pub(super) const REPLAN_EVERY: Duration = Duration::from_secs(30);
/// A start that slips by fewer seconds than this is left as it is, since each change has other pods tried again.
const SLIP_IGNORED: u32 = 30;
/// How long it is remembered that no node could be reserved for pods of one kind.
const NO_NODES_HOLDS: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Waiter {
    Gang(Key),
    Pod(PodId),
}

impl Waiter {
    pub fn of(pods: &PodSet) -> Self {
        pods.starting_gang().cloned().map_or(Self::Pod(pods.leader()), Self::Gang)
    }
}

#[derive(Default)]
struct WaitingJob {
    seniority: Seniority,
    members: Vec<PodId>,
    /// How many of its reservations have expired.
    lapses: u32,
    /// The reservation that its members have.
    held: Option<ReservationKind>,
    /// Its last search found no nodes. It stands in no line until one does, so that it moves no other job's place.
    is_hopeless: bool,
    /// When it may next look for an earlier start.
    replan_at: Time,
    /// The pools that it stands in line for, and its queue there.
    pools: Vec<Sym>,
    queue: Sym,
}

#[derive(Default)]
pub(super) struct Starvation {
    jobs: HashMap<Waiter, WaitingJob>,
    by_seniority: BTreeMap<Seniority, Waiter>,
    /// Those that have a reservation.
    holders: BTreeMap<Seniority, Waiter>,
    lines: BTreeMap<Sym, WaitingLine>,
    /// Those that have come to the front of a line, and have not been told.
    promoted: Vec<Seniority>,
    serial: u64,
    expiries: Timers<Waiter>,
    /// A backlog of like pods would otherwise repeat one hopeless search for each.
    no_nodes: (HashSet<EquivalenceKey>, Time),
}

fn is_partly_bound(pods: &PodSet, cluster: &ClusterState) -> bool {
    pods.starting_gang().is_some_and(|key| !cluster.gang_members(key).placed.is_empty())
}

/// The Unix time at which the first of the pods was created or, failing that, tried.
fn waiting_since(pods: &PodSet, ctx: &Context) -> Duration {
    let created = pods.members.iter().filter_map(|id| ctx.cluster.created(ctx.cluster.pod(*id))).min();
    created.unwrap_or_else(|| {
        ctx.cluster.epoch.unwrap_or_default() + ctx.queue.first_attempt(pods.leader()).unwrap_or(ctx.now())
    })
}

/// Whether the pods get a place in line and an expected start from their first attempt.
///
/// Other pods get them only once they have waited long. Until then, their message is kube-scheduler's.
fn is_batch_job(pods: &PodSet, cluster: &ClusterState) -> bool {
    pods.starting_gang().is_some() || cluster.expected_end(cluster.pod(pods.leader())).is_some()
}

impl Starvation {
    pub fn next_deadline(&self) -> Option<Time> {
        self.expiries.next()
    }

    /// Where to look for room to reserve now, if anywhere. The diagnosis is told when to try again.
    pub fn next_search(
        &mut self,
        pods: &PodSet,
        diagnosis: &mut Diagnosis,
        ctx: &Context,
    ) -> Option<ReservationSearch> {
        let (cluster, now, waiter) = (&ctx.cluster, ctx.now(), Waiter::of(pods));
        let is_short_of_room = diagnosis.held_as.is_none() && !diagnosis.is_final && !diagnosis.contested.is_empty();
        let rules = ctx.profiles[&cluster.pod(pods.leader()).shape.scheduler].gangs.as_deref();
        let Some(rules) = rules.filter(|_| is_short_of_room && !diagnosis.rejected_by.contains(FilterSet::EXTENDERS))
        else {
            self.leave_lines(&waiter);
            return None;
        };
        let since = self.jobs.get(&waiter).map_or_else(|| waiting_since(pods, ctx), |job| job.seniority.since);
        let due = cluster.time_at(since + rules.reserve_blindly_after);
        if due > now {
            diagnosis.retry_by(due);
            // Most lone pods never wait that long, and need no entry here.
            is_batch_job(pods, cluster).then_some(())?;
        }
        if now >= self.no_nodes.1 {
            self.no_nodes = (HashSet::default(), now + NO_NODES_HOLDS);
        }
        if pods.gang.is_none()
            && !self.jobs.contains_key(&waiter)
            && self.no_nodes.0.contains(&cluster.pod(pods.leader()).equivalence_key())
        {
            // It may be senior to the jobs whose reservations keep it out, which only a search would show.
            if diagnosis.rejected_by.contains(FilterSet::RESERVATIONS) {
                diagnosis.retry_by(self.no_nodes.1);
            }
            return None;
        }

        let is_repair = is_partly_bound(pods, cluster);
        let job = self.enter(&waiter, since);
        job.members = pods.members.to_vec();
        let newcomer = job.held.is_none().then_some(if is_repair { Seniority::default() } else { job.seniority });
        let may_move = job.replan_at <= now;
        if may_move {
            job.replan_at = now + REPLAN_EVERY;
        }
        let replan_at = job.replan_at;
        let nodes = if is_repair || job.is_hopeless {
            self.leave_lines(&waiter);
            cluster.nodes().existing().clone()
        } else {
            self.stand_in_lines(pods, diagnosis, rules, cluster)?
        };
        // What has woken it may have brought an earlier start, or will once the pods that are being bound have started.
        if !may_move {
            diagnosis.retry_by(replan_at);
        }
        Some(ReservationSearch { nodes, newcomer, may_move })
    }

    fn enter(&mut self, waiter: &Waiter, since: Duration) -> &mut WaitingJob {
        self.jobs.entry(waiter.clone()).or_insert_with(|| {
            self.serial += 1;
            let seniority = Seniority { since, serial: self.serial };
            self.by_seniority.insert(seniority, waiter.clone());
            WaitingJob { seniority, ..WaitingJob::default() }
        })
    }

    /// Returns the nodes that are left without the pools where the pods are not at the front. `None` if that is all.
    fn stand_in_lines(
        &mut self,
        pods: &PodSet,
        diagnosis: &Diagnosis,
        rules: &GangRules,
        cluster: &ClusterState,
    ) -> Option<NodeSet> {
        let (waiter, largest) = (Waiter::of(pods), cluster.pod(pods.largest(cluster)));
        let pools =
            if pods.gang.is_some() { usable_pools(largest, cluster) } else { pools_of(&diagnosis.contested, cluster) };
        let names = Vec::from_iter(pools.iter().map(|(name, _)| name.clone()));
        let queue = cluster.ledger().map(|ledger| ledger.name(ledger.queue_of(largest)).clone()).unwrap_or_default();
        if self.jobs.get(&waiter).is_some_and(|job| (&job.pools, &job.queue) != (&names, &queue)) {
            self.leave_lines(&waiter);
        }
        let job = self.jobs.get_mut(&waiter)?;
        let (mut open, mut is_at_any_front) = (cluster.nodes().existing().clone(), false);
        for (name, nodes) in pools {
            let line = self.lines.entry(name).or_default();
            line.join(&queue, job.seniority, rules.reservation_depth);
            self.promoted.extend(line.refresh().into_iter().filter(|other| *other != job.seniority));
            if line.is_at_front(job.seniority) {
                is_at_any_front = true;
            } else {
                open.subtract(&nodes);
            }
        }
        (job.pools, job.queue) = (names, queue);
        is_at_any_front.then_some(open)
    }

    /// The best that the pods have in any line.
    pub fn place(&self, pods: &PodSet) -> Option<usize> {
        let job = self.jobs.get(&Waiter::of(pods))?;
        job.pools.iter().filter_map(|pool| self.lines.get(pool)?.place(&job.queue, job.seniority)).min()
    }

    /// The search has failed, so the pods keep no other job from the front.
    pub fn found_no_nodes(&mut self, pods: &PodSet, ctx: &Context) {
        let waiter = Waiter::of(pods);
        let is_at_every_front = |job: &WaitingJob| {
            job.pools.iter().all(|pool| self.lines.get(pool).is_some_and(|it| it.is_at_front(job.seniority)))
        };
        if self.jobs.get(&waiter).is_some_and(is_at_every_front) {
            self.no_nodes.0.extend(pods.gang.is_none().then(|| ctx.cluster.pod(pods.leader()).equivalence_key()));
            self.leave_lines(&waiter);
            self.jobs.get_mut(&waiter).into_iter().for_each(|job| job.is_hopeless = true);
        }
    }

    /// The search has found nodes. Returns whether the pods have to join their lines before they can have them.
    pub fn found_nodes(&mut self, pods: &PodSet) -> bool {
        self.jobs.get_mut(&Waiter::of(pods)).is_some_and(|job| std::mem::take(&mut job.is_hopeless))
    }

    /// Whether the pods have waited long enough for a reservation with such a start. If not, the diagnosis says when.
    pub fn is_due(&self, pods: &PodSet, start: Option<u32>, diagnosis: &mut Diagnosis, ctx: &Context) -> bool {
        let rules = ctx.profiles[&ctx.cluster.pod(pods.leader()).shape.scheduler].gangs.as_ref();
        let Some((job, rules)) = self.jobs.get(&Waiter::of(pods)).zip(rules) else { return false };
        let wait = if start.is_some() && job.lapses == 0 { rules.reserve_after } else { rules.reserve_blindly_after };
        let due = ctx.cluster.time_at(job.seniority.since + wait);
        // It may be the last leader's.
        let has_one = pods
            .members
            .iter()
            .any(|id| ctx.cluster.reservations().of(*id).is_some_and(|it| it.kind.seniority().is_some()));
        let is_due = due <= ctx.now()
            || job.held.is_some()
            || has_one
            || (job.lapses == 0 && is_partly_bound(pods, &ctx.cluster));
        if !is_due {
            diagnosis.retry_by(due);
        }
        is_due
    }

    /// Makes the pods a holder. Returns the reservation for them to get, and whether it displaces another.
    pub fn hold(&mut self, pods: &PodSet, plan: &EvictionPlan, ctx: &mut Context) -> (ReservationKind, bool) {
        let (waiter, is_repair) = (Waiter::of(pods), is_partly_bound(pods, &ctx.cluster));
        let job = self.enter(&waiter, waiting_since(pods, ctx));
        let seniority = if is_repair { Seniority { since: Duration::ZERO, ..job.seniority } } else { job.seniority };
        let start = plan.start().map(|new| {
            let old = job.held.and_then(ReservationKind::start);
            old.filter(|old| (*old..old.saturating_add(SLIP_IGNORED)).contains(&new)).unwrap_or(new)
        });
        let length = FIRST_HOLD.saturating_mul(2_u32.saturating_pow(job.lapses)).min(MAX_HOLD);
        let after_start = start.map(|start| ctx.cluster.time_at(Duration::from_secs(start.into())) + length);
        let expires = match job.held {
            Some(ReservationKind::Starvation { expires, .. }) => expires,
            _ => ctx.now() + length,
        };
        let kind =
            ReservationKind::Starvation { expires: expires.max(after_start.unwrap_or_default()), start, seniority };
        let (is_new, own) = (job.held.replace(kind).is_none(), job.seniority);
        self.holders.insert(own, waiter.clone());
        self.expiries.set(waiter, expires.max(after_start.unwrap_or_default()));
        (kind, is_new && self.displace(seniority, plan, ctx))
    }

    /// Takes their reservations from the jobs that a new holder has pushed from the front, and from its juniors on its nodes.
    fn displace(&mut self, seniority: Seniority, plan: &EvictionPlan, ctx: &mut Context) -> bool {
        let on_its_nodes = plan.reservations.iter().flat_map(|(_, node)| ctx.cluster.reservations().on(node));
        let juniors = HashSet::from_iter(
            on_its_nodes.filter_map(|it| it.kind.seniority()).filter(|other| *other > seniority).map(|it| it.serial),
        );
        let is_displaced = |(own, waiter): &(&Seniority, &Waiter)| {
            let pools = &self.jobs[*waiter].pools;
            let is_at_front = pools.is_empty()
                || pools.iter().any(|pool| self.lines.get(pool).is_some_and(|it| it.is_at_front(**own)));
            juniors.contains(&own.serial) || !is_at_front
        };
        let displaced = Vec::from_iter(self.holders.iter().filter(is_displaced).map(|(_, waiter)| waiter.clone()));
        for waiter in &displaced {
            self.release(waiter, ctx);
            self.wake(waiter, ctx);
        }
        !juniors.is_empty()
    }

    fn wake(&self, waiter: &Waiter, ctx: &mut Context) {
        for id in self.jobs.get(waiter).into_iter().flat_map(|job| &job.members) {
            ctx.queue.wake_pod(*id, "ReservationUpdate", ctx.cluster.now);
        }
    }

    /// Ends the waiter's reservation, if it has one. It keeps its places in the lines.
    pub fn release(&mut self, waiter: &Waiter, ctx: &mut Context) {
        let Some(job) = self.jobs.get_mut(waiter).filter(|job| job.held.is_some()) else { return };
        job.held = None;
        self.holders.remove(&job.seniority);
        self.expiries.cancel(waiter);
        ctx.cluster.edit(|cache| {
            for &id in &job.members {
                if cache.reservations().nomination(id).is_none() {
                    cache.unreserve(id);
                }
            }
        });
    }

    /// For new profiles. Each job gets its place back when it is next tried.
    pub fn release_all(&mut self, ctx: &mut Context) {
        for waiter in Vec::from_iter(self.by_seniority.values().cloned()) {
            self.release(&waiter, ctx);
            self.leave_lines(&waiter);
        }
    }

    /// It no longer waits for room.
    pub fn forget(&mut self, waiter: &Waiter, ctx: &mut Context) {
        if self.jobs.contains_key(waiter) {
            self.release(waiter, ctx);
            self.leave_lines(waiter);
            self.jobs.remove(waiter).map(|job| self.by_seniority.remove(&job.seniority));
        }
    }

    fn leave_lines(&mut self, waiter: &Waiter) {
        let Some(job) = self.jobs.get_mut(waiter) else { return };
        for pool in std::mem::take(&mut job.pools) {
            self.lines.get_mut(&pool).into_iter().for_each(|line| line.leave(&job.queue, job.seniority));
        }
    }

    /// Sends the jobs whose reservations have expired to the back, and wakes those that have come to the front.
    pub fn advance(&mut self, ctx: &mut Context) {
        while let Some(waiter) = self.expiries.pop_due(ctx.now()) {
            let lapses = self.jobs.get(&waiter).map_or(0, |job| job.lapses.saturating_add(1));
            self.wake(&waiter, ctx);
            self.forget(&waiter, ctx);
            self.enter(&waiter, ctx.cluster.epoch.unwrap_or_default() + ctx.now()).lapses = lapses;
        }
        self.lines.retain(|_, line| !line.is_empty());
        self.promoted.extend(self.lines.values_mut().flat_map(WaitingLine::refresh));
        for seniority in std::mem::take(&mut self.promoted) {
            self.by_seniority.get(&seniority).into_iter().for_each(|waiter| self.wake(waiter, ctx));
        }
    }
}
