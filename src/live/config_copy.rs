//! A copy of the last good config, in a second ConfigMap, for a replica that starts while the first is invalid.

use std::time::Duration;

use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{
    api::{GetParams, Patch, PatchParams},
    core::Request,
};
use serde_json::json;
use tokio::sync::watch;
use tracing::warn;

use super::{
    api::{Api, Failure},
    config_source::{KEY, config_in},
};

/// The suffix of the copy's name.
pub(crate) const LAST_GOOD: &str = "-last-good";

/// With the value `berth`, it marks the ConfigMaps in which `simulate` and `explain` look for a config.
pub(crate) const NAME_LABEL: &str = "app.kubernetes.io/name";
const CALL_LIMIT: Duration = Duration::from_secs(10);
const RETRY_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct ConfigCopy {
    api: Api,
    maps: Request,
    pub name: String,
}

impl ConfigCopy {
    pub fn of(api: &Api, namespace: &str, name: &str) -> Self {
        let maps = Request::new(format!("/api/v1/namespaces/{namespace}/configmaps"));
        Self { api: api.clone(), maps, name: format!("{name}{LAST_GOOD}") }
    }

    pub async fn read(&self) -> Result<Vec<u8>, String> {
        let body = self.api.call(self.maps.get(&self.name, &GetParams::default()), CALL_LIMIT).await;
        let map = serde_json::from_slice::<ConfigMap>(&body.map_err(|failure| failure.message)?);
        config_in(map.map_err(|error| error.to_string())?)
    }

    async fn write(&self, config: Vec<u8>) -> Result<(), Failure> {
        let metadata = json!({"name": self.name, "labels": {NAME_LABEL: "berth"}});
        let mut map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        match String::from_utf8(config) {
            Ok(text) => map["data"] = json!({KEY: text}),
            Err(other) => map["binaryData"] = json!({KEY: ByteString(other.into_bytes())}),
        }
        let request = self.maps.patch(&self.name, &PatchParams::apply("berth").force(), &Patch::Apply(map));
        self.api.call(request, CALL_LIMIT).await.map(drop)
    }

    /// Writes each config that it receives, and retries until the write succeeds or a newer config arrives.
    pub async fn keep(self, mut configs: watch::Receiver<Vec<u8>>) {
        while configs.changed().await.is_ok() {
            loop {
                let config = configs.borrow_and_update().clone();
                let Err(failure) = self.write(config).await else { break };
                warn!(error = %failure, name = self.name, "cannot keep a copy of the config");
                if let Ok(Err(_)) = tokio::time::timeout(RETRY_EVERY, configs.changed()).await {
                    return;
                }
            }
        }
    }
}
