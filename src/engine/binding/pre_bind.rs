//! Sends the writes that plugins ask for before a bind, and those that take them back.
//!
//! A pod has one write in flight at a time, and what an earlier attempt left to undo goes before what a later one asks
//! for. A write that met a conflict is asked for again once the watch has brought the object's new version.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;

use crate::{
    cache::{Change, PodId},
    engine::{Call, CallId, Reply},
    framework::{ClusterState, PluginAllocation, PreBind, UnreserveCause},
    model::{Pod, Reason, Write},
};

struct PendingAllocation {
    reserved: PluginAllocation,
    /// The version that the last write was for. The same version is not written to twice.
    spent_version: Option<Box<str>>,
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
            PreBind::Write { write, .. } | PreBind::LastWrite(write)
                if self.is_in_flight || (write.version.is_some() && write.version == self.spent_version) =>
            {
                NextStep::Wait
            }
            PreBind::Write { if_undone, .. } if self.has_landed => return Err(self.failure(&if_undone)),
            PreBind::Write { write, .. } | PreBind::LastWrite(write) => NextStep::Send(write),
        })
    }

    fn failure(&self, why: &str) -> String {
        format!("running PreBind plugin {:?}: {why}", self.reserved.plugin.name())
    }
}

enum WriteFor {
    /// The pod's allocation at this position.
    Allocation(PodId, usize),
    Undo(Write),
}

#[derive(Default)]
pub(super) struct PreBinder {
    by_pod: BTreeMap<PodId, Vec<PendingAllocation>>,
    /// The pods that may have a write to send.
    due: VecDeque<PodId>,
    to_undo: VecDeque<(Arc<Pod>, Write)>,
    in_flight: HashMap<CallId, (Arc<Pod>, WriteFor)>,
}

impl PreBinder {
    pub fn insert(&mut self, id: PodId, allocations: Vec<PluginAllocation>) {
        let pending =
            |reserved| PendingAllocation { reserved, spent_version: None, is_in_flight: false, has_landed: false };
        if !allocations.is_empty() {
            self.by_pod.insert(id, allocations.into_iter().map(pending).collect());
        }
    }

    /// How long the pod's plugins may take. `None` if it has no allocation.
    pub fn timeout(&self, id: PodId) -> Option<Duration> {
        self.by_pod.get(&id)?.iter().map(|it| it.reserved.plugin.timeout()).max()
    }

    /// The pods whose plugins have to be asked again after these changes.
    pub fn affected_by(&self, changes: &[Change]) -> Vec<PodId> {
        let is_affected = |it: &PendingAllocation| {
            changes.iter().any(|change| matches!(change, Change::NodeRemoved(_)) || it.reserved.plugin.watches(change))
        };
        self.by_pod.iter().filter(|(_, all)| all.iter().any(is_affected)).map(|(id, _)| *id).collect()
    }

    /// Asks the pod's plugins. Returns whether they are all done, or why one has failed.
    pub fn review(&mut self, id: PodId, cluster: &ClusterState) -> Result<bool, String> {
        let mut is_done = true;
        for pending in self.by_pod.get_mut(&id).into_iter().flatten() {
            match pending.next_step(id, cluster)? {
                NextStep::Done => continue,
                NextStep::Send(_) if !self.due.contains(&id) => self.due.push_back(id),
                NextStep::Send(_) | NextStep::Wait => {}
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
        self.by_pod.remove(&id);
    }

    /// The pod has lost its node. The cache must have dropped its allocations already.
    pub fn unreserve(&mut self, id: PodId, cause: UnreserveCause, cluster: &ClusterState) {
        let Some((all, pod)) = self.by_pod.remove(&id).zip(cluster.get(id)) else { return };
        self.due.retain(|other| *other != id);
        for (_, write_for) in self.in_flight.values_mut() {
            // Its reply is of no use to a later attempt, which may have other allocations.
            if let WriteFor::Allocation(own, position) = write_for
                && *own == id
            {
                *position = usize::MAX;
            }
        }
        for of_plugin in all.chunk_by(|a, b| Arc::ptr_eq(&a.reserved.plugin, &b.reserved.plugin)) {
            let allocations = Vec::from_iter(of_plugin.iter().map(|it| &it.reserved.allocation));
            let writes = of_plugin[0].reserved.plugin.unreserve(pod, &allocations, cause, cluster);
            self.to_undo.extend(writes.into_iter().map(|write| (pod.clone(), write)));
        }
    }

    fn is_writing_for(&self, pod: &Pod) -> bool {
        self.in_flight.values().any(|(other, _)| other.uid == pod.uid)
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty() || self.to_undo.iter().any(|(pod, _)| !self.is_writing_for(pod))
    }

    pub fn next_call(&mut self, call: CallId, cluster: &ClusterState) -> Option<Call> {
        let undo = self.to_undo.iter().position(|(pod, _)| !self.is_writing_for(pod));
        if let Some((pod, write)) = undo.and_then(|position| self.to_undo.remove(position)) {
            self.in_flight.insert(call, (pod.clone(), WriteFor::Undo(write.clone())));
            return Some(Call::Write { pod, write });
        }
        // A pod that is passed over here is reviewed again when its write in flight is answered.
        while let Some(id) = self.due.pop_front() {
            let Some(pod) = cluster.get(id).filter(|pod| !self.is_writing_for(pod)) else { continue };
            for (position, pending) in self.by_pod.get_mut(&id).into_iter().flatten().enumerate() {
                if let Ok(NextStep::Send(write)) = pending.next_step(id, cluster) {
                    (pending.spent_version, pending.is_in_flight) = (write.version.clone(), true);
                    self.in_flight.insert(call, (pod.clone(), WriteFor::Allocation(id, position)));
                    return Some(Call::Write { pod: pod.clone(), write });
                }
            }
        }
        None
    }

    /// Returns the pod to review, if it is still there, and why it has failed if it has.
    pub fn answered(&mut self, call: CallId, reply: &Reply, cluster: &ClusterState) -> Option<(PodId, Option<String>)> {
        let (pod, write_for) = self.in_flight.remove(&call)?;
        let pending = match write_for {
            WriteFor::Allocation(id, position) => self.by_pod.get_mut(&id).and_then(|all| all.get_mut(position)),
            WriteFor::Undo(write) => {
                self.to_undo.extend(matches!(reply, Reply::Throttled(_)).then(|| (pod.clone(), write)));
                None
            }
        };
        let mut failure = None;
        if let Some(pending) = pending {
            pending.is_in_flight = false;
            match reply {
                Reply::Failed { code: Some(409), .. } if pending.spent_version.is_some() => {}
                Reply::Failed { message, .. } => failure = Some(pending.failure(message)),
                Reply::Throttled(_) => pending.spent_version = None,
                _ => pending.has_landed = true,
            }
        }
        Some((cluster.pod_id(&pod.uid)?, failure))
    }
}
