//! The cluster's contents, and what happens to them between one pod and the next.

use berth_e2e::random::pods::{APPS, NAMESPACES, OWNERS, RUNTIME_CLASS, TEAMS};
use berth_e2e::random::{Dice, groups, nodes, pods};
use berth_e2e::{Cluster, merge, namespace, node, object, pod, text};
use serde_json::{Value, json};

use super::referee::Changed;

/// Full enough that resources run out on some nodes, and not on all.
const POPULATION: usize = 85;
const TEMPLATES: usize = 12;
const SERVICES: usize = 5;

pub struct World<'a> {
    cluster: &'a Cluster,
    dice: Dice,
    serial: usize,
    /// The bound pods.
    pods: Vec<Value>,
    /// Pods are often made again from these, since a scheduler may remember what it worked out for a template.
    templates: Vec<Value>,
    /// The one node that has been deleted and not yet replaced. Its pods stay.
    missing_node: Option<String>,
    changes: Vec<String>,
}

impl<'a> World<'a> {
    pub fn create(cluster: &'a Cluster, dice: Dice) -> Self {
        let mut class = object("node.k8s.io/v1", "RuntimeClass", "", RUNTIME_CLASS);
        merge(&mut class, json!({"handler": "sandbox", "overhead": {"podFixed": {"cpu": "650m", "memory": "900Mi"}}}));
        cluster.create(class);
        for name in &NAMESPACES[1..] {
            cluster.create(namespace(name, &json!({"team": dice.pick(&TEAMS)})));
        }
        for index in 0..nodes::COUNT {
            cluster.create(nodes::node(&dice, &nodes::name(index)));
        }
        let mut world = Self {
            cluster,
            templates: (0..TEMPLATES).map(|_| pods::template(&dice)).collect(),
            dice,
            serial: 0,
            pods: Vec::new(),
            missing_node: None,
            changes: Vec::new(),
        };
        world.create_owners();
        for index in 0..SERVICES {
            cluster.create(groups::service(&world.dice, index));
        }
        for _ in 0..POPULATION / 3 {
            world.add_foreign_pod();
        }
        world
    }

    /// Some are left out, so that some pods name an owner that does not exist.
    fn create_owners(&self) {
        for namespace in NAMESPACES {
            for owner in &OWNERS[..3] {
                for app in self.dice.some(4..=4, &APPS) {
                    self.cluster.create(groups::owner(&self.dice, *owner, namespace, app));
                }
            }
        }
    }

    pub fn next_pod(&mut self) -> Value {
        let slot = self.dice.int(0..=TEMPLATES - 1);
        if self.dice.percent(60) {
            self.templates[slot] = pods::template(&self.dice);
        }
        let mut pod = self.templates[slot].clone();
        self.serial += 1;
        pod["metadata"]["name"] = format!("p{}", self.serial).into();
        pod["metadata"]["labels"]["serial"] = self.serial.to_string().into();
        pod
    }

    /// Takes note of a pod that has been bound.
    pub fn adopt(&mut self, pod: Value) {
        self.pods.push(pod);
    }

    pub fn recent_changes(&self) -> String {
        self.changes[self.changes.len().saturating_sub(8)..].join("\n")
    }

    /// Makes a few changes before some pods, and none before the rest.
    pub fn change(&mut self) -> Changed {
        let mut changed = Changed::Nothing;
        if self.dice.percent(65) {
            return changed;
        }
        while self.pods.len() > POPULATION {
            self.remove_pod();
        }
        for _ in 0..self.dice.int(1..=2) {
            changed = changed.max(Changed::Objects);
            match self.dice.int(1..=20) {
                1..=2 => self.add_foreign_pod(),
                3..=5 if self.cluster.is_at_least(33) => self.add_resized_pod(),
                3..=10 => self.change_pod(),
                11..=15 => self.change_node(),
                16..=17 => self.replace_node(),
                18 => self.change_namespace(),
                _ => {
                    self.replace_service();
                    changed = Changed::Services;
                }
            }
        }
        changed
    }

    fn note(&mut self, what: &str, object: &Value) {
        let name = text(&object["metadata"]["name"]);
        self.changes.push(format!("  before p{}: {what} {name}", self.serial + 1));
    }

    /// Bound by someone else with no regard for fit, possibly to the missing node.
    fn add_foreign_pod(&mut self) {
        let mut pod = self.next_pod();
        merge(&mut pod["spec"], json!({"schedulerName": "other", "nodeName": nodes::any_name(&self.dice)}));
        // If two pods on a node have one host port, kube-scheduler frees it when either goes.
        for list in ["containers", "initContainers"] {
            pod["spec"].get_mut(list).and_then(|list| list.get_mut(0)?.as_object_mut()?.remove("ports"));
        }
        self.note("added", &pod);
        self.pods.push(self.cluster.create(pod));
    }

