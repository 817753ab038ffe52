//! A Queue as JSON. The doc comments of its fields become the descriptions in the CRD.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;

#[cfg(test)]
use super::crd;
use super::{Defect, meta::Metadata, queue_status::StoredStatus};
use crate::model::{
    Credits, Market, Object, PoolQuota, Quantity, QueueSpec, QueueStatus, Quota, ResourceName, Sym, go_duration,
};
// `requests.rs` finds the bodies of a kind's writes in the kind's module.
pub(super) use super::queue_status::{bill, status};

const DEFAULT_WEIGHT: u32 = 1;
const MAX_WEIGHT: u32 = 1_000_000;
const MAX_PERCENT: u32 = 100;
const DEFAULT_INTERVAL: &str = "20s";
const MIN_INTERVAL: &str = "100ms";
const DEFAULT_GRACE: &str = "10s";
const MIN_GRACE: &str = "0s";
pub(super) const MAX_DURATION: &str = "24h";
const MIN_HALF_LIFE: &str = "1s";
/// A year.
pub(super) const MAX_LONG_DURATION: &str = "8760h";
const DEFAULT_SLOT: [(&str, &str); 2] = [("cpu", "1"), ("memory", "4Gi")];

#[derive(Deserialize)]
pub(super) struct QueueJson {
    metadata: Metadata,
    #[serde(default)]
    spec: QueueSpecJson,
    #[serde(default)]
    status: StoredStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(
    test,
    derive(kube::CustomResource, schemars::JsonSchema, serde::Serialize),
    schemars(extend("default" = {})),
    kube(
        group = "berth.dev",
        version = "v1alpha1",
        kind = "Queue",
        root = "QueueResource",
        shortname = "bq",
        status = "super::queue_status::QueueStatusJson",
        doc = "A share of the cluster, for the pods of some namespaces or for the queues below it. \
            Pods that no Queue takes are in the implicit queue \"default\". \
            It has no object unless you create one, so `kubectl get queues.berth.dev` does not list it.",
        validation = Rule::new("!has(self.spec) || !has(self.spec.parent) || self.spec.parent != self.metadata.name")
            .message("a queue cannot be its own parent"),
        printcolumn(name = "Parent", type_ = "string", json_path = ".spec.parent"),
        printcolumn(name = "Weight", type_ = "integer", json_path = ".spec.weight"),
        printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
        printcolumn(name = "Share", type_ = "string", json_path = ".status.summary.share"),
        printcolumn(name = "Used", type_ = "string", json_path = ".status.summary.used"),
        printcolumn(name = "Pending", type_ = "integer", json_path = ".status.summary.pendingPods"),
        printcolumn(name = "Price", type_ = "string", json_path = ".status.summary.price"),
        printcolumn(name = "Bought", type_ = "string", json_path = ".status.summary.bought"),
        printcolumn(name = "Balance", type_ = "string", json_path = ".status.account.balance"),
        printcolumn(name = "Spent", type_ = "string", json_path = ".status.account.spent"),
        printcolumn(name = "Namespaces", type_ = "string", json_path = ".spec.namespaces", priority = 1),
        printcolumn(
            name = "Problem",
            type_ = "string",
            json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
            priority = 1
        ),
        printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    )
)]
pub(crate) struct QueueSpecJson {
    /// The queue that this one shares with its siblings. With none, it shares the cluster.
    #[cfg_attr(test, schemars(length(max = crd::MAX_NAME_LENGTH)))]
    parent: Option<Sym>,
    /// Its fair share, in proportion to its siblings' weights.
    #[cfg_attr(test, schemars(range(min = 1, max = MAX_WEIGHT), extend("default" = DEFAULT_WEIGHT)))]
    weight: Option<u32>,
    /// The namespaces whose pods may join it. Only a queue with no children takes pods.
    #[cfg_attr(test, schemars(length(max = 10_000), extend("items" = crd::namespace_name())))]
    namespaces: Option<Vec<Sym>>,
    /// Guarantees and limits, by the name of a node pool. Unlabelled nodes are the pool "default".
    #[cfg_attr(test, schemars(extend("maxProperties" = 1000)))]
    pools: Option<BTreeMap<Sym, PoolJson>>,
    /// How much of its limit, or else of a pool, its driver pods may use. The first always starts.
    #[cfg_attr(test, schemars(range(min = 1, max = MAX_PERCENT)))]
    max_driver_percent: Option<u8>,
    /// How much of its limit, or else of a pool, one namespace may use.
    #[cfg_attr(test, schemars(range(min = 1, max = MAX_PERCENT)))]
    max_user_percent: Option<u8>,
    /// Sells its capacity to its children, whose Bids then take the place of their weights.
    market: Option<MarketJson>,
    /// All the credit that it has ever been granted, to spend in its parent's market. Quote a decimal.
    #[cfg_attr(test, schemars(with = "Option<crd::CreditsInput<12>>"))]
    budget: Option<Credits>,
    /// Makes its children's past use count in their order and their entitlements.
    fair_share: Option<FairShareJson>,
    /// How long its pods, and those of the queues below it, run before they can be reclaimed or preempted.
    #[cfg_attr(test, schemars(transform = crd::long_duration("0s")))]
    min_runtime: Option<String>,
    /// If false, it and the queues below it stay within its guarantee, and none of their pods is evicted.
    reclaimable: Option<bool>,
    /// How long work within its guarantee waits before it reclaims borrowed pods in spite of their disruption budgets.
    #[cfg_attr(test, schemars(transform = crd::long_duration("0s")))]
    override_budgets_after: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema, serde::Serialize))]
