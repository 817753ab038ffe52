//! The etcd and kube-apiserver that `hack/cluster` runs.

mod baseline;
mod etcd;
mod pool;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use tempfile::TempDir;

use self::etcd::Etcd;
pub use self::pool::{ClientGuard, Reservation};
use crate::process::{assets, isolated, print_tail};
use crate::{Api, Usage, repository};

/// Dropping it stops the servers, and waits until they are gone.
pub struct ControlPlane {
    api: Api,
    /// `hack/cluster`, which stops the servers when its input closes.
    script: Child,
    answers: Mutex<Lines<BufReader<ChildStdout>>>,
    dir: TempDir,
}

impl ControlPlane {
    /// Starts the servers, on a copy of the etcd data in `saved` if there is some. `flags` are for the API server.
    #[track_caller]
    pub fn start(saved: Option<&Path>, flags: &[&str]) -> Self {
        let dir = TempDir::with_prefix("berth-control-plane.").expect("creating a folder");
        if let Some(saved) = saved {
            symlink(saved, dir.path().join("saved")).expect("linking to etcd's data");
        }
        let mut script = isolated(repository().join("hack/cluster"), dir.path())
            .arg(dir.path())
            .args(flags)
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

    /// Ends the servers, and moves etcd's data to `destination`.
    #[track_caller]
    pub fn save(mut self, destination: &Path) {
        self.send("save");
        assert!(self.script.wait().is_ok_and(|status| status.success()), "hack/cluster could not save");
        fs::rename(self.dir.path().join("saved"), destination).expect("moving etcd's data");
    }

    #[track_caller]
    pub fn restart_api_server(&self) {
        self.send_and_await_ready("restart");
    }

    #[track_caller]
    pub fn restart_etcd(&self) {
        self.send_and_await_ready("restart etcd");
    }

    #[track_caller]
    fn send_and_await_ready(&self, line: &str) {
        let mut answers = self.answers.lock().expect("no restart has failed");
        self.send(line);
        assert!(answers.any(|line| line.is_ok_and(|line| line == "ready")), "the API server did not start again");
    }

    fn send(&self, line: &str) {
        writeln!(self.script.stdin.as_ref().expect("a pipe"), "{line}").expect("writing to hack/cluster");
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// The CPU time that the servers have used so far.
    pub fn cpu(&self) -> Duration {
        let pids = fs::read_to_string(self.dir.path().join("pids")).expect("reading the servers' ids");
        pids.split_whitespace().map(|pid| Usage::of(pid.parse().expect("a process id")).expect("a server").cpu).sum()
    }

    fn etcd(&self) -> Etcd {
        Etcd::new(fs::read_to_string(self.dir.path().join("etcd-url")).expect("reading etcd's URL").trim())
    }

    fn print_log(&self) {
        print_tail("kube-apiserver", &self.dir.path().join("kube-apiserver.log"), 5);
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        drop(self.script.stdin.take());
        let _ = self.script.wait();
    }
}
