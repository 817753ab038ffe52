use std::time::Duration;

use super::{BUILT_IN, Config, Point, document::MAX_BYTES};
use crate::{framework::Registry, placement::Profile};

const HEADER: &str = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";

fn load(bytes: &[u8]) -> super::Result<Config<Profile>> {
    crate::placement::load(bytes, &Registry::new())
}

fn read(body: &str) -> Config<Profile> {
    load(format!("{HEADER}{body}").as_bytes()).unwrap()
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    load(bytes.as_ref()).err().expect("an error").to_string()
}

fn scores(profile: &Profile) -> String {
    let active = profile.enabled[Point::Score as usize].iter();
    Vec::from_iter(active.map(|entry| format!("{}={}", entry.plugin.name, entry.weight))).join(" ")
}

#[test]
fn an_error_gives_the_path_the_cause_and_the_likely_name() {
    for (body, expected) in [
        ("profile: []", r#"profile: unknown field "profile"; did you mean "profiles"?"#),
        (
            "profiles: [{schedulerName: a}, {schedulerName: b, plugins: {score: {enabled: [{name: TightPak}]}}}]",
            r#"profiles[1].plugins.score.enabled[0]: unknown plugin "TightPak"; did you mean "TightPack"?"#,
        ),
        (
            "profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: mostAllocated}}}]}]",
            r#"profiles[0].pluginConfig[0].args.scoringStrategy.type: unknown value "mostAllocated"; did you mean "MostAllocated"?"#,
        ),
        ("profiles: [{schedulerName: a}, {schedulerName: a}]", r#"profiles[1].schedulerName: "a" is used twice"#),
        ("profiles: {schedulerName: a}", "profiles: expected a list, found a map"),
        ("percentageOfNodesToScore: 101", "percentageOfNodesToScore: must be from 0 to 100, not 101"),
        (
            "leaderElection: {leaseDuration: 15}",
            "leaderElection.leaseDuration: expected a duration with a unit, such as 15s or 1m30s, found 15",
        ),
    ] {
        assert_eq!(error(format!("{HEADER}{body}")), expected);
    }
}

#[test]
fn what_has_no_effect_gets_a_warning_and_the_built_in_config_gets_none() {
    let config =
        read("parallelism: 4\nprofiles: [{schedulerName: a, plugins: {filter: {disabled: [{name: NodePort}]}}}]");
    let paths: Vec<_> = config.warnings.iter().map(|warning| &warning.path).collect();
    assert_eq!(paths, ["parallelism", "profiles[0].plugins.filter.disabled[0]"]);
    assert_eq!(load(BUILT_IN.as_bytes()).unwrap().warnings, []);
}

#[test]
fn a_plugin_listed_with_no_weight_gets_one_not_its_default() {
    let config = read("profiles: [{plugins: {multiPoint: {enabled: [{name: TaintToleration}]}}}]");
    assert!(scores(&config.profiles[0]).starts_with("TaintToleration=1 NodeAffinity=2 "));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let item = BUILT_IN.replace('\n', "\n  ");
    let expected = scores(&load(BUILT_IN.as_bytes()).unwrap().profiles[1]);
    for (what, bytes) in [
        ("CRLF", BUILT_IN.replace('\n', "\r\n").into_bytes()),
        ("a BOM", format!("\u{feff}{BUILT_IN}").into()),
        ("UTF-16", format!("\u{feff}{BUILT_IN}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("empty documents", format!("# ours\n---\n---\n{BUILT_IN}---\n").into()),
        ("a List", format!("apiVersion: v1\nkind: List\nitems:\n- {item}").into()),
        ("a quoted number", BUILT_IN.replace("weight: 2", "weight: \"2\"").into()),
    ] {
        assert_eq!(scores(&load(&bytes).expect(what).profiles[1]), expected, "{what}");
    }
}

#[test]
fn a_file_that_is_no_config_is_named_for_what_it_is() {
    assert!(error("# nothing\n").contains("empty"));
    assert!(error("apiVersion: v1\nkind: ConfigMap").contains("this is a ConfigMap"));
    assert!(error(vec![b'#'; MAX_BYTES + 1]).contains("1 MiB"));
    assert!(error(format!("{HEADER}profiles: [")).contains("line"));
}

#[test]
fn kube_schedulers_lease_is_never_used() {
    let config =
        read("leaderElection: {resourceName: kube-scheduler, resourceNamespace: kube-system, retryPeriod: 1.5s}");
    let election = &config.settings.leader_election;
    assert_eq!((&*election.name, &election.namespace), ("berth", &None));
    assert_eq!(election.retry_period, Duration::from_millis(1500));
    assert_eq!(config.warnings[0].path, "leaderElection.resourceName");
}

#[test]
fn a_config_for_scheduler_plugins_carries_over_and_profiles_agree_on_the_pools() {
    let config = read(
        "profiles: [{schedulerName: a, plugins: {multiPoint: {enabled: [{name: Coscheduling}]},
          queueSort: {enabled: [{name: Coscheduling}], disabled: [{name: '*'}]}},
          pluginConfig: [{name: Coscheduling, args: {permitWaitingTimeSeconds: 10}}]}]",
    );
    assert_eq!(config.profiles[0].gangs.clone().unwrap().repair_within, Duration::from_secs(10));
    let profile =
        |name| format!("{{schedulerName: {name}, pluginConfig: [{{name: Queues, args: {{poolLabel: {name}}}}}]}}");
    let message = error(format!("{HEADER}profiles: [{}, {{schedulerName: c}}, {}]", profile("a"), profile("b")));
    assert_eq!(
        message,
        r#"profiles[2].pluginConfig: all profiles share the queues, so this poolLabel too must be "a""#
    );
}
