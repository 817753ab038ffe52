//! A NodeMetrics of `metrics.k8s.io`, as JSON.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use super::{Defect, meta::Metadata, parse};
use crate::model::{Load, Quantity, Sym};

pub(crate) const NODE_METRICS: (&str, &str) = ("metrics.k8s.io/v1beta1", "NodeMetrics");
pub(crate) const NODE_METRICS_PATH: &str = "/apis/metrics.k8s.io/v1beta1/nodes";

#[derive(Deserialize)]
struct NodeMetrics {
    metadata: Metadata,
    timestamp: Time,
    usage: NodeUsageJson,
}

#[derive(Deserialize)]
struct NodeUsageJson {
    cpu: Quantity,
    memory: Quantity,
}

/// With the name of its node.
pub(crate) fn decode_load(json: &str) -> Result<(Sym, Load), Defect> {
    let NodeMetrics { metadata, timestamp, usage } = parse(json)?;
    let load = Load { at: timestamp.0.as_second(), used: [usage.cpu.milli(), usage.memory.units()], requested: None };
    Ok((metadata.name.as_str().into(), load))
}
