//! Takes objects and configs in, and tells the parts that they concern.

use super::{Engine, FeedEvent, extenders::ExtenderCalls, hooks::HookRounds, waiting_pod::HookState};
use crate::{
    config::Config,
    framework::UnreserveCause,
    model::{Key, Kind, Object, Pod, PodGroup, Uid},
    placement::Profile,
};

impl Engine {
    pub(super) fn apply(&mut self, object: Object) {
        self.feeds.saw(&object);
        match &object {
            Object::PodGroup(key, group) => {
                // A write to its status changes nothing for its pods.
                let terms = |group: &PodGroup| PodGroup { has_started: false, is_untouched: false, ..group.clone() };
                self.follow_group(key, self.ctx.cluster.gangs().pod_group(key).map(terms) != Some(terms(group)));
            }
            Object::SucceededPod(pod) => {
                self.forget_pod(&pod.uid);
                let gang = pod.membership.gang.as_ref().or(pod.membership.job.as_ref());
                self.ctx.news.touch_gang(gang.filter(|key| self.ctx.cluster.gangs().has_members(key)), true);
            }
            Object::Bid(name, _) => self.statuses.touch_bid(name),
            Object::DisruptionBudget(..) => self.ctx.shares_may_have_changed(),
            _ => {}
        }
        match object {
            Object::Pod(pod) => self.apply_pod(pod),
            Object::Queue(..) => {
                self.ctx.cluster.upsert(object);
                self.billing.touch();
            }
            other => self.ctx.cluster.upsert(other),
        }
    }

    fn apply_pod(&mut self, mut pod: Pod) {
        let ctx = &mut self.ctx;
        let known = ctx.cluster.pod_id(&pod.uid);
        let (old, old_node) =
            (known.map(|id| ctx.cluster.pod(id).clone()), known.and_then(|id| ctx.cluster.node_of(id)));
        // The last known usage of a running pod is better than closing its node.
        if let Some(old) = old.as_ref().filter(|old| pod.shape.unreadable && old.node.is_some()) {
            (pod.shape, pod.mounts, pod.claims) = (old.shape.clone(), old.mounts.clone(), old.claims.clone());
        }
        let id = ctx.cluster.edit(|cache| cache.upsert_pod(pod));
        self.unserved.follow(id, ctx);
        let (pod, has_moved) = (ctx.cluster.pod(id).clone(), ctx.cluster.node_of(id) != old_node);
        if old.is_none() {
            self.mover.follow_new_pod(id, ctx);
        }
        let is_same_member =
            |old: &Pod| (old.gang(), old.terminating, old.gated) == (pod.gang(), pod.terminating, pod.gated);
        if has_moved || !old.as_deref().is_some_and(is_same_member) {
            ctx.news.touch_gang(old.as_ref().and_then(|old| old.gang()), true);
            // A gated pod gets no turn, in which the other members' count of it could be put right.
            ctx.news.touch_gang(pod.gang(), pod.node.is_some() || pod.gated);
        }
        if let Some(node) = &pod.node {
            if has_moved {
                self.binder.check_collision(id, ctx);
            }
            return self.binder.bound(id, node, ctx);
        }
        // Once berth has something to say of a pod, the status follows berth, not the reverse. Until then it has the last
        // leader's reservation, which must hold against the pods that are tried before it.
        if !ctx.reports.has(id) && !self.evictor.has_plan_for(id) {
            let waits = ctx.wants_placing(&pod) && ctx.cluster.node_of(id).is_none();
            ctx.cluster.restore_reservation_of(id, waits);
        }
        let terms = |pod: &Pod| (pod.equivalence_key(), pod.claims.clone(), pod.gated, pod.terminating);
        match old {
            Some(old) if terms(&old) == terms(&pod) => {}
            Some(_) if ctx.cluster.node_of(id).is_some() => {
                ctx.revisions.unforeseen += 1;
                _ = pod.terminating && self.binder.recall(id, UnreserveCause::Interrupted, ctx);
            }
            old => {
                ctx.admit(id, if old.is_some() { "UnscheduledPodUpdate" } else { "UnscheduledPodAdd" });
                ctx.shares_may_have_changed();
            }
        }
        ctx.reports.review(id, &pod, ctx.cluster.now);
        self.binder.review_pre_bind(id, ctx);
        self.evictor.begin_if_nominated(id, ctx);
    }