struct FairShareJson {
    /// The time after which use counts half as much.
    #[cfg_attr(test, schemars(transform = crd::long_duration(MIN_HALF_LIFE)))]
    half_life: String,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, serde::Serialize))]
struct MarketJson {
    /// The time that a rate is for, and how often buyers are billed.
    #[cfg_attr(test, schemars(transform = crd::duration(MIN_INTERVAL, DEFAULT_INTERVAL)))]
    interval: Option<String>,
    /// How long a buyer waits before it evicts the pods of those that it has outbid.
    #[cfg_attr(test, schemars(transform = crd::duration(MIN_GRACE, DEFAULT_GRACE)))]
    grace: Option<String>,
    /// The unit that is sold, by resource.
    #[cfg_attr(
        test,
        schemars(extend(
            "default" = BTreeMap::from(DEFAULT_SLOT),
            "minProperties" = 1,
            "additionalProperties" = crd::positive_quantity(),
        ))
    )]
    slot: Option<BTreeMap<String, Quantity>>,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, serde::Serialize))]
struct PoolJson {
    /// What it can always take back, by resource.
    guaranteed: Option<BTreeMap<String, Quantity>>,
    /// What it may use at most, by resource.
    max: Option<BTreeMap<String, Quantity>>,
}

fn quota(amounts: BTreeMap<String, Quantity>, path: &str) -> Result<Quota, Defect> {
    let each = amounts.into_iter().map(|(text, quantity)| {
        let cause = || format!("{text:?} is not a resource such as cpu, memory or nvidia.com/gpu");
        let name = ResourceName::parse(&text).ok_or_else(|| Defect { path: path.into(), cause: cause() })?;
        let amount = name.amount(quantity);
        Ok((name, amount))
    });
    let mut quota = each.collect::<Result<Quota, _>>()?;
    quota.sort_unstable();
    Ok(quota)
}

fn duration(field: &str, text: &str, [least, most]: [&str; 2]) -> Result<Duration, Defect> {
    let seconds =
        go_duration(text).filter(|seconds| (go_duration(least)..=go_duration(most)).contains(&Some(*seconds)));
    let cause = format!("must be a duration from {least} to {most}, not {text:?}");
    let seconds = seconds.ok_or_else(|| Defect { path: format!("spec.{field}"), cause })?;
    Ok(Duration::from_millis((seconds * 1000.0).round() as u64))
}

impl MarketJson {
    fn compile(self) -> Result<Market, Defect> {
        let default_slot =
            DEFAULT_SLOT.iter().filter_map(|(name, amount)| Some(((*name).into(), amount.parse().ok()?)));
        let slot = quota(self.slot.unwrap_or_else(|| default_slot.collect()), "spec.market.slot")?;
        if slot.is_empty() || slot.iter().any(|(_, amount)| *amount == 0) {
            let cause = "needs at least one resource, and more than 0 of each".into();
            return Err(Defect { path: "spec.market.slot".into(), cause });
        }
        Ok(Market {
            interval: duration(
                "market.interval",
                self.interval.as_deref().unwrap_or(DEFAULT_INTERVAL),
                [MIN_INTERVAL, MAX_DURATION],
            )?,
            grace: duration("market.grace", self.grace.as_deref().unwrap_or(DEFAULT_GRACE), [MIN_GRACE, MAX_DURATION])?,
            slot,
        })
    }
}

