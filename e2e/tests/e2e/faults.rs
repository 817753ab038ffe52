//! Every kind of fault in turn on a real control plane, while pods, gangs and volumes churn and a market bills.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_e2e::config::{PACK, SPREAD, packing, spreading, with_profiles};
use berth_e2e::proxy::{Call, Fault, Proxy, Relay};
use berth_e2e::random::Dice;
use berth_e2e::storage::{NO_PROVISIONER, claim, class, volume, with};
use berth_e2e::tenancy::{PLUGINS, bid, buyer, crd, market, pod_group, pod_group_crd, queue};
use berth_e2e::{Berth, Cluster, Signal, eventually, items, node, pod, text, upstream, violations};
use http::Method;
use serde_json::{Value, json};

const NODES: usize = 4;
const CPUS: usize = 3;

struct Storm<'a> {
    cluster: &'a Cluster,
    proxy: Proxy,
    /// In front of the proxy.
    relay: Relay,
    replicas: Vec<Berth>,
    dice: Dice,
    serial: usize,
    /// The names of each job's pods, oldest first.
    jobs: Vec<Vec<String>>,
}

type Injection = fn(&mut Storm);

fn node_name(index: usize) -> String {
    format!("n{index}")
}

fn is_work(call: &Call) -> bool {
    call.is_write() && !call.is_about_lease()
}

