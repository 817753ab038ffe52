//! Repacking, comparing, draining, growing and replaying.

use berth_e2e::storage::{claim, class, other, with};
use berth_e2e::tenancy::queue;
use berth_e2e::{Output, berth, budget, node, pod};
use serde_json::{Value, json};

use super::{documents, objects, on_file, parsed, pending, placements, simulate};

/// Four nodes, each with a daemon and two 1-CPU pods of kube-scheduler's.
fn running() -> Vec<Value> {
    let owner = json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true}]}});
    let mut objects = Vec::new();
    for (name, zone) in [("a", "east"), ("b", "east"), ("c", "west"), ("d", "west")] {
        objects.extend(objects![
            node(name).cpu(5).label("topology.kubernetes.io/zone", zone),
            pod(&format!("agent-{name}")).cpu("500m").daemon("agent", name).on(name),
        ]);
        for index in 0..2 {
            objects.push(
                pod(&format!("{name}{index}"))
                    .cpu(1)
                    .scheduler("default-scheduler")
                    .with(owner.clone())
                    .on(name)
                    .into(),
            );
        }
    }
    objects
}

#[test]
fn repacking_under_two_profiles_shows_what_each_would_save() {
    let result = simulate(&running(), &["--repack", "--profile", "berth-pack,berth-spread"]);
    let [pack, spread] = [0, 1].map(|index| &result["profiles"][index]);
    assert_eq!(
        (&result["before"]["nodesUsed"], &pack["summary"]["nodesUsed"], &spread["summary"]["nodesUsed"]),
        (&json!(4), &json!(2), &json!(4))
    );
    assert_eq!((pack["nodesFreed"].as_array().unwrap().len(), placements(pack).len()), (2, 8));
    assert_eq!(result["placements"], pack["placements"]);
    let cpu = json!({"name": "cpu", "allocatable": 20_000, "requested": 10_000, "utilization": 0.9, "stranded": 1000});
    assert_eq!(pack["summary"]["resources"][0], cpu);
    assert_eq!(spread["summary"]["spread"], json!({"workloads": 1, "onOneNode": 0, "inOneZone": 0, "exposed": []}));
}

#[test]
fn draining_moves_only_those_nodes_workloads() {
    let result = simulate(&running(), &["--drain", "a"]);
    assert_eq!(Vec::from_iter(placements(&result).into_keys()), ["a0", "a1"]);
    assert!(placements(&result).values().all(|node| *node != "a"));

    let result = simulate(&running(), &["--drain", "topology.kubernetes.io/zone=east", "--drain", "c"]);
    assert_eq!((placements(&result).len(), pending(&result).len()), (2, 4));
    let typo = on_file(&["simulate", "--drain", "z"], "in.yaml", documents(&running()));
    assert_eq!((typo.code, typo.stderr.trim()), (Some(1), "error: --drain z: no node has this name"));
}

#[test]
fn as_many_nodes_are_added_as_help() {
    let objects = objects![
        node("a").cpu(4),
        pod("agent").cpu("500m").replicated("DaemonSet", 0),
        pod("web").cpu(1).replicated("Deployment", 300),
        pod("whale").cpu(99),
    ];
    for (shape, needed) in [("a", 99), ("cpu=8,memory=1Gi", 43), ("cpu=1", 0)] {
        let result = simulate(&objects, &["--add-nodes", shape]);
        assert_eq!(
            (&result["nodesAdded"], &result["summary"]["nodes"]),
            (&json!(needed), &json!(needed + 1)),
            "{shape}"
        );
        assert_eq!(pending(&result).len(), if needed > 0 { 1 } else { 298 });
    }
}

#[test]
fn a_queues_limit_holds_on_added_nodes() {
    let objects =
        objects![node("a").cpu(2), queue("team").max("cpu", 6), pod("web").cpu(1).replicated("Deployment", 20)];
    for shape in ["a", "cpu=2"] {
        let result = simulate(&objects, &["--add-nodes", shape]);
        assert_eq!((&result["nodesAdded"], pending(&result).len()), (&json!(2), 14), "{shape}");
    }
}

#[test]
fn a_drained_node_is_cordoned_and_so_still_counts_as_a_domain() {
    let web = |name| pod(name).label("app", "web").spread("web", "zone").on(name);
    let objects = objects![
        node("a").label("zone", "east").label("disk", "ssd"),
        node("b").label("zone", "west").label("disk", "ssd"),
        web("a"),
        web("b"),
        budget("web", 2),
    ];
    let result = simulate(&objects, &["--drain", "disk=ssd,zone=east"]);
    assert_eq!(Vec::from_iter(pending(&result).into_keys()), ["a"]);
    assert!(pending(&result)["a"].contains("topology spread"));
    assert!(result["notes"].to_string().contains("would wait for 1 pod under a disruption budget"));
    assert_eq!(pending(&simulate(&objects, &["--drain", "a,b"])).len(), 2);
}

