//! An endless run of edits to a cluster that needs no API server.

use serde_json::{Value, json};

use super::pods::{APPS, NAMESPACES, OWNERS, TEAMS};
use super::{Dice, groups, nodes, pods, pruned, storage};
use crate::{budget, merge, namespace, node, object, pod, text};

const TEMPLATES: usize = 8;

#[derive(Clone, Debug)]
pub enum Edit {
    /// Creates the object, or replaces it.
    Put(Value),
    /// A JSON merge patch, for an object that may be gone.
    Patch(Value, Value),
    Delete(Value),
}

pub struct Churn {
    pub dice: Dice,
    /// Adds volumes, priorities, nominations, disruption budgets and DaemonSets.
    pub rich: bool,
    max_nodes: usize,
    max_pods: usize,
    templates: Vec<Value>,
    pods: Vec<Value>,
    serial: usize,
}

impl Churn {
    pub fn new(seed: u64, max_nodes: usize, max_pods: usize) -> Self {
        let dice = Dice::new(seed);
        let templates = (0..TEMPLATES).map(|_| pods::template(&dice)).collect();
        Self { dice, rich: false, max_nodes, max_pods, templates, pods: Vec::new(), serial: 0 }
    }

    /// Most of the nodes and a few of everything else, to start from.
    pub fn start(&mut self) -> Vec<Edit> {
        let present = (0..self.max_nodes).filter(|_| self.dice.percent(80));
        let mut edits: Vec<_> = present.map(|index| Edit::Put(nodes::node(&self.dice, &nodes::name(index)))).collect();
        edits.extend((0..30).map(|_| self.edit_group()));
        edits.extend(storage::all(&self.dice, self.max_nodes).into_iter().filter(|_| self.rich).map(Edit::Put));
        edits
    }

    /// A pod with no node, often from a template used before. Later edits may be about it.
    pub fn pod(&mut self) -> Value {
        let slot = self.dice.int(0..=TEMPLATES - 1);
        if self.dice.percent(30) {
            self.templates[slot] = pods::template(&self.dice);
        }
        self.serial += 1;
        let mut pod = self.templates[slot].clone();
        pod["metadata"]["name"] = format!("p{}", self.serial).into();
        if self.rich {
            pod = self.enrich(pod);
        }
        self.pods.push(object("v1", "Pod", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"])));
        pod
    }

    pub fn edit(&mut self) -> Edit {
        match self.dice.int(1..=20) {
            _ if self.pods.len() > self.max_pods => self.remove_pod(),
            1..=4 if !self.pods.is_empty() => self.remove_pod(),
            5..=7 if !self.pods.is_empty() => self.edit_pod(),
            8..=14 => self.edit_node(),
            15..=16 if self.rich => self.edit_extra(),
            15..=17 => self.edit_group(),
            _ => {
                let mut pod = self.pod();
                merge(&mut pod["spec"], json!({"schedulerName": "other", "nodeName": self.node_name()}));
                Edit::Put(pod)
            }
        }
    }

    fn enrich(&self, mut pod: Value) -> Value {
        let dice = &self.dice;
        pod["spec"]["priority"] = dice.pick(&[0, 0, 0, 1, 2, 3]).into();
        if pod["metadata"]["namespace"] == "default" && dice.percent(50) {
            pod["spec"]["volumes"] = storage::mounts(dice);
        }
        match dice.int(1..=25) {
            1 => merge(
                &mut pod,
                json!({"spec": {"schedulerName": "other"}, "status": {"nominatedNodeName": self.node_name()}}),
            ),
            2 => {
                let daemon =
                    crate::pod(text(&pod["metadata"]["name"])).daemon(dice.pick(&APPS[..2]), &self.node_name());
                pod = daemon.cpu(1).scheduler(dice.pick(&["other", "stock"])).into();
            }
            _ => {}
        }
        pod
    }

    fn edit_extra(&self) -> Edit {
        let dice = &self.dice;
        let object = match dice.int(1..=10) {
            1 => pod(dice.pick(&APPS[..2])).cpu(dice.int(1..=2)).replicated("DaemonSet", 0),
            2 => crate::storage::with(
                budget(dice.pick(&APPS), 1),
                json!({"status": {"disruptionsAllowed": dice.int(0..=2)}}),
            ),
            _ => dice.pick(&storage::all(dice, self.max_nodes)),
        };
        if dice.percent(25) { Edit::Delete(object) } else { Edit::Put(object) }
    }

    fn node_name(&self) -> String {
        nodes::name(self.dice.int(0..=self.max_nodes - 1))
    }

    fn remove_pod(&mut self) -> Edit {
        Edit::Delete(self.pods.swap_remove(self.dice.int(0..=self.pods.len() - 1)))
    }

    fn edit_pod(&self) -> Edit {
        let patch = match self.dice.int(1..=5) {
            1 => json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}),
            2 => json!({"status": {"phase": "Succeeded"}}),
            3 => json!({"spec": {"containers": pods::template(&self.dice)["spec"]["containers"]}}),
            _ => json!({"metadata": {"labels": pods::labels(&self.dice)}}),
        };
        Edit::Patch(self.dice.pick(&self.pods), patch)
    }

    fn edit_node(&self) -> Edit {
        let (dice, name) = (&self.dice, self.node_name());
        let patch = match dice.int(1..=8) {
            1 => return Edit::Delete(node(&name).into()),
            2..=3 => return Edit::Put(nodes::node(dice, &name)),
            4..=5 => json!({"metadata": {"labels": nodes::labels(dice, &name)}}),
            6 => json!({"spec": nodes::spec(dice)}),
            7 => json!({"status": {"allocatable": nodes::resources(dice)}}),
            _ => json!({"status": {"images": nodes::images(dice)}}),
        };
        Edit::Patch(node(&name).into(), patch)
    }

    fn edit_group(&self) -> Edit {
        let dice = &self.dice;
        let object = match dice.int(1..=4) {
            1 => pruned(namespace(dice.pick(&NAMESPACES), &json!({"team": dice.maybe(75, || dice.pick(&TEAMS))}))),
            2 => groups::service(dice, dice.int(0..=4)),
            _ => groups::owner(dice, dice.pick(&OWNERS[..3]), dice.pick(&NAMESPACES), dice.pick(&APPS)),
        };
        if dice.percent(20) { Edit::Delete(object) } else { Edit::Put(object) }
    }
}
