//! What comes first for pods with claims that got no node, before any room is made for them.

use std::time::Duration;

use super::Engine;
use crate::{
    model::Reason,
    placement::{Diagnosis, PodSet},
};

/// A claim mostly comes just after its pod. For so long the pod is given no reason, and keeps any room that is kept for it.
const QUIET_WAIT: Duration = Duration::from_secs(3);

impl Engine {
    /// Takes back what earlier attempts have left, or waits a moment for a claim. Returns whether the pods are parked.
    pub(super) fn waits_for_claims(&mut self, pods: &PodSet, diagnosis: &Diagnosis) -> bool {
        let (now, ctx) = (self.ctx.now(), &mut self.ctx);
        if pods.members.iter().all(|id| ctx.cluster.pod(*id).shape.demand.devices.is_none()) {
            // The change to a volume claim wakes its pod.
            pods.members.iter().for_each(|id| _ = self.binder.release(*id, false, ctx));
            return false;
        }
        let mut why = diagnosis.clone();
        for &id in &pods.members {
            if self.binder.release(id, diagnosis.held_as.is_none(), ctx) {
                why = Diagnosis::held(Reason::WaitingForClaim, "devices that it cannot use are being released");
            }
        }
        let Some(record) = ctx.queue.record_mut(pods.leader()) else { return false };
        if why.held_as != Some(Reason::WaitingForClaim) {
            record.waits_for_claim_since = None;
            return false;
        }
        let until = *record.waits_for_claim_since.get_or_insert(now) + QUIET_WAIT;
        if now < until {
            why.retry_by(until);
            for &id in &pods.members {
                self.searches.cancel_for(id, ctx);
                ctx.park(id, &why, Duration::ZERO);
            }
        } else {
            pods.members.iter().for_each(|id| self.evictor.cancel_preemption_for(*id, ctx));
            self.reject_with_no_room(pods, &why);
        }
        true
    }
}
