//! Asks a profile's scoring hook about its pods, while other profiles' pods go ahead.
//!
//! The pod that needs an answer opens a *round*, and each pod of the profile whose turn then comes joins it. When the
//! answers are in, all get their turns back together, so priority and fair share decide the order as they would have.
//! While the hook's breaker is open, no pod waits for it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;

use super::{
    Call, CallId, HookNews, Note, Question, QueueState, Reply, breaker::Breaker, context::Context, queue::Subqueue,
};
use crate::{
    cache::{NodeSet, PodId},
    config::Hook,
    framework::Score,
    model::{Reason, Sym, Time},
    placement::Profiles,
};

/// A round asks about no more pods after this long, or this many.
const ROUND_LIMIT: Duration = Duration::from_secs(2);
const MAX_ASKED: usize = 256;
/// Unless it orders pods, it asks about one in this many: answers then stay fresh, and the rest are not queued too often.
const ONE_IN: usize = 16;
/// How often a pod asks because other pods have taken all its candidates.
const MAX_ASKS: u32 = 3;
const REPORT_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Round {
    began: Time,
    held: BTreeSet<PodId>,
    /// The members of the gang that opened it. They wait for no second round.
    gang: Vec<PodId>,
    /// By how many of its subqueue came before each, so that all the queues are asked about.
    to_ask: BTreeMap<(usize, Subqueue), PodId>,
    joined: BTreeMap<Subqueue, usize>,
    asked: usize,
    /// The pods that have an answer or need none, each with the points of its best node.
    best_points: HashMap<PodId, Score>,
}

impl Round {
    fn add(&mut self, id: PodId, subqueue: Subqueue) {
        let joined = self.joined.entry(subqueue).or_default();
        *joined += 1;
        self.to_ask.insert((*joined, subqueue), id);
    }
}

/// All that goes on with one profile's hook.
#[derive(Default)]
struct ProfileHook {
    round: Option<Round>,
    calls: Vec<CallId>,
    breaker: Breaker,
}

#[derive(Default)]
pub(super) struct HookRounds {
    profiles: BTreeMap<Sym, ProfileHook>,
}

fn hook_of(profile: &Sym, ctx: &Context) -> Option<Arc<Hook>> {
    Some(ctx.profiles.get(profile)?.hook.as_ref()?.1.clone())
}

fn tell(profile: &Sym, news: HookNews, ctx: &mut Context) {
    ctx.outbox.note(Note::Hook { profile: profile.clone(), news });
}

fn is_cleared(id: PodId, ctx: &Context) -> bool {
    ctx.queue.record(id).is_some_and(|record| record.hook.is_cleared)
}

/// The points of the best of the `feasible` nodes that the pod has an answer for. An answer that has expired is dropped.
fn best_points(id: PodId, feasible: Option<&NodeSet>, ctx: &mut Context) -> Option<Score> {
    let record = ctx.queue.existing_record(id)?;
    if !record.hook.is_cleared && record.hook.expires <= ctx.cluster.now {
        record.hints.hook_points = None;
    }
    let answered = record.hints.hook_bonus(&ctx.cluster);
    answered
        .filter(|(node, _)| feasible.is_none_or(|feasible| feasible.contains(*node)))
        .map(|(_, points)| points)
        .max()
}

impl Round {
    /// Returns the call, if the pod needs one.
    fn ask(&mut self, id: PodId, name: &Sym, hook: &Arc<Hook>, ctx: &mut Context) -> Option<CallId> {
        let waits = ctx.queue.has(id) && ctx.cluster.node_of(id).is_none() && !self.best_points.contains_key(&id);
        let pod = ctx.cluster.get(id).filter(|pod| waits && pod.shape.scheduler == *name)?.clone();
        let feasible = ctx.profiles.get_mut(name)?.feasible(&pod, &ctx.cluster);
        let known = best_points(id, Some(&feasible), ctx);
        self.best_points.insert(id, known.unwrap_or(0));
        let has_its_node = ctx.cluster.reservations().of(id).is_some() && pod.gang().is_none();
        if known.is_some() || has_its_node || feasible.len() < if hook.orders_pods { 1 } else { 2 } {
            return None;
        }
        ctx.queue.record_mut(id)?.hints.hook_points = None;
        self.asked += 1;
        let nodes =
            ctx.profiles.get_mut(name)?.shortlist(&pod, &feasible, hook.candidates, &ctx.cluster, ctx.queue.seed);
        let question = Question { profile: name.clone(), hook: hook.clone(), pod, nodes, is_probe: false };
        Some(ctx.outbox.send(Call::Score(question), ctx.cluster.now))
    }

