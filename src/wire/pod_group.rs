//! The PodGroups of scheduler-plugins, of Volcano and of Kubernetes, their statuses, and the Workloads of Kubernetes 1.35.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    Collection, group_owner, job_asks,
    meta::{LabelSelector, Metadata},
};
use crate::{
    engine::{GroupPhase, GroupStatus},
    model::{Kind, LevelName, Object, PodGroup, Quantity, ResourceName, Role, SubGroupPolicy, Sym, TopologyAsk},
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
    min_task_member: BTreeMap<Sym, u32>,
    scheduling_policy: SchedulingPolicyJson,
    queue: Option<Sym>,
    priority_class_name: Option<Sym>,
    network_topology: Option<NetworkTopologyJson>,
    sub_group_policy: Vec<SubGroupPolicyJson>,
    scheduling_constraints: ConstraintsJson,
    // berth implements none of the rest.
    resource_claims: Vec<IgnoredAny>,
    parent_composite_pod_group_name: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConstraintsJson {
    topology: Vec<TopologyConstraintJson>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct TopologyConstraintJson {
    key: Sym,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubGroupPolicyJson {
    name: Sym,
    label_selector: LabelSelector,
    match_label_keys: Vec<Sym>,
    sub_group_size: Option<u32>,
    min_sub_groups: u32,
    network_topology: Option<NetworkTopologyJson>,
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
#[serde(rename_all = "camelCase")]
struct NetworkTopologyJson {
    mode: Option<String>,
    highest_tier_allowed: Option<u32>,
    highest_tier_name: Option<Sym>,
}

impl NetworkTopologyJson {
    fn ask(&self) -> TopologyAsk {
        let named = self.highest_tier_name.clone().filter(|name| !name.is_empty()).map(LevelName::Label);
        let level = Some(named.unwrap_or(LevelName::Tier(self.highest_tier_allowed.unwrap_or(1))));
        match self.mode.as_deref() {
            Some("soft") => TopologyAsk { preferred: level, ..TopologyAsk::default() },
            _ => TopologyAsk { required: level, ..TopologyAsk::default() },
        }
    }
}

impl PodGroupSpecJson {
    fn topology(&self) -> TopologyAsk {
        let required = self.scheduling_constraints.topology.first().map(|it| LevelName::Label(it.key.clone()));
        // A gang in as few domains as can be has its subgroups in few domains too.
        let preferred = self.sub_group_policy.iter().find_map(|it| it.network_topology.as_ref()?.ask().preferred);
        let own = self.network_topology.as_ref().map(NetworkTopologyJson::ask).unwrap_or_default();
        own.or(&TopologyAsk { required, preferred, segment: None })
    }

    /// As in Volcano, the roles' minimums do not count if they come to more than `minMember`.
    fn roles(&self) -> Vec<Role> {
        let sum: u64 = self.min_task_member.values().copied().map(u64::from).sum();
        let counted = self.min_task_member.iter().filter(|_| sum <= self.min_member.into());
        counted.map(|(name, min)| Role { name: name.clone(), min_members: *min, ..Role::default() }).collect()
    }
}

impl From<SubGroupPolicyJson> for SubGroupPolicy {
    fn from(json: SubGroupPolicyJson) -> Self {
        Self {
            name: json.name,
            selector: json.label_selector.into(),
            label_keys: json.match_label_keys,
            size: json.sub_group_size.unwrap_or(1).max(1),
            min_sub_groups: json.min_sub_groups,
            required: json.network_topology.and_then(|it| it.ask().required),
        }
    }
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
        let (constraints, roles) = (&spec.scheduling_constraints, spec.roles());
        let (mut asks, defect) = job_asks::read(&metadata, None);
        asks.topology = asks.topology.or(&spec.topology());
        let lacking = [
            (
                "schedulingConstraints beyond one topology key",
                constraints.topology.len() > 1 || !constraints.others.is_empty(),
            ),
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
            created: metadata.created(),
            roles,
            sub_group_policies: spec.sub_group_policy.into_iter().map(Into::into).collect(),
            parts: Vec::new(),
            succeeded: 0,
            asks,
            started: None,
            // Volcano fills in "default", which would take the pods out of their namespace's queue.
            queue: spec.queue.filter(|name| !matches!(&**name, "" | "default")),
            // Kubernetes gives the pods of its own groups their priority itself.
            priority_class: spec.priority_class_name.filter(|name| kind == Kind::VolcanoPodGroup && !name.is_empty()),
            owner: group_owner::reference(&metadata),
            min_resources: resources
                .filter_map(|(name, quantity)| Some((ResourceName::parse(&name)?, quantity)))
                .collect(),
            timeout_seconds: spec.schedule_timeout_seconds.filter(|seconds| *seconds > 0),
            unsupported: lacking
                .map(|(field, _)| {
                    format!(
                        "berth does not implement spec.{field} of the PodGroup {}/{}",
                        metadata.namespace, metadata.name
                    )
                })
                .or(defect.map(|why| format!("on the PodGroup {}/{}, {why}", metadata.namespace, metadata.name)))
                .map(Sym::from),
            has_started: status.phase == "Running",
            is_untouched: matches!(&*status.phase, "" | "Pending") && status.conditions.is_empty(),
        };
        (Object::PodGroup(metadata.key(kind), Box::new(group)), metadata)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpecJson {
    pod_groups: Vec<WorkloadGroupJson>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadGroupJson {
    name: Sym,
    policy: SchedulingPolicyJson,
}

pub(super) fn decode_workload(json: &str) -> Result<(Object, Metadata), super::Defect> {
    let super::SpecOnly::<WorkloadSpecJson> { metadata, spec } = super::parse(json)?;
    let blank = PodGroup { uid: metadata.uid(), created: metadata.created(), ..PodGroup::default() };
    let part = |it: WorkloadGroupJson| {
        (it.name, PodGroup { min_members: it.policy.gang.map_or(0, |gang| gang.min_count), ..blank.clone() })
    };
    let workload = PodGroup { parts: spec.pod_groups.into_iter().map(part).collect(), ..blank };
    Ok((Object::PodGroup(metadata.key(Kind::Workload), Box::new(workload)), metadata))
}

/// Stands in for a PodGroup or a job that can't be decoded: its pods wait with the reason.
pub(super) fn unreadable(kind: Kind, metadata: &Metadata, defect: &super::Defect) -> Object {
    let unsupported =
        Some(format!("berth cannot read the {} {:?}: {defect}", Collection::of(kind).kind, metadata.name).into());
    Object::PodGroup(
        metadata.key(kind),
        Box::new(PodGroup { uid: metadata.uid(), min_members: u32::MAX, unsupported, ..PodGroup::default() }),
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
