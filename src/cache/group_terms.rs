//! Gives a pod what its gang's object and its profile decide: an inferred gang, a queue and a priority.

use foldhash::HashMap;

use super::{Cache, Change, PodId};
use crate::model::{Key, Membership, Pod, PodGroup, QUEUE_LABEL, Shape, Shared, Sym};

/// The highest that a user's PriorityClass can be. A ResourceQuota fences the system classes by what pods name, so a
/// PodGroup must not be a way to get one.
const MAX_USER_PRIORITY: i32 = 1_000_000_000;

impl Cache {
    /// The same pod comes out, whether or not it has been through here before.
    pub(super) fn with_group_terms(&self, pod: Pod) -> Pod {
        let old = &*pod.shape.membership;
        if old.gang.is_none() && old.job.is_none() {
            return pod;
        }
        let infers_gangs = self.gangs.schedulers.get(&pod.shape.scheduler).copied();
        let named = old.gang.as_ref().filter(|key| key.kind().is_explicit_gang());
        let gang = named.or(old.job.as_ref().filter(|_| infers_gangs == Some(true)));
        let group = named.filter(|_| infers_gangs.is_some()).and_then(|key| self.gangs.pod_group(key));

        let labelled = pod.labels.iter().find(|(key, value)| **key == *QUEUE_LABEL && !value.is_empty());
        let queue = labelled.map(|(_, name)| name).or_else(|| group?.queue.as_ref());
        let of_class = group.and_then(|group| self.gangs.priority_classes.get(group.priority_class.as_ref()?));
        let (of_class, own) =
            (of_class.filter(|it| **it <= MAX_USER_PRIORITY), old.own_priority.unwrap_or(pod.priority()));
        let priority = of_class.copied().unwrap_or(own);

        let is_queue_inherited = labelled.is_none() && queue.is_some();
        if (gang, queue, priority, is_queue_inherited)
            == (old.gang.as_ref(), old.queue.as_ref(), pod.priority(), old.is_queue_inherited)
        {
            return pod;
        }
        let own_priority = (priority != own).then_some(own);
        let membership = Shared::new(Membership {
            gang: gang.cloned(),
            queue: queue.cloned(),
            is_queue_inherited,
            own_priority,
            ..old.clone()
        });
        Pod { shape: Shared::new(Shape { priority, membership, ..(*pod.shape).clone() }), ..pod }
    }

    fn renew_group_terms(&mut self, pods: Vec<PodId>) {
        for id in pods {
            let pod = self.with_group_terms((**self.pod(id)).clone());
            if pod.shape != self.pod(id).shape {
                self.store_pod(pod);
                self.changes.push(Change::PodTerms(id));
            }
        }
    }

    pub(super) fn replace_pod_group(&mut self, key: &Key, group: Option<Box<PodGroup>>) {
        let terms = |group: Option<&PodGroup>| {
            group.map(|it| (it.queue.clone(), it.priority_class.clone())).unwrap_or_default()
        };
        let new_terms = terms(group.as_deref());
        if terms(self.gangs.replace_group(key, group).as_deref()) != new_terms {
            self.renew_group_terms(self.gangs.ids(key).collect());
        }
    }

    pub(super) fn replace_priority_class(&mut self, name: &Sym, value: Option<i32>) {
        _ = match value {
            Some(value) => self.gangs.priority_classes.insert(name.clone(), value),
            None => self.gangs.priority_classes.remove(name),
        };
        let names_it =
            |key: &&Key| self.gangs.pod_group(key).is_some_and(|it| it.priority_class.as_ref() == Some(name));
        let mut pods = Vec::from_iter(self.gangs.keys().filter(names_it).flat_map(|key| self.gangs.ids(key)));
        pods.sort_unstable();
        self.renew_group_terms(pods);
    }

    /// Takes the profiles that have Coscheduling, each with whether it infers gangs.
    pub fn set_gang_schedulers(&mut self, schedulers: HashMap<Sym, bool>) {
        if self.gangs.schedulers != schedulers {
            self.gangs.schedulers = schedulers;
            self.renew_group_terms(self.pod_ids().collect());
        }
    }
}