/// The parts of a queue that berth needs even if the rest of its spec is invalid.
fn identity(metadata: &Metadata, namespaces: Vec<Sym>, status: &StoredStatus) -> (QueueSpec, QueueStatus) {
    let (name, uid, created) = (metadata.name.as_str().into(), metadata.uid(), metadata.created());
    let (generation, resource_version) = (metadata.generation, metadata.resource_version.as_str().into());
    (
        QueueSpec { name, uid, created, weight: DEFAULT_WEIGHT, namespaces, ..QueueSpec::default() },
        QueueStatus {
            generation,
            ready: status.ready(),
            resource_version,
            billed: status.billed(),
            past_use: status.past_use(),
        },
    )
}

impl QueueJson {
    pub fn into_object(self) -> Result<(Object, Metadata), Defect> {
        let Self { metadata, spec, status } = self;
        let percents = [("maxDriverPercent", spec.max_driver_percent), ("maxUserPercent", spec.max_user_percent)];
        let ranges = percents.map(|(field, percent)| (field, percent.map(u32::from), MAX_PERCENT));
        for (field, value, max) in ranges.into_iter().chain([("weight", spec.weight, MAX_WEIGHT)]) {
            if let Some(value) = value.filter(|value| !(1..=max).contains(value)) {
                return Err(Defect {
                    path: format!("spec.{field}"),
                    cause: format!("must be from 1 to {max}, not {value}"),
                });
            }
        }
        let pool = |(pool, PoolJson { guaranteed, max }): (Sym, PoolJson)| {
            let guaranteed = quota(guaranteed.unwrap_or_default(), &format!("spec.pools.{pool}.guaranteed"))?;
            let max = quota(max.unwrap_or_default(), &format!("spec.pools.{pool}.max"))?;
            Ok(PoolQuota { pool, guaranteed, max })
        };
        let (identity, status) = identity(&metadata, spec.namespaces.unwrap_or_default(), &status);
        if spec.market.is_some() && spec.fair_share.is_some() {
            let cause = "cannot be set beside spec.market, where bids decide the shares".into();
            return Err(Defect { path: "spec.fairShare".into(), cause });
        }
        let long_duration = |field, text: Option<String>, least| {
            text.map(|text| duration(field, &text, [least, MAX_LONG_DURATION])).transpose()
        };
        let queue = QueueSpec {
            half_life: long_duration("fairShare.halfLife", spec.fair_share.map(|it| it.half_life), MIN_HALF_LIFE)?,
            min_runtime: long_duration("minRuntime", spec.min_runtime, "0s")?,
            is_unreclaimable: spec.reclaimable == Some(false),
            override_budgets_after: long_duration("overrideBudgetsAfter", spec.override_budgets_after, "0s")?,
            parent: spec.parent.filter(|name| !name.is_empty()),
            weight: spec.weight.unwrap_or(DEFAULT_WEIGHT),
            pools: spec.pools.into_iter().flatten().map(pool).collect::<Result<_, _>>()?,
            max_driver_percent: spec.max_driver_percent,
            max_user_percent: spec.max_user_percent,
            market: spec.market.map(MarketJson::compile).transpose()?,
            budget: spec.budget.unwrap_or_default(),
            ..identity
        };
        Ok((Object::Queue(Box::new(queue), status), metadata))
    }
}

/// Stands in for a queue that can't be decoded. It keeps its namespaces, so that their pods escape no limit.
pub(super) fn unreadable(metadata: &Metadata, defect: &Defect, json: &str) -> Object {
    let mut whole: Value = serde_json::from_str(json).unwrap_or_default();
    let mut part = |pointer| whole.pointer_mut(pointer).map(Value::take).unwrap_or_default();
    let namespaces = serde_json::from_value(part("/spec/namespaces")).unwrap_or_default();
    let (spec, status) = identity(metadata, namespaces, &serde_json::from_value(part("/status")).unwrap_or_default());
    Object::Queue(Box::new(QueueSpec { defect: Some(defect.to_string()), ..spec }), status)
}
