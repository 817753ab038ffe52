//! A Bid as JSON, and its status. `charts/berth/crds` has the schema.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Defect, meta::Metadata, queue::percent};
use crate::{
    fairness::BidReport,
    model::{Bid, Credits, Object, Sym},
};

#[derive(Deserialize)]
pub(super) struct BidJson {
    metadata: Metadata,
    spec: BidSpecJson,
}

#[derive(Deserialize)]
pub(crate) struct BidSpecJson {
    queue: Sym,
    rate: Credits,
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
    let summary = account.as_ref().map(|account| json!({"bought": percent(account.share)}));
    json!({"observedGeneration": generation, "problem": problem, "account": account, "summary": summary})
}
