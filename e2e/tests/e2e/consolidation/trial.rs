//! 45 nodes in three zones, spread evenly to 40% by kube-scheduler. `BERTH_E2E_TRIALS` gives more seeds than one.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_e2e::config::{PACK, packing, spreading, unthrottled, with_args};
use berth_e2e::kubelets::{Kubelets, app, is_ready};
use berth_e2e::random::Dice;
use berth_e2e::services::{NODE_TYPES, Service, prices, typed_node};
use berth_e2e::{Cluster, Output, Process, berth, items, pod, text, upstream};
use serde_json::{Value, json};

use super::{CONTROLLERS, moving};

const NODES: usize = 45;
const PROTECTED: [&str; 3] = ["bare", "karpenter", "autoscaler"];

/// Every seed runs and prints its figures, even after one has failed.
fn for_each_seed(trial: impl Fn(u64) + std::panic::RefUnwindSafe) {
    let seeds = 0..std::env::var("BERTH_E2E_TRIALS").map_or(1, |count| count.parse().unwrap());
    let failed = Vec::from_iter(seeds.filter(|seed| std::panic::catch_unwind(|| trial(*seed)).is_err()));
    assert!(failed.is_empty(), "the seeds {failed:?} fail");
}

/// The most nodes that may stay in use.
///
/// The controllers' timing moves one seed's result by two or three nodes, so a default run allows two more than the
/// target. A run with `BERTH_E2E_TRIALS` holds each seed to the target itself.
fn limit(bound: usize, percent: usize) -> usize {
    (bound * percent).div_ceil(100) + if std::env::var_os("BERTH_E2E_TRIALS").is_some() { 0 } else { 2 }
}

/// The fields end in this order, so that nothing outlives the cluster.
struct Trial {
    kubelets: Kubelets,
    _controllers: Process,
    cluster: Cluster,
    services: Vec<Service>,
    types: usize,
}

fn node_of(pod: &Value) -> usize {
    text(&pod["spec"]["nodeName"])[1..].parse().unwrap()
}

fn kube_scheduler(cluster: &Cluster, profile: Value) -> Process {
    let mut config = unthrottled(&[profile]);
    config["leaderElection"] = json!({"leaderElect": false});
    upstream::scheduler(cluster, &cluster.kubeconfig(), &config, &[])
}

fn most_allocated() -> Value {
    let profile = json!({"schedulerName": PACK, "plugins": {"score": {"disabled": [{"name": "NodeResourcesBalancedAllocation"}]}}});
    with_args(profile, "NodeResourcesFit", &json!({"scoringStrategy": {"type": "MostAllocated"}}))
}

impl Trial {
    /// Every pod names `berth-pack`, which for now is kube-scheduler with its default plugins.
    fn spread(seed: u64, types: usize) -> Self {
        let cluster = Cluster::start();
        cluster.create_all(NODES, |index| typed_node(index, types));
        let cpus: usize = (0..NODES).map(|index| NODE_TYPES[index / 3 % types].1).sum();
        let services = Service::fill(cpus * 2 / 5, &Dice::new(seed));
        let (kubelets, controllers) = (Kubelets::start(&cluster), upstream::controllers(&cluster, CONTROLLERS));
        let _scheduler = kube_scheduler(&cluster, spreading(PACK));
        for service in &services {
            cluster.create(service.deployment(PACK));
            service.budget().map(|budget| cluster.create(budget));
        }
        let [bare, karpenter, autoscaler] =
            PROTECTED.map(|name| pod(name).label("app", name).scheduler(PACK).cpu("100m"));
        cluster.create(bare);
        cluster.create(karpenter.annotation("karpenter.sh/do-not-disrupt", "true").replicated("Deployment", 1));
        cluster.create(
            autoscaler
                .annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")
                .replicated("Deployment", 1),
        );
        let trial = Self { kubelets, _controllers: controllers, cluster, services, types };
        trial.await_pods("app");
        trial
    }