impl Storm<'_> {
    /// Replaces those that have ended, as the Deployment would.
    fn keep_replicas(&mut self) {
        self.replicas.retain(|replica| replica.is_running());
        let election =
            json!({"leaderElection": {"leaseDuration": "5s", "renewDeadline": "3s", "retryPeriod": "500ms"}});
        let config = with(with_profiles(&[spreading(SPREAD), packing(PACK)]), election);
        while self.replicas.len() < 2 {
            let file =
                self.cluster.write(&format!("config-{}-{}.json", self.serial, self.replicas.len()), config.to_string());
            self.replicas
                .push(self.cluster.berth().kubeconfig(self.relay.kubeconfig()).config_file(&file).electing().spawn());
        }
    }

    fn leader(&mut self) -> usize {
        eventually("a leader", || {
            self.keep_replicas();
            self.replicas.iter().position(|replica| replica.log().contains("became the leader")).ok_or("none")
        })
    }

    fn delete(&self, name: &str) {
        _ = self.cluster.call(&Method::DELETE, &format!("/api/v1/namespaces/default/pods/{name}"), &Value::Null);
    }

    /// A fault lasts until its pod goes, so a check before each deletion misses none.
    fn check(&self) {
        let (nodes, pods) = (self.cluster.list("/api/v1/nodes"), self.cluster.pods());
        assert_eq!(berth_e2e::overcommits(&nodes, &pods), [""; 0]);
        assert_eq!(violations(&nodes, &pods), BTreeSet::new());
        for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
            for mount in items(&pod["spec"]["volumes"]) {
                let claim = self.cluster.get(claim(text(&mount["persistentVolumeClaim"]["claimName"]), "", 0));
                assert_eq!(text(&claim["spec"]["volumeName"]).split('-').next(), pod["spec"]["nodeName"].as_str());
            }
        }
    }

    /// The pods never ask for more than there is, so all of them fit in the end and no eviction has a cause.
    fn churn(&mut self, rounds: usize) {
        for _ in 0..rounds {
            self.check();
            self.serial += 1;
            if self.jobs.len() == 3 {
                self.jobs.remove(self.dice.int(0..=2)).iter().for_each(|name| self.delete(name));
            }
            let name = format!("p{}", self.serial);
            let model = |name: &str| pod(name).cpu(1).queue("work").scheduler(self.dice.pick(&[SPREAD, PACK]));
            let pods = match self.dice.int(1..=4) {
                1 => Vec::from_iter((0..3).map(|index| model(&format!("{name}-{index}")).gang(&name, 3))),
                2 => vec![model(&name).label("app", "solo").repels("solo")],
                3 => {
                    (0..NODES)
                        .map(node_name)
                        .for_each(|node| drop(self.cluster.create(volume(&format!("{node}-{name}"), &name, 1, &node))));
                    self.cluster.create(class(&name, NO_PROVISIONER));
                    self.cluster.create(claim(&name, &name, 1));
                    vec![model(&name).cpu(0).claim(&name)]
                }
                _ => {
                    // It is made again under its name while its bind may be under way.
                    self.cluster.create(model(&name).cpu(2));
                    self.delete(&name);
                    vec![model(&name)]
                }
            };
            self.jobs
                .push(pods.into_iter().map(|pod| text(&self.cluster.create(pod)["metadata"]["name"]).into()).collect());
            sleep(Duration::from_millis(self.dice.pick(&[0, 20, 150])));
        }
    }

    fn await_calm(&mut self) {
        eventually("every pod to be bound", || {
            self.keep_replicas();
            let waiting = self.cluster.pods().into_iter().find(|pod| pod["spec"]["nodeName"].is_null());
            waiting.map_or(Ok(()), |pod| Err(json!([pod["metadata"]["name"], pod["status"]]).to_string()))
        });
        self.check();
    }

    fn disturb_requests(&mut self) {
        let faults = [
            Fault::DropReply,
            Fault::DropRequest,
            Fault::ReplaceReply(500),
            Fault::Refuse(503),
            Fault::Throttle(1),
            Fault::HoldReply,
            Fault::HoldRequest,
        ];
        for fault in faults {
            let rules = [
                self.proxy.once(Call::is_bind, fault),
                self.proxy.always(|call| is_work(call) && rand::random_ratio(1, 3), fault),
            ];
            self.churn(3);
            self.cluster.create(pod("extra").queue("work"));
            rules[0].await_hits(1);
            self.delete("extra");
            rules.iter().for_each(berth_e2e::proxy::Rule::lift);
        }
    }

    fn disturb_watches(&mut self) {
        self.proxy.stall_watches();
        self.churn(3);
        self.proxy.resume_watches();
        self.proxy.stall_watches();
        self.churn(3);
        self.proxy.once(|call| call.is_watch("pods"), Fault::Expire);
        self.proxy.once(|call| call.is_watch("nodes"), Fault::Refuse(410));
        self.proxy.cut_watches();
    }

    fn add_latency(&mut self) {
        let rule = self.proxy.always(|_| true, Fault::Delay(Duration::from_millis(400)));
        self.churn(3);
        self.await_calm();
        rule.lift();
    }

    fn throttle_one_kind(&mut self) {
        let rule = self.proxy.always(|call| call.reads("replicationcontrollers"), Fault::Throttle(1));
        self.proxy.cut_watches();
        self.churn(3);
        self.await_calm();
        rule.lift();
    }

    /// The list that follows an expired watch is refused as expired too, as its second page would be.
    fn expire_a_list(&self) {
        self.proxy.once(|call| call.is_watch("pods"), Fault::Expire);
        let rule = self.proxy.once(|call| call.is_list("pods"), Fault::Refuse(410));
        self.proxy.cut_watches();
        rule.await_hits(1);
    }

    fn delete_a_node_during_a_bind(&mut self) {
        self.jobs.drain(..).flatten().collect::<Vec<_>>().iter().for_each(|name| self.delete(name));
        let rule = self.proxy.always(|call| call.is_bind() && call.is_for("stranded"), Fault::HoldRequest);
        self.cluster.create(pod("stranded").queue("work").cpu(1));
        rule.await_hits(1);
        let target = self.proxy.calls(|call| call.is_bind() && call.is_for("stranded"))[0].target();
        self.cluster.delete(node(&target));
        rule.lift();
        self.cluster.await_bound("stranded");
        self.cluster.create(node(&target).cpu(CPUS));
        self.jobs.push(vec!["stranded".into()]);
    }

    fn rotate_the_token(&mut self) {
        let leader = self.leader();
        self.proxy.rotate_token();
        self.cluster.place(pod("extra").queue("work"));
        self.delete("extra");
        let renewals = || self.proxy.calls(|call| call.method == Method::PUT && call.token == "first-next").len();
        eventually("the lease to be renewed", || Some(renewals()).filter(|count| *count > 1).ok_or("not yet"));
        assert!(self.replicas[leader].is_running());
    }

    fn kill_the_leader(&mut self) {
        let leader = self.leader();
        self.churn(1);
        self.replicas.swap_remove(leader).signal(Signal::KILL);
    }

    fn freeze_the_leader(&mut self) {
        let leader = self.leader();
        self.churn(1);
        let mut frozen = self.replicas.swap_remove(leader);
        frozen.signal(Signal::STOP);
        self.churn(3);
        self.await_calm();
        self.leader();
        frozen.signal(Signal::CONT);
        assert_eq!(frozen.await_exit().code(), Some(1));
    }
}

