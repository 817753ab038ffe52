//! `simulate --consolidate`, prices, and `explain node/NAME`.

use berth_e2e::config::{PACK, consolidating, with_profiles};
use berth_e2e::{Output, Pod, budget, items, node, pod, text, validate};
use serde_json::{Value, json};

use crate::{offline, simulated};

const PRICES: &str = "type,price,spotPrice\nsmall,0.5,0.2\nlarge,2,\n";

fn running(name: &str, home: &str) -> Pod {
    pod(name).scheduler("default-scheduler").cpu(1).owner("ReplicaSet", name).label("app", name).on(home)
}

/// Only `a` and `b` can be emptied.
fn cluster() -> Vec<Value> {
    let typed = |name, kind| node(name).label("node.kubernetes.io/instance-type", kind);
    let nodes = [
        typed("a", "small"),
        typed("b", "small").label("karpenter.sh/capacity-type", "spot"),
        typed("c", "small"),
        typed("d", "large").cpu(32),
    ];
    let pods = [
        running("web", "a"),
        running("api", "b").namespace("shop"),
        running("db", "c"),
        running("cache", "d").annotation("karpenter.sh/do-not-disrupt", "true"),
    ];
    nodes.map(Value::from).into_iter().chain(pods.map(Value::from)).chain([budget("db", 1)]).collect()
}

fn with_prices(name: &str, content: &[u8], args: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(name);
    std::fs::write(&file, content).unwrap();
    offline(&[&["simulate", "--prices", file.to_str().unwrap()], args].concat(), &cluster())
}

fn consolidated(name: &str, prices: &str) -> Value {
    serde_json::from_str(&with_prices(name, prices.as_bytes(), &["--consolidate", "-o", "json"]).success()).unwrap()
}

#[test]
fn the_report_has_the_moves_the_money_and_what_pins_each_node_the_dearest_first() {
    let result = consolidated("prices.csv", PRICES);
    let mut moves = Vec::from_iter(items(&result["moves"]).iter().map(|it| [text(&it["pod"]), text(&it["from"])]));
    moves.sort_unstable();
    assert_eq!((moves, &result["nodesFreed"]), (vec![["default/web", "a"], ["shop/api", "b"]], &json!(["a", "b"])));
    let cost = &result["cost"];
    assert_eq!([&cost["before"], &cost["after"], &cost["monthlySaving"]], [3.2, 2.5, 511.0]);
    assert_eq!(
        cost["byType"][1],
        json!({"type": "small (spot)", "nodesFreed": 1, "nodesOpened": 0, "cores": 8.0, "saving": 0.2})
    );
    assert_eq!(
        result["pinned"],
        json!([
            {"node": "d", "pod": "default/cache", "reason": "the pod default/cache has karpenter.sh/do-not-disrupt", "saving": 2.0},
            {"node": "c", "pod": "default/db", "saving": 0.5,
             "reason": "the pod default/db is under the PodDisruptionBudget default/db, which allows no eviction"},
        ])
    );
    assert_eq!([&result["evictions"], &result["pending"], &result["placements"]], [&json!([]); 3]);
    assert!(result["notes"].to_string().contains("the replacements of 4 running pods that it does not schedule yet"));
}

#[test]
fn a_budget_from_a_manifest_allows_what_its_spec_does() {
    let mut objects = cluster();
    objects.push(running("db-2", "d").label("app", "db").into());
    assert_eq!(simulated(&["--consolidate"], &objects)["nodesFreed"], json!(["a", "b", "c"]));
}

#[test]
fn a_node_with_no_price_is_named_and_is_not_free() {
    let result = consolidated("prices.yaml", "small: 0.5");
    assert_eq!(result["cost"]["unpricedNodes"], json!(["b", "d"]));
    // A small node comes to 12 of TightPack's units, and the large one to 36.
    assert_eq!(result["cost"]["before"], 3.0);
    assert!(result["notes"].to_string().contains("no price for 2 nodes in use, of the types large, small (spot)"));
    assert!(offline(&["simulate", "--consolidate"], &cluster()).success().contains("Cost, in TightPack's units"));
}