    fn end(self, hook: &Hook, ctx: &mut Context) {
        for &id in self.best_points.keys().chain(&self.gang) {
            ctx.queue.record_mut(id).into_iter().for_each(|record| record.hook.is_cleared = true);
        }
        let mut held = Vec::from_iter(self.held.iter().copied().filter(|id| ctx.queue.is_held(*id)));
        if hook.orders_pods {
            held.sort_by_cached_key(|id| (Reverse(self.best_points.get(id)), ctx.queue.ticket(*id)));
            ctx.queue.reorder(&held);
        }
        for id in held {
            let since = ctx.queue.record(id).and_then(|record| record.hook.waiting_since);
            if since.is_some_and(|since| ctx.now() >= since + REPORT_AFTER) && !is_cleared(id, ctx) {
                ctx.report(id, Reason::WaitingForScore, "the pod is in line for its profile's scoring hook".into());
            }
            ctx.queue.resume(id);
        }
    }
}

impl HookRounds {
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let ends = self.profiles.values().filter_map(|it| Some(it.round.as_ref()?.began + ROUND_LIMIT));
        ends.chain(self.profiles.values().filter_map(|it| it.breaker.next_probe())).filter(|at| *at > now).min()
    }

    /// Sets the pod aside if its profile has a round under way.
    pub fn joins_round(&mut self, id: PodId, ctx: &mut Context) -> bool {
        let Some(pod) = ctx.cluster.get(id).filter(|_| !self.profiles.is_empty()) else { return false };
        let Some(round) = self.profiles.get_mut(&pod.shape.scheduler).and_then(|it| it.round.as_mut()) else {
            return false;
        };
        let (now, subqueue) = (ctx.now(), ctx.queue.subqueue(id));
        let Some(record) = ctx.queue.record_mut(id).filter(|record| record.extenders.is_none()) else { return false };
        round.held.insert(id);
        round.add(id, subqueue);
        record.hook.is_cleared &= record.hook.expires > now;
        record.hook.waiting_since.get_or_insert(now);
        ctx.queue.hold(id, pod.priority(), QueueState::Active, "");
        true
    }

    /// Sets a pod that has these nodes to choose from aside, if it has to wait for its hook.
    pub fn holds_pod(&mut self, id: PodId, feasible: &NodeSet, ctx: &mut Context) -> bool {
        let Some(hook) = hook_of(&ctx.cluster.pod(id).shape.scheduler, ctx) else { return false };
        let is_answered = best_points(id, Some(feasible), ctx).is_some() || feasible.len() == 1;
        let waits = match ctx.queue.record(id).filter(|record| record.hook.is_cleared) {
            Some(record) => !is_answered && record.hints.hook_points.is_some() && record.hook.asks < MAX_ASKS,
            None => !is_answered || hook.orders_pods,
        };
        waits && self.open_round(id, &[], ctx)
    }

    /// The same for the member whose turn it is, of a gang that is about to be tried.
    pub fn holds_gang(&mut self, id: PodId, members: &[PodId], ctx: &mut Context) -> bool {
        let Some(hook) = hook_of(&ctx.cluster.pod(id).shape.scheduler, ctx) else { return false };
        let mut waits = false;
        for &member in members {
            let is_answered = best_points(member, None, ctx).is_some();
            waits |= !is_cleared(member, ctx) && (!is_answered || hook.orders_pods);
        }
        waits && self.open_round(id, members, ctx)
    }

    fn open_round(&mut self, id: PodId, gang: &[PodId], ctx: &mut Context) -> bool {
        let pod = ctx.cluster.pod(id).clone();
        let state = self.profiles.entry(pod.shape.scheduler.clone()).or_default();
        if state.breaker.turns_away(&pod) {
            tell(&pod.shape.scheduler, HookNews::Skipped, ctx);
            return false;
        }
        let round = state.round.get_or_insert_with(|| Round { began: ctx.now(), ..Round::default() });
        round.gang.extend(gang);
        gang.iter().for_each(|member| round.add(*member, ctx.queue.subqueue(id)));
        ctx.queue.record_mut(id).into_iter().for_each(|record| record.hook.asks += 1);
        self.joins_round(id, ctx)
    }

    pub fn advance(&mut self, ctx: &mut Context) {
        let now = ctx.now();
        for (profile, state) in &mut self.profiles {
            let Some(hook) = hook_of(profile, ctx) else { continue };
            if let Some(mut question) = state.breaker.probe(now) {
                // The node that it failed on may be gone.
                let (nodes, pod) = (ctx.cluster.nodes().existing(), &question.pod);
                question.nodes =
                    ctx.profiles.of(pod).shortlist(pod, nodes, hook.candidates, &ctx.cluster, ctx.queue.seed);
                state.calls.push(ctx.outbox.send(Call::Score(question), now));
            }
            let Some(mut round) = state.round.take() else { continue };
            let is_late = now >= round.began + ROUND_LIMIT;
            let usual = if hook.orders_pods { MAX_ASKED } else { hook.lanes().max(round.held.len() / ONE_IN) };
            let quota = (usual + round.gang.len()).min(MAX_ASKED);
            while !state.breaker.is_open()
                && state.calls.len() < hook.lanes()
                && round.asked < quota
                && (!is_late || round.asked == 0)
                && let Some((_, id)) = round.to_ask.pop_first()
            {
                state.calls.extend(round.ask(id, profile, &hook, ctx));
            }
            // Pods that compete for room have all to be there before any goes.
            let is_gathering = hook.orders_pods && !is_late && round.asked < quota && ctx.queue.peek().is_some();
            if state.breaker.is_open() || (state.calls.is_empty() && !is_gathering) {
                round.end(&hook, ctx);
            } else {
                state.round = Some(round);
            }
        }
    }

    pub fn answered(&mut self, call: CallId, question: Question, reply: &Reply, sent_at: Time, ctx: &mut Context) {
        let (name, now) = (question.pod.shape.scheduler.clone(), ctx.now());
        let Some(state) = self.profiles.get_mut(&name).filter(|state| state.calls.contains(&call)) else { return };
        state.calls.retain(|other| *other != call);
        let (was_open, is_probe) = (state.breaker.is_open(), question.is_probe);
        let news = if let Reply::Scored(scores) = reply {
            state.breaker.succeeded(&question);
            if let Some(id) = ctx.cluster.pod_id(&question.pod.uid).filter(|_| !is_probe)
                && let Some(record) = ctx.queue.record_mut(id)
            {
                let points = ctx.profiles[&name].hook_points(&question.nodes, scores);
                let best = points.iter().map(|(_, points)| *points).max();
                state.round.iter_mut().for_each(|round| round.best_points.extend(best.map(|best| (id, best))));
                (record.hook.expires, record.hints.hook_points) = (now.saturating_add(question.hook.ttl), Some(points));
            }
            HookNews::Answered
        } else {
            let timed_out = matches!(reply, Reply::Failed { code: Some(408), .. });
            let took = if timed_out { question.hook.timeout } else { now.saturating_sub(sent_at) };
            state.breaker.failed(question, took, now);
            HookNews::Failed(if let Reply::Failed { message, .. } = reply { message.clone() } else { String::new() })
        };
        let (is_open, is_skipped) = (state.breaker.is_open(), !is_probe && news != HookNews::Answered);
        let all = [
            Some(news),
            is_skipped.then_some(HookNews::Skipped),
            (is_open != was_open).then_some(HookNews::Breaker { is_open }),
        ];
        all.into_iter().flatten().for_each(|news| tell(&name, news, ctx));
    }
}
