//! All that is known of a waiting pod beside its place in the queue. It goes when the pod leaves the queue.

use std::time::Duration;

use super::{CallId, Proposal, evictions::PlanId, searches::FinishedSearch};
use crate::{
    eviction::EvictionPlan,
    model::Time,
    placement::{Advice, Diagnosis, PodHints},
};

/// The wait before a pod's second preemption. It doubles with each one after.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_mins(10);

/// How many plans in a row a pod may make that evict nobody in the end, before it has to pause.
const FRUITLESS_PLANS: u32 = 5;

#[derive(Default)]
pub(super) struct WaitingPod {
    pub hints: PodHints,
    pub hook: HookState,
    /// Set from when the pod turns to its extenders until it loses its turn.
    pub extenders: Option<ExtenderState>,
    /// A search that took several runs, for the pod's next attempt to act on.
    pub search: Option<Box<FinishedSearch>>,
    pub preemption: PreemptionBackoff,
    pub waits_for_claim_since: Option<Time>,
}

impl WaitingPod {
    /// The pod has lost its turn. What it was told in that turn no longer holds, but for a hook's answer, which expires.
    pub fn end_turn(&mut self) {
        self.hook = HookState { expires: self.hook.expires, ..HookState::default() };
        self.forget_extenders();
        self.search = None;
    }

    pub fn forget_extenders(&mut self) {
        (self.extenders, self.hints.advice) = (None, Advice::default());
        (self.hints.is_advised_member, self.hints.vetoed_nodes) = (false, Vec::new());
    }
}

#[derive(Default)]
pub(super) struct HookState {
    /// When the answer among its hints expires.
    pub expires: Time,
    /// It has been through a round, and has not lost its turn since.
    pub is_cleared: bool,
    pub asks: u32,
    pub waiting_since: Option<Time>,
}

#[derive(Default)]
pub(super) struct ExtenderState {
    pub awaited: Option<CallId>,
    /// The eviction plans that the extenders have accepted.
    pub vetted: Option<Vec<Proposal>>,
    /// For the leader of a gang: the plan that is being vetted, and what was proposed for each node.
    pub gang_plan: Option<(EvictionPlan, Vec<Proposal>)>,
    pub refused_plans: u32,
}

/// A pod's preemptions so far. It would need no second one had it got the room of the first.
#[derive(Default)]
pub(super) struct PreemptionBackoff {
    pauses: u32,
    /// The plans that it has made since its last pause began.
    plans: u32,
    /// The plan that its last pause was for. One plan lengthens the pause only once.
    paused_for: Option<PlanId>,
    until: Time,
    why: String,
}

impl PreemptionBackoff {
    /// Puts off the pod's next preemption. `why` is shown while it waits for that.
    pub fn pause(&mut self, plan: PlanId, why: &str, now: Time) {
        if self.paused_for.replace(plan) != Some(plan) {
            self.pauses = self.pauses.saturating_add(1);
        }
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.pauses - 1)).min(MAX_PAUSE);
        (self.plans, self.until, self.why) = (0, now + pause, why.into());
    }

    /// Plans can undo each other in turn, or each meet a refusal, and this is what ends that.
    pub fn count_plan(&mut self, plan: PlanId, now: Time) {
        self.plans += 1;
        if self.plans == FRUITLESS_PLANS {
            self.pause(plan, "its last plans could not be carried out", now);
        }
    }

    pub fn is_paused(&self, now: Time) -> bool {
        self.until > now
    }

    /// Whether the pod has to wait before it may evict again. If so, the diagnosis says that.
    pub fn is_backing_off(&self, diagnosis: &mut Diagnosis, now: Time) -> bool {
        if self.is_paused(now) {
            diagnosis.add_preemption(format_args!("backing off, because {}", self.why));
            diagnosis.retry_by(self.until);
        }
        self.is_paused(now)
    }
}
