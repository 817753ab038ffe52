//! Loads each version of the config, and tells the log, the metrics and the cluster how that went.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tracing::{error, info, warn};

use super::{
    api::Api,
    config_copy::ConfigCopy,
    config_source::{ConfigSource, Version},
    health::Health,
    metrics::Metrics,
};
use crate::{
    config::{Config, Settings},
    engine::ProfileUse,
    framework::Registry,
    model::counted,
    placement::{self, Profile},
    wire::{EventContent, ObjectReference, Requests},
};

const RETRY_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Reloader {
    pub source: ConfigSource,
    pub registry: Registry,
    pub versions: watch::Receiver<Option<Version>>,
    /// What the events are about.
    pub subject: ObjectReference,
    pub api: Api,
    pub requests: Arc<Requests>,
    pub metrics: Metrics,
    /// The config in use, and the channel on which the leader sends it to be saved as the last good copy.
    pub in_force: Vec<u8>,
    pub to_copy: watch::Sender<Vec<u8>>,
}

pub(super) fn load(version: &Version, registry: &Registry) -> Result<Config<Profile>, String> {
    let config = placement::load(version.content.as_ref()?, registry).map_err(|problem| problem.to_string())?;
    for warning in &config.warnings {
        warn!("config: {warning}");
    }
    Ok(config)
}

fn profile_names(config: &Config<Profile>) -> String {
    Vec::from_iter(config.profiles.iter().map(|profile| &*profile.name)).join(", ")
}

pub(super) fn log_start(config: &Config<Profile>, source: &ConfigSource) {
    info!(%source, profiles = profile_names(config), "loaded the config");
}

impl Reloader {
    /// Waits for the source to change, which the built-in config never does.
    pub async fn changed(&mut self) {
        if self.versions.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// Waits for a config to start with: the source's, or else the copy of its last good one.
    pub async fn first(&mut self, copy: Option<&ConfigCopy>, health: &Health) -> Config<Profile> {
        health.set_problem("config", Some(format!("waiting for a valid config in {}", self.source)));
        let config = 'found: loop {
            self.changed().await;
            if let Some(config) = self.take(None, true) {
                break config;
            }
            while let Some(copy) = copy.filter(|_| self.versions.has_changed().is_ok_and(|changed| !changed)) {
                let version = Version { content: copy.read().await, uid: None };
                match load(&version, &self.registry) {
                    Ok(config) => {
                        warn!(name = copy.name, "starting with the copy of the last good config");
                        self.in_force = version.content.unwrap_or_default();
                        break 'found config;
                    }
                    Err(cause) => health.set_problem(
                        "config",
                        Some(format!(
                            "waiting for a valid config in {}; its copy {} will not do: {cause}",
                            self.source, copy.name
                        )),
                    ),
                }
                _ = tokio::time::timeout(RETRY_EVERY, self.versions.clone().changed()).await;
            }
        };
        health.set_problem("config", None);
        config
    }

    pub fn config_in_force(&self) -> anyhow::Result<Config<Profile>> {
        placement::load(&self.in_force, &self.registry).map_err(|problem| anyhow::anyhow!("{problem}"))
    }

    /// Only the leader calls this.
    pub fn keep_copy(&self) {
        self.to_copy.send_replace(self.in_force.clone());
    }

    /// The source's latest version, if it is valid. `running` is what berth started with, if it has started.
    ///
    /// Replicas all see an edit, so only one of them should `announce` it.
    pub fn take(&mut self, running: Option<&Settings>, announce: bool) -> Option<Config<Profile>> {
        let version = self.versions.borrow_and_update().clone()?;
        if matches!(self.source, ConfigSource::ConfigMap { .. }) {
            self.subject.uid.clone_from(&version.uid);
        }
        let (source, loaded) = (&self.source, load(&version, &self.registry));
        self.metrics.config_valid.set(loaded.is_ok().into());
        if let (Ok(_), Ok(content)) = (&loaded, version.content) {
            self.in_force = content;
        }
        let (warning, reason, note) = match (&loaded, running) {
            (Ok(_), None) => return loaded.ok(),
            (Ok(config), Some(running)) => {
                let Settings { leader_election, client, .. } = &config.settings;
                if (leader_election, &client.kubeconfig) != (&running.leader_election, &running.client.kubeconfig) {
                    warn!("config: changes to leaderElection and clientConnection.kubeconfig take effect at a restart");
                }
                info!(%source, profiles = profile_names(config), "reloaded the config");
                (false, "ConfigReloaded", format!("Reloaded {source}; profiles: {}", profile_names(config)))
            }
            (Err(cause), _) => {
                let effect = if running.is_some() { "keeping the last good one" } else { "looking for a valid one" };
                error!(%source, error = cause, "invalid config; {effect}");
                (true, "InvalidConfig", format!("{source} is invalid, so berth is {effect}: {cause}"))
            }
        };
        self.metrics.config_reloads.with_label_values(&[if warning { "error" } else { "success" }]).inc();
        if announce {
            self.announce(warning, reason, &note);
        }
        loaded.ok()
    }

    /// Warns that a new config lacks a profile which pods name.
    pub fn warn_of_dropped(&self, profile: &str, ProfileUse { running, pending }: ProfileUse, announce: bool) {
        let note = format!(
            "The config drops the profile {profile:?}, which is named by {} and {}. berth no longer places pods with this schedulerName.",
            counted(running, "running pod"),
            counted(pending, "pending pod")
        );
        warn!(profile, running, pending, "the config drops a profile that pods name");
        if announce {
            self.announce(true, "ProfileDropped", &note);
        }
    }

    fn announce(&self, warning: bool, reason: &str, note: &str) {
        let notice = EventContent { controller: "berth", warning, reason, action: "Reload", note };
        let (api, request) =
            (self.api.clone(), self.requests.event(&self.subject, None, &notice, jiff::Timestamp::now()));
        tokio::spawn(async move {
            if let Err(failure) = api.call(request, Duration::from_secs(10)).await {
                warn!(error = %failure, "cannot write the event about the config");
            }
        });
    }
}
