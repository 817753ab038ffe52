//! Decides which of the gangs and pods that have waited long get room reserved, and for how long.
//!
//! In each pool that is the one that has waited longest. The others stand in line, and are offered the pool in turn.
//! A gang that is partly bound needs no place in a line. Every reservation expires, in case the pods that it waits for
//! never end. The next one for the same pods lasts twice as long, so that they outlast any job in the end.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::{HashMap, HashSet};

use super::{context::Context, timers::Timers};
use crate::{
    cache::{NodeSet, PodId, ReservationKind},
    framework::ClusterState,
    model::{EquivalenceKey, Key, Sym, Time},
    placement::{Diagnosis, FilterSet, PodSet},
};

const FIRST_HOLD: Duration = Duration::from_hours(1);
const MAX_HOLD: Duration = Duration::from_hours(7 * 24);

/// The next in line is offered the pool if this one has not been tried by then.
const OFFER_HOLDS: Duration = Duration::from_secs(10);

/// How long it is remembered that no node could be reserved for pods of one kind.
const NO_NODES_HOLDS: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Waiter {
    Gang(Key),
    Pod(PodId),
}

impl Waiter {
    pub fn of(pods: &PodSet) -> Self {
        pods.gang.clone().map_or(Self::Pod(pods.leader()), Self::Gang)
    }
}

/// The lesser has waited longer.
type Seniority = (Time, Waiter);

#[derive(Default)]
struct StarvingPods {
    since: Time,
    members: Vec<PodId>,
    /// How many of its reservations have expired.
    lapses: u32,
    /// When the reservation that it has expires.
    holds_until: Option<Time>,
    /// The pools that it holds, or stands in line for.
    pools: BTreeSet<Sym>,
}

#[derive(Default)]
struct PoolLine {
    holder: Option<Seniority>,
    /// Who has been woken to take the pool, and until when that is waited for.
    offered: Option<(Seniority, Time)>,
    waiting: BTreeSet<Seniority>,
}

#[derive(Default)]
pub(super) struct Starvation {
    waiters: HashMap<Waiter, StarvingPods>,
    lines: BTreeMap<Sym, PoolLine>,
    expiries: Timers<Waiter>,
    /// A backlog of like pods would otherwise repeat one hopeless search for each.
    no_nodes: (HashSet<EquivalenceKey>, Time),
}

/// The pools that have any of `nodes`, each with all its nodes. They need no Queue object.
fn pools_of(nodes: &NodeSet, cluster: &ClusterState) -> Vec<(Sym, NodeSet)> {
    let topology = cluster.nodes().topology(&[cluster.queues.pool_label()]);
    let name = |label: &Sym| if label.is_empty() { "default".into() } else { label.clone() };
    topology.domains(0, nodes).into_iter().map(|pool| (name(&pool.name), pool.nodes.clone())).collect()
}

fn is_partly_bound(pods: &PodSet, cluster: &ClusterState) -> bool {
    pods.gang.as_ref().is_some_and(|key| !cluster.gang_members(key).placed.is_empty())
}

fn wake(members: &[PodId], ctx: &mut Context) {
    members.iter().for_each(|id| ctx.queue.wake_pod(*id, "ReservationUpdate", ctx.cluster.now));
}

impl Starvation {
    pub fn next_deadline(&self) -> Option<Time> {
        self.lines.values().filter_map(|line| Some(line.offered.as_ref()?.1)).chain(self.expiries.next()).min()
    }

    /// The nodes where room may be reserved for the pods now. If it is too early, the diagnosis says when to try again.
    pub fn nodes_to_search(&mut self, pods: &PodSet, diagnosis: &mut Diagnosis, ctx: &Context) -> Option<NodeSet> {
        let (cluster, now, waiter) = (&ctx.cluster, ctx.now(), Waiter::of(pods));
        let pod = cluster.pod(pods.leader());
        let is_short_of_room = diagnosis.held_as.is_none() && !diagnosis.is_final && !diagnosis.contested.is_empty();
        let rules = ctx.profiles[&pod.shape.scheduler].gangs;
        let rules = rules.filter(|_| is_short_of_room && !diagnosis.rejected_by.contains(FilterSet::EXTENDERS))?;
        let first_seen = if pods.gang.is_some() { now } else { ctx.queue.first_attempt(pods.leader())? };
        let (since, lapses) = self.waiters.get(&waiter).map_or((first_seen, 0), |it| (it.since, it.lapses));
        let is_repair = is_partly_bound(pods, cluster);
        let is_due = now >= since + rules.reserve_after || (is_repair && lapses == 0);
        if !is_due {
            diagnosis.retry_by(since + rules.reserve_after);
        }
        // The queue knows since when a lone pod has waited, so most never need an entry here.
        if !is_due && pods.gang.is_none() {
            return None;
        }
        let state =
            self.waiters.entry(waiter.clone()).or_insert_with(|| StarvingPods { since, ..StarvingPods::default() });
        state.members = pods.members.to_vec();
        if !is_due || is_repair {
            return is_due.then(|| cluster.nodes().existing().clone());
        }
        if now >= self.no_nodes.1 {
            self.no_nodes = (HashSet::default(), now + NO_NODES_HOLDS);
        }
        if pods.gang.is_none() && self.no_nodes.0.contains(&pod.equivalence_key()) {
            return None;
        }

        let (own, mut open) = ((since, waiter), NodeSet::default());
        for (pool, nodes) in
            pools_of(if pods.gang.is_some() { cluster.nodes().existing() } else { &diagnosis.contested }, cluster)
        {
            let line = self.lines.entry(pool.clone()).or_default();
            if line.holder.iter().chain(line.offered.iter().map(|(offered, _)| offered)).any(|other| *other < own) {
                line.waiting.insert(own.clone());
                state.pools.insert(pool);
            } else {
                open.unite(&nodes);
            }
        }
        (!open.is_empty()).then_some(open)
    }

