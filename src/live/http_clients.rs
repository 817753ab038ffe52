//! Posts JSON to extenders and hooks.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use foldhash::HashMap;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::ByteString;
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;

use crate::config::Tls;

/// A base URL and its TLS settings.
type Address = (String, Tls);

/// Clones share their connections.
#[derive(Clone, Default)]
pub(super) struct HttpClients(Arc<Mutex<HashMap<Address, Client>>>);

/// `tlsConfig` has a kubeconfig's TLS settings under other names, so kube's client can be used.
async fn connect((server, tls): &Address) -> anyhow::Result<Client> {
    let [cert, key, ca] = tls.files.clone().map(|(path, pem)| (path, (!pem.is_empty()).then_some(ByteString(pem))));
    let cluster = json!({
        "server": server,
        "insecure-skip-tls-verify": tls.insecure,
        "tls-server-name": tls.server_name,
        "certificate-authority": ca.0,
        "certificate-authority-data": ca.1,
    });
    let user = json!({
        "client-certificate": cert.0,
        "client-certificate-data": cert.1,
        "client-key": key.0,
        "client-key-data": key.1,
    });
    let kubeconfig: Kubeconfig = serde_json::from_value(json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
    }))?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.default_retry = false;
    let is_https = config.cluster_url.scheme_str() == Some("https");
    ensure!(is_https || config.cluster_url.scheme_str() == Some("http"), "its address is not an HTTP URL");
    config.proxy_url = config.proxy_url.filter(|_| is_https);
    // berth's image has no trust store, and asking for one fails.
    if tls.insecure || !is_https {
        config.root_cert = Some(Vec::new());
    }
    Ok(Client::try_from(config)?)
}

impl HttpClients {
    fn clients(&self) -> MutexGuard<'_, HashMap<Address, Client>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drops the connections, after a change of config.
    pub fn reset(&self) {
        self.clients().clear();
    }

    /// The body of a 200 answer, of at most `limit` bytes.
    pub async fn post(&self, address: Address, path: &str, body: Vec<u8>, limit: usize) -> anyhow::Result<Bytes> {
        let known = self.clients().get(&address).cloned();
        let client = if let Some(client) = known { client } else { connect(&address).await? };
        let request = http::Request::post(path).header(CONTENT_TYPE, "application/json");
        self.clients().insert(address.clone(), client.clone());
        // After a failure the client is rebuilt, so that it picks up rotated certificates.
        let response = client.send(request.body(Body::from(body))?).await;
        let response = response.inspect_err(|_| _ = self.clients().remove(&address))?;
        ensure!(response.status() == 200, "it answered {}", response.status());
        let body = Limited::new(response.into_body(), limit).collect().await;
        Ok(body.map_err(|error| anyhow!(error)).context("cannot read its reply")?.to_bytes())
    }
}
