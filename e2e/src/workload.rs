//! A benchmark workload's file, and the objects that it stands for.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::{spreading, steering, unthrottled};
use crate::devices::{DRIVER, asking, gpu, gpu_class, resource_claim, selectors, slice};
use crate::realistic::{dress_node, dress_pod, plain_node, sized};
use crate::storage::with;
use crate::tenancy::{crd, queue};
use crate::{Cluster, Node, Pod, in_parallel, namespace, pod, repository, text};

/// The profile that every scheduler is given.
pub const PROFILE: &str = "bench";

/// A second profile, which only the contenders that have a scoring hook serve.
pub const HOOKED: &str = "hooked";

/// The names of the pods that are measured start with this.
pub const BACKLOG: &str = "new";

const APP_SIZE: usize = 50;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Workload {
    #[serde(skip)]
    pub name: String,
    pub nodes: usize,
    /// Nodes and pods have all that a production cluster's have.
    #[serde(default)]
    realistic: bool,
    pub running: Group,
    #[serde(default)]
    finished: Group,
    #[serde(default)]
    unschedulable: Group,
    pub backlog: Group,
    /// How often a node and a running pod are created and deleted.
    #[serde(default)]
    pub churn_per_second: u32,
    /// The pods are dealt out among this many leaf queues, under two levels of parents with ten children each.
    #[serde(default)]
    queues: usize,
    /// The profile has NodeFormula with this expression, and each node one of a hundred values of the label `price`.
    formula: Option<String>,
    /// Pods that wait from the start for the profile `HOOKED`, in a namespace of that name.
    #[serde(default)]
    pub hooked: usize,
    /// Each node has this many GPUs in a ResourceSlice, and each pod of the backlog has a claim for one.
    #[serde(default)]
    pub devices: usize,
    /// At the end the API server is restarted, which has every scheduler list everything again.
    #[serde(default)]
    pub relist: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Group {
    pub count: usize,
    /// In place of the application's own request.
    cpu: Option<String>,
    priority: Option<i32>,
    replica_sets: bool,
    gang_size: Option<usize>,
    /// How many variables of a kilobyte each pod has.
    env_kilobytes: usize,
    /// Each pod is an application, with requests of its own.
    unique: bool,
    /// Merged into each pod's spec, with its application's name in place of `$app`.
    spec: serde_json::Map<String, Value>,
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:05}")
}

/// An object as the API server would hand it on: with a UID, and with its limits as its missing requests.
pub fn stored(object: impl Into<Value>) -> Value {
    let mut object = object.into();
    object["metadata"]["uid"] = format!("{:->36}", text(&object["metadata"]["name"])).into();
    for container in object.pointer_mut("/spec/containers").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(limits) = container.pointer("/resources/limits").cloned() {
            let requests = &mut container["resources"]["requests"];
            *requests = if requests.is_null() { limits } else { with(limits, requests.take()) };
        }
    }
    object
}

impl Workload {
    /// Each is a file, or a name from `e2e/workloads`. None stands for all of those.
    pub fn find(wanted: &[PathBuf], scale: f64) -> Result<Vec<Self>> {
        let folder = repository().join("e2e/workloads");
        let find =
            |path: &PathBuf| if path.is_file() { path.clone() } else { folder.join(path).with_extension("yaml") };
        let mut paths: Vec<_> = wanted.iter().map(find).collect();
        if paths.is_empty() {
            paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
            paths.sort();
        }
        paths.iter().map(|path| Self::read(path, scale)).collect()
    }

    /// `hook` has the arguments of the second profile's ExternalScore.
    pub fn config(&self, hook: Option<&Value>) -> Value {
        let formula =
            self.formula.as_ref().map(|text| steering(PROFILE, "NodeFormula", 1, &json!({"expression": text})));
        let second = hook.map(|args| steering(HOOKED, "ExternalScore", 1, args));
        unthrottled(&Vec::from_iter([formula.unwrap_or(spreading(PROFILE))].into_iter().chain(second)))
    }