    fn pods(&self) -> Vec<Value> {
        self.kubelets.history().pods.values().cloned().collect()
    }

    /// Waits until every pod is ready and, but for the bare one, has this image.
    fn await_pods(&self, image: &str) {
        let wanted = self.services.iter().map(|service| service.replicas).sum::<usize>() + PROTECTED.len();
        let is_done =
            |pod: &&Value| is_ready(pod) && (app(pod) == "bare" || pod["spec"]["containers"][0]["image"] == image);
        let (mut last, mut since) = (0, Instant::now());
        loop {
            let history = self.kubelets.history();
            let done = history.pods.values().filter(is_done).count();
            if (done, history.pods.len()) == (wanted, wanted) {
                return;
            }
            if std::mem::replace(&mut last, done) != done {
                since = Instant::now();
            }
            let left =
                Vec::from_iter(history.pods.values().filter(|pod| !is_ready(pod)).map(|pod| pod["status"].to_string()));
            drop(history);
            assert!(since.elapsed() < Duration::from_mins(1), "{done} of {wanted} pods are ready: {left:?}");
            sleep(Duration::from_millis(200));
        }
    }

    fn roll_out(&self) {
        for deployment in self.cluster.list("/apis/apps/v1/deployments") {
            let mut containers = deployment["spec"]["template"]["spec"]["containers"].clone();
            containers[0]["image"] = "app:v2".into();
            let name = pod(text(&deployment["metadata"]["name"])).replicated("Deployment", 1);
            self.cluster.patch(name, &json!({"spec": {"template": {"spec": {"containers": containers}}}}));
        }
        self.await_pods("app:v2");
    }

    fn nodes_in_use(&self) -> BTreeSet<usize> {
        self.pods().iter().map(node_of).collect()
    }

    fn cost(&self) -> f64 {
        self.nodes_in_use().iter().map(|index| NODE_TYPES[index / 3 % self.types].3).sum()
    }

    /// The fewest nodes of the first type that the pods' CPU and memory add up to.
    fn bound(&self) -> usize {
        let sum = |each: fn(&Service) -> usize| self.services.iter().map(|it| it.replicas * each(it)).sum::<usize>();
        (sum(|it| it.millicores) + 100 * PROTECTED.len())
            .div_ceil(16_000)
            .max(sum(|it| it.mebibytes).div_ceil(64 * 1024))
    }

    fn in_one_zone(&self) -> BTreeSet<String> {
        let mut zones = BTreeMap::<String, Vec<usize>>::new();
        self.pods().iter().for_each(|pod| zones.entry(app(pod).into()).or_default().push(node_of(pod) % 3));
        zones.retain(|_, zones| zones.len() > 1 && zones.iter().all(|zone| *zone == zones[0]));
        zones.into_keys().collect()
    }
}

#[test]
fn one_rolling_update_empties_nodes_and_keeps_replicas_in_several_zones() {
    for_each_seed(|seed| {
        let trial = Trial::spread(seed, 1);
        let (before, exposed) = (trial.nodes_in_use().len(), trial.in_one_zone());
        let _berth = trial.cluster.berth().config(&unthrottled(&[packing(PACK)])).start();
        trial.roll_out();
        let (after, bound) = (trial.nodes_in_use().len(), trial.bound());
        println!("seed {seed}: a rollout took {before} nodes to {after}; the bound is {bound}");
        assert!(after <= limit(bound, 120));
        assert_eq!(Vec::from_iter(trial.in_one_zone().difference(&exposed)), [""; 0]);
    });
}

