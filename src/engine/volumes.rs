//! Gets an assumed pod's unbound claims their volumes, before its bind is queued.
//!
//! berth only reserves a volume or selects a node; the volume controller and the provisioner do the rest. Every
//! write is conditional on the version last seen, and progress is read from the watches.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{Call, CallId, Engine, Reply, StorageWrite};
use crate::{
    cache::{Cache, NodeId, PodId, VolumeReservation},
    model::{Claim, Name, Reason, Time},
    plugins::{node_may_use, pledges_for},
    queue::Timers,
};

/// A wait that is shorter than this is not worth a status write.
const MENTION_AFTER: Duration = Duration::from_secs(10);

struct Errand {
    claim: Name,
    pledge: VolumeReservation,
    /// The version that the last write was for, and that write until it is answered.
    written: Option<(Box<str>, Option<CallId>)>,
    /// The pledge is known to have reached the API server, so its absence from a later version is a refusal.
    landed: bool,
}

enum Progress {
    Done,
    Waiting,
    Write(Box<str>, StorageWrite),
}

impl Errand {
    fn progress(&mut self, node: NodeId, cache: &Cache) -> Result<Progress, String> {
        let (storage, name) = (cache.storage(), &self.claim.1);
        let claim = storage.claim(&self.claim).filter(|claim| !claim.deleting);
        let claim = claim.ok_or_else(|| format!("persistentvolumeclaim {name:?} was deleted"))?;
        let node = &cache.nodes().get(node).ok_or("the node was deleted")?.node;
        if let Some(volume) = &claim.volume {
            return match storage.volume(volume) {
                Some(volume) if !node_may_use(node, volume, cache) => {
                    Err(format!("pv {:?} node affinity doesn't match node {:?}", volume.name, node.name))
                }
                Some(_) if claim.bound => Ok(Progress::Done),
                _ => Ok(Progress::Waiting),
            };
        }
        let (version, write, refusal) = self.next_write(claim, cache)?;
        self.landed |= write.is_none();
        match (write, &self.written) {
            (None, _) | (_, Some((_, Some(_)))) => Ok(Progress::Waiting),
            (_, Some((spent, _))) if **spent == *version => Ok(Progress::Waiting),
            _ if self.landed => Err(refusal),
            (Some(write), _) => Ok(Progress::Write(version.into(), write)),
        }
    }

    /// The version of the object that carries the pledge, the write that it still needs, and what its loss means.
    fn next_write<'a>(
        &self,
        claim: &'a Claim,
        cache: &'a Cache,
    ) -> Result<(&'a str, Option<StorageWrite>, String), String> {
        match &self.pledge {
            VolumeReservation::Node(node) => {
                let refusal = format!("provisioning failed for PVC {:?}", claim.name.1);
                match &claim.selected_node {
                    Some(selected) if selected != node => Err(refusal),
                    selected => {
                        let write = selected.is_none().then(|| StorageWrite::Select(Some(node.clone())));
                        Ok((&claim.resource_version, write, refusal))
                    }
                }
            }
            VolumeReservation::Volume(name) => {
                let volume =
                    cache.storage().volume(name).filter(|v| !v.deleting && (v.claim.is_none() || v.is_for(claim)));
                let volume = volume.ok_or_else(|| format!("pv {name:?} is no longer available"))?;
                let write =
                    volume.claim.as_ref().is_none_or(|(_, uid)| *uid != claim.uid).then(|| StorageWrite::Reserve {
                        volume: name.clone(),
                        uid: claim.uid.clone(),
                        by_controller: volume.claim.is_none(),
                    });
                Ok((&volume.resource_version, write, format!("ClaimRef got reset for pv {name:?}")))
            }
        }
    }
}

struct Wait {
    errands: Vec<Errand>,
    limit: Duration,
    /// `None` until the pod has its permit.
    deadline: Option<Time>,
}

