//! berth accepts the configurations that kube-scheduler accepts, and refuses the rest.

use std::fs;
use std::path::PathBuf;

use berth_e2e::proxy::Proxy;
use berth_e2e::{Cluster, Output, validate};

const HEADER: &str = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";

/// Whether kube-scheduler and berth take a file.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Takers {
    upstream: bool,
    berth: bool,
}

const BOTH: Takers = Takers { upstream: true, berth: true };
const NEITHER: Takers = Takers { upstream: false, berth: false };
const ONLY_BERTH: Takers = Takers { upstream: false, berth: true };

struct Oracle {
    /// kube-scheduler builds a client even to check a file. The proxy gives it a server that needs no credentials.
    server: Proxy,
    cluster: Cluster,
    surprises: Vec<String>,
}

impl Oracle {
    fn start() -> Self {
        let cluster = Cluster::start();
        Self { server: Proxy::start(&cluster), cluster, surprises: Vec::new() }
    }

    /// Where kube-scheduler writes the last config that it accepted, with its defaults filled in.
    fn written(&self) -> PathBuf {
        self.cluster.dir().join("written.yaml")
    }

    fn check(&mut self, expected: Takers, name: &str, config: impl AsRef<[u8]>) {
        let file = self.cluster.write("config", config);
        let mut command = self.cluster.tool("kube-scheduler");
        command.args(["--secure-port=0", "--master", self.server.url()]);
        let upstream = Output::of(command.arg("--config").arg(&file).arg("--write-config-to").arg(self.written()));
        let berth = validate(Some(&file));

        let found = Takers { upstream: upstream.code == Some(0), berth: berth.code == Some(0) };
        let explained = berth.code == Some(1) && !berth.stderr.is_empty();
        if found != expected || !(found.berth || explained) {
            let said = |output: &Output| {
                let (_, cause) = output.stderr.split_once("command failed").unwrap_or(("", &output.stderr));
                format!("exit {:?}: {:.300}", output.code, cause.trim())
            };
            let (upstream, berth) = (said(&upstream), said(&berth));
            self.surprises.push(format!("{name}\n  kube-scheduler: {upstream}\n  berth: {berth}"));
        }
    }

    /// A table's cases each start with `== NAME`, and get [`HEADER`] unless they mention `apiVersion` at the margin.
    fn check_table(&mut self, expected: Takers, table: &str) {
        for case in table.split("== ").skip(1) {
            let (name, body) = case.split_once('\n').expect("a line after the name");
            let whole = body.lines().any(|line| line.starts_with("apiVersion"));
            self.check(expected, name, if whole { body.into() } else { format!("{HEADER}{body}") });
        }
    }

    fn finish(self) {
        assert!(self.surprises.is_empty(), "\n{}", self.surprises.join("\n"));
    }
}

#[test]
fn both_accept_good_configs() {
    let mut oracle = Oracle::start();
    oracle.check_table(BOTH, include_str!("good.txt"));
    oracle.finish();
}

#[test]
fn both_refuse_bad_configs() {
    let mut oracle = Oracle::start();
    oracle.check_table(NEITHER, include_str!("bad.txt"));
    oracle.finish();
}

#[test]
fn both_read_the_same_forms_of_file() {
    let mut oracle = Oracle::start();
    let yaml = format!("{HEADER}profiles:\n- schedulerName: a\n");
    let json = |rest: &str| {
        format!(r#"{{"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"{rest}}}"#)
    };
    let utf16: Vec<_> = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();

    oracle.check(BOTH, "CRLF", yaml.replace('\n', "\r\n"));
    oracle.check(BOTH, "a byte order mark", format!("\u{feff}{yaml}"));
    oracle.check(BOTH, "UTF-16, as PowerShell's > writes", utf16);
    oracle.check(BOTH, "no final newline", yaml.trim_end());
    oracle.check(BOTH, "document markers", format!("---\n{yaml}...\n"));
    oracle.check(BOTH, "a trailing separator", format!("{yaml}---\n"));
    oracle.check(BOTH, "a YAML directive", format!("%YAML 1.1\n---\n{yaml}"));
    oracle.check(BOTH, "an indented document", format!("  {}", yaml.replace('\n', "\n  ")));
    oracle.check(BOTH, "JSON", json(r#", "profiles": [{"schedulerName": "a"}]"#));
    oracle.check(BOTH, "JSON indented with tabs", json(",\n\t\"parallelism\":\t4\n"));
    oracle.check(BOTH, "JSON with a byte order mark", format!("\u{feff}{}", json("")));
    oracle.check(BOTH, "JSON with escapes", json(r#", "profiles": [{"schedulerName": "\u0061"}]"#));
    oracle.check(NEITHER, "JSON with a repeated key", json(r#", "parallelism": 1, "parallelism": 2"#));
    oracle.check(NEITHER, "JSON cut short", json("").trim_end_matches('}'));
    oracle.check(NEITHER, "an empty file", "");
    oracle.check(NEITHER, "only a comment", "# profiles: []\n");
    oracle.check(NEITHER, "a bare list", "- schedulerName: a\n");
    oracle.check(NEITHER, "no apiVersion", "kind: KubeSchedulerConfiguration\n");
    oracle.check(NEITHER, "bytes that are no text", [0xff, 0x00, 0x80, 0x01]);

    oracle.check(BOTH, "only the header", HEADER);
    let defaults = fs::read(oracle.written()).unwrap();
    oracle.check(BOTH, "kube-scheduler's own written defaults", defaults);
    oracle.finish();
}

#[test]
fn berth_also_accepts_a_few_more() {
    let mut oracle = Oracle::start();
    let own_plugin = "profiles: [{plugins: {score: {enabled: [{name: TightPack}]}}}]";
    let item = HEADER.replace("\nkind", "\n  kind");

    oracle.check(ONLY_BERTH, "its own plugin", format!("{HEADER}{own_plugin}"));
    oracle.check(ONLY_BERTH, "a quoted number", format!("{HEADER}parallelism: \"4\""));
    oracle.check(ONLY_BERTH, "an empty document first", format!("---\n# nothing\n---\n{HEADER}"));
    oracle.check(ONLY_BERTH, "a List of one", format!("apiVersion: v1\nkind: List\nitems:\n- {item}"));
    oracle.finish();
}
