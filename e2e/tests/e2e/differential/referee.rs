//! Puts one pod at a time to both schedulers, on the same state.
//!
//! Both serve the same profile names, each behind a proxy. kube-scheduler's writes are answered and thrown away.
//! berth's bind is held until kube-scheduler has decided too.

use std::fmt;
use std::time::Instant;

use berth_e2e::proxy::{Call, Fault, Proxy, Rule};
use berth_e2e::random::profiles::{self, PROBE};
use berth_e2e::{Berth, Cluster, Outcome, Pod, Process, eventually, namespace, node, object, pod, text, upstream};
use serde_json::{Value, json};

use super::verdict::{Choice, LOG_FLAGS, Verdict};

/// The name of a node, a namespace, a pod and a Service, and the key of a label on them.
const MARKER: &str = "marker";

/// What the schedulers may not have seen yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Changed {
    Nothing,
    /// Pods, nodes or namespaces.
    Objects,
    /// Those, and Services.
    Services,
}

/// A pod that both have decided on, and that is not bound yet.
pub struct Trial {
    pub pod: Value,
    pub upstream: Verdict,
    berth: Choice,
    held_bind: Rule,
}

impl Trial {
    pub fn agrees(&self) -> bool {
        self.upstream.allows(&self.berth)
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut metadata = self.pod["metadata"].clone();
        metadata["managedFields"].take();
        writeln!(f, "Pod: {metadata}\n{}", self.pod["spec"])?;
        write!(f, "berth:          {:?}\nkube-scheduler: {}", self.berth, self.upstream)
    }
}

pub struct Referee<'a> {
    cluster: &'a Cluster,
    _berth: Berth,
    berth_proxy: Proxy,
    upstream: Process,
    upstream_proxy: Proxy,
    upstream_log_offset: u64,
    changed: Changed,
    serial: usize,
}

impl<'a> Referee<'a> {
    pub fn start(cluster: &'a Cluster) -> Self {
        cluster.create(node(MARKER).taint(MARKER, "NoSchedule").cpu(0).memory(0));
        cluster.patch(node(MARKER), &json!({"metadata": {"labels": null}}));
        cluster.create(namespace(MARKER, &json!({})));
        cluster.create(marker_pod().on(MARKER));
        cluster.create(marker_service(""));

        let (berth_proxy, upstream_proxy) = (Proxy::start(cluster), Proxy::start(cluster));
        upstream_proxy.always(|call| call.is_write() && !call.is_bind(), Fault::Pretend);
        let config = profiles::config();
        Self {
            cluster,
            _berth: cluster.berth().kubeconfig(berth_proxy.kubeconfig()).config(&config).spawn(),
            upstream: upstream::scheduler(cluster, upstream_proxy.kubeconfig(), &config, &LOG_FLAGS),
            berth_proxy,
            upstream_proxy,
            upstream_log_offset: 0,
            changed: Changed::Objects,
            serial: 0,
        }
    }

    /// Creates the pod and waits for both decisions. The trial must then be committed or discarded.
    pub fn ask(&mut self, pod: Value) -> Trial {
        let name = text(&pod["metadata"]["name"]).to_owned();
        let its_bind = || {
            let name = name.clone();
            move |call: &Call| call.is_bind() && call.is_for(&name)
        };
        let held_bind = self.berth_proxy.always(its_bind(), Fault::HoldRequest);
        let pretended_bind = self.upstream_proxy.always(its_bind(), Fault::Pretend);
        let start = Instant::now();
        let pod = self.cluster.create(pod);

        let key = format!("{}/{name}", text(&pod["metadata"]["namespace"]));
        let mut log = String::new();
        let upstream = eventually(&format!("kube-scheduler to decide on {key}"), || {
            log += &self.upstream.log_from(&mut self.upstream_log_offset);
            Verdict::read(&log, &key).ok_or("no decision")
        });
        pretended_bind.lift();

        let berth = eventually(&format!("berth to decide on {key}"), || {
            let calls = self.berth_proxy.calls(|call| call.at >= start && call.is_for(&name));
            match calls.iter().find(|call| call.is_bind()) {
                Some(bind) => Ok(Choice::Node(bind.target())),
                None if calls.is_empty() => Err(Outcome::Undecided),
                None => match Outcome::of(&self.cluster.get(pod.clone())) {
                    Outcome::Waiting(waiting) => Ok(Choice::refusal(&waiting.message)),
                    other => Err(other),
                },
            }
        });
        Trial { pod, upstream, berth, held_bind }
    }

