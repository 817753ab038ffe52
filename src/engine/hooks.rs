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

use super::{Call, CallId, Effect, Engine, HookNews, Note, Question, Reply, breaker::Breaker};
use crate::{
    cache::{NodeSet, PodId},
    config::Hook,
    model::{Reason, Sym, Time},
    placement::Profiles,
    plugins::Score,
    queue::{QueueState, Subqueue},
};

/// A round asks about no more pods after this long, or this many.
const ROUND_LIMIT: Duration = Duration::from_secs(2);
const MAX_ASKED: usize = 256;
/// Unless it orders pods, it asks about one in this many: answers then stay fresh, and the rest are not queued too often.
const ONE_IN: usize = 16;
/// How often a pod asks because other pods have taken all its candidates.
const MAX_ASKS: u32 = 3;
const REPORT_AFTER: Duration = Duration::from_secs(30);

/// Where one pod stands with its hook. The answer itself is among the engine's hints.
#[derive(Default)]
struct Standing {
    expires: Time,
    /// It has been through a round, and has not lost its turn since.
    is_cleared: bool,
    asks: u32,
    waiting_since: Option<Time>,
}

#[derive(Default)]
struct Round {
    began: Time,
    held: BTreeSet<PodId>,
    /// The members of the gang that opened it. They wait for no second round.
    gang: Vec<PodId>,
    /// By how many of its line came before each, so that all the queues are asked about.
    to_ask: BTreeMap<(usize, Subqueue), PodId>,
    joined: BTreeMap<Subqueue, usize>,
    asked: usize,
    /// The pods that have been seen to, each with the points of its best node.
    desires: HashMap<PodId, Score>,
}

impl Round {
    fn enlist(&mut self, id: PodId, line: Subqueue) {
        let joined = self.joined.entry(line).or_default();
        *joined += 1;
        self.to_ask.insert((*joined, line), id);
    }
}

/// All that goes on with one profile's hook.
#[derive(Default)]
struct Desk {
    round: Option<Round>,
    calls: Vec<CallId>,
    breaker: Breaker,
}

#[derive(Default)]
pub(super) struct Hooks {
    desks: BTreeMap<Sym, Desk>,
    standings: HashMap<PodId, Standing>,
}

impl Hooks {
    pub fn is_cleared(&self, id: PodId) -> bool {
        self.standings.get(&id).is_some_and(|standing| standing.is_cleared)
    }

    /// Whether the pod's attempt was cut short by a round.
    pub fn has_waited(&self, id: PodId) -> bool {
        self.standings.get(&id).is_some_and(|standing| standing.asks > 0)
    }

    /// The pod has lost its turn. Its answer holds until it expires.
    pub fn end_turn(&mut self, id: PodId) {
        self.standings
            .entry(id)
            .and_modify(|standing| *standing = Standing { expires: standing.expires, ..Standing::default() });
    }

    pub fn forget(&mut self, id: PodId) {
        self.standings.remove(&id);
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let ends = self.desks.values().filter_map(|desk| Some(desk.round.as_ref()?.began + ROUND_LIMIT));
        ends.chain(self.desks.values().filter_map(|desk| desk.breaker.next_probe())).filter(|at| *at > now).min()
    }
}

impl Engine {
    fn hook_of(&self, profile: &Sym) -> Option<Arc<Hook>> {
        Some(self.profiles.get(profile)?.hook.as_ref()?.1.clone())
    }

    fn tell(&mut self, profile: &Sym, news: HookNews) {
        self.effects.push(Effect::Note(Note::Hook { profile: profile.clone(), news }));
    }

    /// Sets the pod aside if its profile has a round under way.
    pub(super) fn joins_round(&mut self, id: PodId, now: Time) -> bool {
        let pod = self.cache.pod(id);
        let round = self.hooks.desks.get_mut(&pod.shape.scheduler).and_then(|desk| desk.round.as_mut());
        let Some(round) = round.filter(|_| !self.consultations.has_heard(id)) else { return false };
        round.held.insert(id);
        round.enlist(id, self.queue.subqueue(id));
        let standing = self.hooks.standings.entry(id).or_default();
        standing.is_cleared &= standing.expires > now;
        standing.waiting_since.get_or_insert(now);
        self.queue.hold(id, pod.priority(), QueueState::Active, "");
        true
    }

