//! Takes objects and configs in, and decides which pods belong in the queue.

use super::{Engine, Event, EventKind, FeedEvent, extenders::Consultations, hooks::Hooks};
use crate::{
    cache::PodId,
    config::Config,
    model::{Key, Kind, Object, Pod, PodGroup, Reason, Time},
    placement::Profile,
    queue::QueueState,
};

impl Engine {
    pub(super) fn apply(&mut self, object: Object, now: Time) {
        self.feeds.saw(&object);
        match object {
            Object::Pod(pod) => self.apply_pod(pod, now),
            Object::PodGroup(key, group) => {
                // A write to its status changes nothing for its pods.
                let terms = |group: &PodGroup| PodGroup { has_started: false, is_untouched: false, ..group.clone() };
                self.gangs.touch(Some(&key), self.cache.pod_group(&key).map(terms) != Some(terms(&group)));
                self.cache.upsert(Object::PodGroup(key, group));
            }
            Object::Queue(..) => {
                self.cache.upsert(object);
                self.follow_queues();
            }
            Object::Bid(ref name, _) => {
                self.statuses.touch_bid(name);
                self.cache.upsert(object);
            }
            other => self.cache.upsert(other),
        }
    }

    fn follow_queues(&mut self) {
        (self.feeds.needs_bids, self.billing.is_dirty) = (self.cache.has_market(), true);
    }

    fn apply_pod(&mut self, mut pod: Pod, now: Time) {
        let old = self.cache.pod_id(&pod.uid).map(|id| self.cache.pod(id).clone());
        // The last known usage of a running pod is better than closing its node.
        if let Some(old) = old.as_ref().filter(|old| pod.shape.unreadable && old.node.is_some()) {
            (pod.shape, pod.mounts) = (old.shape.clone(), old.mounts.clone());
        }
        let was_placed = self.cache.pod_id(&pod.uid).and_then(|id| self.cache.node_of(id));
        let id = self.cache.upsert_pod(pod);
        let pod = self.cache.pod(id).clone();
        let has_left = old.as_ref().is_some_and(|old| {
            old.gang() != pod.gang() || (old.terminating, old.gated) != (pod.terminating, pod.gated)
        });
        if has_left || old.is_none() || self.cache.node_of(id) != was_placed {
            self.gangs.touch(old.as_ref().and_then(|old| old.gang()), true);
            self.gangs.touch(pod.gang(), pod.node.is_some());
        }
        if let Some(node) = &pod.node {
            if self.cache.node_of(id) != was_placed {
                self.check_collision(id, now);
            }
            return self.bound(id, node, now);
        }
        // Once berth has something to say of a pod, the status follows berth, not the reverse.
        if !self.reports.has(id) && !self.evictions.has(id) {
            self.cache.nominate(id, pod.nominated().filter(|_| !pod.terminating));
        }
        let terms = |pod: &Pod| (pod.equivalence_key(), pod.gated, pod.terminating);
        match old {
            Some(old) if terms(&old) == terms(&pod) => {}
            Some(_) if self.cache.node_of(id).is_some() => {
                self.outside_changes += 1;
                _ = pod.terminating && self.recall(id, now);
            }
            Some(_) => self.admit(id, "UnscheduledPodUpdate", now),
            None => self.admit(id, "UnscheduledPodAdd", now),
        }
        self.reports.review(id, &pod, now);
        self.review_eviction(id);
    }

    pub(super) fn delete(&mut self, key: &Key) {
        if let Key::Pod(uid) = key
            && let Some(id) = self.cache.pod_id(uid)
        {
            self.abandon_bind(id);
            self.queue.remove(id);
            self.close_file(id);
            self.gangs.touch(self.cache.pod(id).gang(), true);
        } else if key.kind().is_optional() {
            self.statuses.forget(key);
            self.gangs.touch(Some(key).filter(|key| key.kind().is_pod_group()), true);
        }
        self.cache.remove(key);
        if key.kind() == Kind::Queue {
            self.follow_queues();
        }
    }

    pub(super) fn follow_feed(&mut self, kind: Kind, event: FeedEvent) {
        self.feeds.handle(kind, event, &self.cache).iter().for_each(|key| self.delete(key));
        if event == FeedEvent::Watching {
            self.cache.gangs().filter(|key| key.kind() == kind).for_each(|key| self.gangs.touch(Some(key), true));
        }
    }

    /// Drops all that was kept for a pod that berth no longer has to place.
    pub(super) fn close_file(&mut self, id: PodId) {
        self.reports.forget(id);
        self.drop_plans(id);
    }

    fn drop_plans(&mut self, id: PodId) {
        self.release_volumes(id);
        self.cancel_eviction(id);
        self.consultations.take_heard(id);
        self.hooks.forget(id);
        self.hints.points.remove(&id);
        self.hints.let_down_by.remove(&id);
        self.rounds.remove(&id);
    }

    pub(super) fn wants_placing(&self, pod: &Pod) -> bool {
        !pod.terminating && self.profiles.contains_key(&pod.shape.scheduler)
    }

    /// Puts a pod that holds no room where it belongs: in the queue, behind its gates, or out of berth's hands.
    pub(super) fn admit(&mut self, id: PodId, cause: &'static str, now: Time) {
        let pod = &self.cache.pod(id).clone();
        self.consultations.take_heard(id);
        if !self.wants_placing(pod) {
            if pod.terminating {
                self.reports.forget(id);
            } else {
                let message = format!("berth no longer has the profile {:?}", pod.shape.scheduler).into();
                self.reports.sign_off(id, pod, Reason::Unsupported.because(message), now);
            }
            self.drop_plans(id);
            self.cache.nominate(id, pod.nominated().filter(|_| !pod.terminating));
            if self.queue.remove(id).is_some() && pod.terminating && self.leads(now) {
                let message = format!("skip schedule deleting pod: {pod}").into();
                self.reports.raise(Event { pod: pod.clone(), at: now, what: EventKind::FailedScheduling { message } });
            }
        } else if self.profiles[&pod.shape.scheduler].gates(pod) {
            self.reports.forget(id);
            self.queue.hold(id, pod.shape.priority, QueueState::Gated, cause);
        } else {
            self.queue.assign(id, pod.shape.priority, self.line_of(pod));
            self.queue.activate(id, pod.shape.priority, cause);
        }
    }

    /// Swaps in new profiles and tries every waiting pod under them.
    pub(super) fn configure(&mut self, config: Config<Profile>, now: Time) {
        let Config { settings, profiles, .. } = config;
        self.cache.set_pool_label(Profile::pool_label(&profiles));
        self.profiles = profiles.into_iter().map(|profile| (profile.name.clone(), profile)).collect();
        self.queue.set_backoff(settings.initial_backoff, settings.max_backoff);
        self.calls.limiter.configure(&settings.client, now);
        self.consultations = Consultations::new(settings.extenders);
        self.hooks = Hooks::default();
        self.hints.points.clear();
        self.diagnoses.clear();
        self.outside_changes += 1;
        self.recall_unsent(now);
        // A gang that still has a profile gets its reservation back when it is tried.
        self.gangs.holder.clone().into_iter().for_each(|key| self.yield_reservation(&key));
        let waiting = self.cache.pod_ids().filter(|id| self.cache.node_of(*id).is_none());
        for id in Vec::from_iter(waiting) {
            self.admit(id, "ConfigReload", now);
        }
    }
}
