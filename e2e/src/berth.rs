//! The program under test.

use std::env;
use std::ffi::OsStr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tokio::time::timeout;

use crate::process::isolated;
use crate::wait::PATIENCE;
use crate::{Cluster, Output, Process, RUNTIME, eventually, repository};

fn command(home: &Path) -> Command {
    let binary = env::var_os("BERTH_BIN").map_or_else(built_binary, PathBuf::from);
    assert!(binary.is_file(), "no {}: run `cargo build`, or set BERTH_BIN", binary.display());
    isolated(binary, home)
}

/// Cargo puts tests and examples one folder below the binaries.
fn built_binary() -> PathBuf {
    let this = env::current_exe().expect("the path of this program");
    this.ancestors().nth(2).expect("a target folder").join("berth")
}

/// Runs `berth validate`.
pub fn validate(file: Option<&Path>) -> Output {
    let home = tempfile::tempdir().expect("creating a folder");
    Output::of(command(home.path()).arg("validate").args(file))
}

/// `berth` with these arguments, in the repository's root, with no cluster in reach unless they name one.
pub fn berth(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = command(Path::new("/nonexistent"));
    command.args(args).current_dir(repository());
    command
}

/// One of the programs in `examples`, which `cargo test` builds.
pub fn example(name: &str) -> Command {
    let built = repository().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into())).join("debug/examples");
    let mut command = isolated(built.join(name), Path::new("/nonexistent"));
    command.current_dir(repository());
    command
}

/// A `berth run` that has yet to start.
#[must_use]
pub struct Launch<'a> {
    cluster: &'a Cluster,
    command: Command,
    kubeconfig: PathBuf,
    elect: bool,
}

impl Cluster {
    /// Prepares `berth run` as an admin, with the built-in profiles, no election and a free loopback port.
    pub fn berth(&self) -> Launch<'_> {
        let mut command = command(self.dir());
        command.args(["run", "--listen", "127.0.0.1:0"]);
        Launch { cluster: self, command, kubeconfig: self.kubeconfig(), elect: false }
    }
}

impl Launch<'_> {
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.kubeconfig = path.into();
        self
    }

    pub fn config(self, config: &Value) -> Self {
        let file = self.cluster.write("berth.json", config.to_string());
        self.config_file(&file)
    }

    pub fn config_file(self, file: &Path) -> Self {
        self.args([Path::new("--config"), file])
    }

    /// Leaves the election to the config, where it is on by default.
    pub fn electing(mut self) -> Self {
        self.elect = true;
        self
    }

    /// Starts berth without waiting for anything.
    #[track_caller]
    pub fn spawn(mut self) -> Berth {
        if !self.elect {
            self.command.arg("--leader-elect=false");
        }
        self.command.arg("--kubeconfig").arg(&self.kubeconfig);
        Berth(Process::spawn_client("berth", &mut self.command, self.cluster))
    }

    /// Starts berth and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Berth {
        let berth = self.spawn();
        berth.await_ready();
        berth
    }
}

/// A running `berth run`.
pub struct Berth(Process);

impl Berth {
    /// The address that the log gives after `what`.
    #[track_caller]
    pub fn address(&self, what: &str) -> String {
        let line = self.await_log(what);
        let (_, port) = line.split_once("127.0.0.1:").expect("the address in the log");
        let digits: String = port.chars().take_while(char::is_ascii_digit).collect();
        format!("127.0.0.1:{digits}")
    }

    /// The status and body that berth's own server gives for `path`.
    #[track_caller]
    pub fn http(&self, path: &str) -> (u16, String) {
        Self::fetch(Request::get(format!("http://{}{path}", self.address("listening"))))
    }

    /// The status and body of the answer to a request for one of berth's addresses.
    #[track_caller]
    pub fn fetch(request: http::request::Builder) -> (u16, String) {
        let url = format!("{:?}", request.uri_ref());
        let get = async {
            let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
            let reply = client.request(request.body(Empty::new())?).await?;
            let status = reply.status().as_u16();
            let body = reply.into_body().collect().await?.to_bytes();
            anyhow::Ok((status, String::from_utf8(body.into())?))
        };
        match RUNTIME.block_on(async { timeout(PATIENCE, get).await? }) {
            Ok(reply) => reply,
            Err(error) => panic!("GET {url}: {error:#}"),
        }
    }

    #[track_caller]
    pub fn await_ready(&self) {
        eventually("berth to be ready", || match self.http("/readyz") {
            (200, _) => Ok(()),
            other => Err(other),
        });
    }

    /// The sum of the series that `selector` picks, such as `name` or `name{a="b",c="d"}`; 0 if there are none.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> u64 {
        let (name, wanted) = split_series(selector);
        let (_, page) = self.http("/metrics");
        let samples = page.lines().filter(|line| !line.starts_with('#'));
        let picked = samples.filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, labels) = split_series(series);
            let matches = found == name && wanted.iter().all(|label| labels.contains(label));
            matches.then(|| value.parse::<f64>().expect("a number"))
        });
        picked.sum::<f64>() as u64
    }

    #[track_caller]
    pub fn await_metric(&self, selector: &str, value: u64) {
        eventually(&format!("{selector} to be {value}"), || {
            let now = self.metric(selector);
            if now == value { Ok(()) } else { Err(now) }
        });
    }
}

fn split_series(series: &str) -> (&str, Vec<&str>) {
    match series.trim_end_matches('}').split_once('{') {
        Some((name, labels)) => (name, labels.split(',').collect()),
        None => (series, Vec::new()),
    }
}

impl Deref for Berth {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Berth {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}

impl From<Berth> for Process {
    fn from(berth: Berth) -> Self {
        berth.0
    }
}
