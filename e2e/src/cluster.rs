//! A control plane of a test's own.

use std::io::{BufRead, BufReader, Lines, Write};
use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{assets, isolated, print_tail};
use crate::{Api, Usage, eventually, merge, object, text};

/// The root of the source tree.
pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// A fresh etcd and API server on loopback, with no kubelet and no controllers. Derefs to an admin's [`Api`].
pub struct Cluster {
    api: Api,
    /// `hack/cluster`, which stops the servers when its input closes.
    script: Child,
    answers: Mutex<Lines<BufReader<ChildStdout>>>,
    dir: TempDir,
}

/// The objects of a cluster that has ended.
pub struct Saved(TempDir);

impl Saved {
    /// A fresh control plane with a copy of them, once it has filled its caches and fallen quiet.
    #[track_caller]
    pub fn start(&self) -> Cluster {
        let cluster = Cluster::start_with(Some(self));
        eventually("the servers to fall quiet", || {
            let before = cluster.cpu();
            thread::sleep(Duration::from_millis(500));
            Some(cluster.cpu().saturating_sub(before)).filter(|used| used.as_millis() < 100).ok_or("busy")
        });
        cluster
    }
}

impl Cluster {
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with(None)
    }

    /// Ends the servers, and keeps what they had stored.
    #[track_caller]
    pub fn save(mut self) -> Saved {
        writeln!(self.script.stdin.as_ref().expect("a pipe"), "save").expect("writing to hack/cluster");
        assert!(self.script.wait().is_ok_and(|status| status.success()), "hack/cluster could not save");
        let folder = TempDir::with_prefix("berth-saved.").expect("creating a folder");
        fs::rename(self.dir().join("saved"), folder.path().join("etcd")).expect("moving etcd's data");
        Saved(folder)
    }

    #[track_caller]
    fn start_with(saved: Option<&Saved>) -> Self {
        let dir = TempDir::with_prefix("berth-e2e.").expect("creating a folder");
        if let Some(Saved(folder)) = saved {
            symlink(folder.path().join("etcd"), dir.path().join("saved")).expect("linking to etcd's data");
        }
        let mut script = isolated(repository().join("hack/cluster"), dir.path())
            .arg(dir.path())
            .env("KUBEBUILDER_ASSETS", assets())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("starting hack/cluster");
        let mut lines = BufReader::new(script.stdout.take().expect("a pipe")).lines();
        let ready = lines.any(|line| line.is_ok_and(|line| line == "ready"));
        assert!(ready, "the control plane did not start: {:?}", script.wait());
        let api = Api::connect(&dir.path().join("kubeconfig"));
        Self { api, script, answers: Mutex::new(lines), dir }
    }

    /// Kills the API server, and returns once a new one is ready on the same port.
    #[track_caller]
    pub fn restart_api_server(&self) {
        self.order("restart");
    }

    /// Ends etcd, and returns once the API server is ready again with a new one on the same data.
    #[track_caller]
    pub fn restart_etcd(&self) {
        self.order("restart etcd");
    }

    #[track_caller]
    fn order(&self, line: &str) {
        let mut answers = self.answers.lock().expect("no restart has failed");
        writeln!(self.script.stdin.as_ref().expect("a pipe"), "{line}").expect("writing to hack/cluster");
        assert!(answers.any(|line| line.is_ok_and(|line| line == "ready")), "the API server did not start again");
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
        let pids = fs::read_to_string(self.dir().join("pids")).expect("reading the servers' ids");
        pids.split_whitespace().map(|pid| Usage::of(pid.parse().expect("a process id")).expect("a server").cpu).sum()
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
        &self.api
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            print_tail("kube-apiserver", &self.dir().join("kube-apiserver.log"), 5);
        }
        drop(self.script.stdin.take());
        let _ = self.script.wait();
    }
}
