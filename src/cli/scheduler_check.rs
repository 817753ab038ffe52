//! Whether any running berth would look at a pending pod.

use super::inputs::Inputs;
use crate::{
    config::Settings,
    explain::{Cause, CauseKind, Explanation},
    live::{self, LeaseState},
    sim::InputPod,
};

pub(super) struct SchedulerCheck<'a> {
    pub inputs: &'a Inputs,
    pub settings: &'a Settings,
    /// False if `settings` are the built-in ones, because no config was given or found.
    pub has_config: bool,
}

impl SchedulerCheck<'_> {
    /// Adds a cause if no berth will place the pod, and a note for what is less certain or does not keep it waiting.
    pub fn add_to(&self, explanation: &mut Explanation, input_pod: &InputPod) {
        let (pod, profiles) = (&input_pod.pod, &self.settings.schedulers);
        let waits = pod.node.is_none() && !pod.terminating;
        if profiles.contains(&pod.shape.scheduler) {
            if waits && input_pod.is_real {
                self.check_leader(explanation, pod.scheduler_condition().is_some());
            }
            return;
        }
        if !input_pod.names_no_scheduler() {
            explanation.add_other_scheduler(pod, profiles, self.has_config);
        }
    }

    fn check_leader(&self, explanation: &mut Explanation, was_tried: bool) {
        let election = &self.settings.leader_election;
        let Some(access) = self.inputs.cluster().filter(|_| election.enabled) else { return };
        let no_leader =
            if self.has_config { "berth has no leader" } else { "berth has no leader, and seems not to be installed" };
        let (kind, evidence) = match live::read_lease(access, election) {
            Ok(LeaseState::Held) => return,
            Ok(LeaseState::Free { lease, renewed: Some(at) }) => {
                (CauseKind::NoLeader, format!("the lease {lease} was last renewed at {at:.0}"))
            }
            Ok(LeaseState::Free { lease, .. }) => (CauseKind::NoLeader, format!("nobody holds the lease {lease}")),
            Ok(LeaseState::Absent) => (
                CauseKind::NotRunning,
                format!("there is no lease named {:?}, which it needs unless --leader-elect=false", election.name),
            ),
            Err(error) => return explanation.notes.push(format!("cannot tell whether berth has a leader: {error:#}")),
        };
        let message = format!("{no_leader}: {evidence}");
        // A berth with no lease has evidently tried the pod, and would not place it now either.
        if kind == CauseKind::NotRunning && was_tried && !explanation.fits() {
            explanation.notes.push(message);
        } else {
            explanation.add_cause(Cause { kind, message });
        }
    }
}
