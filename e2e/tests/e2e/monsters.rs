//! The most extreme pods that the API server accepts.

use berth_e2e::config::PACK;
use berth_e2e::tenancy::{crd, queue};
use berth_e2e::{Cluster, Outcome, Pod, eventually, node, pod};
use serde_json::{Value, json};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn many(count: usize, make: impl Fn(String) -> Value) -> Value {
    (0..count).map(|index| make(format!("k{index}"))).collect()
}

/// Each has `count` of one kind of rule.
fn sprawling(count: usize) -> Vec<Value> {
    let absent = |key: String| json!({"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]});
    let term = |key: String| json!({"labelSelector": absent(key.clone()), "namespaceSelector": {}, "topologyKey": key});
    let spread = |key: String| json!({"maxSkew": i32::MAX, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": absent(key.clone()), "topologyKey": key});
    vec![
        json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": many(count, absent)}}}}),
        json!({"affinity": {"nodeAffinity": {PREFERRED: many(count, |key| json!({"weight": 100, "preference": absent(key)}))}}}),
        json!({"affinity": {"podAntiAffinity": {REQUIRED: many(count, term)}}}),
        json!({"affinity": {"podAffinity": {PREFERRED: many(count, |key| json!({"weight": 100, "podAffinityTerm": term(key)}))}}}),
        json!({"topologySpreadConstraints": many(count, spread)}),
    ]
}

fn monsters() -> Vec<Pod> {
    let most = i64::MAX.to_string();
    let container = |name: String, amount: &str| {
        let resources = json!({"cpu": amount, "memory": amount, "ephemeral-storage": amount});
        json!({"name": name, "image": name, "resources": {"requests": resources, "limits": resources}})
    };
    let ports = Value::from_iter((1..=4000).map(|port| json!({"containerPort": port, "hostPort": port})));
    let mut specs = vec![
        json!({"containers": many(3, |name| container(name, &most)), "initContainers": [container("i".into(), "1e300")]}),
        json!({"containers": many(2000, |name| container(name, "1n"))}),
        json!({"containers": [{"name": "a", "image": "é/@:", "ports": ports}]}),
        json!({"containers": [{"name": "a", "image": "a", "resources": {"limits": {"example.com/x": "9e15"}}}], "terminationGracePeriodSeconds": i64::MAX}),
        json!({"tolerations": many(5000, |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": i64::MIN}))}),
        json!({"volumes": many(3000, |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))}),
        json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}, {"matchExpressions": [{"key": "a", "operator": "Gt", "values": ["99999999999999999999"]}]}]}}}}),
        json!({"topologySpreadConstraints": [{"maxSkew": i32::MAX, "minDomains": i32::MAX, "whenUnsatisfiable": "DoNotSchedule", "topologyKey": "kubernetes.io/hostname"}]}),
    ];
    specs.extend([sprawling(100), sprawling(3000)].concat());
    let labels: Value = (0..10_000).map(|index| (format!("k{index}"), json!("v"))).collect();
    let named = |index: usize| pod(&format!("{index}-{}", "m".repeat(248)));
    let mut pods = Vec::from_iter(specs.into_iter().enumerate().map(|(index, spec)| named(index).spec(spec)));
    pods.extend([
        named(100).with(json!({"metadata": {"labels": labels}})),
        named(101).gang("g", u32::MAX as usize),
        named(102).gang("h", usize::MAX),
    ]);
    pods
}

#[test]
fn each_is_bound_or_given_a_reason_and_other_pods_go_on_being_placed() {
    let cluster = Cluster::start();
    cluster.install(crd("queues"));
    cluster.create_all(2, |index| [queue("limited").max("pods", 1000), queue("plain")][index].clone());
    cluster.create_all(20, |index| node(&format!("n{index}")).cpu(if index == 0 { "9e15" } else { "8" }));
    let berth = cluster.berth().start();
    for (index, monster) in monsters().into_iter().enumerate() {
        let twin = |name: &str| monster.clone().with(json!({"metadata": {"name": format!("{name}-{index}")}}));
        for pod in [monster.clone(), twin("packed").scheduler(PACK)] {
            let created = cluster.create(pod);
            let name = berth_e2e::text(&created["metadata"]["name"]);
            eventually(name, || {
                Some(cluster.outcome(name)).filter(|outcome| *outcome != Outcome::Undecided).ok_or("no word")
            });
        }
        cluster.create(twin("foreign").on("n1"));
        cluster.place(
            pod(&format!("plain-{index}")).queue("plain").cpu("10m").scheduler([PACK, "berth-spread"][index % 2]),
        );
    }
    cluster.await_waiting("packed-13", "more than the limit of");
    assert_eq!(berth.http("/livez").0, 200);
}