    /// Whether kube-scheduler could be given the same job.
    pub fn is_portable(&self) -> bool {
        self.formula.is_none() && self.hooked == 0
    }

    /// With `scale` times as many nodes and pods as the file says.
    fn read(path: &Path, scale: f64) -> Result<Self> {
        let read = || anyhow::Ok(serde_saphyr::from_str(&std::fs::read_to_string(path)?)?);
        let mut it: Self = read().with_context(|| path.display().to_string())?;
        it.name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        let groups = [&mut it.running, &mut it.finished, &mut it.unschedulable, &mut it.backlog];
        for count in groups.map(|group| &mut group.count).into_iter().chain([&mut it.nodes, &mut it.hooked]) {
            *count = (*count as f64 * scale).ceil() as usize;
        }
        anyhow::ensure!(it.nodes > 0 && it.backlog.count > 0, "{}: it needs nodes and a backlog", path.display());
        Ok(it)
    }

    pub fn preempts(&self) -> bool {
        self.backlog.priority > self.running.priority
    }

    fn pod(&self, group: &Group, prefix: &str, index: usize) -> Pod {
        let number = if group.unique { index } else { index / APP_SIZE };
        let app = format!("{prefix}-{number}");
        let spec = json!(group.spec).to_string().replace("$app", &app);
        let mut it = sized(pod(&format!("{prefix}-{index:06}")), number).label("app", &app).scheduler(PROFILE);
        it = it.spec(serde_json::from_str(&spec).expect("JSON"));
        if group.unique {
            it = it.cpu(format!("{}m", 100 + index % 900)).memory(format!("{}Ki", 262_144 + index));
        }
        if let Some(cpu) = &group.cpu {
            it = it.cpu(cpu);
        }
        if let Some(priority) = group.priority {
            it = it.priority(priority);
        }
        if group.env_kilobytes > 0 {
            it = it.env_kilobytes(group.env_kilobytes);
        }
        let job = index / group.gang_size.unwrap_or(1);
        if let Some(size) = group.gang_size {
            it = it.gang(&format!("{prefix}-{job}"), size);
        }
        if self.queues > 0 {
            it = it.queue(&format!("team-{}", job * 7 % self.queues));
        }
        if group.replica_sets {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
            it = it.with(json!({"metadata": {"ownerReferences": [owner]}}));
        }
        if self.realistic { dress_pod(it, &app) } else { it }
    }

    /// A pod of the backlog or, past its count, one more of the same kind.
    pub fn newcomer(&self, index: usize) -> Pod {
        let it = self.pod(&self.backlog, BACKLOG, index);
        if self.devices > 0 { it.resource_claim(&format!("{BACKLOG}-{index:06}")) } else { it }
    }

    /// Creates everything that is there before a scheduler starts. `later` more newcomers will follow.
    pub fn load(&self, cluster: &Cluster, later: usize) {
        let priorities = [&self.running, &self.unschedulable, &self.backlog].map(|group| group.priority);
        let priorities = std::collections::BTreeSet::from_iter(priorities.into_iter().flatten());
        if !priorities.is_empty() {
            cluster.create_priorities(&Vec::from_iter(priorities));
        }
        cluster.create_all(self.nodes, |index| self.node(index));
        if self.queues > 0 {
            cluster.install(crd("queues"));
        }
        let others = self.others(later);
        cluster.create_all(others.len(), |index| others[index].clone());
        cluster.create_all(self.running.count, |index| self.resident(&self.running, "old", index));
        in_parallel(4, self.finished.count, |index| {
            let pod = cluster.create(self.resident(&self.finished, "done", index));
            cluster.patch_status(pod, &json!({"phase": "Succeeded"}));
        });
        cluster.create_all(self.unschedulable.count, |index| self.misfit(index));
        if self.hooked > 0 {
            cluster.create(namespace(HOOKED, &json!({})));
            cluster.create_all(self.hooked, |index| {
                self.pod(&self.backlog, HOOKED, index).namespace(HOOKED).scheduler(HOOKED)
            });
        }
        cluster.create_all(self.backlog.count, |index| self.newcomer(index));
    }

