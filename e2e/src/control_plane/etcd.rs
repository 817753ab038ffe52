//! A client for etcd's JSON gateway.

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

pub struct Etcd {
    url: String,
    client: Client<HttpConnector, Full<Bytes>>,
}

pub struct Key {
    pub name: String,
    /// The revision of the last write.
    pub revision: u64,
}

impl Etcd {
    pub fn new(url: &str) -> Self {
        Self { url: url.into(), client: Client::builder(TokioExecutor::new()).build_http() }
    }

    /// The keys of all Kubernetes objects.
    pub async fn keys(&self) -> Result<Vec<Key>> {
        #[derive(Deserialize)]
        struct Range {
            kvs: Vec<Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            key: ByteString,
            mod_revision: String,
        }

        // The character after "/" is "0", so this range is everything under the prefix.
        let range = json!({"key": base64("/registry/"), "range_end": base64("/registry0"), "keys_only": true});
        let Range { kvs } = serde_json::from_slice(&self.post("range", &range).await?)?;
        kvs.into_iter()
            .map(|entry| Ok(Key { name: String::from_utf8(entry.key.0)?, revision: entry.mod_revision.parse()? }))
            .collect()
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.post("deleterange", &json!({"key": base64(key)})).await.map(drop)
    }

    async fn post(&self, method: &str, body: &Value) -> Result<Bytes> {
        let request = Request::post(format!("{}/v3/kv/{method}", self.url)).body(body.to_string().into())?;
        let (head, body) = self.client.request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "etcd refused a {method}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}

fn base64(text: &str) -> ByteString {
    ByteString(text.into())
}