    /// Tells the gangs that a PodGroup or a job describes.
    fn follow_group(&mut self, key: &Key, has_changed: bool) {
        let own = key.kind().is_pod_group().then(|| key.clone());
        for gang in self.ctx.cluster.gangs().described_by(key).into_iter().chain(own) {
            self.ctx.news.touch_gang(Some(&gang), has_changed);
        }
    }

    /// For a pod that is about to leave the cache.
    fn forget_pod(&mut self, uid: &Uid) {
        let ctx = &mut self.ctx;
        if let Some(id) = ctx.cluster.pod_id(uid) {
            self.binder.abandon(id, ctx);
            ctx.dequeue(id);
            ctx.reports.forget(id);
            self.unserved.forget(id);
            ctx.news.touch_gang(ctx.cluster.pod(id).gang(), true);
            ctx.shares_may_have_changed();
        }
    }

    pub(super) fn delete(&mut self, key: &Key) {
        match key {
            Key::Pod(uid) => self.forget_pod(uid),
            Key::Named { kind, .. } if kind.describes_gangs() => self.follow_group(key, true),
            Key::Named { .. } => {}
        }
        self.statuses.forget(key);
        let ctx = &mut self.ctx;
        ctx.shares_may_have_changed();
        ctx.cluster.remove(key);
        if key.kind() == Kind::Queue {
            self.billing.touch();
        }
    }

    pub(super) fn follow_feed(&mut self, kind: Kind, event: FeedEvent) {
        self.feeds.handle(kind, event, &self.ctx.cluster).iter().for_each(|key| self.delete(key));
        self.follow_outages();
        if event == FeedEvent::Watching {
            for key in self.ctx.cluster.gangs().keys().filter(|key| key.kind() == kind) {
                self.ctx.news.touch_gang(Some(key), true);
            }
        }
    }

    pub(super) fn follow_outages(&mut self) {
        self.ctx.cluster.edit(|cache| cache.set_outages(self.feeds.down().collect()));
    }

    /// Swaps in new profiles and tries every waiting pod under them.
    pub(super) fn configure(&mut self, config: Config<Profile>) {
        let (Config { settings, profiles, .. }, ctx) = (config, &mut self.ctx);
        // Gangs may be inferred from now on, or no longer be.
        let gangs_before = Vec::from_iter(ctx.cluster.gangs().keys().cloned());
        Profile::configure(&profiles, &mut ctx.cluster);
        for key in gangs_before.iter().chain(ctx.cluster.gangs().keys()) {
            ctx.news.touch_gang(Some(key), false);
        }
        ctx.profiles = profiles.into_iter().map(|profile| (profile.name.clone(), profile)).collect();
        self.unserved.configure(settings.schedulers, ctx);
        ctx.queue.set_backoff(settings.initial_backoff, settings.max_backoff);
        ctx.outbox.limiter.configure(&settings.client, ctx.cluster.now);
        ctx.diagnoses.clear();
        ctx.revisions.unforeseen += 1;
        ctx.revisions.all += 1;
        (self.extenders, self.hooks) = (ExtenderCalls::new(settings.extenders), HookRounds::default());
        self.searches.cancel_all(ctx);
        self.mover.configure(&mut self.evictor, ctx);
        // Whoever still has a profile gets its reservation back when it is tried.
        self.starvation.release_all(ctx);
        self.binder.recall_all(ctx);
        for id in Vec::from_iter(ctx.cluster.pod_ids().filter(|id| ctx.cluster.node_of(*id).is_none())) {
            if let Some(record) = ctx.queue.existing_record(id) {
                (record.hook, record.hints.hook_points, record.search) = (HookState::default(), None, None);
            }
            ctx.admit(id, "ConfigReload");
        }
    }
}
