//! The PodGroups of scheduler-plugins, of Volcano and of Kubernetes, and their statuses.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::meta::Metadata;
use crate::{
    engine::{GroupPhase, GroupStatus},
    model::{Kind, Object, PodGroup, Quantity, ResourceName},
};

#[derive(Deserialize)]
pub(super) struct PodGroupJson {
    metadata: Metadata,
    #[serde(default)]
    spec: PodGroupSpecJson,
    #[serde(default)]
    status: PodGroupStatusJson,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodGroupSpecJson {
    min_member: u32,
    min_resources: BTreeMap<String, Quantity>,
    schedule_timeout_seconds: Option<u32>,
    min_task_member: Map<String, Value>,
    scheduling_policy: SchedulingPolicyJson,
    // berth implements none of the rest.
    network_topology: Option<NetworkTopologyJson>,
    sub_group_policy: Vec<IgnoredAny>,
    scheduling_constraints: Map<String, Value>,
    resource_claims: Vec<IgnoredAny>,
    parent_composite_pod_group_name: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct SchedulingPolicyJson {
    gang: Option<GangPolicy>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GangPolicy {
    min_count: u32,
}

#[derive(Deserialize)]
struct NetworkTopologyJson {
    mode: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodGroupStatusJson {
    phase: String,
    conditions: Vec<IgnoredAny>,
}

impl PodGroupJson {
    pub fn into_object(self, kind: Kind) -> (Object, Metadata) {
        let Self { metadata, spec, status } = self;
        let lacking = [
            ("networkTopology", spec.network_topology.is_some_and(|topology| topology.mode.as_deref() != Some("soft"))),
            ("subGroupPolicy", !spec.sub_group_policy.is_empty()),
            ("schedulingConstraints", !spec.scheduling_constraints.is_empty()),
            ("resourceClaims", !spec.resource_claims.is_empty()),
            ("parentCompositePodGroupName", spec.parent_composite_pod_group_name.is_some()),
        ];
        let lacking = lacking.into_iter().find(|(_, is_set)| *is_set);
        // Operators write the keys of a ResourceQuota here too.
        let resources = spec
            .min_resources
            .into_iter()
            .filter(|(name, _)| !name.starts_with("count/") && !name.starts_with("limits."));
        let group = PodGroup {
            uid: metadata.uid(),
            min_members: spec.scheduling_policy.gang.map_or(spec.min_member, |gang| gang.min_count),
            needs_all: !spec.min_task_member.is_empty(),
            min_resources: resources
                .filter_map(|(name, quantity)| Some((ResourceName::parse(&name)?, quantity)))
                .collect(),
            timeout_seconds: spec.schedule_timeout_seconds.filter(|seconds| *seconds > 0),
            unsupported: lacking.map(|(field, _)| {
                format!("berth does not implement spec.{field} of the PodGroup {:?}", metadata.name).into()
            }),
            has_started: status.phase == "Running",
            is_untouched: matches!(&*status.phase, "" | "Pending") && status.conditions.is_empty(),
        };
        (Object::PodGroup(metadata.key(kind), group), metadata)
    }
}

/// Stands in for a PodGroup that can't be decoded: its pods wait with the reason.
pub(super) fn unreadable(kind: Kind, metadata: &Metadata, defect: &super::Defect) -> Object {
    let unsupported = Some(format!("berth cannot read the PodGroup {:?}: {defect}", metadata.name).into());
    Object::PodGroup(
        metadata.key(kind),
        PodGroup { uid: metadata.uid(), min_members: u32::MAX, unsupported, ..PodGroup::default() },
    )
}

/// The status in the format of the PodGroup's own API. `api` is the path of the version that is served.
pub(super) fn status(
    kind: Kind,
    api: &str,
    GroupStatus { phase, running, why }: &GroupStatus,
    now: Timestamp,
) -> Value {
    let condition = |kind: &str, is_true: bool, reason: &str, message: &str| {
        let (status, time) = (if is_true { "True" } else { "False" }, format!("{now:.0}"));
        json!([{"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": time}])
    };
    let is_waiting = *phase == GroupPhase::Waiting;
    match kind {
        Kind::NativePodGroup => {
            let kind = if api.ends_with("/v1alpha2") { "PodGroupScheduled" } else { "PodGroupInitiallyScheduled" };
            match why {
                _ if !is_waiting => {
                    json!({"conditions": condition(kind, true, "Scheduled", "the gang has been bound")})
                }
                Some(why) => json!({"conditions": condition(kind, false, &why.reason, &why.message)}),
                None => json!({}),
            }
        }
        Kind::VolcanoPodGroup => {
            let conditions = match why {
                _ if !is_waiting => condition("Scheduled", true, "Scheduled", "the gang has been bound"),
                Some(why) => condition("Unschedulable", true, &why.reason, &why.message),
                None => Value::Null,
            };
            let phase = match phase {
                GroupPhase::Waiting => "Inqueue",
                GroupPhase::Bound | GroupPhase::Running => "Running",
                GroupPhase::Ended => "Completed",
            };
            json!({"phase": phase, "running": running, "conditions": conditions})
        }
        _ => {
            let phase = match phase {
                GroupPhase::Waiting => "Pending",
                GroupPhase::Bound => "Scheduling",
                GroupPhase::Running => "Running",
                GroupPhase::Ended => "Finished",
            };
            json!({"phase": phase, "running": running})
        }
    }
}
