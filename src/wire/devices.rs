//! ResourceSlices, DeviceClasses and DeviceTaintRules as JSON.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    Defect, SpecOnly,
    meta::Metadata,
    parse,
    pod_rules::NodeSelector,
    resource_claims::{ClaimJson, TemplateJson},
};
use crate::model::{
    Attribute, Device, DeviceCapacity, DeviceClass, DeviceKey, DeviceObject, DeviceTaintRule, Kind, NodeTerm,
    QualifiedName, Quantity, Reach, ResourceName, ResourceSlice, Rounding, Shared, Sym, Taint, TaintEffect,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SelectorJson {
    cel: ExpressionJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExpressionJson {
    expression: Sym,
}

/// A selector of an unknown type has no expression, and so fails with an error.
pub(super) fn expressions(selectors: Vec<SelectorJson>) -> Vec<Sym> {
    selectors.into_iter().map(|selector| selector.cel.expression).collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ConfigJson {
    pub requests: Vec<Sym>,
    opaque: Value,
}

impl ConfigJson {
    pub fn opaque(&self) -> Sym {
        self.opaque.to_string().into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TaintJson {
    key: Sym,
    value: Sym,
    effect: String,
}

/// `None` for an effect that keeps no claim off a device.
pub(super) fn blocking_effect(effect: &str) -> Option<TaintEffect> {
    match effect {
        "NoSchedule" => Some(TaintEffect::NoSchedule),
        "NoExecute" => Some(TaintEffect::NoExecute),
        _ => None,
    }
}

impl TaintJson {
    fn compile(self) -> Option<Taint> {
        Some(Taint { key: self.key, value: self.value, effect: blocking_effect(&self.effect)? })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpecJson {
    driver: Sym,
    pool: PoolJson,
    node_name: Option<Sym>,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    devices: Vec<DeviceJson>,
    shared_counters: Vec<CounterSetJson>,
    skip_node_operations: Vec<Sym>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PoolJson {
    name: Sym,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CounterSetJson {
    /// A device that draws on the set names it by the second.
    #[serde(alias = "counterSet")]
    name: Sym,
    counters: BTreeMap<Sym, CapacityJson>,
    compatibility_groups: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceJson {
    name: Sym,
    attributes: BTreeMap<String, AttributeJson>,
    capacity: BTreeMap<Sym, CapacityJson>,
    allow_multiple_allocations: bool,
    node_name: Option<Sym>,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    taints: Vec<TaintJson>,
    consumes_counters: Vec<CounterSetJson>,
    binds_to_node: bool,
    binding_conditions: Vec<Sym>,
    binding_failure_conditions: Vec<Sym>,
    node_allocatable_resources: serde_json::Map<String, serde_json::Value>,
}

#[derive(Deserialize)]
struct AttributeJson {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Sym>,
    version: Option<Sym>,
}

impl AttributeJson {
    fn compile(self) -> Attribute {
        let scalar = self.int.map(Attribute::Int).or(self.bool.map(Attribute::Bool));
        scalar
            .or(self.string.map(Attribute::Text))
            .or(self.version.map(Attribute::Version))
            .unwrap_or(Attribute::Unknown)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CapacityJson {
    value: Quantity,
    request_policy: Option<PolicyJson>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicyJson {
    default: Option<Quantity>,
    valid_values: Vec<Quantity>,
    valid_range: Option<RangeJson>,
}

#[derive(Deserialize)]
struct RangeJson {
    min: Quantity,
    max: Option<Quantity>,
    step: Option<Quantity>,
}

impl CapacityJson {
    fn compile(self, key: Sym, driver: &Sym) -> DeviceCapacity {
        let policy = self.request_policy.unwrap_or_default();
        let rounding = match policy.valid_range {
            Some(RangeJson { min, max, step }) => Rounding::Range { min, max, step },
            None if policy.valid_values.is_empty() => Rounding::None,
            None => Rounding::Values(policy.valid_values),
        };
        DeviceCapacity {
            name: QualifiedName::new(&key, driver),
            key,
            value: self.value,
            default: policy.default,
            rounding,
        }
    }
}

/// The API allows a selector exactly one term.
fn reach(name: Option<Sym>, selector: Option<NodeSelector>, is_all: bool) -> Option<Reach> {
    let selected =
        || Some(Reach::Selected(Shared::new(Vec::<NodeTerm>::from(selector?).into_iter().next().unwrap_or_default())));
    name.filter(|name| !name.is_empty()).map(Reach::Node).or_else(selected).or(is_all.then_some(Reach::AllNodes))
}

impl SliceSpecJson {
    fn compile(self) -> Result<ResourceSlice, Defect> {
        let (driver, pool) = (&self.driver, &self.pool);
        let (of_slice, mut devices) = (reach(self.node_name, self.node_selector, self.all_nodes), Vec::new());
        for (index, json) in self.devices.into_iter().enumerate() {
            let reach =
                of_slice.clone().or(reach(json.node_name, json.node_selector, json.all_nodes)).ok_or_else(|| {
                    Defect {
                        path: format!("spec.devices[{index}]"),
                        cause: "neither it nor its slice has nodeName, nodeSelector or allNodes".into(),
                    }
                })?;
            let has_groups = json.consumes_counters.iter().any(|set| !set.compatibility_groups.is_empty());
            let takes_node_resources = !json.node_allocatable_resources.is_empty();
            let drawn = |set: CounterSetJson| {
                set.counters.into_iter().map(move |(name, it)| ((set.name.clone(), name), it.value))
            };
            devices.push(Arc::new(Device {
                key: DeviceKey { driver: driver.clone(), pool: pool.name.clone(), name: json.name },
                reach,
                attributes: json
                    .attributes
                    .into_iter()
                    .map(|(name, it)| (QualifiedName::new(&name, driver), it.compile()))
                    .collect(),
                capacities: json.capacity.into_iter().map(|(key, it)| it.compile(key, driver)).collect(),
                is_shareable: json.allow_multiple_allocations,
                taints: json.taints.into_iter().filter_map(TaintJson::compile).collect(),
                counters: json.consumes_counters.into_iter().flat_map(drawn).collect(),
                binds_to_node: json.binds_to_node,
                binding_conditions: json.binding_conditions,
                binding_failure_conditions: json.binding_failure_conditions,
                skipped_operations: self.skip_node_operations.clone(),
                unsupported: has_groups
                    .then_some("compatibilityGroups")
                    .or(takes_node_resources.then_some("nodeAllocatableResources")),
            }));
        }
        let counter_set =
            |set: CounterSetJson| (set.name, set.counters.into_iter().map(|(name, it)| (name, it.value)).collect());
        Ok(ResourceSlice {
            driver: driver.clone(),
            pool: pool.name.clone(),
            generation: pool.generation,
            slice_count: pool.resource_slice_count,
            devices,
            counter_sets: self.shared_counters.into_iter().map(counter_set).collect(),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassSpecJson {
    selectors: Vec<SelectorJson>,
    config: Vec<ConfigJson>,
    extended_resource_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TaintRuleSpecJson {
    device_selector: Option<TaintSelectorJson>,
    taint: TaintJson,
}

/// Kubernetes 1.35 dropped the last two.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TaintSelectorJson {
    driver: Option<Sym>,
    pool: Option<Sym>,
    device: Option<Sym>,
    device_class_name: Option<Sym>,
    selectors: Vec<SelectorJson>,
}

impl TaintRuleSpecJson {
    fn compile(self) -> Option<DeviceTaintRule> {
        let TaintSelectorJson { driver, pool, device, device_class_name: class, selectors } = self.device_selector?;
        Some(DeviceTaintRule {
            driver,
            pool,
            device,
            class,
            selectors: expressions(selectors),
            taint: self.taint.compile()?,
        })
    }
}

/// `None` for a taint rule that keeps no claim off any device.
pub(super) fn decode(kind: Kind, json: &str) -> Result<(Option<DeviceObject>, Metadata), Defect> {
    Ok(match kind {
        Kind::ResourceSlice => {
            let SpecOnly::<SliceSpecJson> { metadata, spec } = parse(json)?;
            (Some(DeviceObject::Slice(Arc::new(spec.compile()?))), metadata)
        }
        Kind::DeviceClass => {
            let SpecOnly::<ClassSpecJson> { metadata, spec } = parse(json)?;
            let class = DeviceClass {
                created: metadata.created(),
                selectors: expressions(spec.selectors),
                configs: spec.config.iter().map(ConfigJson::opaque).collect(),
                extended_resource: ResourceName::parse(&spec.extended_resource_name).filter(ResourceName::is_extended),
            };
            (Some(DeviceObject::Class(Arc::new(class))), metadata)
        }
        Kind::DeviceTaintRule => {
            let SpecOnly::<TaintRuleSpecJson> { metadata, spec } = parse(json)?;
            (spec.compile().map(|rule| DeviceObject::TaintRule(Arc::new(rule))), metadata)
        }
        Kind::ResourceClaim => {
            let (claim, metadata) = parse::<ClaimJson>(json)?.compile();
            (Some(DeviceObject::Claim(Arc::new(claim))), metadata)
        }
        _ => {
            let SpecOnly::<TemplateJson> { metadata, spec } = parse(json)?;
            (Some(DeviceObject::Template(spec.compile())), metadata)
        }
    })
}
