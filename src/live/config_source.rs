//! Where the config comes from, and each new version of it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::watch;

use super::{
    api::{Api, Failure},
    health::Health,
    informer::{Consumer, Informer, LONG_WATCH_SECONDS},
};
use crate::{config, engine::FeedEvent};

const POLL_EVERY: Duration = Duration::from_millis(250);
pub(super) const KEY: &str = "config.yaml";

#[derive(Clone, Debug)]
pub(crate) enum ConfigSource {
    BuiltIn,
    File(PathBuf),
    ConfigMap { namespace: String, name: String },
}

impl std::fmt::Display for ConfigSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::BuiltIn => f.write_str("the built-in config"),
            Self::File(path) => write!(f, "{}", path.display()),
            Self::ConfigMap { namespace, name } => write!(f, "ConfigMap {namespace}/{name}"),
        }
    }
}

/// One version of the config file or ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Version {
    /// The config's bytes, or why there are none.
    pub content: Result<Vec<u8>, String>,
    /// The ConfigMap's UID, for events about it.
    pub uid: Option<String>,
}

pub(super) fn file_version(path: &Path) -> Version {
    Version { content: config::read_file(path).map_err(|error| error.to_string()), uid: None }
}

fn publish(versions: &watch::Sender<Option<Version>>, version: Version) {
    versions.send_if_modified(|current| current.replace(version.clone()) != Some(version));
}

/// Polling sees every way of replacing a file, the kubelet's swap of a symlink included.
pub(super) async fn follow_file(path: PathBuf, versions: watch::Sender<Option<Version>>) {
    // A pipe can be read only once.
    if !path.is_file() {
        return;
    }
    let mut previous = None;
    loop {
        tokio::time::sleep(POLL_EVERY).await;
        let version = file_version(&path);
        // A partly written file can be a valid config, so a version is used only once two reads have agreed.
        if previous.replace(version.clone()).as_ref() == Some(&version) {
            publish(&versions, version);
        }
    }
}

pub(super) async fn follow_config_map(
    api: Api,
    (namespace, name): (String, String),
    versions: watch::Sender<Option<Version>>,
    health: Arc<Health>,
) {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    let consumer = ConfigMapWatcher { versions, health, listed: false };
    Informer {
        api,
        path,
        optional: None,
        field_selector: Some(format!("metadata.name={name}")),
        schema: None,
        watch_seconds: LONG_WATCH_SECONDS,
        consumer,
    }
    .run()
    .await;
}

struct ConfigMapWatcher {
    versions: watch::Sender<Option<Version>>,
    health: Arc<Health>,
    /// Whether the list in progress has returned the ConfigMap.
    listed: bool,
}

impl ConfigMapWatcher {
    fn missing(&self) {
        publish(&self.versions, Version { content: Err("it does not exist".into()), uid: None });
    }
}

/// The value of `config.yaml`, or of the only key.
pub(crate) fn config_in(map: ConfigMap) -> Result<Vec<u8>, String> {
    let texts = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
    let mut entries: Vec<_> =
        texts.chain(map.binary_data.into_iter().flatten().map(|(key, data)| (key, data.0))).collect();
    match entries.iter().position(|(key, _)| key == KEY || entries.len() == 1) {
        Some(index) => Ok(entries.swap_remove(index).1),
        None => Err(format!("it has no key {KEY:?}, only {:?}", Vec::from_iter(entries.iter().map(|(key, _)| key)))),
    }
}

impl Consumer for ConfigMapWatcher {
    fn object(&mut self, json: &str, deleted: bool) -> serde_json::Result<String> {
        let map: ConfigMap = serde_json::from_str(json)?;
        let resource_version = map.metadata.resource_version.clone().unwrap_or_default();
        self.listed = true;
        if deleted {
            self.missing();
        } else {
            publish(&self.versions, Version { uid: map.metadata.uid.clone(), content: config_in(map) });
        }
        Ok(resource_version)
    }

    fn feed(&mut self, event: FeedEvent) {
        match event {
            FeedEvent::Listing => self.listed = false,
            FeedEvent::Listed if !self.listed => self.missing(),
            FeedEvent::Watching => self.health.set_problem("configmaps", None),
            _ => {}
        }
    }

    fn failed(&mut self, verb: &str, failure: &Failure) {
        if failure.code != Some(410) {
            tracing::warn!(kind = "configmaps", error = %failure, "cannot {verb}");
            self.health.set_problem("configmaps", Some(format!("cannot {verb} configmaps: {failure}")));
        }
    }

    async fn flush(&mut self) {}
}
