//! ResourceClaims and their templates as JSON, and what a pod says of its claims.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    devices::{ConfigJson, SelectorJson, blocking_effect, expressions},
    meta::Metadata,
    pod::Container,
    pod_rules::NodeSelector,
};
use crate::model::{
    ClaimAllocation, ClaimSpec, Consumer, DeviceCondition, DeviceConfig, DeviceConstraint, DeviceFilter, DeviceKey,
    DeviceRequest, DeviceResult, ExtendedRequest, NodeRule, PodClaim, PodClaims, QualifiedName, Quantity,
    ResourceClaim, Shared, Sym, ToleratedValues, Toleration, Tolerations, Uid,
};

#[derive(Deserialize)]
pub(super) struct ClaimJson {
    metadata: Metadata,
    #[serde(default)]
    spec: ClaimSpecJson,
    #[serde(default)]
    status: ClaimStatusJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TemplateJson {
    spec: ClaimSpecJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimSpecJson {
    devices: DeviceClaimJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceClaimJson {
    requests: Vec<RequestJson>,
    constraints: Vec<ConstraintJson>,
    config: Vec<ConfigJson>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RequestJson {
    name: String,
    exactly: Option<ChoiceJson>,
    #[serde(default)]
    first_available: Vec<ChoiceJson>,
}

/// `exactly`, or a subrequest.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ChoiceJson {
    name: String,
    device_class_name: Sym,
    selectors: Vec<SelectorJson>,
    allocation_mode: String,
    count: usize,
    admin_access: bool,
    tolerations: Vec<Value>,
    capacity: CapacityRequestsJson,
    derived_attributes: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CapacityRequestsJson {
    requests: BTreeMap<Sym, Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConstraintJson {
    requests: Vec<Sym>,
    match_attribute: Option<String>,
    distinct_attribute: Option<String>,
}

/// `None` if it tolerates no taint that matters here.
fn toleration(json: &Value) -> Option<Toleration> {
    let text = |field: &str| json[field].as_str().filter(|text| !text.is_empty());
    let values = ToleratedValues::new(text("operator").unwrap_or_default(), text("value").unwrap_or_default().into())?;
    let effect = match text("effect") {
        Some(effect) => Some(blocking_effect(effect)?),
        None => None,
    };
    Some(Toleration { key: text("key").map(Sym::from), values, effect })
}

impl ChoiceJson {
    fn compile(self, name: String) -> Result<DeviceRequest, String> {
        let count = match &*self.allocation_mode {
            _ if !self.derived_attributes.is_empty() => return Err("derivedAttributes".into()),
            "" | "ExactCount" => Some(self.count.max(1)),
            "All" => None,
            other => return Err(format!("the allocationMode {other:?}")),
        };
        let filter = DeviceFilter {
            class: self.device_class_name,
            selectors: expressions(self.selectors),
            capacities: self.capacity.requests.into_iter().collect(),
            tolerations: Tolerations(self.tolerations.iter().filter_map(toleration).collect()),
        };
        let tolerations = (!self.tolerations.is_empty()).then(|| Value::from(self.tolerations).to_string().into());
        Ok(DeviceRequest {
            name: name.into(),
            count,
            is_admin: self.admin_access,
            filter: Shared::new(filter),
            tolerations,
        })
    }
}

impl DeviceClaimJson {
    /// An error names what berth does not implement.
    fn compile(self) -> Result<ClaimSpec, String> {
        let choices = |RequestJson { name, exactly, first_available }| match exactly {
            Some(only) => Ok(vec![only.compile(name)?]),
            None if first_available.is_empty() => {
                Err(format!("the request {name:?}, which has neither exactly nor firstAvailable"))
            }
            None => first_available
                .into_iter()
                .map(|it| (format!("{name}/{}", it.name), it))
                .map(|(name, it)| it.compile(name))
                .collect(),
        };
        let constraint = |ConstraintJson { requests, match_attribute, distinct_attribute }| {
            let is_distinct = match_attribute.is_none();
            let name = match_attribute
                .or(distinct_attribute)
                .ok_or("a constraint other than matchAttribute and distinctAttribute")?;
            Ok(DeviceConstraint { requests, attribute: QualifiedName::new(&name, &Sym::default()), is_distinct })
        };
        let config =
            |json: ConfigJson| DeviceConfig { is_from_class: false, opaque: json.opaque(), requests: json.requests };
        Ok(ClaimSpec {
            requests: self.requests.into_iter().map(choices).collect::<Result<_, _>>()?,
            constraints: self.constraints.into_iter().map(constraint).collect::<Result<_, String>>()?,
            configs: self.config.into_iter().map(config).collect(),
            unsupported: None,
        })
    }
}

impl ClaimSpecJson {
    fn compile(self) -> Shared<ClaimSpec> {
        let unsupported = |what| ClaimSpec {
            unsupported: Some(format!("berth does not implement {what}").into()),
            ..ClaimSpec::default()
        };
        Shared::new(self.devices.compile().unwrap_or_else(unsupported))
    }
}

impl TemplateJson {
    pub fn compile(self) -> Shared<ClaimSpec> {
        self.spec.compile()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimStatusJson {
    allocation: Option<AllocationJson>,
    reserved_for: Vec<ConsumerJson>,
    devices: Vec<ResultJson>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AllocationJson {
    devices: ResultsJson,
    node_selector: Option<NodeSelector>,
    allocation_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResultsJson {
    results: Vec<ResultJson>,
}

/// A result of the allocation, or a device's entry in `status.devices`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResultJson {
    request: Sym,
    driver: Sym,
    pool: Sym,
    device: Sym,
    admin_access: bool,
    #[serde(rename = "shareID")]
    share_id: Option<Sym>,
    consumed_capacity: BTreeMap<Sym, Quantity>,
    binding_conditions: Vec<Sym>,
    binding_failure_conditions: Vec<Sym>,
    skip_node_operations: Vec<Sym>,
    conditions: Option<Vec<ConditionJson>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConditionJson {
    r#type: Sym,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConsumerJson {
    api_group: Sym,
    resource: Sym,
    name: Sym,
    uid: String,
}

impl ResultJson {
    fn key(&self) -> DeviceKey {
        DeviceKey { driver: self.driver.clone(), pool: self.pool.clone(), name: self.device.clone() }
    }

    fn compile(self) -> DeviceResult {
        DeviceResult {
            device: self.key(),
            request: self.request,
            is_admin: self.admin_access,
            share: self.share_id.is_some().then(|| self.consumed_capacity.into_iter().collect()),
            share_id: self.share_id,
            binding_conditions: self.binding_conditions,
            binding_failure_conditions: self.binding_failure_conditions,
            tolerations: None,
            skipped_operations: self.skip_node_operations,
        }
    }

    fn true_conditions(&self) -> impl Iterator<Item = DeviceCondition> {
        let true_ones = self.conditions.iter().flatten().filter(|condition| condition.status == "True");
        true_ones.map(|it| DeviceCondition {
            device: self.key(),
            share_id: self.share_id.clone(),
            name: it.r#type.clone(),
        })
    }
}

impl ClaimJson {
    pub fn compile(self) -> (ResourceClaim, Metadata) {
        let Self { metadata, spec, status } = self;
        let allocation = |json: AllocationJson| ClaimAllocation {
            results: json.devices.results.into_iter().map(ResultJson::compile).collect(),
            nodes: NodeRule { terms: json.node_selector.map(Into::into), ..NodeRule::default() },
            allocated_at: json.allocation_timestamp.and_then(|time| time.0.as_second().try_into().ok()),
            ..ClaimAllocation::default()
        };
        let consumer = |ConsumerJson { api_group, resource, name, uid }| Consumer {
            api_group,
            resource,
            name,
            uid: Uid(uid.into()),
        };
        let claim = ResourceClaim {
            name: metadata.name(),
            uid: metadata.uid(),
            resource_version: metadata.resource_version.as_str().into(),
            controller: metadata.controller_uid(),
            finalizers: metadata.finalizers.clone(),
            deleting: metadata.deletion_timestamp.is_some(),
            is_extended: metadata.annotations.extended_claim.as_deref() == Some("true"),
            spec: spec.compile(),
            allocation: status.allocation.map(allocation).map(Arc::new),
            reserved_for: status.reserved_for.into_iter().map(consumer).collect(),
            conditions: status.devices.iter().flat_map(ResultJson::true_conditions).collect(),
        };
        (claim, metadata)
    }
}

/// An entry of a pod's `spec.resourceClaims`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodClaimJson {
    name: Sym,
    resource_claim_name: Option<Sym>,
    pub resource_claim_template_name: Option<Sym>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodClaimStatusJson {
    name: Sym,
    resource_claim_name: Option<Sym>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ExtendedClaimStatusJson {
    resource_claim_name: Option<Sym>,
}

pub(super) fn pod_claims(
    spec: &[PodClaimJson],
    statuses: &[PodClaimStatusJson],
    extended: Option<&ExtendedClaimStatusJson>,
) -> Option<Arc<PodClaims>> {
    let entry = |json: &PodClaimJson| {
        let claim = match statuses.iter().find(|status| status.name == json.name) {
            // A status with no name says that no claim is needed.
            Some(status) if json.resource_claim_name.is_none() => Some(status.resource_claim_name.clone()?),
            _ => json.resource_claim_name.clone(),
        };
        Some(PodClaim { alias: json.name.clone(), claim, template: json.resource_claim_template_name.clone() })
    };
    let (entries, extended) =
        (Vec::from_iter(spec.iter().filter_map(entry)), extended.and_then(|it| it.resource_claim_name.clone()));
    (!entries.is_empty() || extended.is_some()).then(|| Arc::new(PodClaims { entries, extended, is_unique: false }))
}

/// The containers come in order, the init containers first.
pub(super) fn extended_requests<'a>(containers: impl Iterator<Item = &'a Container>) -> Vec<ExtendedRequest> {
    let mut all = Vec::new();
    for (index, Container { name, resources, .. }) in containers.enumerate() {
        let requests = &resources.requests.0;
        for (resource, amount) in
            requests.iter().filter(|(resource, amount)| resource.is_device() && amount.units() > 0)
        {
            let position = requests.iter().filter(|(other, _)| other.as_str() < resource.as_str()).count();
            let request = format!("container-{index}-request-{position}").into();
            all.push(ExtendedRequest {
                container: name.as_str().into(),
                resource: resource.clone(),
                count: amount.units() as usize,
                name: request,
            });
        }
    }
    all
}
