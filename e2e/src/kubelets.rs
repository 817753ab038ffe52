//! Stands in for the kubelets: a bound pod becomes ready, and a deleted one ends. It also keeps each pod's history.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use http::Method;
use serde_json::{Value, json};

use crate::{Api, Cluster, items, pod, text};

#[derive(Default)]
pub struct PodHistory {
    /// By UID.
    pub pods: BTreeMap<String, Value>,
    /// The pods that have gone since `Kubelets::start_over`, as they last were.
    pub gone: Vec<Value>,
    /// For each value of the label `app`, the fewest ready pods that it has had since then.
    pub fewest_ready: BTreeMap<String, usize>,
    is_paused: bool,
    is_stopping: bool,
}

pub struct Kubelets {
    api: Api,
    history: Arc<Mutex<PodHistory>>,
    thread: Option<JoinHandle<()>>,
}

pub fn app(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["app"])
}

/// Ready and not terminating.
pub fn is_ready(pod: &Value) -> bool {
    let is_true = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    items(&pod["status"]["conditions"]).iter().any(is_true) && pod["metadata"]["deletionTimestamp"].is_null()
}

/// A pod may have gone meanwhile, so a refusal is no fault.
fn act_on(pod: &Value, is_paused: bool, api: &Api) {
    let metadata = &pod["metadata"];
    let path = format!("/api/v1/namespaces/{}/pods/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    if metadata["deletionTimestamp"].is_string() {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        _ = api.call(&Method::DELETE, &path, &options);
    } else if pod["spec"]["nodeName"].is_string() && !is_ready(pod) && !is_paused {
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        _ = api.call(&Method::PATCH, &format!("{path}/status"), &json!({"status": status}));
    }
}

impl PodHistory {
    fn ready(&self, name: &str) -> usize {
        self.pods.values().filter(|pod| app(pod) == name && is_ready(pod)).count()
    }

    fn record(&mut self, pod: &Value, is_deleted: bool) {
        let uid = text(&pod["metadata"]["uid"]);
        if is_deleted {
            self.gone.extend(self.pods.remove(uid));
        } else {
            self.pods.insert(uid.into(), pod.clone());
        }
        let ready = self.ready(app(pod));
        self.fewest_ready.entry(app(pod).into()).and_modify(|fewest| *fewest = ready.min(*fewest));
    }
}

impl Kubelets {
    /// It sees only the pods that are created from now on.
    pub fn start(cluster: &Cluster) -> Self {
        let (api, history) = (Api::connect(&cluster.kubeconfig()), Arc::<Mutex<PodHistory>>::default());
        let (lines, shared) = (api.watch("/api/v1/pods"), history.clone());
        let thread = std::thread::spawn(move || {
            for event in lines.map(|line| serde_json::from_str::<Value>(&line).expect("a watch event")) {
                let (mut history, is_deleted) = (shared.lock().unwrap(), event["type"] == "DELETED");
                if history.is_stopping {
                    return;
                }
                history.record(&event["object"], is_deleted);
                let is_paused = history.is_paused;
                drop(history);
                if !is_deleted {
                    act_on(&event["object"], is_paused, &api);
                }
            }
        });
        Self { api: Api::connect(&cluster.kubeconfig()), history, thread: Some(thread) }
    }

    pub fn history(&self) -> MutexGuard<'_, PodHistory> {
        self.history.lock().unwrap()
    }

    pub fn start_over(&self) {
        let mut history = self.history();
        history.gone.clear();
        history.fewest_ready = history.pods.values().map(|pod| (app(pod).into(), history.ready(app(pod)))).collect();
    }

    /// While they are paused, no pod becomes ready.
    pub fn pause(&self, is_paused: bool) {
        self.history().is_paused = is_paused;
        self.api.pods().iter().for_each(|pod| act_on(pod, is_paused, &self.api));
    }
}

impl Drop for Kubelets {
    /// The control plane goes on to another test, whose pods these kubelets must not touch.
    fn drop(&mut self) {
        self.history.lock().unwrap_or_else(std::sync::PoisonError::into_inner).is_stopping = true;
        if !std::thread::panicking() {
            self.api.create(pod("ends-the-kubelets").scheduler("none"));
            self.thread.take().map(JoinHandle::join);
        }
    }
}
