//! `berth validate`, and how berth takes a bad configuration at start.

mod oracle;

use berth_e2e::config::{PACK, SPREAD, packing, spreading, with_profiles};
use berth_e2e::{Cluster, Output};
use serde_json::{Value, json};

fn validate(config: &Value) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    berth_e2e::validate(Some(file.path()))
}

fn misspelt() -> Value {
    let mut config = with_profiles(&[spreading(SPREAD), packing(PACK)]);
    config["profiles"][1]["plugins"]["score"]["enabled"][0]["name"] = "TightPak".into();
    config
}

#[test]
fn with_no_file_the_profiles_are_one_that_spreads_and_one_that_packs() {
    let built_in = berth_e2e::validate(None);
    assert_eq!(built_in.stderr, "");
    let built_in = built_in.success();
    assert!(built_in.contains("TightPack"), "{built_in}");
    assert_eq!(validate(&with_profiles(&[spreading(SPREAD), packing(PACK)])).success(), built_in);
}

#[test]
fn an_error_gives_the_path_the_cause_and_the_likely_name() {
    let output = validate(&misspelt());
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    for part in ["profiles[1].plugins.score.enabled[0]", "TightPak", "TightPack"] {
        assert!(output.stderr.contains(part), "{}", output.stderr);
    }
}

#[test]
fn a_plugin_that_needs_arguments_is_named() {
    let profile = json!({"schedulerName": "a", "plugins": {"score": {"enabled": [{"name": "NodeFormula"}]}}});
    let said = validate(&with_profiles(&[profile])).stderr;
    assert!(
        said.contains("profiles[0].pluginConfig: lacks an entry for NodeFormula, whose args.expression is required"),
        "{said}"
    );
}

#[test]
fn the_config_in_a_config_map_is_checked() {
    let map =
        |config: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"config.yaml": config.to_string()}});
    assert!(validate(&map(misspelt())).stderr.contains("TightPak"));
    let shipped = berth_e2e::repository().join("manifests/10-configmap.yaml");
    assert_eq!(berth_e2e::validate(Some(&shipped)).success(), berth_e2e::validate(None).success());
}

#[test]
fn a_setting_with_no_effect_gets_a_warning() {
    let mut config = with_profiles(&[spreading(SPREAD)]);
    config["percentageOfNodesToScore"] = json!(30);
    let output = validate(&config);
    assert!(output.stderr.contains("percentageOfNodesToScore"), "{}", output.stderr);
    assert!(output.success().contains(SPREAD));
}

#[test]
fn a_missing_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let output = berth_e2e::validate(Some(&folder.path().join("absent.yaml")));
    assert_eq!(output.code, Some(1));
    assert!(output.stderr.contains("absent.yaml"), "{}", output.stderr);
}

#[test]
fn berth_does_not_start_on_a_bad_file() {
    let cluster = Cluster::start();
    let mut berth = cluster.berth().config(&misspelt()).spawn();
    assert_eq!(berth.await_exit().code(), Some(1));
    assert!(berth.log().contains("TightPak"));
}

#[test]
fn a_config_for_kube_scheduler_1_37_loads() {
    let enabled = |names: &[&str]| json!({"enabled": Value::from_iter(names.iter().map(|name| json!({"name": name})))});
    let plugins = json!({
        "multiPoint": enabled(&["NodeDeclaredFeatures", "GangScheduling", "DeferredPodScheduling", "PodGroupPodsCount"]),
        "preFilter": enabled(&["NodeUnschedulable", "TaintToleration", "NodeName"]),
        "score": enabled(&["DynamicResources"]),
        "placementGenerate": enabled(&["TopologyPlacementGenerator"]),
        "placementScore": enabled(&["NodeResourcesFit"]),
        "podGroupPostFilter": enabled(&["DefaultPreemption"]),
    });
    let args = json!([
        {"name": "DynamicResources", "args": {"bindingTimeout": "5m", "filterTimeout": "10s"}},
        {"name": "VolumeBinding", "args": {"shape": [{"utilization": 0, "score": 10}, {"utilization": 100, "score": 0}]}},
    ]);
    let output = validate(&with_profiles(&[json!({"schedulerName": "a", "plugins": plugins, "pluginConfig": args})]));
    assert!(output.stderr.contains("does not score nodes by their free storage"), "{}", output.stderr);
    assert!(output.success().contains("NodeDeclaredFeatures"));
}
