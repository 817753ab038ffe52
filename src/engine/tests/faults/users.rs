//! What users and controllers do meanwhile.

use berth_e2e::{
    Pod, budget,
    config::{PACK, SPREAD},
    devices::{claim_template, gpu, resource_claim, share, shareable_gpu, slice, whole},
    node, object, pod,
    random::Edit,
    storage::{NO_PROVISIONER, binding, claim, class, volume},
    tenancy::{bid, buyer, market, queue},
    text,
};
use serde_json::{Value, json};

use super::{
    super::{
        controllers::{replica, replica_set},
        devices::backing_class,
        rig::EPOCH,
    },
    world::World,
};
use crate::{
    engine::Call,
    model::{Kind, ObjectChange, Write},
};

pub const NODES: [&str; 3] = ["n0", "n1", "n2"];
pub const CPUS: usize = 3;
pub const RACK: &str = "topology.example/rack";

/// The first two share a rack.
pub fn rack_of(node: &str) -> &'static str {
    if node == NODES[2] { "r2" } else { "r1" }
}

fn racked_node(name: &str) -> Value {
    node(name).cpu(CPUS).label(RACK, rack_of(name)).into()
}

impl World {
    fn put(&mut self, object: impl Into<Value>) {
        self.write(Edit::Put(object.into()));
    }

    /// A volume has the name of its node. The buyers pay 1 for a CPU for 20 seconds.
    pub fn furnish(&mut self) {
        NODES.into_iter().for_each(|name| self.put(racked_node(name)));
        if self.has_devices {
            self.put(backing_class());
            NODES.into_iter().for_each(|name| self.put(slice(name, [gpu("whole", 80), shareable_gpu("shared")])));
            self.put(claim_template("whole", &whole(1)));
            self.put(claim_template("share", &share("40Gi")));
            self.put(resource_claim("common", &share("30Gi")));
        }
        self.put(class("local", NO_PROVISIONER));
        NODES[..2].iter().for_each(|name| self.put(volume(name, "local", 1, name)));
        for name in ["web", "api", "db"].into_iter().take(if self.moves.is_some() { self.dice.int(1..=3) } else { 0 }) {
            let method = self.dice.pick(&["surge", "evict"]);
            let set = replica_set(name, if name == "web" { self.dice.int(1..=2) } else { 1 }, |pod| {
                pod.cpu(1).annotation("berth.dev/move", method)
            });
            let first = NODES
                .into_iter()
                .find(|node| self.store.of(Kind::Pod).all(|pod| pod["spec"]["nodeName"] != *node))
                .unwrap();
            self.put(replica(&set, name, first));
            self.put(set);
            if self.dice.percent(50) {
                self.put(budget(name, 1));
            }
        }
        if self.dice.percent(30) {
            self.put(market("market", "20s", "2s"));
            for name in ["a", "b"] {
                self.put(buyer(name, "1000000"));
                self.put(bid("default", name, "1"));
            }
        } else if self.dice.percent(40) {
            self.put(queue("teams").spec(json!({"fairShare": {"halfLife": "1m"}})));
            self.put(queue("a").parent("teams").guaranteed("cpu", 3).spec(json!({"minRuntime": "10s"})));
            self.put(queue("b").parent("teams").max("cpu", 4));
        }
    }

    fn any_pod(&mut self) -> Pod {
        self.serial += 1;
        let it = pod(&format!("p{}", self.serial)).scheduler(self.dice.pick(&[SPREAD, PACK]));
        let it = it.with(json!({"metadata": {"creationTimestamp": format!("{:.0}", jiff::Timestamp::UNIX_EPOCH + EPOCH + self.now)}}));
        let it = it.cpu(self.dice.int(1..=2)).priority(self.dice.pick(&[0, 0, 5]));
        let it = match if self.has_devices { self.dice.int(1..=7) } else { 0 } {
            1 => it.cpu(1).claim_template("whole"),
            2 | 3 => it.cpu(1).claim_template("share"),
            4 => it.cpu(1).resource_claim("common"),
            5 => it.cpu(1).gpus(1),
            _ => it,
        };
        let it =
            if self.dice.percent(40) { it.annotation("berth.dev/runtime", self.dice.pick(&["30s", "1h"])) } else { it };
        if self.store.of(Kind::Queue).next().is_some() { it.queue(self.dice.pick(&["a", "b"])) } else { it }
    }

    fn remove_pods(&mut self, is_meant: impl Fn(&Value) -> bool) {
        let meant: Vec<_> = self.store.of(Kind::Pod).filter(|pod| is_meant(pod)).cloned().collect();
        for pod in meant {
            self.trace(format_args!("{} is deleted", pod["metadata"]["name"]));
            self.write(Edit::Delete(pod));
        }
    }

