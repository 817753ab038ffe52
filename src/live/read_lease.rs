//! Finds out for `explain` whether some replica leads.

use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;

use super::{Access, api::Api, pager::Pager};
use crate::config::LeaderElection;

const MAX_WAIT: Duration = Duration::from_secs(5);

pub(crate) enum LeaseState {
    Held,
    Absent,
    /// `lease` is its namespace and name. With no time of a last renewal, it has no holder.
    Free {
        lease: String,
        renewed: Option<Timestamp>,
    },
}

/// A lease whose namespace the config leaves open is looked for in all of them.
pub(crate) fn read_lease(access: Access, election: &LeaderElection) -> Result<LeaseState> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let api = Api::connect(&super::Cluster::find(access.kubeconfig, access.context).await?)?;
        let leases = list(&api, election).await?;
        if leases.iter().any(|lease| expiry(lease).is_some_and(|end| end > Timestamp::now())) {
            return Ok(LeaseState::Held);
        }
        let Some(lease) = leases.iter().max_by_key(|lease| renewed(lease)) else { return Ok(LeaseState::Absent) };
        // This machine's clock may be ahead of the holder's, so the holder gets the time to renew once more.
        if renewed(lease).is_some() {
            tokio::time::sleep(election.retry_period.mul_f64(1.5).min(MAX_WAIT)).await;
            if list(&api, election).await?.iter().filter_map(renewed).max() > renewed(lease) {
                return Ok(LeaseState::Held);
            }
        }
        let namespace = lease.metadata.namespace.as_deref().unwrap_or_default();
        Ok(LeaseState::Free { lease: format!("{namespace}/{}", election.name), renewed: renewed(lease) })
    })
}

async fn list(api: &Api, election: &LeaderElection) -> Result<Vec<Lease>> {
    let scope = election.namespace.as_ref().map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    let path = format!("/apis/coordination.k8s.io/v1{scope}/leases");
    let mut pager = Pager::new(&path, ListParams::default().fields(&format!("metadata.name={}", election.name)), None);
    let mut leases = Vec::new();
    loop {
        let page = pager.next(api, |item| serde_json::from_str(item).map(|lease| leases.push(lease)));
        if page.await.map_err(|failure| anyhow!("{failure}"))?.is_some() {
            return Ok(leases);
        }
    }
}

/// When its holder last renewed it, if it has one.
fn renewed(lease: &Lease) -> Option<Timestamp> {
    let spec = lease.spec.as_ref().filter(|spec| spec.holder_identity.as_ref().is_some_and(|it| !it.is_empty()))?;
    Some(spec.renew_time.as_ref()?.0)
}

fn expiry(lease: &Lease) -> Option<Timestamp> {
    let seconds = lease.spec.as_ref()?.lease_duration_seconds?;
    renewed(lease)?.checked_add(SignedDuration::from_secs(seconds.into())).ok()
}
