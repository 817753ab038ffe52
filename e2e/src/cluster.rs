//! A control plane that one test has to itself.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::control_plane::{ClientGuard, ControlPlane, Reservation};
use crate::process::{assets, isolated};
use crate::{Api, eventually, merge, object, text};

/// The root of the source tree.
pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// An etcd and an API server on loopback, with no kubelet and no controllers. Derefs to an admin's [`Api`].
pub struct Cluster {
    servers: Reservation,
    dir: TempDir,
}

/// The objects of a cluster that has ended.
pub struct Saved(TempDir);

impl Saved {
    /// A fresh control plane with a copy of them, once it has filled its caches and fallen quiet.
    #[track_caller]
    pub fn start(&self) -> Cluster {
        let cluster = Cluster::on(Reservation::unshared(ControlPlane::start(Some(&self.0.path().join("etcd")), &[])));
        eventually("the servers to fall quiet", || {
            let before = cluster.cpu();
            thread::sleep(Duration::from_millis(500));
            Some(cluster.cpu().saturating_sub(before)).filter(|used| used.as_millis() < 100).ok_or("busy")
        });
        cluster
    }
}

impl Cluster {
    /// A cluster with only the objects that an API server makes for itself.
    ///
    /// Its servers may have served an earlier test, so resource versions and the servers' metrics start anywhere.
    #[track_caller]
    pub fn start() -> Self {
        Self::on(Reservation::from_pool())
    }

    /// A cluster of its own, with every feature of dynamic resource allocation on.
    #[track_caller]
    pub fn with_all_device_features() -> Self {
        let flags = [crate::devices::FEATURE_GATES, "--runtime-config=resource.k8s.io/v1alpha3=true"];
        Self::on(Reservation::unshared(ControlPlane::start(None, &flags)))
    }

    fn on(servers: Reservation) -> Self {
        let dir = TempDir::with_prefix("berth-e2e.").expect("creating a folder");
        fs::copy(servers.kubeconfig(), dir.path().join("kubeconfig")).expect("copying the kubeconfig");
        Self { servers, dir }
    }

    /// Ends the servers, and keeps what they had stored.
    #[track_caller]
    pub fn save(self) -> Saved {
        let folder = TempDir::with_prefix("berth-saved.").expect("creating a folder");
        self.servers.into_inner().save(&folder.path().join("etcd"));
        Saved(folder)
    }

    /// Kills the API server, and returns once a new one is ready on the same port.
    #[track_caller]
    pub fn restart_api_server(&self) {
        self.servers.forbid_reuse();
        self.servers.restart_api_server();
    }

    /// Ends etcd, and returns once the API server is ready again with a new one on the same data.
    #[track_caller]
    pub fn restart_etcd(&self) {
        self.servers.forbid_reuse();
        self.servers.restart_etcd();
    }

    /// A value for a process or a proxy to keep for as long as it may write to the cluster.
    pub(crate) fn client_guard(&self) -> ClientGuard {
        self.servers.client_guard()
    }

    /// An admin's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("kubeconfig")
    }

    /// A kubeconfig like the one that a pod of this service account would have.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        let request = json!({"spec": {"expirationSeconds": 3600}});
        let reply = self.post(object("v1", "ServiceAccount", namespace, account), "token", &request);
        let admin = kube::config::Kubeconfig::read_from(self.kubeconfig()).expect("reading the kubeconfig");
        let user = json!({"token": text(&reply["status"]["token"])});
        let mut kubeconfig = kubeconfig(&json!(admin.clusters[0].cluster), &user);
        merge(&mut kubeconfig["contexts"][0], json!({"context": {"namespace": namespace}}));
        self.write(&format!("kubeconfig-{namespace}-{account}"), kubeconfig.to_string())
    }

    /// The CPU time that etcd and the API server have used so far.
    pub fn cpu(&self) -> Duration {
        self.servers.cpu()
    }

    /// A scratch folder that goes with the cluster.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file in [`Self::dir`].
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        fs::write(&path, content).expect("writing a scratch file");
        path
    }

    /// One of the programs in `KUBEBUILDER_ASSETS`, which knows of no cluster until it is given a kubeconfig.
    pub fn tool(&self, name: &str) -> Command {
        isolated(assets().join(name), self.dir())
    }
}

pub(crate) fn kubeconfig(cluster: &Value, user: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "default"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    })
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        self.servers.api()
    }
}
