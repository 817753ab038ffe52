//! Whether a pod may be moved, from its controller, its volumes, and the annotations of berth and of autoscalers.

use super::meta::Metadata;
use crate::model::{
    CRITICAL_PRIORITY, DeletionCost, Kind, Membership, Mobility, OwnerKind, Pin, TEMPLATE_HASH, go_duration,
    workload_name,
};

fn is(value: Option<&str>, word: &str) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case(word))
}

/// A value that is neither `false` nor a duration protects the pod, since its author most likely meant that.
fn do_not_disrupt(value: &str) -> Option<Pin> {
    match go_duration(value) {
        _ if value.eq_ignore_ascii_case("false") => None,
        Some(seconds) if seconds > 0.0 => Some(Pin::DoNotDisruptFor(seconds.ceil() as u32)),
        _ => Some(Pin::DoNotDisrupt),
    }
}

/// `local_volumes` are the names of the pod's volumes whose data is on the node.
pub(super) fn read<'a>(
    metadata: &Metadata,
    priority: i32,
    membership: &Membership,
    mut local_volumes: impl Iterator<Item = &'a str>,
    names_a_claim: bool,
) -> Mobility {
    let (annotations, owner) = (&metadata.annotations, metadata.controller().map(|owner| owner.kind));
    if matches!(owner, Some(OwnerKind::DaemonSet | OwnerKind::Node)) {
        return Mobility::default();
    }
    let (controller, movable) =
        (metadata.any_controller(), metadata.setting("berth.dev/movable", annotations.movable.as_ref()));
    let safe_to_evict = annotations.safe_to_evict.as_deref();
    let is_safe_volume =
        |name: &str| annotations.safe_volumes.iter().flat_map(|list| list.split(',')).any(|safe| safe.trim() == name);
    let has_hash = || metadata.labels.iter().any(|(key, _)| &**key == TEMPLATE_HASH);
    let surged_from = annotations.surged_from.clone().filter(|_| !has_hash());
    let is_in_gang =
        membership.gang.is_some() || membership.job.as_ref().is_some_and(|job| job.kind() == Kind::LeaderWorkerSet);
    // The pin that lapses comes last, so that it hides no other.
    let pin = match () {
        () if controller.is_none() && surged_from.is_none() => Some(Pin::NoController),
        () if movable.is_some() && !is(movable, "true") => Some(Pin::NotMovable),
        () if is(safe_to_evict, "false") => Some(Pin::NotSafeToEvict),
        () if priority >= CRITICAL_PRIORITY => Some(Pin::Critical),
        () if is_in_gang && movable.is_none() => Some(Pin::Gang),
        () if controller.is_some() && owner.is_none() && movable.is_none() => Some(Pin::NotReplicated),
        () if !is(safe_to_evict, "true") && local_volumes.any(|name| !is_safe_volume(name)) => Some(Pin::LocalStorage),
        () if names_a_claim => Some(Pin::NamedClaim),
        () => annotations.do_not_disrupt.as_deref().and_then(do_not_disrupt),
    };
    let workload = controller.filter(|_| surged_from.is_none());
    Mobility {
        workload: workload.map(|(kind, name)| workload_name(&metadata.namespace, kind, name)),
        pin,
        surges: is(metadata.setting("berth.dev/move", annotations.move_method.as_ref()), "surge"),
        surged_from,
        is_adopted: annotations.adopted.is_some(),
        deletion_cost: match &annotations.deletion_cost {
            None => DeletionCost::Unset,
            cost if *cost == annotations.own_deletion_cost => DeletionCost::Berth,
            Some(_) => DeletionCost::User,
        },
    }
}
