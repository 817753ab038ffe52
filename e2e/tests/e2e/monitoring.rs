//! The chart's alerts and dashboard, checked by promtool and against the metrics that berth serves.

use berth_e2e::config::{PACK, SPREAD, packing, steering, with_profiles};
use berth_e2e::storage::with;
use berth_e2e::tenancy::{bid, buyer, crd, market};
use berth_e2e::{Cluster, Output, eventually, guide, items, node, pod, repository, text};
use serde_json::{Value, json};

fn rendered(cluster: &Cluster, value: &str, template: &str) -> Value {
    let line = format!(
        "helm template berth charts/berth -n home --set metrics.{value}.enabled=true -s templates/{template}.yaml"
    );
    serde_saphyr::from_str(&guide::run(&line, Some(cluster))).unwrap()
}

fn promtool(cluster: &Cluster, verb: &str, file: &Value) {
    Output::of(
        std::process::Command::new("promtool")
            .args([verb, "rules"])
            .arg(cluster.write(&format!("{verb}.json"), file.to_string())),
    )
    .success();
}

/// Each alert, with series over two hours that should raise it and no other, beside those of a healthy leader.
const TROUBLES: [(&str, &[(&str, &str)]); 13] = [
    (
        "",
        &[
            ("berth_binds_total{result='done'", "0+60x120"),
            ("scheduler_pending_pods{queue='active',instance='standby'", "9x120"),
            ("scheduler_pending_pods{queue='unschedulable',instance='leader'", "0x100 9x20"),
            ("berth_unserved_pods{scheduler='berth-pakc'", "0x120"),
            ("berth_watch_up{resource='pods'", "1x117 0 1x2"),
        ],
    ),
    ("BerthHasNoLeader", &[]),
    ("BerthIsNotPlacing", &[("scheduler_pending_pods{queue='active',instance='leader'", "9x120")]),
    ("BerthCannotWatch", &[("berth_watch_up{resource='pods'", "1x100 0x20")]),
    (
        "BerthBindsFail",
        &[("berth_binds_total{result='done'", "0+60x120"), ("berth_binds_total{result='unknown'", "0+20x120")],
    ),
    ("BerthConfigIsInvalid", &[("berth_config_valid{instance='leader'", "0x120")]),
    ("BerthKeepsEvicting", &[("berth_evictions_total{cause='reclaim'", "0+10x120")]),
    ("BerthCollides", &[("berth_collisions_total{instance='leader'", "0x100 1x20")]),
    ("BerthQueueIsNotReady", &[("berth_queue_ready{queue='q'", "0x120")]),
    ("BerthHookIsDown", &[("berth_hook_breaker_open{profile='p'", "1x120")]),
    (
        "BerthLacksMeasuredLoad",
        &[
            ("berth_unmeasured_nodes{instance='leader'", "6x120"),
            ("scheduler_cache_size{type='nodes',instance='leader'", "10x120"),
        ],
    ),
    ("BerthPodsWaitLong", &[("scheduler_pending_pods{queue='unschedulable',instance='leader'", "1x120")]),
    ("BerthPodsHaveNoScheduler", &[("berth_unserved_pods{scheduler='berth-pakc'", "1x120")]),
];

#[test]
fn each_alert_fires_for_its_own_trouble() {
    let cluster = Cluster::start();
    let rules = rendered(&cluster, "prometheusRule", "prometheusrule")["spec"].take();
    let alerts = items(&rules["groups"][0]["rules"]);
    let runbook = std::fs::read_to_string(repository().join("docs/guides/runbook.md")).unwrap();
    assert_eq!(Vec::from_iter(alerts.iter().map(|alert| text(&alert["alert"]))), TROUBLES.map(|(name, _)| name)[1..]);
    assert!(TROUBLES.iter().all(|(name, _)| runbook.contains(name)));
    let case = |(name, series): (&str, &[(&str, &str)])| {
        let leader = ("berth_leader{instance='leader'", if name == "BerthHasNoLeader" { "0x120" } else { "1x120" });
        let input = |(series, values): &(&str, &str)| json!({"series": format!("{series},namespace='home',job='berth-metrics'}}"), "values": values});
        let firing = (!name.is_empty()).then(|| json!({"labels": format!("{{alertname='{name}'}}"), "value": 1}));
        let check = json!({"expr": "count by (alertname) (ALERTS{alertstate='firing'})", "eval_time": "2h", "exp_samples": Vec::from_iter(firing)});
        json!({"interval": "1m", "input_series": Vec::from_iter(series.iter().chain([&leader]).map(input)), "promql_expr_test": [check]})
    };
    promtool(
        &cluster,
        "test",
        &json!({"rule_files": [cluster.write("rules.json", rules.to_string())], "tests": TROUBLES.map(case)}),
    );
}

#[test]
fn every_query_is_valid_and_reads_metrics_that_exist() {
    let cluster = Cluster::start();
    let rules = rendered(&cluster, "prometheusRule", "prometheusrule");
    let alerts = items(&rules["spec"]["groups"][0]["rules"]);
    let dashboard: Value =
        serde_json::from_str(text(&rendered(&cluster, "dashboard", "dashboard")["data"]["berth.json"])).unwrap();
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let queries = Vec::from_iter(targets.chain(alerts).map(|it| text(&it["expr"]).replace("$__rate_interval", "5m")));
    let recorded = Vec::from_iter(
        queries.iter().enumerate().map(|(index, expr)| json!({"record": format!("query{index}"), "expr": expr})),
    );
    promtool(&cluster, "check", &json!({"groups": [{"name": "all", "rules": recorded}]}));

    ["queues", "bids"].into_iter().for_each(|plural| cluster.install(crd(plural)));
    let objects = [
        market("market", "20s", "0s").into(),
        buyer("a", "1").into(),
        bid("default", "a", "1"),
        node("a").into(),
        node("b").into(),
    ];
    objects.into_iter().for_each(|object: Value| drop(cluster.create(object)));
    let hooked = steering(SPREAD, "ExternalScore", 1, &json!({"command": ["false"]}));
    let moving = with(packing(PACK), json!({"plugins": {"multiPoint": {"enabled": [{"name": "Consolidation"}]}}}));
    let berth = cluster.berth().config(&with_profiles(&[hooked, moving])).start();
    cluster.create(pod("unserved").scheduler("berth-pakc"));
    (0..3).for_each(|index| drop(cluster.place(pod(&format!("p{index}")))));
    let before_braces = queries.iter().flat_map(|query| query.match_indices('{').map(|(at, _)| &query[..at]));
    for name in before_braces.filter_map(|text| text.rsplit(['(', ' ']).next()) {
        eventually(name, || {
            berth.http("/metrics").1.contains(&format!("\n{name}")).then_some(()).ok_or("no such metric")
        });
    }
}