#[test]
fn repacking_gives_a_waiting_pod_no_room_that_it_could_not_take() {
    let polite = pod("polite").cpu(3).priority(9).spec(json!({"preemptionPolicy": "Never"}));
    let result = simulate(&objects![node("a").cpu(4), polite, pod("old").cpu(3).on("a")], &["--repack"]);
    assert_eq!(placements(&result), [("old", "a")].into());
}

#[test]
fn a_copy_of_a_node_has_its_daemons_static_pods_and_volume_limits() {
    let mirror = json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "a", "controller": true}]}});
    let limits = json!({"spec": {"drivers": [{"name": "csi.example", "nodeID": "a", "allocatable": {"count": 2}}]}});
    let claims = json!({"spec": {"volumeClaimTemplates": [claim("data", "disk", 1)]}});
    let web = pod("web").cpu(1).replicated("Deployment", 10);
    for (rest, needed) in [
        (&objects![pod("agent-a").cpu(2).daemon("agent", "a").on("a"), web.clone()][..], 4),
        (&objects![pod("proxy-a").cpu(2).with(mirror).on("a"), web], 4),
        (&objects![pod("lone").repels("lone").replicated("Deployment", 400)], 399),
        (
            &objects![
                other("CSINode", "", "a", limits),
                class("disk", "csi.example"),
                with(pod("db").replicated("StatefulSet", 10), claims)
            ],
            4,
        ),
    ] {
        let result = simulate(&[&objects![node("a").cpu(4)], rest].concat(), &["--add-nodes", "a"]);
        assert_eq!((&result["nodesAdded"], pending(&result).len()), (&json!(needed), 0), "{rest:?}");
    }
}

#[test]
fn a_note_says_why_a_new_node_does_not_help() {
    let pods = objects![pod("big").gpus(1), pod("picky").node_selector("disk", "ssd")];
    let notes = simulate(&pods, &["--add-nodes", "cpu=8"])["notes"].to_string();
    assert!(notes.contains("default/big: it has too little nvidia.com/gpu"), "{notes}");
    assert!(notes.contains("default/picky: it does not meet disk=ssd"), "{notes}");
}

#[test]
fn a_replay_frees_room_as_pods_end() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("nodes.csv"), "sn,cpu_milli,memory_mib,gpu,model\na,8000,999,1,T4\nb,8000,999,0,\n")
        .unwrap();
    let pods = "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time\n\
        first,1,1,1,100,200\nsecond,1,1,1,150,500\nimpatient,1,1,1,300,400\nbrief,8000,1,0,300,300\n";
    std::fs::write(dir.path().join("pods.csv"), pods).unwrap();
    let run = |flags: &[&str]| parsed(Output::of(berth(["simulate", "-o", "json", "-f"]).arg(dir.path()).args(flags)));

    assert_eq!(pending(&run(&[])).len(), 2);
    let result = run(&["--replay"]);
    assert_eq!(placements(&result), [("first", "a"), ("second", "a"), ("brief", "b")].into());
    assert!(pending(&result)["impatient"].contains("Insufficient nvidia.com/gpu"));
    let replay = &result["replay"];
    assert_eq!(
        [&replay["seconds"], &replay["podsThatWaited"], &replay["longestWaitSeconds"], &result["summary"]["nodesUsed"]],
        [400, 2, 100, 2]
    );
}

#[test]
fn a_seed_fixes_the_output_and_the_exit_code_can_tell_of_pending_pods() {
    let run = |flags: &[&str]| Output::of(berth(["simulate", "-f", "examples/shop"]).args(flags));
    let yaml = |seed| run(&["-o", "yaml", "--seed", seed]).success();
    assert!(yaml("1") == yaml("1") && yaml("1") != yaml("2"));
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml("0")).unwrap(), parsed(run(&["-o", "json"])));
    let codes = [
        &["--fail-on-pending"][..],
        &["--fail-on-pending", "--profile", "berth-pack"],
        &["--profile", "berth-pak"],
        &["--nonsense"],
    ];
    assert_eq!(codes.map(|flags| run(flags).code.unwrap()), [3, 0, 1, 2]);
}

#[test]
fn a_sized_node_takes_spread_pods_once_it_has_a_zone() {
    let pods = objects![pod("db").cpu(2).spread("db", "topology.kubernetes.io/zone")];
    let notes = simulate(&pods, &["--add-nodes", "cpu=8"])["notes"].to_string();
    assert!(
        notes.contains("help 1 pod, such as default/db: it lacks the label topology.kubernetes.io/zone"),
        "{notes}"
    );
    assert_eq!(simulate(&pods, &["--add-nodes", "cpu=8,label:topology.kubernetes.io/zone=a"])["nodesAdded"], 1);
}

#[test]
fn a_reader_that_leaves_early_does_not_change_the_exit_code() {
    for format in ["table", "json", "yaml"] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = berth(["simulate", "-f", "examples/shop", "--fail-on-pending", "-o", format]);
        assert_eq!(command.stdout(closed).output().unwrap().status.code(), Some(3));
    }
}