    /// Lets berth's bind through.
    pub fn commit(&mut self, trial: &Trial) {
        trial.held_bind.lift();
        self.cluster.await_object(trial.pod.clone(), |pod| pod["spec"]["nodeName"].is_string());
        if trial.berth != trial.upstream.choice {
            // kube-scheduler has charged the pod to another node.
            self.changed = self.changed.max(Changed::Objects);
        }
    }

    /// Deletes the pod.
    pub fn discard(&mut self, trial: &Trial) {
        match (&trial.berth, trial.upstream.node()) {
            (Choice::Node(_), _) => self.commit(trial),
            // kube-scheduler believes in its bind, and gives the room back only for a pod that it has seen bound.
            (Choice::Refusal(_), Some(node)) => {
                let binding = json!({"metadata": {"name": trial.pod["metadata"]["name"]}, "target": {"name": node}});
                self.cluster.post(trial.pod.clone(), "binding", &binding);
            }
            (Choice::Refusal(_), None) => {}
        }
        self.cluster.delete(trial.pod.clone());
        trial.held_bind.lift();
        if !trial.agrees() {
            self.changed = self.changed.max(Changed::Objects);
        }
    }

    /// Returns once both schedulers have seen every change so far.
    ///
    /// Each kind has a watch of its own, in order. So a fresh mark goes on one object of each kind, and then a probe
    /// pod whose fate depends on those marks is asked about until both answer accordingly.
    pub fn catch_up(&mut self, changed: Changed) {
        let changed = changed.max(self.changed);
        let mark = self.serial.to_string();
        if changed >= Changed::Objects {
            let patch = json!({"metadata": {"labels": {MARKER: mark}}});
            for object in [node(MARKER).into(), namespace(MARKER, &json!({})), marker_pod().into()] {
                self.cluster.patch(object, &patch);
            }
            let marked = json!({"matchLabels": {MARKER: mark}});
            let term = json!({"topologyKey": MARKER, "labelSelector": marked, "namespaceSelector": marked});
            let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            let probe = probe().node_selector(MARKER, &mark).spec(json!({"affinity": affinity}));
            self.probe_until(&probe, |choice| matches!(choice, Choice::Node(_)));
        }
        if changed >= Changed::Services {
            self.cluster.patch(marker_service(&mark), &marker_service(&mark));
            let probe = probe().node_selector(MARKER, &mark).label("selected", &mark);
            self.probe_until(&probe, |choice| matches!(choice, Choice::Refusal(_)));
        }
        self.changed = Changed::Nothing;
    }

    fn probe_until(&mut self, probe: &Pod, caught_up: impl Fn(&Choice) -> bool) {
        eventually("both schedulers to catch up", || {
            self.serial += 1;
            let name = json!({"metadata": {"name": format!("probe{}", self.serial)}});
            let trial = self.ask(probe.clone().with(name).into());
            self.discard(&trial);
            let done = caught_up(&trial.berth) && caught_up(&trial.upstream.choice);
            if done { Ok(()) } else { Err(trial.to_string()) }
        });
    }
}

fn marker_pod() -> Pod {
    pod(MARKER).namespace(MARKER)
}

fn marker_service(mark: &str) -> Value {
    let mut service = object("v1", "Service", MARKER, MARKER);
    service["spec"] = json!({"clusterIP": "None", "selector": {"selected": mark}});
    service
}

/// It can only go to the marker node, which has no resources or topology labels, so it sways no other pod's fate.
fn probe() -> Pod {
    marker_pod().scheduler(PROBE).spec(json!({"tolerations": [{"operator": "Exists"}]}))
}