    /// The points of the best of the `feasible` nodes that the pod has an answer for. One that has expired is dropped.
    fn desire(&mut self, id: PodId, feasible: Option<&NodeSet>, now: Time) -> Option<Score> {
        if self.hooks.standings.get(&id).is_none_or(|standing| !standing.is_cleared && standing.expires <= now) {
            self.hints.points.remove(&id);
        }
        let answered = self.hints.bonus(id, &self.cache).into_iter();
        answered
            .filter(|(node, _)| feasible.is_none_or(|feasible| feasible.contains(*node)))
            .map(|(_, points)| points)
            .max()
    }

    /// Whether a pod that has these nodes to choose from has to wait for its hook.
    pub(super) fn awaits_hook(&mut self, id: PodId, feasible: &NodeSet, now: Time) -> bool {
        let Some(hook) = self.hook_of(&self.cache.pod(id).shape.scheduler) else { return false };
        let is_answered = self.desire(id, Some(feasible), now).is_some() || feasible.len() == 1;
        let waits = match self.hooks.standings.get(&id).filter(|standing| standing.is_cleared) {
            Some(standing) => !is_answered && self.hints.points.contains_key(&id) && standing.asks < MAX_ASKS,
            None => !is_answered || hook.orders_pods,
        };
        waits && self.open_round(id, &[], now)
    }

    /// The same for the member whose turn it is, of a gang that is about to be tried.
    pub(super) fn gang_awaits_hook(&mut self, id: PodId, members: &[PodId], now: Time) -> bool {
        let Some(hook) = self.hook_of(&self.cache.pod(id).shape.scheduler) else { return false };
        let mut waits = false;
        for &member in members {
            let is_answered = self.desire(member, None, now).is_some();
            waits |= !self.hooks.is_cleared(member) && (!is_answered || hook.orders_pods);
        }
        waits && self.open_round(id, members, now)
    }

    fn open_round(&mut self, id: PodId, gang: &[PodId], now: Time) -> bool {
        let pod = self.cache.pod(id).clone();
        let desk = self.hooks.desks.entry(pod.shape.scheduler.clone()).or_default();
        if desk.breaker.turns_away(&pod) {
            self.tell(&pod.shape.scheduler, HookNews::Skipped);
            return false;
        }
        let round = desk.round.get_or_insert_with(|| Round { began: now, ..Round::default() });
        round.gang.extend(gang);
        gang.iter().for_each(|member| round.enlist(*member, self.queue.subqueue(id)));
        self.hooks.standings.entry(id).or_default().asks += 1;
        self.joins_round(id, now)
    }

    pub(super) fn advance_hooks(&mut self, now: Time) {
        if self.hooks.desks.is_empty() || !self.leads(now) || self.stopping {
            return;
        }
        for profile in Vec::from_iter(self.hooks.desks.keys().cloned()) {
            let Some((hook, mut desk)) = self.hook_of(&profile).zip(self.hooks.desks.remove(&profile)) else {
                continue;
            };
            if let Some(mut question) = desk.breaker.probe(now) {
                // The node that it failed on may be gone.
                let (nodes, seed) = (self.cache.nodes().existing(), self.hints.seed);
                question.nodes =
                    self.profiles.of(&question.pod).shortlist(&question.pod, nodes, hook.candidates, &self.cache, seed);
                desk.calls.push(self.calls.next_id());
                self.send(Call::Score(question), now);
            }
            if let Some(mut round) = desk.round.take() {
                let is_late = now >= round.began + ROUND_LIMIT;
                let usual = if hook.orders_pods { MAX_ASKED } else { hook.lanes().max(round.held.len() / ONE_IN) };
                let quota = (usual + round.gang.len()).min(MAX_ASKED);
                while !desk.breaker.is_open()
                    && desk.calls.len() < hook.lanes()
                    && round.asked < quota
                    && (!is_late || round.asked == 0)
                    && let Some((_, id)) = round.to_ask.pop_first()
                {
                    desk.calls.extend(self.ask_hook(id, (&profile, &hook), &mut round, now));
                }
                // Pods that compete for room have all to be there before any goes.
                let is_gathering = hook.orders_pods && !is_late && round.asked < quota && self.queue.peek().is_some();
                if desk.breaker.is_open() || (desk.calls.is_empty() && !is_gathering) {
                    self.end_round(&round, &hook, now);
                } else {
                    desk.round = Some(round);
                }
            }
            self.hooks.desks.insert(profile, desk);
        }
    }

