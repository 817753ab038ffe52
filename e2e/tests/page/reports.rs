//! What only a report shows: profiles side by side, and the changes of a what-if.

use berth_e2e::tenancy::queue;
use berth_e2e::{node, pod};
use serde_json::json;

use crate::{Report, access};

#[test]
fn profiles_stand_side_by_side_with_the_figures_of_the_table() {
    let report = Report::of(&["-f", "examples/shop", "--profile", "berth-spread,berth-pack"]);
    let mut browser = report.open();
    let layout = "[lines('.panel h2'), new Set(all('.panel').map((it) => it.offsetTop)).size, lines('.panel:first-child .map h3')]";
    assert_eq!(
        browser.evaluate(layout),
        json!([["berth-spread", "berth-pack"], 1, ["general 9 of 9 in use", "gpu 3 of 3 in use"]])
    );
    for (column, panel) in ["berth-spread", "berth-pack"].into_iter().enumerate() {
        let cell = |label: String| {
            let row = report.table.lines().find(|line| line.starts_with(&label)).unwrap();
            row.split_whitespace().nth_back(1 - column).unwrap().to_owned()
        };
        let rows = ["cpu", "memory", "nvidia.com/gpu"]
            .map(|name| format!("{name} {} {}", cell(format!("{name} used")), cell(format!("{name} stranded"))));
        assert_eq!(browser.evaluate(&format!("lines('[aria-label=\"Resources, {panel}\"] tbody tr')")), json!(rows));
    }
    browser.click("default/train-0");
    browser.await_text(&["default/train-0 fits nowhere under berth-spread"]);
    browser.click("berth-pack");
    browser.await_text(&["default/train-0 is on gpu-"]);
}

#[test]
fn evictions_and_added_nodes_are_listed() {
    let objects = [
        // Its copy is ready all the same.
        node("a").cpu(2).with(json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})).into(),
        pod("low").cpu(2).on("a").owner("ReplicaSet", "low").into(),
        pod("high").cpu(2).spec(json!({"priority": 100})).into(),
    ];
    let mut browser = Report::of_objects(&objects, &["--add-nodes", "a"]).open();
    browser.await_text(&["1 node added", "1 pod evicted"]);
    assert_eq!(
        browser.evaluate("all('.map .added').map((it) => it.ariaLabel)"),
        json!(["added-1: 100% requested, added"])
    );
    browser.click("1 pod evicted");
    browser.await_text(&[
        "default/low a priority Preempted by default/high, which has a higher priority.",
        "Nodes added",
        "added-1 added",
    ]);
    access::check_contrast_and_width(&mut browser);
}

#[test]
fn moves_savings_and_what_pins_a_node_are_listed() {
    let typed = |name| node(name).label("node.kubernetes.io/instance-type", "general-4").into();
    let web = pod("web-0").cpu(1).on("old").owner("ReplicaSet", "web").into();
    let objects = [typed("old"), typed("kept"), pod("bare").cpu(2).on("kept").into(), web];
    let mut browser =
        Report::of_objects(&objects, &["--consolidate", "--prices", "examples/savings/prices.csv"]).open();
    browser.click("146.00 saved a month");
    browser.await_text(&[
        "292.00 before",
        "general-4 1 0 8 146.00",
        "default/web-0 old kept",
        "the pod default/bare has no controller",
    ]);
    access::check_contrast_and_width(&mut browser);
}

#[test]
fn a_replay_shows_its_course() {
    let trace = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    std::fs::write(
        &trace,
        "name,cpu_milli,memory_mib,num_gpu,creation_time,duration\nfirst,8000,1,0,0,3600\nsecond,8000,1,0,1800,3600\n",
    )
    .unwrap();
    let mut browser =
        Report::of_objects(&[node("a").into()], &["-f", trace.path().to_str().unwrap(), "--replay"]).open();
    let charts = browser.evaluate("all('svg').map((it) => it.ariaLabel)");
    assert_eq!(
        [&charts[1], &charts[3]],
        ["Pods waiting over 2h: up to 1, after 30m", "cpu requested over 2h: up to 8, after 0s"]
    );
    access::check_contrast_and_width(&mut browser);
}

#[test]
fn a_queue_shows_its_members_and_a_buyer_its_balance() {
    let mut browser = Report::of(&["-f", "examples/teams"]).open();
    browser.click("Queues");
    browser.click("speech");
    browser.await_text(&[
        "Share 50% of gpu",
        "speech gpu 50% 8 nvidia.com/gpu",
        "speech/Gang/training gpu 50% 8 nvidia.com/gpu",
    ]);
    let market = Report::of(&["-f", "examples/market"]);
    browser.open(&format!("{}#view=queues", market.url()));
    browser.await_text(&["lab-a gpus Active 0.01 0.02 50% 0.04 500 0", "lab-b gpus Active 0.01 0.02 50% 0.04 500 0"]);
}

#[test]
fn a_waiting_job_is_named_in_its_own_pool_and_another_schedulers_pod_is_listed() {
    let pooled = |name: &str| node(name).cpu(1).label("berth.dev/pool", name).into();
    let waiting =
        |pool: &str| pod(&format!("for-{pool}")).cpu(2).spec(json!({"nodeSelector": {"berth.dev/pool": pool}})).into();
    let foreign =
        pod("foreign").cpu(9).scheduler("default-scheduler").with(json!({"metadata": {"namespace": "other"}}));
    let objects = [
        pooled("a"),
        pooled("b"),
        queue("team").into(),
        pod("old").on("a").into(),
        waiting("a"),
        waiting("b"),
        foreign.into(),
    ];
    let report = Report::of_objects(&objects, &[]);
    let mut browser = report.open();
    browser.click("Queues");
    for pool in ["a", "b"] {
        let named =
            format!("lines('[aria-label=\"cpu in {pool}\"] .prose a').filter((it) => it.startsWith('default/'))");
        browser.await_value(&named, &json!([format!("default/for-{pool}")]));
    }
    browser.open(&format!("{}#view=pending&in=0", report.url()));
    browser.await_text(&["other/foreign", "pending for another scheduler"]);
}
