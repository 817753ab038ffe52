//! A workload's file, and the objects that it stands for.

use std::path::Path;

use anyhow::{Context, Result};
use berth_e2e::realistic::{dress_node, dress_pod, plain_node, sized};
use berth_e2e::{Cluster, Pod, pod};
use serde::Deserialize;
use serde_json::{Value, json};

/// The profile that every scheduler is given.
pub const PROFILE: &str = "bench";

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
    running: Group,
    #[serde(default)]
    unschedulable: Group,
    pub backlog: Group,
    /// How often a node and a running pod are created and deleted.
    #[serde(default)]
    pub churn_per_second: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Group {
    pub count: usize,
    /// In place of the application's own request.
    cpu: Option<String>,
    priority: Option<i32>,
    replica_sets: bool,
    /// Each pod is an application, with requests of its own.
    unique: bool,
    /// Merged into each pod's spec, with its application's name in place of `$app`.
    spec: serde_json::Map<String, Value>,
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:05}")
}

impl Workload {
    /// With `scale` times as many nodes and pods as the file says.
    pub fn read(path: &Path, scale: f64) -> Result<Self> {
        let read = || anyhow::Ok(serde_saphyr::from_str(&std::fs::read_to_string(path)?)?);
        let mut it: Self = read().with_context(|| path.display().to_string())?;
        it.name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        for count in [&mut it.nodes, &mut it.running.count, &mut it.unschedulable.count, &mut it.backlog.count] {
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
        if group.replica_sets {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
            it = it.with(json!({"metadata": {"ownerReferences": [owner]}}));
        }
        if self.realistic { dress_pod(it, &app) } else { it }
    }

    /// A pod of the backlog or, past its count, one more of the same kind.
    pub fn newcomer(&self, index: usize) -> Pod {
        self.pod(&self.backlog, BACKLOG, index)
    }

    /// Creates everything that is there before a scheduler starts. `later` more newcomers will follow.
    pub fn load(&self, cluster: &Cluster, later: usize) {
        let priorities = [&self.running, &self.unschedulable, &self.backlog].map(|group| group.priority);
        let priorities = std::collections::BTreeSet::from_iter(priorities.into_iter().flatten());
        if !priorities.is_empty() {
            cluster.create_priorities(&Vec::from_iter(priorities));
        }
        cluster.create_all(self.nodes, |index| {
            if self.realistic { dress_node(plain_node(index), index) } else { plain_node(index) }
        });
        if self.backlog.replica_sets {
            let set = |number| pod(&format!("{BACKLOG}-{number}")).replicated("ReplicaSet", 0);
            cluster.create_all((self.backlog.count + later).div_ceil(APP_SIZE), set);
        }
        cluster.create_all(self.running.count, |index| {
            self.pod(&self.running, "old", index).on(&node_name(index % self.nodes))
        });
        cluster.create_all(self.unschedulable.count, |index| self.pod(&self.unschedulable, "big", index));
        cluster.create_all(self.backlog.count, |index| self.newcomer(index));
    }

    /// How many of the pods that were running are not among `pods`.
    pub fn evicted(&self, pods: &[Value]) -> usize {
        let is_old = |pod: &&Value| berth_e2e::text(&pod["metadata"]["name"]).starts_with("old-");
        self.running.count - pods.iter().filter(is_old).count()
    }
}
