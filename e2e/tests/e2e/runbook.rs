//! The runbook's procedure for an outage, run as it is written against the real controllers.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use berth_e2e::config::{spreading, with_profiles};
use berth_e2e::storage::with;
use berth_e2e::{Cluster, Output, eventually, node, object, pod, repository, text, upstream};
use http::Method;
use serde_json::{Value, json};

const DEFAULT: &str = "default-scheduler";

/// The shell blocks of the section "berth is down".
fn procedure() -> [String; 3] {
    let page = fs::read_to_string(repository().join("docs/guides/runbook.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("berth is down")).unwrap();
    Vec::from_iter(section.split("```").filter_map(|block| Some(block.strip_prefix("sh\n")?.to_owned())))
        .try_into()
        .unwrap()
}

fn shell(cluster: &Cluster, script: &str) -> String {
    let (assets, path) = (env::var("KUBEBUILDER_ASSETS").unwrap(), env::var("PATH").unwrap());
    let path = format!("{}:{path}", Path::new(&assets).canonicalize().unwrap().display());
    let mut bash = Command::new("bash");
    bash.env_clear().env("PATH", path).env("HOME", cluster.dir()).env("KUBECONFIG", cluster.kubeconfig());
    Output::of(bash.current_dir(cluster.dir()).args(["-euo", "pipefail", "-c", script])).success()
}

/// Does a kubelet's work once: each bound pod becomes ready. Gives `NAME SCHEDULER PHASE` for each pod as it was before.
fn run_pods(cluster: &Cluster) -> Vec<String> {
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    let mut rows = Vec::new();
    for pod in cluster.pods() {
        let (name, phase) = (text(&pod["metadata"]["name"]), text(&pod["status"]["phase"]));
        if pod["spec"]["nodeName"].is_string() && phase == "Pending" {
            // Its controller may have deleted it meanwhile, or made another with its name.
            let patch =
                with(ready.clone(), json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}}));
            _ = cluster.call(&Method::PATCH, &format!("/api/v1/namespaces/default/pods/{name}/status"), &patch);
        }
        let name = if name.starts_with("web-") { "web" } else { name };
        rows.push(format!("{name} {} {phase}", text(&pod["spec"]["schedulerName"])));
    }
    rows.sort();
    rows
}

#[track_caller]
fn await_pods(cluster: &Cluster, expected: &[&str]) {
    eventually("these pods", || Some(run_pods(cluster)).filter(|rows| rows != expected).map_or(Ok(()), Err));
}

#[test]
fn with_berth_down_the_runbook_hands_every_workload_to_kube_scheduler() {
    let cluster = Cluster::start();
    cluster.create(node("n"));
    let _controllers = upstream::controllers(&cluster, "deployment,replicaset,statefulset");
    let _scheduler = upstream::scheduler(&cluster, &cluster.kubeconfig(), &with_profiles(&[spreading(DEFAULT)]), &[]);
    let berth = cluster.berth().start();
    // Many charts give the type alone, and then the API server fills in no rollingUpdate section.
    let typed = json!({"spec": {"updateStrategy": {"type": "RollingUpdate"}}});
    cluster.create(with(pod("db").replicated("StatefulSet", 3), typed));
    cluster.create(pod("log").replicated("StatefulSet", 1));
    let web = cluster.create(pod("web").replicated("Deployment", 1));
    let idle = cluster.create(pod("idle").scheduler("berth-pack").replicated("Deployment", 0));
    let other = cluster.create(pod("other").scheduler("berth-pack-2").replicated("Deployment", 0));
    let job =
        json!({"spec": {"template": {"spec": Value::from(pod("").spec(json!({"restartPolicy": "Never"})))["spec"]}}});
    let schedule = json!({"spec": {"schedule": "@daily", "jobTemplate": job}});
    let nightly = cluster.create(with(object("batch/v1", "CronJob", "default", "nightly"), schedule));
    let running =
        |scheduler| ["db-0", "db-1", "db-2", "log-0", "web"].map(|name| format!("{name} {scheduler} Running"));
    await_pods(&cluster, &running("berth-spread").each_ref().map(String::as_str));

    drop(berth);
    cluster.delete(pod("db-0"));
    cluster.delete(pod("log-0"));
    cluster.patch(web, &json!({"spec": {"replicas": 2}}));
    cluster.create(pod("bare"));
    for name in ["db-0", "log-0"] {
        cluster.await_object(pod(name), |pod| pod["status"]["phase"] == "Pending");
    }

    let [find, change, delete] = procedure();
    let found = shell(&cluster, &find);
    let mut names = Vec::from_iter(found.lines().map(|line| line.split_whitespace().nth(2).unwrap()));
    names.sort_unstable();
    assert_eq!(names, ["db", "idle", "log", "nightly", "web"]);
    shell(&cluster, &change);
    let scheduler = |spec: &Value| text(&spec["template"]["spec"]["schedulerName"]).to_owned();
    assert_eq!([idle, other].map(|it| scheduler(&cluster.get(it)["spec"])), [DEFAULT, "berth-pack-2"]);
    assert_eq!(scheduler(&cluster.get(nightly)["spec"]["jobTemplate"]["spec"]), DEFAULT);

    // The Deployment rolls by itself, but each StatefulSet is held up by its pending pod.
    let web = "web default-scheduler Running";
    let bare = "bare berth-spread Pending";
    let db = ["db-0 berth-spread Pending", "db-1 berth-spread Running", "db-2 berth-spread Running"];
    await_pods(&cluster, &[bare, db[0], db[1], db[2], "log-0 berth-spread Pending", web, web]);

    let delete = format!("{}\n{delete}", find.lines().next().unwrap());
    assert_eq!(shell(&cluster, &delete).matches("deleted").count(), 2);
    let handed_over = running(DEFAULT);
    await_pods(&cluster, &[&[bare][..], &handed_over.each_ref().map(String::as_str), &[web]].concat());
    assert_eq!(shell(&cluster, &delete), "left for you: default/bare, owned by <none>\n");
}