#[derive(Default)]
pub(super) struct Volumes {
    by_pod: BTreeMap<PodId, Wait>,
    /// The pods that may have a write to send.
    due: VecDeque<PodId>,
    /// Writes that take back the selected node of a pod that gave up.
    withdrawals: VecDeque<Call>,
    timers: Timers,
}

impl Volumes {
    pub fn has_due(&self) -> bool {
        !(self.due.is_empty() && self.withdrawals.is_empty())
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }
}

impl Engine {
    /// Sets volumes aside for a pod that is about to be assumed, so that the pods after it don't count on them.
    pub(super) fn pledge_volumes(&mut self, id: PodId, node: NodeId) {
        let pod = self.cache.pod(id);
        let Some(limit) = self.profiles[&pod.shape.scheduler].volume_timeout.filter(|_| !pod.mounts.is_empty()) else {
            return;
        };
        let pledges = pledges_for(pod, node, &self.cache);
        pledges.iter().for_each(|(claim, pledge)| self.cache.pledge(claim, pledge));
        let errand = |(claim, pledge)| Errand { claim, pledge, written: None, landed: false };
        let errands: Vec<_> = pledges.into_iter().map(errand).collect();
        if !errands.is_empty() {
            self.volumes.by_pod.insert(id, Wait { errands, limit, deadline: None });
        }
    }

    pub(super) fn release_volumes(&mut self, id: PodId) -> Vec<(Name, VolumeReservation)> {
        let errands = self.volumes.by_pod.remove(&id).map(|wait| wait.errands).unwrap_or_default();
        self.volumes.timers.cancel(id);
        errands.iter().for_each(|errand| self.cache.release_pledge(&errand.claim));
        errands.into_iter().map(|errand| (errand.claim, errand.pledge)).collect()
    }

    /// Starts the writes for a pod that has its permit. Returns false if it has no unbound claim.
    pub(super) fn await_volumes(&mut self, id: PodId, now: Time) -> bool {
        let Some(wait) = self.volumes.by_pod.get_mut(&id) else { return false };
        wait.deadline = Some(now + wait.limit);
        // An autoscaler must not go on reading that the pod fits nowhere.
        let shows_reason = self.cache.pod(id).status.as_ref().is_some_and(|status| status.condition.is_some());
        let pause = if shows_reason || self.reports.has(id) { Duration::ZERO } else { MENTION_AFTER };
        self.volumes.timers.set(id, now + pause.min(wait.limit));
        self.volumes.due.push_back(id);
        true
    }

    /// Looks at each waiting pod again, after a change to storage or to a node.
    pub(super) fn review_volumes(&mut self, now: Time) {
        for id in Vec::from_iter(self.volumes.by_pod.keys().copied()) {
            self.review_wait(id, now);
        }
    }

    fn review_wait(&mut self, id: PodId, now: Time) {
        let Some(wait) = self.volumes.by_pod.get_mut(&id).filter(|wait| wait.deadline.is_some()) else { return };
        let Some(node) = self.cache.node_of(id) else { return };
        let progress = wait.errands.iter_mut().map(|errand| errand.progress(node, &self.cache));
        match progress.collect::<Result<Vec<_>, _>>() {
            Err(why) => self.fail_volumes(id, &why, now),
            Ok(all) if all.iter().all(|progress| matches!(progress, Progress::Done)) => {
                self.release_volumes(id);
                self.clear_to_bind(id);
            }
            Ok(all) if all.iter().any(|progress| matches!(progress, Progress::Write(..))) => {
                if !self.volumes.due.contains(&id) {
                    self.volumes.due.push_back(id);
                }
            }
            Ok(_) => {}
        }
    }

    fn fail_volumes(&mut self, id: PodId, why: &str, now: Time) {
        self.withdraw_if_safe(id);
        let message = format!("running PreBind plugin \"VolumeBinding\": binding volumes: {why}");
        self.give_up(id, Reason::SchedulerError, message.into(), now);
    }

