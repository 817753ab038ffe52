//! Leader election on a Lease.
//!
//! A holder's lease has run out when its record has not changed for its duration *on our clock*, so the
//! replicas' clocks need not agree. Every write is conditional on the version read.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{
    api::{GetParams, PostParams},
    core::Request,
};
use tokio::{
    sync::{oneshot, watch},
    time::sleep,
};
use tracing::{info, warn};

use super::{
    api::{self, Api, Failure},
    health::Health,
};
use crate::config::LeaderElection;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The first attempt to acquire the lease has not finished.
    Starting,
    Standby,
    /// No other replica can take over before `until`.
    Leader {
        until: Instant,
    },
    Deposed,
}

pub(super) struct Elector {
    api: Api,
    leases: Request,
    settings: LeaderElection,
    identity: String,
    health: Arc<Health>,
    /// The lease as last read or written, and when that version of its record was first seen.
    observed: Option<(Lease, Instant)>,
}

impl Elector {
    pub fn new(api: Api, settings: LeaderElection, namespace: &str, hostname: &str, health: Arc<Health>) -> Self {
        let leases = Request::new(format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"));
        let identity = format!("{hostname}_{:032x}", rand::random::<u128>());
        Self { api, leases, settings, identity, health, observed: None }
    }

    /// Acquires and renews the lease until it is lost, or until `resign` fires, which releases it.
    pub async fn run(mut self, role: watch::Sender<Role>, resign: oneshot::Receiver<()>) {
        tokio::select! {
            () = self.campaign(&role) => drop(role.send(Role::Deposed)),
            Ok(()) = resign => match self.release().await {
                Ok(()) => {}
                Err(failure) => warn!(error = %failure, "cannot release the lease"),
            },
        }
    }

    async fn campaign(&mut self, role: &watch::Sender<Role>) {
        let LeaderElection { renew_deadline, retry_period, .. } = self.settings;
        let mut leading_until: Option<Instant> = None;
        loop {
            let started = Instant::now();
            let limit = leading_until.unwrap_or(started + renew_deadline);
            let result = tokio::time::timeout_at(limit.into(), self.claim()).await;
            let result = result.unwrap_or_else(|_| Err(Failure::timed_out(renew_deadline)));
            let refusal = result.as_ref().err().filter(|failure| matches!(failure.code, Some(403 | 404 | 422)));
            self.health.set_problem("lease", refusal.map(|failure| format!("cannot use the lease: {failure}")));
            match result {
                Ok(true) => leading_until = Some(started + renew_deadline),
                Ok(false) if leading_until.is_some() => return,
                // Another replica wrote first.
                Ok(false) | Err(Failure { code: Some(409), .. }) => {}
                Err(failure) => warn!(error = %failure, lease = self.settings.name, "cannot claim the lease"),
            }
            let mut pause = retry_period;
            match leading_until {
                Some(until) if until <= Instant::now() => return,
                Some(until) => _ = role.send(Role::Leader { until }),
                None => {
                    _ = role.send(Role::Standby);
                    // Polling twice as often as the holder renews keeps a failover short.
                    pause = pause.mul_f64(rand::random_range(0.4..0.6));
                }
            }
            sleep(pause).await;
        }
    }

    async fn send(&mut self, request: api::Request) -> Result<(), Failure> {
        let body = self.api.call(request, self.settings.renew_deadline / 2).await?;
        let lease: Lease = serde_json::from_slice(&body).map_err(Failure::unanswered)?;
        let unchanged = self.observed.as_ref().filter(|(old, _)| old.spec == lease.spec);
        self.observed = Some((lease, unchanged.map_or_else(Instant::now, |(_, since)| *since)));
        Ok(())
    }

    async fn read(&mut self) -> Result<(), Failure> {
        self.send(self.leases.get(&self.settings.name, &GetParams::default())).await
    }

    fn record(&self) -> LeaseSpec {
        self.observed.as_ref().and_then(|(lease, _)| lease.spec.clone()).unwrap_or_default()
    }

    fn holds(&self) -> bool {
        self.record().holder_identity.as_ref() == Some(&self.identity)
    }

    /// Replaces the lease last seen, or creates one.
    async fn write(&mut self, spec: LeaseSpec) -> Result<(), Failure> {
        let name = &self.settings.name;
        let fresh = || ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
        let metadata = self.observed.as_ref().map_or_else(fresh, |(lease, _)| lease.metadata.clone());
        let body = serde_json::to_vec(&Lease { metadata, spec: Some(spec) }).map_err(Failure::unanswered)?;
        let request = match self.observed {
            Some(_) => self.leases.replace(name, &PostParams::default(), body),
            None => self.leases.create(&PostParams::default(), body),
        };
        self.send(request).await
    }

    /// Takes or renews the lease. Returns false if another replica holds it.
    async fn claim(&mut self) -> Result<bool, Failure> {
        let exists = match self.read().await {
            Err(Failure { code: Some(404), .. }) => false,
            other => other.map(|()| true)?,
        };
        let (mut record, held) = (self.record(), self.holds());
        // Deleting a lease does not stop its holder at once, so the record last seen still has to expire.
        if let Some((_, since)) = self.observed.as_ref().filter(|_| !held) {
            let duration = Duration::from_secs(record.lease_duration_seconds.unwrap_or(0).max(0) as u64);
            if record.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()) && since.elapsed() < duration {
                return Ok(false);
            }
        }
        let now = Some(MicroTime(Timestamp::now()));
        if !held {
            record.acquire_time.clone_from(&now);
            record.lease_transitions = Some(record.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        record.holder_identity = Some(self.identity.clone());
        record.lease_duration_seconds = Some(self.settings.lease_duration.as_secs_f64().ceil() as i32);
        record.renew_time = now;
        if !exists {
            self.observed = None;
        }
        self.write(record).await.map(|()| true)
    }

    async fn release(&mut self) -> Result<(), Failure> {
        // A renewal may have been cut off, so the version last seen can't be relied on.
        self.read().await?;
        if self.holds() {
            let free =
                LeaseSpec { holder_identity: Some(String::new()), lease_duration_seconds: Some(1), ..self.record() };
            self.write(free).await?;
            info!(lease = self.settings.name, "released the lease");
        }
        Ok(())
    }
}