#[test]
#[ignore = "it takes minutes"]
fn on_mixed_types_of_node_a_rolling_update_costs_less_than_under_most_allocated() {
    for_each_seed(|seed| {
        let cost_under = |start: &dyn Fn(&Cluster) -> Process| {
            let trial = Trial::spread(seed, NODE_TYPES.len());
            let _scheduler = start(&trial.cluster);
            trial.roll_out();
            trial.cost()
        };
        let berth_with = |profile| {
            let config = unthrottled(&[profile]);
            cost_under(&|cluster| cluster.berth().config(&config).start().into())
        };
        let (unpriced, priced) = (
            berth_with(packing(PACK)),
            berth_with(with_args(packing(PACK), "TightPack", &json!({"prices": prices()}))),
        );
        let upstream = cost_under(&|cluster| kube_scheduler(cluster, most_allocated()));
        println!(
            "seed {seed}: {unpriced:.2} an hour under berth, {priced:.2} with prices, and {upstream:.2} under MostAllocated"
        );
        assert!(unpriced < upstream && priced < upstream);
    });
}

#[test]
fn moves_pack_the_cluster_as_predicted_and_break_no_budget_and_no_protection() {
    for_each_seed(|seed| {
        let trial = Trial::spread(seed, 1);
        let (Trial { cluster, kubelets, .. }, before) = (&trial, trial.nodes_in_use().len());
        let first_pods = BTreeSet::from_iter(kubelets.history().pods.keys().cloned());
        let exposed = trial.in_one_zone();
        for budget in trial.services.iter().filter_map(Service::budget) {
            cluster.await_object(budget, |budget| budget["status"]["disruptionsAllowed"] == 1);
        }
        let mut simulate = berth("simulate --from-cluster --consolidate -o json --kubeconfig".split(' '));
        let predicted: Value = serde_json::from_str(&Output::of(simulate.arg(cluster.kubeconfig())).success()).unwrap();
        kubelets.start_over();
        let scheduler = cluster.berth().config(&moving(json!({"maxMovesPerHour": 1000}))).start();
        let (mut moves, mut since) = (0, Instant::now());
        while since.elapsed() < Duration::from_secs(if moves == 0 { 60 } else { 8 }) {
            let gone = kubelets.history().gone.len();
            if std::mem::replace(&mut moves, gone) != gone {
                since = Instant::now();
            }
            sleep(Duration::from_millis(200));
        }
        trial.await_pods("app");

        let (in_use, bound, gone) = (trial.nodes_in_use(), trial.bound(), kubelets.history().gone.clone());
        let is_wasted =
            |pod: &&Value| in_use.contains(&node_of(pod)) || !first_pods.contains(text(&pod["metadata"]["uid"]));
        let (wasted, freed, foreseen) =
            (gone.iter().filter(is_wasted).count(), before - in_use.len(), items(&predicted["nodesFreed"]).len());
        println!(
            "seed {seed}: {moves} moves, {wasted} wasted, took {before} nodes to {}; the bound is {bound}; {foreseen} were to be freed",
            in_use.len()
        );
        assert!(
            in_use.len() <= limit(bound, 105) && wasted * 50 <= moves && foreseen.abs_diff(freed) * 10 <= freed,
            "{}",
            scheduler.log()
        );
        assert!(gone.iter().all(|pod| !PROTECTED.contains(&app(pod))));
        let fewest_ready = kubelets.history().fewest_ready.clone();
        assert!(trial.services.iter().all(|it| fewest_ready[&it.name] + 1 >= it.replicas), "{fewest_ready:?}");
        assert_eq!(Vec::from_iter(trial.in_one_zone().difference(&exposed)), [""; 0]);
        cluster.assert_no_overcommit();

        scheduler.await_metric("berth_nodes_in_use", in_use.len() as u64);
        assert_eq!(scheduler.metric("berth_moves_total"), moves as u64);
        assert_eq!(scheduler.metric(r#"berth_move_plans_total{result="finished"}"#), freed as u64);
        cluster.await_event(text(&gone[0]["metadata"]["name"]), "Moved");
        cluster.await_event(text(&gone[0]["spec"]["nodeName"]), "Emptied");
    });
}