    /// Returns the call, if the pod needs one.
    fn ask_hook(
        &mut self,
        id: PodId,
        (name, hook): (&Sym, &Arc<Hook>),
        round: &mut Round,
        now: Time,
    ) -> Option<CallId> {
        let waits = self.queue.has(id) && self.cache.node_of(id).is_none() && !round.desires.contains_key(&id);
        let pod = waits.then(|| self.cache.pod(id).clone()).filter(|pod| pod.shape.scheduler == *name)?;
        let feasible = self.profiles.get_mut(name)?.feasible(&pod, &self.cache);
        let known = self.desire(id, Some(&feasible), now);
        round.desires.insert(id, known.unwrap_or(0));
        let is_promised = self.cache.nomination(id).is_some() && pod.gang().is_none();
        if known.is_some() || is_promised || feasible.len() < if hook.orders_pods { 1 } else { 2 } {
            return None;
        }
        self.hints.points.remove(&id);
        round.asked += 1;
        let nodes =
            self.profiles.get_mut(name)?.shortlist(&pod, &feasible, hook.candidates, &self.cache, self.hints.seed);
        let call = self.calls.next_id();
        let question = Question { profile: name.clone(), hook: hook.clone(), pod, nodes, is_probe: false };
        self.send(Call::Score(question), now);
        Some(call)
    }

    fn end_round(&mut self, round: &Round, hook: &Hook, now: Time) {
        for &id in round.desires.keys().chain(&round.gang).filter(|id| self.queue.has(**id)) {
            self.hooks.standings.entry(id).or_default().is_cleared = true;
        }
        let mut held = Vec::from_iter(round.held.iter().copied().filter(|id| self.queue.is_held(*id)));
        if hook.orders_pods {
            held.sort_by_cached_key(|id| (Reverse(round.desires.get(id)), self.queue.ticket(*id)));
            self.queue.reorder(&held);
        }
        for id in held {
            let since = self.hooks.standings.get(&id).and_then(|standing| standing.waiting_since);
            if since.is_some_and(|since| now >= since + REPORT_AFTER) && !self.hooks.is_cleared(id) {
                self.report(
                    id,
                    Reason::WaitingForScore,
                    "the pod is in line for its profile's scoring hook".into(),
                    now,
                );
            }
            self.queue.resume(id);
        }
    }

    pub(super) fn hook_answered(&mut self, call: CallId, question: Question, reply: &Reply, sent_at: Time, now: Time) {
        let (name, pod) = (question.pod.shape.scheduler.clone(), self.cache.pod_id(&question.pod.uid));
        let Some(desk) = self.hooks.desks.get_mut(&name).filter(|desk| desk.calls.contains(&call)) else { return };
        desk.calls.retain(|other| *other != call);
        let (was_open, is_probe) = (desk.breaker.is_open(), question.is_probe);
        let news = if let Reply::Scored(scores) = reply {
            desk.breaker.succeeded(&question);
            if let Some(id) = pod.filter(|id| !is_probe && self.queue.has(*id)) {
                let points = self.profiles[&name].hook_points(&question.nodes, scores);
                let best = points.iter().map(|(_, points)| *points).max();
                desk.round.iter_mut().for_each(|round| round.desires.extend(best.map(|best| (id, best))));
                self.hooks.standings.entry(id).or_default().expires = now.saturating_add(question.hook.ttl);
                self.hints.points.insert(id, points);
            }
            HookNews::Answered
        } else {
            let timed_out = matches!(reply, Reply::Failed { code: Some(408), .. });
            let took = if timed_out { question.hook.timeout } else { now.saturating_sub(sent_at) };
            desk.breaker.failed(question, took, now);
            HookNews::Failed(if let Reply::Failed { message, .. } = reply { message.clone() } else { String::new() })
        };
        let (is_open, is_skipped) = (desk.breaker.is_open(), !is_probe && news != HookNews::Answered);
        let all = [
            Some(news),
            is_skipped.then_some(HookNews::Skipped),
            (is_open != was_open).then_some(HookNews::Breaker { is_open }),
        ];
        all.into_iter().flatten().for_each(|news| self.tell(&name, news));
    }
}
