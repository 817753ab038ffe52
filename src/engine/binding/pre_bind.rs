//! Sends the writes that plugins ask for before a bind, and those that take them back.
//!
//! A pod has one write in flight at a time, and what an earlier attempt left to undo goes before what a later one asks
//! for. A write that met a conflict is asked for again once the watch has brought the object's new version.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;

use crate::{
    cache::{Change, PodId},
    engine::{BindAnswer, Call, CallId, Reply},
    framework::{Allocator, ClusterState, PluginAllocation, PreBind, UnreserveCause},
    model::{ObjectChange, Pod, Reason, Time, Write},
};

/// With more pods than this waiting to send a write, placing pauses, so that choices stay fresh.
const MAX_DUE: usize = 128;

struct PendingAllocation {
    reserved: PluginAllocation,
    /// The last write. It is not sent twice, nor is its version written to again.
    sent: Option<Write>,
    is_in_flight: bool,
    /// The write is known to have reached the API server.
    has_landed: bool,
}

enum NextStep {
    Done,
    Wait,
    Send(Write),
}

impl PendingAllocation {
    fn next_step(&mut self, id: PodId, cluster: &ClusterState) -> Result<NextStep, String> {
        let node = cluster.node_of(id).filter(|node| cluster.nodes().get(*node).is_some());
        let (pod, node) = cluster.get(id).zip(node).ok_or_else(|| self.failure("the node was deleted"))?;
        let asked = self.reserved.plugin.pre_bind(pod, node, &self.reserved.allocation, cluster);
        Ok(match asked.map_err(|why| self.failure(&why))? {
            PreBind::Done => NextStep::Done,
            PreBind::LastWrite(_) if self.has_landed => NextStep::Done,
            PreBind::Waiting => {
                self.has_landed = true;
                NextStep::Wait
            }
            PreBind::Step(write) if self.sent.as_ref() == Some(&write) => NextStep::Wait,
            PreBind::Write { write, .. } | PreBind::Step(write) | PreBind::LastWrite(write)
                if self.is_in_flight || self.has_spent(&write) =>
            {
                NextStep::Wait
            }
            PreBind::Write { if_undone, .. } if self.has_landed => return Err(self.failure(&if_undone)),
            PreBind::Write { write, .. } | PreBind::Step(write) | PreBind::LastWrite(write) => NextStep::Send(write),
        })
    }

    fn has_spent(&self, write: &Write) -> bool {
        write.version.is_some() && self.sent.as_ref().is_some_and(|sent| sent.version == write.version)
    }

    fn failure(&self, why: &str) -> String {
        format!("running PreBind plugin {:?}: {why}", self.reserved.plugin.name())
    }
}

enum WriteFor {
    /// The pod's allocation at this position.
    Allocation(PodId, usize),
    /// An attempt that has ended since.
    Nothing,
    /// An undo, which has failed so many times.
    Undo(u32),
}

struct Undo {
    pod: Arc<Pod>,
    write: Write,
    failures: u32,
}

#[derive(Default)]
pub(super) struct PreBinder {
    by_pod: BTreeMap<PodId, Vec<PendingAllocation>>,
    /// The pods that have an allocation of each plugin.
    by_plugin: Vec<(Arc<dyn Allocator>, BTreeSet<PodId>)>,
    /// The pods that may have a write to send.
    due: VecDeque<PodId>,
    to_undo: VecDeque<Undo>,
    /// Those that are sent again at a later time.
    failed_undos: Vec<(Time, Undo)>,
    in_flight: HashMap<CallId, (Arc<Pod>, Write, WriteFor)>,
}

impl PreBinder {
    pub fn insert(&mut self, id: PodId, allocations: Vec<PluginAllocation>) {
        for PluginAllocation { plugin, .. } in &allocations {
            match self.by_plugin.iter_mut().find(|(own, _)| Arc::ptr_eq(own, plugin)) {
                Some((_, pods)) => _ = pods.insert(id),
                None => self.by_plugin.push((plugin.clone(), BTreeSet::from([id]))),
            }
        }
        let pending = |reserved| PendingAllocation { reserved, sent: None, is_in_flight: false, has_landed: false };
        if !allocations.is_empty() {
            self.by_pod.insert(id, allocations.into_iter().map(pending).collect());
        }
    }