    /// What a scheduler's lists would hold, but for the backlog.
    pub fn setting(&self) -> impl Iterator<Item = Value> {
        let nodes = (0..self.nodes).map(|index| stored(self.node(index)));
        let running = (0..self.running.count).map(|index| stored(self.resident(&self.running, "old", index)));
        let misfits = (0..self.unschedulable.count).map(|index| stored(self.misfit(index)));
        nodes.chain(self.others(0).into_iter().map(stored)).chain(running).chain(misfits)
    }

    /// The backlog, as a scheduler's list would hold it.
    pub fn waiting(&self) -> impl Iterator<Item = Value> {
        (0..self.backlog.count).map(|index| stored(self.newcomer(index)))
    }

    fn node(&self, index: usize) -> Node {
        let node = if self.realistic { dress_node(plain_node(index), index) } else { plain_node(index) };
        if self.formula.is_some() { node.label("price", &(index * 37 % 100).to_string()) } else { node }
    }

    fn resident(&self, group: &Group, prefix: &str, index: usize) -> Pod {
        self.pod(group, prefix, index).on(&node_name(index % self.nodes))
    }

    fn misfit(&self, index: usize) -> Pod {
        self.pod(&self.unschedulable, "big", index)
    }

    /// The objects that are neither nodes nor pods.
    fn others(&self, later: usize) -> Vec<Value> {
        let sets = if self.backlog.replica_sets { (self.backlog.count + later).div_ceil(APP_SIZE) } else { 0 };
        let sets = (0..sets).map(|number| pod(&format!("{BACKLOG}-{number}")).replicated("ReplicaSet", 0));
        let level = |name: &'static str, parent: Option<&'static str>, size: usize| {
            (0..self.queues.div_ceil(size)).map(move |number| {
                let it = queue(&format!("{name}-{number}")).weight(1 + number as u32 % 3);
                let it = it.guaranteed("cpu", 10 * size as u64).max("cpu", 1000 * size as u64);
                parent.map_or(it.clone(), |parent| it.parent(&format!("{parent}-{}", number / 10))).into()
            })
        };
        let queues = level("division", None, 100).chain(level("unit", Some("division"), 10)).chain(level(
            "team",
            Some("unit"),
            1,
        ));
        sets.chain(queues).chain(self.device_objects(later)).collect()
    }

    /// Each device has a UUID, and each claim a selector, as with a real driver.
    fn device_objects(&self, later: usize) -> Vec<Value> {
        if self.devices == 0 {
            return Vec::new();
        }
        let device = |node: usize, index: usize| {
            let attributes =
                json!({"uuid": {"string": format!("GPU-{node}-{index}")}, "productName": {"string": "H100"}});
            with(gpu(&format!("gpu-{index}"), 80), json!({"attributes": attributes}))
        };
        let slices =
            (0..self.nodes).map(|node| slice(&node_name(node), (0..self.devices).map(|index| device(node, index))));
        let large = format!("device.capacity[{DRIVER:?}].memory.compareTo(quantity('40Gi')) >= 0");
        let asked = asking(json!({"selectors": selectors(&[&large])}));
        let claims =
            (0..self.backlog.count + later).map(|index| resource_claim(&format!("{BACKLOG}-{index:06}"), &asked));
        [gpu_class()].into_iter().chain(slices).chain(claims).collect()
    }

    /// How many more pods the devices leave room for, beside the backlog.
    pub fn spare_devices(&self) -> usize {
        if self.devices > 0 { (self.nodes * self.devices).saturating_sub(self.backlog.count) } else { usize::MAX }
    }

    /// How many of the pods that were running are not among `pods`.
    pub fn evicted(&self, pods: &[Value]) -> usize {
        let is_old = |pod: &&Value| text(&pod["metadata"]["name"]).starts_with("old-");
        self.running.count - pods.iter().filter(is_old).count()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_workload_file_reads() {
        let workloads = super::Workload::find(&[], 0.001).unwrap();
        assert!(workloads.len() >= 10 && workloads.iter().all(|workload| workload.waiting().count() > 0));
    }
}
