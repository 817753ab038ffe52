//! Devices in `simulate`, `explain` and the guide.

use berth_e2e::devices::{
    CLAIM_CONTROLLER, CLASS_RESOURCE, claim_template, gpu_class, gpus, holding, resource_claim, whole,
};
use berth_e2e::storage::with;
use berth_e2e::{Cluster, Output, berth, guide, items, node, pod, upstream};
use serde_json::{Value, json};

fn run(args: &str, files: &[(&str, String)]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, content)| std::fs::write(folder.path().join(name), content).unwrap());
    Output::of(berth(args.split(' ')).args(files.iter().flat_map(|(name, _)| ["-f", name])).current_dir(&folder))
}

fn as_file(objects: &[Value]) -> [(&'static str, String); 1] {
    [("in.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())]
}

fn simulate(args: &str, files: &[(&str, String)]) -> Value {
    serde_json::from_str(&run(format!("simulate -o json {args}").trim(), files).success()).unwrap()
}

fn gpu_usage(result: &Value) -> &Value {
    items(&result["summary"]["resources"]).iter().find(|it| it["name"].to_string().contains("deviceclass")).unwrap()
}

/// Two nodes of two GPUs, each with a running pod that holds one.
fn dump() -> Vec<Value> {
    let mut objects = vec![gpu_class()];
    for name in ["a", "b"] {
        let status =
            json!({"phase": "Running", "resourceClaimStatuses": [{"name": "devices", "resourceClaimName": name}]});
        let holder =
            pod(name).cpu(1).owner("ReplicaSet", name).claim_template("absent").scheduler("berth-pack").on(name);
        let holder = Value::from(holder.with(json!({"metadata": {"uid": name}, "status": status})));
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": name, "controller": true});
        let claim = json!({"metadata": {"uid": format!("claim-{name}"), "ownerReferences": [owner]}, "status": holding(name, &["gpu-0"], &[&holder])});
        objects.extend([node(name).into(), gpus(name, 2), with(resource_claim(name, &whole(1)), claim), holder]);
    }
    objects
}

#[test]
fn what_ifs_move_devices_with_their_pods() {
    for args in ["--repack", "--drain a", "--consolidate"] {
        let result = simulate(args, &as_file(&dump()));
        assert_eq!((&result["summary"]["nodesUsed"], items(&result["pending"]).len()), (&json!(1), 0), "{args}");
        assert_eq!(
            (&gpu_usage(&result)["name"], &gpu_usage(&result)["requested"]),
            (&json!(CLASS_RESOURCE), &json!(2000))
        );
    }
}

#[test]
fn added_nodes_have_the_devices_of_their_model_and_explain_names_what_is_short() {
    let mut objects = dump();
    objects.extend([claim_template("two", &whole(2)), pod("train").claim_template("two").replicated("Deployment", 3)]);
    let result = simulate("--add-nodes a", &as_file(&objects));
    assert_eq!((&result["summary"]["nodes"], items(&result["pending"]).len()), (&json!(5), 0));
    let explained = run("explain deployment/train", &as_file(&objects)).success();
    assert!(explained.contains(r#"has 2 devices of class "gpu" for a request of 2: 1 free, 1 in use"#), "{explained}");
}

#[test]
fn a_trace_keeps_its_gpu_shares_on_request() {
    let nodes = ("nodes.csv", "sn,cpu_milli,memory_mib,gpu,model\nn,32000,65536,1,T4\n".into());
    let pods = |share| {
        ("pods.csv", format!("name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1,1,1,470\nb,1,1,1,{share}\nc,1,1,0,0\n"))
    };
    let files = [nodes.clone(), pods(530)];
    assert_eq!(items(&simulate("", &files)["pending"]).len(), 1);
    let shared = simulate("--gpu-shares", &files);
    assert_eq!((items(&shared["pending"]).len(), &gpu_usage(&shared)["requested"]), (0, &json!(1000)));
    let refused = run("simulate --gpu-shares", &[nodes, pods(1500)]);
    assert!(refused.stderr.contains("line 3: gpu_milli 1500 is not from 1 to 1000"), "{}", refused.stderr);
}

#[test]
fn the_guide_does_what_it_shows() {
    let Some(cluster) = Cluster::start().is_at_least(34).then(Cluster::with_all_device_features) else { return };
    cluster.install(berth_e2e::tenancy::crd("queues"));
    let (_berth, _controller) = (cluster.berth().start(), upstream::controllers(&cluster, CLAIM_CONTROLLER));
    assert!(guide::follow("guides/gpus.md", &["gpus"], Some(&cluster)) >= 8);
}