    fn remove(&mut self, id: PodId) -> Option<Vec<PendingAllocation>> {
        let all = self.by_pod.remove(&id)?;
        self.by_plugin.retain_mut(|(_, pods)| !(pods.remove(&id) && pods.is_empty()));
        Some(all)
    }

    /// How long the pod's plugins may take. `None` if it has no allocation.
    pub fn timeout(&self, id: PodId, cluster: &ClusterState) -> Option<Duration> {
        self.by_pod.get(&id)?.iter().map(|it| it.reserved.plugin.timeout(&it.reserved.allocation, cluster)).max()
    }

    /// The pods whose plugins have to be asked again after these changes.
    pub fn affected_by(&self, changes: &[Change]) -> BTreeSet<PodId> {
        let mut affected = BTreeSet::new();
        for (plugin, pods) in &self.by_plugin {
            if changes.iter().any(|change| matches!(change, Change::NodeRemoved(_)) || plugin.watches(change)) {
                affected.extend(pods);
            }
        }
        affected.extend(
            changes.iter().filter_map(|change| if let Change::PodTerms(id) = change { Some(id) } else { None }),
        );
        affected
    }

    /// Asks the pod's plugins. Returns whether they are all done, or why one has failed.
    pub fn review(&mut self, id: PodId, cluster: &ClusterState) -> Result<bool, String> {
        let mut is_done = true;
        for pending in self.by_pod.get_mut(&id).into_iter().flatten() {
            match pending.next_step(id, cluster)? {
                NextStep::Done => continue,
                NextStep::Send(_) if self.due.contains(&id) => {}
                // A pod that has begun its writes finishes them before the next begins.
                NextStep::Send(_) if pending.sent.is_some() => self.due.push_front(id),
                NextStep::Send(_) => self.due.push_back(id),
                NextStep::Wait => {}
            }
            is_done = false;
        }
        Ok(is_done)
    }

    /// The reason for the pod's condition, words to follow "waiting for", and the message for when that has taken too long.
    pub fn describe_wait(&mut self, id: PodId, cluster: &ClusterState) -> Option<(Reason, String, String)> {
        let mut unfinished = Vec::new();
        for pending in self.by_pod.get_mut(&id)? {
            if !matches!(pending.next_step(id, cluster), Ok(NextStep::Done)) {
                unfinished.push(&*pending);
            }
        }
        let first = unfinished.first()?;
        let plugin = &first.reserved.plugin;
        let of_plugin = unfinished.iter().filter(|it| Arc::ptr_eq(&it.reserved.plugin, plugin));
        let (reason, awaited) = plugin.describe_wait(&Vec::from_iter(of_plugin.map(|it| &it.reserved.allocation)));
        let timed_out = first.failure(&format!("timed out waiting for {awaited}"));
        Some((reason, awaited, timed_out))
    }

    /// The pod is bound, and keeps what it has.
    pub fn finish(&mut self, id: PodId) {
        self.remove(id);
    }

    /// The pod has lost its node. The cache must have dropped its allocations already.
    pub fn unreserve(&mut self, id: PodId, cause: UnreserveCause, cluster: &mut ClusterState) {
        let Some((all, pod)) = self.remove(id).zip(cluster.get(id).cloned()) else { return };
        self.due.retain(|other| *other != id);
        for (.., write_for) in self.in_flight.values_mut() {
            // Its reply is of no use to a later attempt, which may have other allocations.
            if matches!(write_for, WriteFor::Allocation(own, _) if *own == id) {
                *write_for = WriteFor::Nothing;
            }
        }
        for of_plugin in all.chunk_by(|a, b| Arc::ptr_eq(&a.reserved.plugin, &b.reserved.plugin)) {
            let allocations = Vec::from_iter(of_plugin.iter().map(|it| &it.reserved.allocation));
            let writes = of_plugin[0].reserved.plugin.unreserve(&pod, &allocations, cause, cluster);
            self.undo(&pod, writes, cluster);
        }
    }

