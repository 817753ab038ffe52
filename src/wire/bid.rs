//! A Bid as JSON, and its status. The doc comments of the fields become the descriptions in the CRD.
#![cfg_attr(test, allow(clippy::duplicated_attributes, reason = "several printer columns have the same type"))]

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[cfg(test)]
use super::crd;
use super::{
    Defect,
    meta::Metadata,
    queue_status::{AccountJson, percent},
};
use crate::{
    fairness::BidReport,
    model::{Bid, Credits, Object, Sym},
};

#[derive(Deserialize)]
pub(super) struct BidJson {
    metadata: Metadata,
    spec: BidSpecJson,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(
    test,
    derive(kube::CustomResource, schemars::JsonSchema, Serialize),
    kube(
        group = "berth.dev",
        version = "v1alpha1",
        kind = "Bid",
        root = "BidResource",
        namespaced,
        status = "BidStatusJson",
        doc = "The rate at which a queue spends its budget. It counts only from a namespace that the queue lists.",
        printcolumn(name = "Queue", type_ = "string", json_path = ".spec.queue"),
        printcolumn(name = "Rate", type_ = "string", json_path = ".spec.rate"),
        printcolumn(name = "State", type_ = "string", json_path = ".status.account.state"),
        printcolumn(name = "Price", type_ = "string", json_path = ".status.account.price"),
        printcolumn(name = "Bought", type_ = "string", json_path = ".status.summary.bought"),
        printcolumn(name = "Balance", type_ = "string", json_path = ".status.account.balance"),
        printcolumn(name = "Spent", type_ = "string", json_path = ".status.account.spent"),
        printcolumn(name = "Problem", type_ = "string", json_path = ".status.problem"),
        printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    )
)]
pub(crate) struct BidSpecJson {
    /// A queue whose parent has a market.
    #[cfg_attr(test, schemars(length(min = 1, max = crd::MAX_NAME_LENGTH)))]
    queue: Sym,
    /// Credits for each slot for each interval. Quote a decimal.
    #[cfg_attr(test, schemars(with = "crd::CreditsInput<6>"))]
    rate: Credits,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(Deserialize, schemars::JsonSchema))]
pub(crate) struct BidStatusJson {
    observed_generation: i64,
    /// Why the bid does not count.
    problem: Option<String>,
    /// For people to read.
    summary: Option<BidSummary>,
    /// A copy of the queue's.
    account: Option<AccountJson>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(Deserialize, schemars::JsonSchema))]
struct BidSummary {
    bought: String,
}

fn record(metadata: &Metadata, queue: Sym, rate: Result<Credits, String>) -> Object {
    Object::Bid(metadata.name(), Bid { uid: metadata.uid(), generation: metadata.generation, queue, rate })
}

impl BidJson {
    pub fn into_object(self) -> Result<(Object, Metadata), Defect> {
        let BidSpecJson { queue, rate } = self.spec;
        if rate > Credits::MAX_RATE {
            return Err(Defect { path: "spec.rate".into(), cause: format!("must be below 1000000, not {rate}") });
        }
        Ok((record(&self.metadata, queue, Ok(rate)), self.metadata))
    }
}

pub(super) fn unreadable(metadata: &Metadata, defect: &Defect) -> Object {
    record(metadata, Sym::default(), Err(defect.to_string()))
}

pub(super) fn status(BidReport { problem, account }: &BidReport, generation: i64) -> Value {
    json!(BidStatusJson {
        observed_generation: generation,
        problem: problem.clone(),
        summary: account.as_ref().map(|account| BidSummary { bought: percent(account.share) }),
        account: account.as_ref().map(AccountJson::from),
    })
}
