//! Editing the configuration of a running berth.

use std::fs;
use std::os::unix::fs::symlink;

use berth_e2e::config::{packing, spreading, with_profiles};
use berth_e2e::{Berth, Cluster, Outcome, eventually, node, object, pod, promptly, text};
use serde_json::{Value, json};

use crate::allow_time_to_err;

const PROFILE: &str = "work";

fn yaml(profiles: &[Value]) -> String {
    serde_saphyr::to_string(&with_profiles(profiles)).expect("YAML")
}

fn initial() -> String {
    yaml(&[spreading(PROFILE)])
}

/// A cluster where spreading picks the node `idle`, and packing the node `busy`.
fn lopsided() -> Cluster {
    let cluster = Cluster::start();
    cluster.create(node("idle"));
    cluster.create(node("busy"));
    cluster.create(pod("berth-0").cpu(4).memory("16Gi").on("busy"));
    cluster
}

/// Where a pod of the profile goes now.
fn destination(cluster: &Cluster) -> String {
    let node = cluster.place(pod("probe").scheduler(PROFILE).cpu(1).memory("4Gi"));
    cluster.delete(pod("probe"));
    node
}

fn await_destination(cluster: &Cluster, wanted: &str) {
    eventually(&format!("pods to go to {wanted}"), || {
        let node = destination(cluster);
        if node == wanted { Ok(()) } else { Err(node) }
    });
}

/// The running berth's configuration, which starts as [`initial`].
struct Editor<'a> {
    cluster: &'a Cluster,
    berth: &'a Berth,
    write: &'a dyn Fn(&str),
    /// The kind and name of the object that gets the events.
    regarding: (&'a str, &'a str),
}

impl Editor<'_> {
    fn run_every_edit(&self) {
        assert_eq!(destination(self.cluster), "idle");
        self.switch_to_packing();
        self.break_it();
        self.fence_and_unfence();
        self.add_and_remove_a_profile();
    }

    fn await_event(&self, kind: &str, reason: &str, note: &str) {
        let event = eventually(&format!("event {reason} with {note:?}"), || {
            let events = self.cluster.events(self.regarding.1);
            let wanted = |event: &&Value| event["reason"] == reason && text(&event["note"]).contains(note);
            events.iter().find(wanted).cloned().ok_or_else(|| json!(events).to_string())
        });
        assert_eq!(event["type"], kind);
        assert_eq!(event["regarding"]["kind"], self.regarding.0);
    }

    /// Returns once berth has taken the edit.
    fn apply(&self, profiles: &[Value]) {
        let successes = r#"berth_config_reloads_total{result="success"}"#;
        let before = self.berth.metric(successes);
        (self.write)(&yaml(profiles));
        self.berth.await_metric(successes, before + 1);
        self.berth.await_metric("berth_config_valid", 1);
    }

    fn switch_to_packing(&self) {
        promptly("reloading", || self.apply(&[packing(PROFILE)]));
        assert_eq!(destination(self.cluster), "busy");
        self.await_event("Normal", "ConfigReloaded", "");
    }

    fn break_it(&self) {
        (self.write)(&yaml(&[packing(PROFILE)]).replace("TightPack", "TightPak"));
        self.await_event("Warning", "InvalidConfig", "TightPak");
        self.berth.await_log("TightPak");
        self.berth.await_metric("berth_config_valid", 0);
        assert!(self.berth.metric(r#"berth_config_reloads_total{result="error"}"#) >= 1);
        assert_eq!(self.berth.http("/readyz").0, 200);
        assert_eq!(destination(self.cluster), "busy");
    }

    fn fence_and_unfence(&self) {
        let nowhere = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [nowhere]}});
        let fence = json!({"name": "NodeAffinity", "args": {"addedAffinity": affinity}});
        self.apply(&[json!({"schedulerName": PROFILE, "pluginConfig": [fence]})]);
        self.cluster.park(pod("fenced").scheduler(PROFILE), "scheduler-enforced node affinity");

        self.apply(&[spreading(PROFILE)]);
        promptly("retrying after a reload", || self.cluster.await_bound("fenced"));
    }

    fn add_and_remove_a_profile(&self) {
        let cluster = self.cluster;
        cluster.create(pod("early").scheduler("extra"));
        destination(cluster);
        assert_eq!(cluster.outcome("early"), Outcome::Undecided);

        self.apply(&[spreading(PROFILE), spreading("extra")]);
        cluster.await_bound("early");
        cluster.park(pod("orphan").scheduler("extra").cpu(32), "Insufficient cpu");

        self.apply(&[spreading(PROFILE)]);
        cluster.create(pod("late").scheduler("extra"));
        cluster.create(node("huge").cpu(128));
        cluster.place(pod("large").scheduler(PROFILE).cpu(32));
        allow_time_to_err();
        assert_eq!(cluster.outcome("late"), Outcome::Undecided);
        cluster.await_waiting("orphan", "no longer has the profile");
    }
}

