//! What controllers and kubelets do about moves: a pod that is moved is created again, and is ready once it is bound.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::driver::Simulation;
use crate::model::{DeletionCost, Mobility, Object, Pod, PodEdit, Shape, Shared, Sym, Uid};

#[derive(Default)]
pub(super) struct Controllers {
    /// Each move that is done: the pod, the node that it left and the node that it came to.
    pub moves: Vec<(Arc<Pod>, Sym, Sym)>,
    /// The UID of each moved pod's replacement, which has the same name.
    pub replaced_by: HashMap<Uid, Uid>,
    pub replacements: HashSet<Uid>,
    made: usize,
}

fn with_mobility(pod: &Pod, mobility: Mobility) -> Object {
    Object::Pod(Pod { shape: Shared::new(Shape { mobility, ..(*pod.shape).clone() }), ..pod.clone() })
}

impl Simulation {
    /// Runs until no move is under way and none is left to plan.
    pub fn finish_moves(&mut self) {
        while self.engine.has_moves_to_do() {
            self.settle(self.now);
            match self.next_timer().filter(|_| self.engine.has_moves_to_do()) {
                Some(next) => self.now = next,
                None => return,
            }
        }
    }

    /// Runs until `end`, through every timer.
    #[cfg(feature = "harness")]
    pub fn run_until(&mut self, end: crate::model::Time) {
        while self.now < end {
            self.settle(self.now);
            self.now = self.next_timer().map_or(end, |next| next.min(end));
        }
    }

    fn replace(&mut self, pod: &Pod) {
        let Some(controllers) = &mut self.controllers else { return };
        controllers.made += 1;
        let uid = Uid(format!("replacement {}", controllers.made).into());
        controllers.replaced_by.insert(pod.uid.clone(), uid.clone());
        controllers.replacements.insert(uid.clone());
        self.apply(Object::Pod(Pod { uid, node: None, started: None, status: Some(Box::default()), ..pod.clone() }));
    }

    pub(super) fn start_pod(&mut self, pod: &Pod, node: &Sym) {
        let started = self.starts_pods.then(|| self.cache().unix_seconds()).or(pod.started);
        self.apply(Object::Pod(Pod { node: Some(node.clone()), started, ready: true, status: None, ..pod.clone() }));
    }

    /// A workload has one pod moving at a time, so its budget can allow as much as before at once.
    pub(super) fn evict_for_move(&mut self, pod: &Pod) {
        let budgets = self.cache().disruptions().budgets_of(pod);
        let budgets = Vec::from_iter(budgets.map(|it| Object::DisruptionBudget(it.name.clone(), it.budget.clone())));
        self.delete_pod(&pod.uid);
        budgets.into_iter().for_each(|budget| self.apply(budget));
        if pod.shape.mobility.surged_from.is_none() {
            self.replace(pod);
        }
    }

    pub(super) fn edit_pod(&mut self, pod: &Pod, edit: PodEdit) {
        let mobility = pod.shape.mobility.clone();
        match edit {
            PodEdit::Detach { replica_set } => {
                self.apply(with_mobility(pod, Mobility { workload: None, surged_from: Some(replica_set), ..mobility }));
                self.replace(pod);
            }
            // The ReplicaSet would have a pod too many, and delete one.
            PodEdit::Reattach { .. } => self.delete_pod(&pod.uid),
            PodEdit::LowerDeletionCost => {
                self.apply(with_mobility(pod, Mobility { deletion_cost: DeletionCost::Berth, ..mobility }));
            }
            PodEdit::RemoveDeletionCost => {
                self.apply(with_mobility(pod, Mobility { deletion_cost: DeletionCost::Unset, ..mobility }));
            }
        }
    }
}
