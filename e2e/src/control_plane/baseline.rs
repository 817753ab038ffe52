//! What a new control plane holds, and how to bring a used one back to that.
//!
//! Objects are deleted in etcd. Through the API, finalizers and namespaces would wait for controllers that don't run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::Request;
use http::header::ACCEPT;
use kube::Client;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::ControlPlane;
use super::etcd::Etcd;
use crate::wait::PATIENCE;
use crate::{RUNTIME, eventually, namespace};

/// The API server renews its own Lease every ten seconds.
const SERVER_LEASE: &str = "/registry/leases/kube-system/apiserver-";

/// The API server removes a CRD's APIService once it has seen the CRD go, so waiting for that shows that it has.
const API_SERVICES: &str = "/registry/apiregistration.k8s.io/apiservices/";

/// After this long, starting new servers is the faster way.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(10);

const IN_FLIGHT: usize = 8;

pub struct Baseline {
    /// The revision of each key in etcd.
    revisions: BTreeMap<String, u64>,
    /// The path of each built-in kind that can be watched.
    collections: Vec<String>,
    served: BTreeSet<String>,
}

impl Baseline {
    #[track_caller]
    pub fn record(servers: &ControlPlane) -> Self {
        // The server can be ready before it has made these.
        for name in ["default", "kube-system", "kube-public", "kube-node-lease"] {
            servers.api.await_object(namespace(name, &json!({})), |_| true);
        }
        let (client, etcd) = (&servers.api.client, servers.etcd());
        eventually("the objects of a new control plane", || {
            run(async {
                let collections = collections(client).await?;
                let revisions = etcd.keys().await?.into_iter().map(|key| (key.name, key.revision)).collect();
                Ok(Self { revisions, served: served(client, &collections).await?, collections })
            })
        })
    }

    /// Deletes every object that is not in the baseline, and waits until the API server's caches agree.
    ///
    /// Fails if one of the baseline's own objects has been changed or deleted.
    pub fn restore(&self, servers: &ControlPlane) -> Result<()> {
        let (client, etcd) = (&servers.api.client, servers.etcd());
        run(async {
            self.delete_added_keys(&etcd).await?;
            let deadline = Instant::now() + CATCH_UP_LIMIT;
            loop {
                let served = served(client, &self.collections).await?;
                // This comes last, to catch a write that was still under way when its client ended.
                let deleted = self.delete_added_keys(&etcd).await?;
                if deleted == 0 && served == self.served {
                    return Ok(());
                }
                if Instant::now() > deadline {
                    bail!("these still differ: {:?}", Vec::from_iter(served.symmetric_difference(&self.served)));
                }
                sleep(Duration::from_millis(50)).await;
            }
        })
    }

    /// Returns how many there were.
    async fn delete_added_keys(&self, etcd: &Etcd) -> Result<usize> {
        let (kept, mut added): (Vec<_>, Vec<_>) =
            etcd.keys().await?.into_iter().partition(|key| self.revisions.contains_key(&key.name));
        if kept.len() < self.revisions.len() {
            bail!("one of the API server's own objects has been deleted");
        }
        for key in kept {
            if key.revision != self.revisions[&key.name] && !key.name.starts_with(SERVER_LEASE) {
                bail!("{} has been changed", key.name);
            }
        }
        added.retain(|key| !key.name.starts_with(API_SERVICES) && !key.name.starts_with(SERVER_LEASE));
        // Each key gets a request of its own, because the watch cache expects a new revision for each event.
        let deletions = stream::iter(&added).map(|key| etcd.delete(&key.name));
        deletions.buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;
        Ok(added.len())
    }
}

fn run<T>(requests: impl Future<Output = Result<T>>) -> Result<T> {
    RUNTIME.block_on(async { timeout(PATIENCE, requests).await.context("the servers did not answer")? })
}

async fn collections(client: &Client) -> Result<Vec<String>> {
    let mut lists = vec![("/api/v1".to_owned(), client.list_core_api_resources("v1").await?)];
    for version in client.list_api_groups().await?.groups.into_iter().filter_map(|group| group.preferred_version) {
        let version = version.group_version;
        lists.push((format!("/apis/{version}"), client.list_api_group_resources(&version).await?));
    }
    let mut paths = Vec::new();
    for (root, list) in lists {
        let watchable = list.resources.iter().filter(|resource| resource.verbs.iter().any(|verb| verb == "watch"));
        paths.extend(watchable.map(|resource| format!("{root}/{}", resource.name)));
    }
    Ok(paths)
}

/// The API groups in discovery, and the objects in the watch caches, from which informers get their first list.
async fn served(client: &Client, collections: &[String]) -> Result<BTreeSet<String>> {
    let lists = stream::iter(collections).map(|path| cached_objects(client, path));
    let objects = lists.buffer_unordered(IN_FLIGHT).try_concat().await?;
    let groups = client.list_api_groups().await?.groups.into_iter().map(|group| format!("/apis/{}", group.name));
    Ok(groups.chain(objects).collect())
}

async fn cached_objects(client: &Client, collection: &str) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct List {
        items: Option<Vec<Item>>,
    }
    #[derive(Deserialize)]
    struct Item {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        name: String,
        uid: String,
    }

    let request = Request::get(format!("{collection}?resourceVersion=0"))
        .header(ACCEPT, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
    let list: List = client.request(request.body(Vec::new())?).await?;
    let objects = list.items.into_iter().flatten().map(|item| item.metadata);
    Ok(objects.map(|Metadata { name, uid }| format!("{collection}/{name} {uid}")).collect())
}