    /// The search on those nodes has failed.
    pub fn found_no_nodes(&mut self, pods: &PodSet, ctx: &Context) {
        let own = self.waiters.get(&Waiter::of(pods)).map(|state| (state.since, Waiter::of(pods)));
        let is_in_line = own.is_some_and(|own| self.lines.values().any(|line| line.waiting.contains(&own)));
        if pods.gang.is_none() && !is_in_line {
            self.no_nodes.0.insert(ctx.cluster.pod(pods.leader()).equivalence_key());
        }
    }

    /// Makes the pods the holder of the pools of these nodes, in place of any that have waited less long.
    /// Returns the kind of reservation that they get.
    pub fn hold(&mut self, pods: &PodSet, nodes: &[(PodId, Sym)], ctx: &mut Context) -> ReservationKind {
        let (waiter, now) = (Waiter::of(pods), ctx.now());
        self.leave_pools(&waiter);
        let nodes = nodes.iter().filter_map(|(_, name)| ctx.cluster.nodes().find(name)).collect();
        let pools = if is_partly_bound(pods, &ctx.cluster) { Vec::new() } else { pools_of(&nodes, &ctx.cluster) };
        for (pool, _) in &pools {
            if let Some((_, younger)) = self.lines.get(pool).and_then(|line| line.holder.clone()) {
                self.release(&younger, ctx);
                self.waiters.get(&younger).into_iter().for_each(|state| wake(&state.members, ctx));
            }
        }
        let state = self
            .waiters
            .entry(waiter.clone())
            .or_insert_with(|| StarvingPods { since: now, ..StarvingPods::default() });
        state.members = pods.members.to_vec();
        for (pool, _) in pools {
            self.lines.entry(pool.clone()).or_default().holder = Some((state.since, waiter.clone()));
            state.pools.insert(pool);
        }
        let length = FIRST_HOLD.saturating_mul(2_u32.saturating_pow(state.lapses)).min(MAX_HOLD);
        let expires = *state.holds_until.get_or_insert(now + length);
        self.expiries.set(waiter, expires);
        ReservationKind::Starvation { expires }
    }

    /// Gives up the pools that it holds or has been offered. It keeps its places in the lines.
    fn leave_pools(&mut self, waiter: &Waiter) {
        for pool in self.waiters.get(waiter).into_iter().flat_map(|state| &state.pools) {
            if let Some(line) = self.lines.get_mut(pool) {
                line.holder.take_if(|(_, holder)| holder == waiter);
                line.offered.take_if(|((_, offered), _)| offered == waiter);
            }
        }
    }

    /// Ends the waiter's reservation, if it has one. It still counts as having waited.
    pub fn release(&mut self, waiter: &Waiter, ctx: &mut Context) {
        self.leave_pools(waiter);
        let Some(state) = self.waiters.get_mut(waiter).filter(|state| state.holds_until.is_some()) else { return };
        state.holds_until = None;
        self.expiries.cancel(waiter);
        ctx.cluster.edit(|cache| {
            for &id in &state.members {
                if cache.reservations().nomination(id).is_none() {
                    cache.unreserve(id);
                }
            }
        });
    }

    pub fn release_all(&mut self, ctx: &mut Context) {
        let mut waiters = Vec::from_iter(self.waiters.keys().cloned());
        waiters.sort_unstable();
        waiters.iter().for_each(|waiter| self.release(waiter, ctx));
    }

    /// It no longer waits for room.
    pub fn forget(&mut self, waiter: &Waiter, ctx: &mut Context) {
        if self.waiters.contains_key(waiter) {
            self.release(waiter, ctx);
            self.leave_lines(waiter);
            self.waiters.remove(waiter);
        }
    }

    fn leave_lines(&mut self, waiter: &Waiter) {
        let Some(state) = self.waiters.get_mut(waiter) else { return };
        for pool in std::mem::take(&mut state.pools) {
            self.lines.get_mut(&pool).map(|line| line.waiting.remove(&(state.since, waiter.clone())));
        }
    }

    /// Ends the reservations that have expired, and offers each pool that has no holder to the next in line.
    pub fn advance(&mut self, ctx: &mut Context) {
        let now = ctx.now();
        while let Some(waiter) = self.expiries.pop_due(now) {
            self.release(&waiter, ctx);
            self.leave_lines(&waiter);
            if let Some(state) = self.waiters.get_mut(&waiter) {
                (state.since, state.lapses) = (now, state.lapses.saturating_add(1));
                wake(&state.members, ctx);
            }
        }
        for line in self.lines.values_mut() {
            line.offered.take_if(|(_, until)| *until <= now);
            if line.holder.is_none() && line.offered.is_none() {
                line.offered = line.waiting.pop_first().map(|next| (next, now + OFFER_HOLDS));
                let next = line.offered.as_ref().and_then(|((_, waiter), _)| self.waiters.get(waiter));
                next.into_iter().for_each(|state| wake(&state.members, ctx));
            }
        }
        self.lines.retain(|_, line| line.holder.is_some() || line.offered.is_some());
    }
}