    pub(super) fn next_storage_call(&mut self) -> Option<Call> {
        if let Some(call) = self.volumes.withdrawals.pop_front() {
            return Some(call);
        }
        while let Some(&id) = self.volumes.due.front() {
            let wait = self.volumes.by_pod.get_mut(&id).filter(|wait| wait.deadline.is_some());
            if let Some((wait, node)) = wait.zip(self.cache.node_of(id)) {
                for errand in &mut wait.errands {
                    if let Ok(Progress::Write(version, write)) = errand.progress(node, &self.cache) {
                        errand.written = Some((version.clone(), Some(self.calls.next_id())));
                        let (pod, claim) = (self.cache.pod(id).clone(), errand.claim.clone());
                        return Some(Call::Storage { pod, claim, version, write });
                    }
                }
            }
            self.volumes.due.pop_front();
            self.review_wait(id, self.cache.now);
        }
        None
    }

    pub(super) fn storage_answered(&mut self, id: PodId, call: CallId, reply: &Reply, now: Time) {
        let mut errands = self.volumes.by_pod.get_mut(&id).into_iter().flat_map(|wait| &mut wait.errands);
        let Some(errand) = errands.find(|errand| matches!(errand.written, Some((_, Some(sent))) if sent == call))
        else {
            return;
        };
        errand.written = errand.written.take().map(|(version, _)| (version, None));
        match reply {
            // The watch will bring the version to try next.
            Reply::Failed { code: Some(409), .. } => {}
            Reply::Failed { message, .. } => return self.fail_volumes(id, message, now),
            Reply::Throttled(_) => errand.written = None,
            _ => errand.landed = true,
        }
        self.review_wait(id, now);
    }

    pub(super) fn advance_volumes(&mut self, now: Time) {
        while let Some(id) = self.volumes.timers.pop_due(now) {
            let Wait { errands, deadline, .. } = &self.volumes.by_pod[&id];
            let is_unbound = |name: &&Name| self.cache.storage().claim(name).is_none_or(|claim| !claim.bound);
            let unbound = errands.iter().map(|errand| &errand.claim).filter(is_unbound);
            let names = Vec::from_iter(unbound.map(|(_, name)| format!("{name:?}"))).join(", ");
            if let Some(deadline) = deadline.filter(|deadline| *deadline > now) {
                self.volumes.timers.set(id, deadline);
                let node = self.cache.node_of(id).map(|node| self.cache.nodes().name(node).clone());
                let message = format!("waiting for a volume for {names} on node {:?}", node.unwrap_or_default());
                self.report(id, Reason::WaitingForVolume, message.into(), now);
            } else {
                self.withdraw(id);
                self.fail_volumes(id, &format!("timed out waiting for a volume for {names}"), now);
            }
        }
    }

    /// With several claims, one might still be provisioned here and another elsewhere, and no node would reach both.
    pub(super) fn withdraw_if_safe(&mut self, id: PodId) {
        let node_is_gone = self.cache.node_of(id).is_some_and(|node| self.cache.nodes().get(node).is_none());
        if self.volumes.by_pod.get(&id).is_some_and(|wait| wait.errands.len() == 1 || node_is_gone) {
            self.withdraw(id);
        }
    }

    /// While a claim names a node, its pod can go to no other.
    fn withdraw(&mut self, id: PodId) {
        for (name, pledge) in self.release_volumes(id) {
            let storage = self.cache.storage();
            let claim = storage.claim(&name).filter(|claim| claim.volume.is_none() && !storage.is_pledged(&name));
            if let Some(claim) =
                claim.filter(|claim| claim.selected_node.clone().map(VolumeReservation::Node) == Some(pledge))
            {
                let (pod, version) = (self.cache.pod(id).clone(), claim.resource_version.clone());
                self.volumes.withdrawals.push_back(Call::Storage {
                    pod,
                    claim: name,
                    version,
                    write: StorageWrite::Select(None),
                });
            }
        }
    }
}
