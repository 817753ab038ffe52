//! Child processes that end with their test.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use crate::control_plane::ClientGuard;
use crate::{Cluster, eventually};

/// A command with no inherited kubeconfig, proxy or home folder, so that it can reach only the cluster it is given.
pub(crate) fn isolated(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("HOME", home).stdin(Stdio::null());
    command.env("PATH", env::var_os("PATH").unwrap_or_default());
    command.envs(env::var_os("GOGC").map(|percent| ("GOGC", percent)));
    command
}

pub(crate) fn assets() -> PathBuf {
    let folder = env::var_os("KUBEBUILDER_ASSETS");
    folder.expect("set KUBEBUILDER_ASSETS to the folder that `hack/tools test` prints").into()
}

/// Prints the end of a log, to go with a failure.
pub(crate) fn print_tail(name: &str, log: &Path, count: usize) {
    let log = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    eprintln!("---- the end of {name}'s log ----");
    for line in &lines[lines.len().saturating_sub(count)..] {
        eprintln!("{line:.400}");
    }
}

/// What a command that ran to its end gave.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let output = command.output();
        let output = output.unwrap_or_else(|error| panic!("running {command:?}: {error}"));
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }
}

/// What a process has consumed since it started.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub cpu: Duration,
    pub rss_bytes: u64,
    pub peak_rss_bytes: u64,
}

impl Usage {
    /// `None` for a child that has exited.
    pub fn of(pid: u32) -> Option<Self> {
        let ticks = stat(pid)[11..=12].iter().flat_map(|field| field.parse::<u32>()).sum::<u32>();
        let status = read_proc(pid, "status");
        let kilobytes = |name| {
            status.lines().find_map(|line| line.strip_prefix(name)?.trim_end_matches("kB").trim().parse::<u64>().ok())
        };
        Some(Self {
            cpu: Duration::from_secs(ticks.into()) / rustix::param::clock_ticks_per_second() as u32,
            rss_bytes: kilobytes("VmRSS:")? * 1024,
            peak_rss_bytes: kilobytes("VmHWM:")? * 1024,
        })
    }
}

/// The fields of proc_pid_stat(5), from the state on.
fn stat(pid: u32) -> Vec<String> {
    let stat = read_proc(pid, "stat");
    let (_, fields) = stat.rsplit_once(") ").expect("a command name in brackets");
    fields.split(' ').map(str::to_owned).collect()
}

fn read_proc(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).expect("reading /proc")
}

/// A running program. Dropping it kills the program and, in a failing test, prints its log.
pub struct Process {
    name: String,
    child: Child,
    /// Kills `child` when its input closes, which covers a test that is killed before it can drop anything.
    /// It is stopped before `child` is reaped, so it never holds an id that another process could have taken.
    watchdog: Option<Child>,
    log: NamedTempFile,
    client_guard: Option<ClientGuard>,
}

impl Process {
    #[track_caller]
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("creating a log file");
        let stderr = log.reopen().expect("opening the log file");
        let child = command.stdout(Stdio::null()).stderr(stderr).spawn();
        let child = child.unwrap_or_else(|error| panic!("starting {command:?}: {error}"));
        let watchdog = Command::new("sh")
            .args(["-c", r#"trap '' INT TERM HUP; read -r _; kill -KILL "$0""#])
            .arg(child.id().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self { name: name.into(), child, watchdog: Some(watchdog.expect("starting sh")), log, client_guard: None }
    }

    /// Starts a client of `cluster`. If it outlives the cluster, no other test gets those servers.
    #[track_caller]
    pub fn spawn_client(name: &str, command: &mut Command, cluster: &Cluster) -> Self {
        let mut process = Self::spawn(name, command);
        process.client_guard = Some(cluster.client_guard());
        process
    }

    /// Everything written to standard error so far.
    pub fn log(&self) -> String {
        self.log_from(&mut 0)
    }

    /// The whole lines written from byte `offset` on. Moves `offset` past them.
    pub fn log_from(&self, offset: &mut u64) -> String {
        let mut file = File::open(self.log.path()).expect("opening the log");
        file.seek(SeekFrom::Start(*offset)).expect("seeking");
        let mut reader = BufReader::new(file);
        let (mut lines, mut line) = (Vec::new(), Vec::new());
        while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            lines.append(&mut line);
        }
        *offset += lines.len() as u64;
        String::from_utf8_lossy(&lines).into()
    }

    /// The first log line that has `needle` in it.
    #[track_caller]
    pub fn await_log(&self, needle: &str) -> String {
        eventually(&format!("{} to log {needle:?}", self.name), || {
            let running = self.is_running();
            let log = self.log();
            let line = log.lines().find(|line| line.contains(needle));
            assert!(running || line.is_some(), "{} has exited", self.name);
            line.map(str::to_owned).ok_or("no such line")
        })
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "{} has exited", self.name);
        kill_process(Pid::from_child(&self.child), signal).expect("sending a signal");
    }

    pub fn is_running(&self) -> bool {
        self.watchdog.is_some() && stat(self.child.id())[0] != "Z"
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), || (!self.is_running()).then_some(()).ok_or("it running"));
        self.stop_watchdog();
        self.child.wait().expect("reaping a child")
    }

    pub fn usage(&self) -> Usage {
        Usage::of(self.child.id()).expect("a running process")
    }

    fn stop_watchdog(&mut self) {
        if let Some(mut watchdog) = self.watchdog.take() {
            let _ = watchdog.kill();
            let _ = watchdog.wait();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.stop_watchdog();
        let _ = self.child.wait();
        if thread::panicking() {
            print_tail(&self.name, self.log.path(), 40);
        }
    }
}