#[test]
fn prices_read_the_same_however_they_were_saved() {
    let expected = &consolidated("prices.csv", PRICES)["cost"];
    for (name, content) in [
        (
            "p.csv",
            "\u{feff}# From the bill\r\nInstance Type,On-Demand price,Spot price\r\n\"small\",\"$0.50\",$0.20\r\nlarge,2,\r\n,,\r\n",
        ),
        ("p.CSV", "type;price;spot\nsmall;0,5;0,2\nlarge;2,00 €;\n"),
        ("p.tsv", "small\t0.5\t0.2\nlarge\t2\n"),
        (
            "p.csv",
            "node.kubernetes.io/instance-type,capacity_type,price\nsmall,on-demand,0.5\nsmall,spot,0.2\nlarge,,2\n",
        ),
        (
            "p.yaml",
            "---\n# Prices\nnodes:\n- {type: small, price: \"0.5\", spotPrice: 0.2}\n- {type: large, price: 2}\n---\n",
        ),
        ("p.json", r#"{"small": {"price": 0.5, "spotPrice": 0.2}, "large": 2}"#),
    ] {
        assert_eq!(&consolidated(name, content)["cost"], expected, "{content}");
    }
}

#[test]
fn a_bad_price_file_gets_the_place_and_the_cause() {
    for (name, content, said) in [
        ("p.csv", "type,price\n\nsmall,cheap\n", r#"p.csv: line 3: the price "cheap" is not a number"#),
        ("p.csv", "small,0\n", "line 1: the price must be above 0"),
        ("p.csv", "small,1\nsmall,2\n", "line 2: the price 2 differs from the 1"),
        ("p.csv", "type,price\nsmall,0,5\n", "line 2: 3 fields, but the first line has 2"),
        ("p.csv", "type,cores\nsmall,8\n", "line 1: the header has no column such as price"),
        ("p.csv", "price,type,spotPrice\n0.2,small,0.1\n", "the first column must be the node's type"),
        ("p.csv", "", "the file has no prices"),
        (
            "p.yaml",
            "nodes: [{type: small, prise: 1}]",
            r#"nodes[0].prise: unknown field "prise"; did you mean "price"?"#,
        ),
        ("p.yaml", "small: -1", "small: must be above 0"),
        ("p.txt", "small,1", "the name of a CSV file must end in .csv"),
        ("p.csv", &"small,1\n".repeat(200_000), "larger than the limit of 1 MiB"),
    ] {
        let output = with_prices(name, content.as_bytes(), &["--consolidate"]);
        assert!(output.stderr.contains(said) && output.stdout.is_empty(), "{said}: {}", output.stderr);
    }
}

#[test]
fn a_repack_says_that_it_is_a_best_case_and_one_namespace_can_be_tried_alone() {
    let output = with_prices("p.csv", PRICES.as_bytes(), &["--repack", "--profile", PACK]);
    assert!(output.stderr.contains("--repack is a best case") && output.stderr.contains("--consolidate"));
    let table = output.success();
    assert!(["Cores in use", "Saved a month", "CORES SAVED"].iter().all(|row| table.contains(row)), "{table}");
    for flag in ["--repack", "--consolidate"] {
        assert_eq!(
            simulated(&[flag, "--profile", PACK, "--only-namespace", "shop"], &cluster())["nodesFreed"],
            json!(["b"])
        );
    }
}

#[test]
fn a_report_names_the_workloads_that_one_node_or_zone_would_take_down() {
    let zoned = |name, zone| Value::from(node(name).label("topology.kubernetes.io/zone", zone));
    let replica = |set: &str, home: &str, index: u8| {
        Value::from(running(&format!("{set}{index}"), home).owner("ReplicaSet", set))
    };
    let mut objects = vec![zoned("a", "x"), zoned("b", "x"), zoned("c", "y")];
    objects.extend(
        [("one", ["a", "a"]), ("two", ["a", "b"]), ("safe", ["a", "c"])]
            .iter()
            .flat_map(|(set, homes)| [replica(set, homes[0], 0), replica(set, homes[1], 1)]),
    );
    assert_eq!(
        simulated(&[], &objects)["summary"]["spread"]["exposed"],
        json!([
            {"workload": "default/ReplicaSet/one", "node": "a", "zone": "x"},
            {"workload": "default/ReplicaSet/two", "node": null, "zone": "x"},
        ])
    );
}

#[test]
fn explain_says_why_a_node_stays_or_where_its_pods_would_go() {
    let mut objects = cluster();
    objects.extend([Value::from(node("e")), node("f").into(), running("own", "f").scheduler(PACK).into()]);
    for (name, said) in [
        (
            "node/a",
            r#"a stays in use, because the pod default/web would be replaced by a pod for the scheduler "default-scheduler"."#,
        ),
        ("nodes/d", "has karpenter.sh/do-not-disrupt"),
        ("no/e", "e is empty"),
        ("node/f", "f can be emptied, by moving 1 pod."),
    ] {
        let text = offline(&["explain", name], &objects).success();
        assert!(text.contains(said), "{text}");
    }
    assert!(offline(&["explain", "node/g"], &objects).stderr.contains(r#"there is no node "g""#));
}

#[test]
fn a_bad_argument_gets_the_place_and_the_cause() {
    let window = |field: &str, value: Value| {
        let mut window = json!({"start": "22:00", "end": "06:00", "timeZone": "UTC"});
        window[field] = value;
        json!({"windows": [window]})
    };
    for (args, said) in [
        (json!({"dryrun": false}), r#"args.dryrun: unknown field "dryrun"; did you mean "dryRun"?"#),
        (json!({"maxNodesAtOnce": 0}), "args.maxNodesAtOnce: must be at least 1, not 0"),
        (window("timeZone", json!("Mars/Olympus")), r#"windows[0].timeZone: "Mars/Olympus" is not a time zone"#),
        (window("start", json!("25:00")), r#"windows[0].start: "25:00" is not a time"#),
        (window("days", json!(["Mo"])), r#"windows[0].days[0]: "Mo" is not a day"#),
        (json!({"headroom": {"cpu": "lots"}}), r#"headroom.cpu: "lots" is not a quantity"#),
        (json!({"headroom": {"cpu": "120%"}}), "headroom.cpu: must be a percentage"),
        (json!({"nodeSelector": {"a b": "c"}}), r#""a b" is not a valid label key"#),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, with_profiles(&[consolidating(PACK, &args)]).to_string()).unwrap();
        let stderr = validate(Some(file.path())).stderr;
        assert!(stderr.contains(said), "{stderr}");
    }
}