    fn remove_node(&mut self, name: &str) {
        self.trace(format_args!("{name} is deleted"));
        self.write(Edit::Delete(node(name).into()));
        self.remove_pods(|pod| pod["spec"]["nodeName"] == name);
    }

    /// Deletes the pod that a request is for, with its gang, or its node or its claim.
    pub fn delete_subject(&mut self, call: &Call) {
        let (pod, node) = match call {
            Call::Bind { pod, node, .. } => (pod, Some(node)),
            Call::Status { pod, nominated, .. } => (pod, nominated.as_ref()),
            Call::Write { pod, .. } | Call::Read { pod } => (pod, None),
            Call::Evict { victim, preemptor, .. } => (self.dice.pick(&[victim, preemptor]), victim.node.as_ref()),
            _ => return,
        };
        self.count("deletion in mid-write");
        match self.dice.int(1..=3) {
            1 => self.remove_node(node.map_or(self.dice.pick(&NODES), |name| name)),
            2 if !pod.mounts.is_empty() => self.write(Edit::Delete(claim(&pod.name, "", 0))),
            _ => self
                .remove_pods(|other| text(&other["metadata"]["name"]).split('-').next() == pod.name.split('-').next()),
        }
    }

    pub fn act(&mut self) {
        let (it, earlier) = (self.any_pod(), format!("p{}", self.dice.int(1..=self.serial)));
        let (name, place) = (format!("p{}", self.serial), self.dice.pick(&NODES));
        let mut made: Vec<Value> = Vec::new();
        // Bare pods pin their nodes, so there are fewer of them where pods are to move.
        match if self.moves.is_some() && self.dice.percent(70) {
            self.dice.pick(&[9, 13, 15, 15])
        } else {
            self.dice.int(1..=14)
        } {
            1..=3 => made.push(it.into()),
            4 | 5 => made.push(it.label("app", "solo").repels("solo").into()),
            6 => made.extend([claim(&name, "local", 1), it.claim(&name).into()]),
            7 | 8 => {
                let it = if self.dice.percent(40) { it.annotation("berth.dev/topology-required", RACK) } else { it };
                let member = |index| {
                    it.clone().gang(&name, 2).with(json!({"metadata": {"name": format!("{name}-{index}")}})).into()
                };
                made.extend((0..2).map(member));
            }
            9 | 10 => self.remove_pods(|pod| text(&pod["metadata"]["name"]).split('-').next() == Some(&earlier)),
            11 => {
                self.remove_pods(|pod| pod["metadata"]["name"] == *earlier);
                made.push(it.with(json!({"metadata": {"name": earlier}})).into());
            }
            12 => {
                self.remove_node(place);
            }
            13 => made.push(racked_node(place)),
            15 => {
                let set = object("apps/v1", "ReplicaSet", "default", self.dice.pick(&["web-v1", "api-v1", "db-v1"]));
                self.write(Edit::Patch(set, json!({"spec": {"replicas": self.dice.pick(&[0, 1, 1, 2, 3])}})));
            }
            _ if self.store.get(pod(&earlier)).is_some() => {
                self.count("garble");
                self.write(Edit::Patch(pod(&earlier).into(), json!({"status": {"startTime": "garbled"}})));
            }
            _ => {}
        }
        for object in made {
            self.trace(format_args!("{object}"));
            self.put(object);
        }
    }

    pub fn mend_objects(&mut self) {
        let garbled: Vec<_> =
            self.store.of(Kind::Pod).filter(|pod| pod["status"]["startTime"].is_string()).cloned().collect();
        garbled.into_iter().for_each(|pod| self.write(Edit::Patch(pod, json!({"status": {"startTime": null}}))));
    }

    /// What the volume controller does: it binds a claim to the first volume that is reserved for it, and frees any other.
    pub fn follow_up(&mut self, call: &Call) {
        if let Call::Write { write: Write { change, .. }, .. } = call
            && let ObjectChange::ClaimRef { claim: (_, name), volume: reserved, .. } = change
        {
            let is_bound =
                self.store.get(claim(name, "", 0)).is_some_and(|claim| claim["spec"]["volumeName"].is_string());
            if is_bound {
                self.write(Edit::Patch(volume(reserved, "", 0, ""), json!({"spec": {"claimRef": null}})));
            } else {
                self.write(Edit::Patch(claim(name, "", 0), binding(reserved)));
            }
        }
    }
}
