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
    sync::watch,
    time::{sleep_until, timeout_at},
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

/// Whether this replica wants the lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Candidacy {
    Running,
    /// It cannot place pods for now.
    Suspended,
    /// It is shutting down.
    Resigned,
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

    /// Acquires and renews the lease until it is lost. It releases the lease whenever `candidacy` is not `Running`.
    pub async fn run(mut self, role: watch::Sender<Role>, mut candidacy: watch::Receiver<Candidacy>) {
        loop {
            let wish = tokio::select! {
                () = self.campaign(&role) => {
                    _ = role.send(Role::Deposed);
                    return;
                }
                wish = candidacy.wait_for(|it| *it != Candidacy::Running) => wish.map(|it| *it),
            };
            let Ok(wish) = wish else { return };
            if let Err(failure) = self.release().await {
                warn!(error = %failure, "cannot release the lease");
            }
            _ = role.send(Role::Standby);
            if wish == Candidacy::Resigned
                || !candidacy.wait_for(|it| *it != Candidacy::Suspended).await.is_ok_and(|it| *it == Candidacy::Running)
            {
                return;
            }
        }
    }

    async fn campaign(&mut self, role: &watch::Sender<Role>) {
        let LeaderElection { renew_deadline, retry_period, .. } = self.settings;
        let mut leading_until: Option<Instant> = None;
        loop {
            let started = Instant::now();
            let result = match leading_until {
                Some(until) => timeout_at(until.into(), self.renew()).await,
                None => Ok(self.claim().await),
            };
            let result = result.unwrap_or_else(|_| Err(Failure::timed_out(renew_deadline)));
            let refusal = result.as_ref().err().filter(|failure| matches!(failure.code, Some(403 | 404 | 422)));
            self.health.set_problem("lease", refusal.map(|failure| format!("cannot use the lease: {failure}")));
            match result {
                Ok(Some(written)) => leading_until = Some(written + renew_deadline),
                Ok(None) if leading_until.is_some() => return,
                // Another replica wrote first.
                Ok(None) | Err(Failure { code: Some(409), .. }) => {}
                Err(failure) => warn!(error = %failure, lease = self.settings.name, "cannot claim the lease"),
            }
            let mut period = retry_period;
            match leading_until {
                Some(until) if until <= Instant::now() => return,
                Some(until) => _ = role.send(Role::Leader { until }),
                None => {
                    _ = role.send(Role::Standby);
                    // Polling twice as often as the holder renews keeps a failover short.
                    period = period.mul_f64(rand::random_range(0.4..0.6));
                }
            }
            // The time that a slow request took counts toward the period.
            sleep_until((started + period).into()).await;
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

    /// One write is enough, unless the lease has changed since it was last seen.
    async fn renew(&mut self) -> Result<Option<Instant>, Failure> {
        match self.write_as_holder(self.record()).await {
            Err(Failure { code: Some(404 | 409), .. }) => self.claim().await,
            written => written.map(Some),
        }
    }

    /// Takes or renews the lease. Returns when the write was sent, or `None` if another replica holds the lease.
    async fn claim(&mut self) -> Result<Option<Instant>, Failure> {
        let exists = match self.read().await {
            Err(Failure { code: Some(404), .. }) => false,
            other => other.map(|()| true)?,
        };
        let (mut record, held) = (self.record(), self.holds());
        // Deleting a lease does not stop its holder at once, so the record last seen still has to expire.
        if let Some((_, since)) = self.observed.as_ref().filter(|_| !held) {
            let duration = Duration::from_secs(record.lease_duration_seconds.unwrap_or(0).max(0) as u64);
            if record.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()) && since.elapsed() < duration {
                return Ok(None);
            }
        }
        if !held {
            record.acquire_time = Some(MicroTime(Timestamp::now()));
            record.lease_transitions = Some(record.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        if !exists {
            self.observed = None;
        }
        self.write_as_holder(record).await.map(Some)
    }

    /// Returns when the write was sent.
    async fn write_as_holder(&mut self, mut record: LeaseSpec) -> Result<Instant, Failure> {
        record.holder_identity = Some(self.identity.clone());
        record.lease_duration_seconds = Some(self.settings.lease_duration.as_secs_f64().ceil() as i32);
        record.renew_time = Some(MicroTime(Timestamp::now()));
        let sent = Instant::now();
        self.write(record).await.map(|()| sent)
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