    /// Has writes sent that take back what was written for a pod.
    pub fn undo(&mut self, pod: &Arc<Pod>, writes: Vec<Write>, cluster: &mut ClusterState) {
        for write in writes {
            cluster.edit(|cache| cache.expect_write(&write));
            self.to_undo.push_back(Undo { pod: pod.clone(), write, failures: 0 });
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.failed_undos.iter().map(|(at, _)| *at).min()
    }

    pub fn advance(&mut self, now: Time) {
        self.to_undo.extend(self.failed_undos.extract_if(.., |(at, _)| *at <= now).map(|(_, undo)| undo));
    }

    fn is_writing_for(&self, pod: &Pod) -> bool {
        self.in_flight.values().any(|(other, ..)| other.uid == pod.uid)
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty() || self.to_undo.iter().any(|undo| !self.is_writing_for(&undo.pod))
    }

    pub fn is_behind(&self) -> bool {
        self.due.len() > MAX_DUE
    }

    pub fn next_call(&mut self, call: CallId, cluster: &mut ClusterState) -> Option<Call> {
        let undo = self.to_undo.iter().position(|undo| !self.is_writing_for(&undo.pod));
        if let Some(Undo { pod, write, failures }) = undo.and_then(|position| self.to_undo.remove(position)) {
            self.in_flight.insert(call, (pod.clone(), write.clone(), WriteFor::Undo(failures)));
            return Some(Call::Write { pod, write });
        }
        // A pod that is passed over here is reviewed again when its write in flight is answered.
        while let Some(id) = self.due.pop_front() {
            let Some(pod) = cluster.get(id).filter(|pod| !self.is_writing_for(pod)).cloned() else { continue };
            for (position, pending) in self.by_pod.get_mut(&id).into_iter().flatten().enumerate() {
                if let Ok(NextStep::Send(write)) = pending.next_step(id, cluster) {
                    (pending.sent, pending.is_in_flight) = (Some(write.clone()), true);
                    cluster.edit(|cache| cache.expect_write(&write));
                    self.in_flight.insert(call, (pod.clone(), write.clone(), WriteFor::Allocation(id, position)));
                    return Some(Call::Write { pod, write });
                }
            }
        }
        None
    }

    /// Returns the pod to review, if it is still there, and why it has failed if it has.
    pub fn answered(
        &mut self,
        call: CallId,
        reply: &Reply,
        cluster: &mut ClusterState,
    ) -> Option<(PodId, Option<String>)> {
        let (pod, write, write_for) = self.in_flight.remove(&call)?;
        // The watch shows what became of the object after a success, a 404 or a 409.
        let is_settled =
            !matches!(reply, Reply::Throttled(_) | Reply::Failed { code: None | Some(..=403 | 405..=408 | 410..), .. });
        if !is_settled {
            cluster.edit(|cache| cache.write_failed(&write, reply.bind_answer() == BindAnswer::Unknown));
        }
        let (is_of_claim, mut failure) = (matches!(write.change, ObjectChange::ResourceClaim(..)), None);
        match write_for {
            WriteFor::Allocation(id, position) => {
                if let Some(pending) = self.by_pod.get_mut(&id).and_then(|all| all.get_mut(position)) {
                    pending.is_in_flight = false;
                    match reply {
                        Reply::Failed { code: Some(409), .. } if write.version.is_some() || is_of_claim => {}
                        Reply::Failed { message, .. } => failure = Some(pending.failure(message)),
                        Reply::Throttled(_) => pending.sent = None,
                        _ => pending.has_landed = true,
                    }
                }
            }
            WriteFor::Undo(failures) if matches!(reply, Reply::Throttled(_)) => {
                self.to_undo.push_back(Undo { pod: pod.clone(), write, failures });
            }
            // Devices stay taken until this has worked, and its conditions make it safe to send again.
            WriteFor::Undo(failures) if is_of_claim && !is_settled => {
                let pause = Duration::from_secs(1 << failures.min(5));
                self.failed_undos.push((cluster.now + pause, Undo { pod: pod.clone(), write, failures: failures + 1 }));
            }
            WriteFor::Undo(_) | WriteFor::Nothing => {}
        }
        Some((cluster.pod_id(&pod.uid)?, failure))
    }
}
