//! `leaderElection` and `clientConnection`.

use std::{path::PathBuf, time::Duration};

use super::{Field, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LeaderElection {
    pub enabled: bool,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
    pub name: String,
    /// `None` means berth's own namespace.
    pub namespace: Option<String>,
}

impl Default for LeaderElection {
    fn default() -> Self {
        Self {
            enabled: true,
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            name: "berth".into(),
            namespace: None,
        }
    }
}

impl LeaderElection {
    pub(super) fn read(field: &Field) -> Result<Self> {
        let [enabled, duration, deadline, retry, lock, name, namespace] = field.fields([
            "leaderElect",
            "leaseDuration",
            "renewDeadline",
            "retryPeriod",
            "resourceLock",
            "resourceName",
            "resourceNamespace",
        ])?;
        let mut election = Self { enabled: enabled.flag()?.unwrap_or(true), ..Self::default() };
        match (name.text()?, namespace.text()?) {
            ("kube-scheduler", "" | "kube-system") => {
                name.warn("this is kube-scheduler's own lease; berth uses the lease \"berth\" in its own namespace");
            }
            (name, namespace) => {
                if !name.is_empty() {
                    election.name = name.into();
                }
                election.namespace = (!namespace.is_empty()).then(|| namespace.into());
            }
        }

        // kube-scheduler checks only the types while election is off, but a flag can turn it on.
        for field in [&duration, &deadline, &retry] {
            field.seconds()?;
        }
        lock.text()?;
        let timed = || {
            lock.choice(&[("leases", ())])?;
            let or = |field: &Field, default| Ok(field.duration()?.filter(|d| !d.is_zero()).unwrap_or(default));
            let lease_duration = or(&duration, election.lease_duration)?;
            let renew_deadline = or(&deadline, election.renew_deadline)?;
            let retry_period = or(&retry, election.retry_period)?;
            duration.require(
                lease_duration > renew_deadline,
                format_args!("is {lease_duration:?}, but must be longer than renewDeadline ({renew_deadline:?})"),
            )?;
            deadline.require(
                renew_deadline > retry_period.mul_f64(1.2),
                format_args!("is {renew_deadline:?}, but must be over 1.2 times retryPeriod ({retry_period:?})"),
            )?;
            Ok(Self { lease_duration, renew_deadline, retry_period, ..election.clone() })
        };
        match timed() {
            Err(_) if !election.enabled => Ok(election),
            result => result,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClientConnection {
    pub kubeconfig: Option<PathBuf>,
    /// Requests a second; `None` is no limit.
    pub qps: Option<f64>,
    pub burst: u32,
}

impl ClientConnection {
    pub(super) fn read(field: &Field) -> Result<Self> {
        let [kubeconfig, accept, content_type, qps, burst] =
            field.fields(["kubeconfig", "acceptContentTypes", "contentType", "qps", "burst"])?;
        for field in [accept, content_type] {
            if !matches!(field.text()?, "" | "application/json") {
                field.unused("berth chooses the encoding itself");
            }
        }
        let kubeconfig = kubeconfig.text()?;
        Ok(Self {
            kubeconfig: (!kubeconfig.is_empty()).then(|| kubeconfig.into()),
            qps: Some(qps.number()?.filter(|qps| *qps != 0.0).unwrap_or(1000.0)).filter(|qps| *qps > 0.0),
            burst: burst.int(0..=i32::MAX.into())?.filter(|burst| *burst != 0).unwrap_or(2000) as u32,
        })
    }
}
