//! Finds the disruption budgets whose status no controller has filled in.

use foldhash::HashMap;
use k8s_openapi::api::policy::v1::PodDisruptionBudgetSpec;
use serde::Deserialize;

use super::DeferredObject;
use crate::{
    model::{Kind, Name},
    wire,
};

#[derive(Deserialize)]
struct BudgetManifest {
    #[serde(default)]
    spec: PodDisruptionBudgetSpec,
    status: Option<GivenStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GivenStatus {
    disruptions_allowed: Option<i32>,
    expected_pods: Option<i32>,
}

pub(super) fn specs_without_status<'a>(
    deferred_objects: impl Iterator<Item = &'a DeferredObject>,
) -> anyhow::Result<HashMap<Name, PodDisruptionBudgetSpec>> {
    let mut specs = HashMap::default();
    for deferred in deferred_objects.filter(|deferred| deferred.followed == Some(Kind::PodDisruptionBudget)) {
        let BudgetManifest { spec, status } =
            wire::parse(&deferred.json).map_err(|defect| deferred.error_at(&defect))?;
        // `kubectl create --dry-run` prints a status of zeros.
        if status.is_none_or(|it| matches!((it.disruptions_allowed, it.expected_pods), (None, _) | (Some(0), Some(0))))
        {
            specs.insert((deferred.namespace.clone(), deferred.name.clone()), spec);
        }
    }
    Ok(specs)
}
