//! Both schedulers on a cluster that does not change. Each is asked in turn about its own copy of a pod.

use std::collections::BTreeSet;
use std::time::Instant;

use berth_e2e::config::{spreading, with_profiles};
use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::storage::with;
use berth_e2e::{Berth, Cluster, Outcome, Process, eventually, pod, text, upstream};
use http::Method;
use serde_json::{Value, json};

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Fits,
    /// The message, without what kube-scheduler says of resource claims.
    Refuses(String),
    Preempts {
        node: String,
        victims: BTreeSet<String>,
    },
}

pub struct Still<'a> {
    cluster: &'a Cluster,
    /// kube-scheduler's, then berth's. Only status writes for the pods that are asked about get through.
    proxies: [Proxy; 2],
    _schedulers: (Process, Berth),
    serial: usize,
}

const NAMES: [&str; 2] = ["theirs", "ours"];

fn subject(call: &Call) -> &str {
    call.path.split('/').skip_while(|segment| *segment != "pods").nth(1).unwrap_or_default()
}

fn is_eviction(call: &Call) -> bool {
    call.is_write() && !subject(call).is_empty() && !subject(call).starts_with("ask")
}

impl<'a> Still<'a> {
    pub fn start(cluster: &'a Cluster) -> Self {
        // Its evictions then come before its status write.
        Self::with(cluster, &json!({}), "--feature-gates=SchedulerAsyncPreemption=false")
    }

    /// `profile` is merged into both schedulers' profiles, and `flag` is for kube-scheduler.
    pub fn with(cluster: &'a Cluster, profile: &Value, flag: &str) -> Self {
        let proxies = [Proxy::start(cluster), Proxy::start(cluster)];
        proxies[0].always(|call| is_eviction(call) || call.path.ends_with("/events"), Fault::Pretend);
        proxies[1].always(|call| call.path.ends_with("/events"), Fault::Pretend);
        let config = |name| {
            with(
                with_profiles(&[with(spreading(name), profile.clone())]),
                json!({"clientConnection": {"qps": 9999, "burst": 9999}}),
            )
        };

        let theirs = upstream::scheduler(cluster, proxies[0].kubeconfig(), &config(NAMES[0]), &[flag]);
        let ours = cluster.berth().kubeconfig(proxies[1].kubeconfig()).config(&config(NAMES[1])).start();
        Self { cluster, proxies, _schedulers: (theirs, ours), serial: 0 }
    }

    /// kube-scheduler's answer and berth's. The pod must not be one that would get a volume.
    pub fn ask(&mut self, pod: &Value) -> [Answer; 2] {
        [0, 1].map(|side| self.ask_one(side, pod))
    }

    fn name(&mut self) -> String {
        self.serial += 1;
        format!("ask{}", self.serial)
    }

    fn ask_one(&mut self, side: usize, template: &Value) -> Answer {
        let (start, cluster) = (Instant::now(), self.cluster);
        // berth would count a victim as leaving, so its first request for each is held until the plan is dead.
        let held = self.proxies[side].always(is_eviction, Fault::HoldRequest);
        let identity = json!({"metadata": {"name": self.name()}, "spec": {"schedulerName": NAMES[side]}});
        let asked = cluster.create(with(template.clone(), identity));
        let decided = cluster.await_object(asked.clone(), |pod| Outcome::of(pod) != Outcome::Undecided);
        let evictions = |this: &Self| this.proxies[side].calls(|call| call.at >= start && is_eviction(call));
        let nominated = decided["status"]["nominatedNodeName"].as_str();
        if nominated.is_some() {
            eventually("an eviction", || evictions(self).pop().ok_or("none"));
        }
        cluster.delete(asked);
        if nominated.is_some() {
            // A scheduler that has answered a later pod has seen the deletion.
            let barrier = self.name();
            cluster.park(pod(&barrier).cpu(999).scheduler(NAMES[side]), "");
            cluster.delete(pod(&barrier));
        }
        held.lift();
        let is_first_step = |call: &&Call| side == 1 || call.method == Method::DELETE;
        let victims = evictions(self).iter().filter(is_first_step).map(|call| subject(call).to_owned()).collect();
        match (Outcome::of(&decided), nominated) {
            (_, Some(node)) => Answer::Preempts { node: node.into(), victims },
            (Outcome::Waiting(why), None) => Answer::Refuses(why.message.replace("no new claims to deallocate, ", "")),
            _ => Answer::Fits,
        }
    }
}

/// Creates an object with its status, which the API server ignores at first.
pub fn create(cluster: &Cluster, object: Value) -> Value {
    let (status, made) = (object["status"].clone(), cluster.create(object));
    if status.is_null() || text(&made["kind"]) == "Node" { made } else { cluster.patch_status(made, &status) }
}
