//! What applying a workload's manifest does to the pods that it already has.

use crate::model::Pod;

/// Whether the template asks for another placement than the pod did. Priority and tolerations are left out, since
/// admission gives a pod more of them than the input may show.
pub(super) fn is_outdated(pod: &Pod, template: &Pod) -> bool {
    fn scheduler(pod: &Pod) -> &str {
        if pod.shape.scheduler.is_empty() { "default-scheduler" } else { &pod.shape.scheduler }
    }
    let (old, new) = (&pod.shape, &template.shape);
    // A DaemonSet's pod has its node's name in place of the template's affinity.
    let has_moved =
        if old.is_daemon() { old.node_rule.selector != new.node_rule.selector } else { old.node_rule != new.node_rule };
    has_moved
        || scheduler(pod) != scheduler(template)
        || old.demand.requests != new.demand.requests
        || (&old.ports, &old.affinity, &old.spread, &old.node_preferences)
            != (&new.ports, &new.affinity, &new.spread, &new.node_preferences)
}