    /// A running pod whose spec, allocation and actual resources all differ.
    fn add_resized_pod(&mut self) {
        self.serial += 1;
        let dice = &self.dice;
        let requests = || {
            let (cpu, memory) = (dice.int(100..=3000), dice.int(100..=6000));
            json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")})
        };
        let status = |name| {
            json!({
                "name": name, "image": "app", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {}},
                "resources": {"requests": requests()},
                "allocatedResources": requests(),
            })
        };
        let pod = pod(&format!("p{}", self.serial)).cpu(1).memory("1Gi").sidecar("200m");
        let pod = self.cluster.create(pod.scheduler("other").on(&nodes::any_name(dice)));
        let pending = |reason| json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
        let status = json!({
            "phase": "Running",
            "containerStatuses": [status("main")],
            "initContainerStatuses": [status("sidecar")],
            "conditions": dice.maybe(60, || pending(dice.pick(&["Infeasible", "Deferred"]))),
        });
        self.cluster.patch_status(pod.clone(), &status);
        self.cluster.resize(pod.clone(), &requests());
        self.note("added and resized", &pod);
        self.pods.push(pod);
    }

    fn remove_pod(&mut self) {
        let pod = self.pods.swap_remove(self.dice.int(0..=self.pods.len() - 1));
        if self.dice.percent(80) {
            self.note("deleted", &pod);
            self.cluster.delete(pod);
        } else {
            self.note("finished", &pod);
            self.cluster.patch_status(pod, &json!({"phase": self.dice.pick(&["Succeeded", "Failed"])}));
        }
    }

    fn change_pod(&mut self) {
        let pod = self.dice.pick(&self.pods);
        if self.dice.percent(50) {
            self.note("terminating", &pod);
            self.cluster.terminate(pod);
        } else {
            self.note("relabelled", &pod);
            self.cluster.patch(pod, &json!({"metadata": {"labels": pods::labels(&self.dice)}}));
        }
    }

    fn present_nodes(&self) -> Vec<String> {
        let names = (0..nodes::COUNT).map(nodes::name);
        names.filter(|name| Some(name) != self.missing_node.as_ref()).collect()
    }

    fn change_node(&mut self) {
        let (cluster, dice) = (self.cluster, &self.dice);
        let name = dice.pick(&self.present_nodes());
        let what = dice.pick(&["labels of", "labels of", "taints of", "taints of", "size of", "images of"]);
        let node = match what {
            "labels of" => cluster.patch(node(&name), &json!({"metadata": {"labels": nodes::labels(dice, &name)}})),
            "taints of" => cluster.patch(node(&name), &json!({"spec": nodes::spec(dice)})),
            "size of" => cluster.patch_status(node(&name), &json!({"allocatable": nodes::resources(dice)})),
            _ => cluster.patch_status(node(&name), &json!({"images": nodes::images(dice)})),
        };
        if what == "images of" {
            self.refresh_image_counts();
        }
        self.note(what, &node);
    }

    fn replace_node(&mut self) {
        if let Some(name) = self.missing_node.take() {
            let node = self.cluster.create(nodes::node(&self.dice, &name));
            self.note("added", &node);
        } else {
            let name = nodes::any_name(&self.dice);
            self.cluster.delete(node(&name));
            self.note("deleted", &node(&name).into());
            self.missing_node = Some(name);
        }
        self.refresh_image_counts();
    }

    /// kube-scheduler recounts the holders of a node's images only when that node changes. berth's count is current.
    fn refresh_image_counts(&self) {
        let touch = json!({"metadata": {"annotations": {"touched": self.changes.len().to_string()}}});
        for name in self.present_nodes() {
            self.cluster.patch(node(&name), &touch);
        }
    }

    fn change_namespace(&mut self) {
        let team = self.dice.maybe(75, || self.dice.pick(&TEAMS));
        let namespace = namespace(self.dice.pick(&NAMESPACES), &json!({"team": team}));
        self.cluster.patch(namespace.clone(), &namespace);
        self.note("relabelled", &namespace);
    }

    fn replace_service(&mut self) {
        let service = groups::service(&self.dice, self.dice.int(0..=SERVICES - 1));
        self.note("replaced", &service);
        self.cluster.delete(service.clone());
        self.cluster.create(service);
    }
}