#[test]
fn a_file_written_in_place_is_reloaded() {
    let cluster = &lopsided();
    let file = cluster.write("config.yaml", initial());
    let berth = &cluster.berth().config_file(&file).env("POD_NAME", "berth-0").start();

    let write = &|config: &str| fs::write(&file, config).unwrap();
    Editor { cluster, berth, write, regarding: ("Pod", "berth-0") }.run_every_edit();
}

#[test]
fn a_file_replaced_by_a_rename_is_reloaded() {
    let cluster = &lopsided();
    let file = cluster.write("config.yaml", initial());
    let berth = &cluster.berth().config_file(&file).electing().start();

    let write = &|config: &str| fs::rename(cluster.write("config.new", config), &file).unwrap();
    Editor { cluster, berth, write, regarding: ("Lease", "berth") }.run_every_edit();
}

#[test]
fn a_file_swapped_as_the_kubelet_does_is_reloaded() {
    let cluster = &lopsided();
    let path = |name: &str| cluster.dir().join(name);
    let write = &|config: &str| {
        let old = fs::read_link(path("..data"));
        let new = tempfile::tempdir_in(cluster.dir()).unwrap().keep();
        fs::write(new.join("config.yaml"), config).unwrap();
        symlink(new, path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
        if let Ok(old) = old {
            fs::remove_dir_all(old).unwrap();
        }
    };
    write(&initial());
    symlink("..data/config.yaml", path("config.yaml")).unwrap();
    let berth = &cluster.berth().config_file(&path("config.yaml")).env("POD_NAME", "berth-0").start();

    Editor { cluster, berth, write, regarding: ("Pod", "berth-0") }.run_every_edit();
}

fn config_map(config: &str) -> Value {
    let mut map = object("v1", "ConfigMap", "kube-system", "profiles");
    map["data"] = json!({"config.yaml": config});
    map
}

#[test]
fn a_config_map_is_reloaded() {
    let cluster = &lopsided();
    cluster.create(config_map(&initial()));
    let berth = &cluster.berth().args(["--config-map", "kube-system/profiles"]).start();

    let write = &|config: &str| drop(cluster.patch(config_map(""), &config_map(config)));
    Editor { cluster, berth, write, regarding: ("ConfigMap", "profiles") }.run_every_edit();
}

#[test]
fn a_deleted_config_map_leaves_its_config_in_force_until_it_is_back() {
    let cluster = lopsided();
    cluster.create(config_map(&yaml(&[packing(PROFILE)])));
    let berth = cluster.berth().args(["--config-map", "kube-system/profiles"]).start();

    cluster.delete(config_map(""));
    berth.await_metric("berth_config_valid", 0);
    assert_eq!(destination(&cluster), "busy");

    cluster.create(config_map(&initial()));
    await_destination(&cluster, "idle");
    berth.await_metric("berth_config_valid", 1);
}

#[test]
fn an_emptied_or_deleted_file_leaves_its_config_in_force_until_it_is_back() {
    let cluster = lopsided();
    let packing = yaml(&[packing(PROFILE)]);
    let file = cluster.write("config.yaml", &packing);
    let berth = cluster.berth().config_file(&file).start();

    fs::write(&file, "").unwrap();
    berth.await_metric("berth_config_valid", 0);
    assert_eq!(destination(&cluster), "busy");

    fs::write(&file, &packing).unwrap();
    berth.await_metric("berth_config_valid", 1);

    fs::remove_file(&file).unwrap();
    berth.await_metric("berth_config_valid", 0);
    assert_eq!(destination(&cluster), "busy");

    fs::write(&file, initial()).unwrap();
    await_destination(&cluster, "idle");
}
