//! A Queue as JSON, and its status. `charts/berth/crds` has the schema.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Defect, meta::Metadata};
use crate::{
    fairness::{Amounts, QueueReport},
    model::{
        Billed, Credits, Market, Object, PoolQuota, Quantity, QueueSpec, QueueStatus, Quota, ResourceName, Sym,
        go_duration,
    },
};

#[derive(Deserialize)]
pub(super) struct QueueJson {
    metadata: Metadata,
    #[serde(default)]
    spec: QueueSpecJson,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct QueueSpecJson {
    parent: Sym,
    weight: Option<u32>,
    namespaces: Vec<Sym>,
    pools: BTreeMap<Sym, PoolJson>,
    max_driver_percent: Option<u8>,
    max_user_percent: Option<u8>,
    market: Option<MarketJson>,
    budget: Credits,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MarketJson {
    interval: Option<String>,
    grace: Option<String>,
    slot: Option<BTreeMap<String, Quantity>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PoolJson {
    guaranteed: BTreeMap<String, Quantity>,
    max: BTreeMap<String, Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
    billing: Billing,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Billing {
    spent: Credits,
    billed_until: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Sym,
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

impl MarketJson {
    fn compile(self) -> Result<Market, Defect> {
        let defect = |field, cause| Defect { path: format!("spec.market.{field}"), cause };
        let duration = |field, text: Option<String>, default, least: &str| {
            let text = text.unwrap_or_else(|| String::from(default));
            let seconds =
                go_duration(&text).filter(|seconds| Some(*seconds) >= go_duration(least) && *seconds <= 86_400.0);
            let cause = || defect(field, format!("must be a duration from {least} to 24h, not {text:?}"));
            seconds.map(|seconds| Duration::from_millis((seconds * 1000.0).round() as u64)).ok_or_else(cause)
        };
        let usual = || Ok(vec![(ResourceName::Cpu, 1000), (ResourceName::Memory, 4 << 30)]);
        let slot = self.slot.map_or_else(usual, |slot| quota(slot, "spec.market.slot"))?;
        if slot.is_empty() || slot.iter().any(|(_, amount)| *amount == 0) {
            return Err(defect("slot", "needs at least one resource, and more than 0 of each".into()));
        }
        Ok(Market {
            interval: duration("interval", self.interval, "20s", "100ms")?,
            grace: duration("grace", self.grace, "10s", "0s")?,
            slot,
        })
    }
}

fn identity(metadata: &Metadata, namespaces: Vec<Sym>, status: Status) -> (QueueSpec, QueueStatus) {
    let (name, uid, created) = (metadata.name.as_str().into(), metadata.uid(), metadata.created());
    let ready = status.conditions.into_iter().find(|condition| condition.r#type == "Ready");
    let ready = ready.map(|condition| (condition.status == "True", condition.last_transition_time));
    let until = status.billing.billed_until.and_then(|time| time.0.as_duration().try_into().ok()).unwrap_or_default();
    let (resource_version, billed) =
        (metadata.resource_version.as_str().into(), Billed { spent: status.billing.spent, until });
    (
        QueueSpec { name, uid, created, weight: 1, namespaces, ..QueueSpec::default() },
        QueueStatus { generation: metadata.generation, ready, resource_version, billed },
    )
}

impl QueueJson {
    pub fn into_object(self) -> Result<(Object, Metadata), Defect> {
        let Self { metadata, spec, status } = self;
        let percents = [("maxDriverPercent", spec.max_driver_percent), ("maxUserPercent", spec.max_user_percent)];
        let ranges = percents.map(|(field, percent)| (field, percent.map(u32::from), 100));
        for (field, value, max) in ranges.into_iter().chain([("weight", spec.weight, 1_000_000)]) {
            if let Some(value) = value.filter(|value| !(1..=max).contains(value)) {
                return Err(Defect {
                    path: format!("spec.{field}"),
                    cause: format!("must be from 1 to {max}, not {value}"),
                });
            }
        }
        let pool = |(pool, PoolJson { guaranteed, max }): (Sym, PoolJson)| {
            let guaranteed = quota(guaranteed, &format!("spec.pools.{pool}.guaranteed"))?;
            Ok(PoolQuota { guaranteed, max: quota(max, &format!("spec.pools.{pool}.max"))?, pool })
        };
        let (identity, status) = identity(&metadata, spec.namespaces, status);
        let queue = QueueSpec {
            parent: Some(spec.parent).filter(|name| !name.is_empty()),
            weight: spec.weight.unwrap_or(1),
            pools: spec.pools.into_iter().map(pool).collect::<Result<_, _>>()?,
            max_driver_percent: spec.max_driver_percent,
            max_user_percent: spec.max_user_percent,
            market: spec.market.map(MarketJson::compile).transpose()?,
            budget: spec.budget,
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
    let (spec, status) = identity(metadata, namespaces, serde_json::from_value(part("/status")).unwrap_or_default());
    Object::Queue(Box::new(QueueSpec { defect: Some(defect.to_string()), ..spec }), status)
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// A merge patch, which the server refuses once the queue has left `version`.
pub(super) fn bill(version: &str, Billed { spent, until }: Billed) -> Value {
    let until = Timestamp::UNIX_EPOCH.checked_add(until).unwrap_or(Timestamp::MAX);
    json!({"metadata": {"resourceVersion": version}, "status": {"billing": {"spent": spent, "billedUntil": until.to_string()}}})
}

/// Every field but `billing`.
pub(super) fn status(report: &QueueReport, generation: i64, ready_since: Option<&Sym>, now: Timestamp) -> Value {
    let (mut used, mut pending) = (Amounts::NONE, 0);
    for holdings in report.pools.values() {
        holdings.used.shared().for_each(|(name, amount)| used.add(name, amount));
        pending += holdings.pending.get(&ResourceName::Pods) + holdings.reserved.get(&ResourceName::Pods);
    }
    let share = report.pools.values().map(|holdings| holdings.share).fold(0.0, f64::max);
    let (is_ready, reason, message) = match &report.fault {
        Some(fault) => ("False", fault.reason, &*fault.message),
        None => ("True", "Valid", report.warning.as_deref().unwrap_or_default()),
    };
    let account = report.account.as_ref();
    let summary = json!({
        "used": used.to_string(),
        "pendingPods": pending as i64,
        "share": percent(share),
        "price": account.map(|account| account.price).or(report.market.as_ref().map(|market| market.price)),
        "bought": account.map(|account| percent(account.share)),
    });
    json!({
        "observedGeneration": generation,
        "conditions": [{
            "type": "Ready",
            "status": is_ready,
            "reason": reason,
            "message": message,
            "lastTransitionTime": ready_since.map_or_else(|| format!("{now:.0}"), ToString::to_string),
        }],
        "summary": summary,
        "market": report.market,
        "account": account,
        "pools": report.pools,
        "users": report.users,
        "applications": report.applications,
    })
}