#[test]
fn every_promise_holds_through_every_kind_of_fault() {
    let cluster = &Cluster::start();
    [crd("queues"), crd("bids"), pod_group_crd(PLUGINS)].into_iter().for_each(|crd| cluster.install(crd));
    cluster.create_all(NODES, |index| node(&node_name(index)).cpu(CPUS));
    // This buyer always uses one slot, at a rate of 1 a second.
    let meter = pod("meter").queue("meter").cpu(1).on("aside").into();
    let furniture = [
        market("market", "1s", "0s").into(),
        buyer("meter", "100000").into(),
        bid("default", "meter", "1"),
        queue("work").into(),
    ];
    furniture
        .into_iter()
        .chain([node("aside").cpu(1).cordoned().into(), meter])
        .for_each(|object: Value| drop(cluster.create(object)));
    let (_controllers, began) = (upstream::controllers(cluster, "persistentvolume-binder"), Instant::now());
    let seed = std::env::var("BERTH_E2E_SEED").map_or(1, |seed| seed.parse().unwrap());
    let proxy = Proxy::start(cluster);
    let mut storm = Storm {
        cluster,
        relay: Relay::start(cluster, proxy.kubeconfig()),
        proxy,
        replicas: Vec::new(),
        dice: Dice::new(seed),
        serial: 0,
        jobs: Vec::new(),
    };

    let faults: [(&str, Injection); 14] = [
        ("requests", |storm| storm.disturb_requests()),
        ("watches", |storm| storm.disturb_watches()),
        ("objects that won't decode", |storm| {
            storm.cluster.create(with(pod_group(PLUGINS, "garbled", 1), json!({"spec": {"minMember": "many"}})));
            storm.cluster.create(queue("garbled").namespaces(&[]).max("gpu", 1));
        }),
        ("a rotated token", |storm| storm.rotate_the_token()),
        ("silent connections", |storm| storm.relay.silence_connections()),
        ("latency", |storm| storm.add_latency()),
        ("a throttled kind", |storm| storm.throttle_one_kind()),
        ("an expired list", |storm| storm.expire_a_list()),
        ("a rotated authority", |storm| storm.relay.rotate_authority()),
        ("a node", |storm| storm.delete_a_node_during_a_bind()),
        ("SIGKILL", |storm| storm.kill_the_leader()),
        ("SIGSTOP", |storm| storm.freeze_the_leader()),
        ("the API server", |storm| storm.cluster.restart_api_server()),
        ("etcd", |storm| storm.cluster.restart_etcd()),
    ];
    for (name, fault) in faults {
        storm.leader();
        storm.churn(2);
        eprintln!("{:.0?}: {name}", began.elapsed());
        fault(&mut storm);
        storm.churn(3);
        storm.await_calm();
    }

    // No room is leaked: with the other pods gone, each node takes one that needs all of it.
    storm.jobs.concat().iter().for_each(|name| storm.delete(name));
    cluster.create_all(NODES, |index| pod(&format!("whole-{index}")).queue("work").cpu(CPUS));
    storm.await_calm();
    let evictions = storm.proxy.calls(|call| call.method == Method::DELETE || call.path.ends_with("/eviction"));
    assert!(evictions.is_empty(), "{evictions:?}");

    let mut bills = BTreeMap::new();
    for call in storm.proxy.calls(|call| call.path.ends_with("/meter/status") && call.status == Some(200)) {
        let billing = serde_json::from_slice::<Value>(&call.body).unwrap()["status"]["billing"].clone();
        if let Some(until) = billing["billedUntil"].as_str() {
            let second = until.parse::<k8s_openapi::jiff::Timestamp>().unwrap().as_second();
            assert_eq!(
                bills.insert(second, text(&billing["spent"]).parse::<f64>().unwrap()),
                None,
                "{until} was billed twice"
            );
        }
    }
    let steps = Vec::from_iter(bills);
    let is_fair =
        |[(from, paid), (to, total)]: &[(i64, f64); 2]| total > paid && total - paid <= (to - from) as f64 + 1e-9;
    assert!(steps.len() > 3 && steps.array_windows().all(is_fair), "{steps:?}");
}
