//! The page, in headless Chromium. `CHROMIUM` names the browser, if it is not `chromium` on the path.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use berth_e2e::{Cluster, Output, berth, node, pod};
use serde_json::{Value, json};

const NASTY: &str = "</script><img src=x onerror=document.title='pwned'><!--<script>";

/// The document, once its scripts have run.
fn render(url: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut browser = Command::new(env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--no-proxy-server",
    ]);
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]);
    browser.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", profile.path().display()));
    Output::of(browser.args(["--window-size=1400,900", "--virtual-time-budget=3000", "--dump-dom", url])).success()
}

/// What `script` returns when it is run at the end of the report on `input`.
fn probe(input: &Path, script: &str) -> Value {
    let dir = tempfile::tempdir().unwrap();
    let page = dir.path().join("report.html");
    Output::of(berth(["simulate", "--profile", "berth-spread,berth-pack", "-f"]).arg(input).arg("--report").arg(&page))
        .success();
    let probe = format!(
        "<script>
        const all = (selector) => [...document.querySelectorAll(selector)];
        const texts = (selector) => all(selector).map((element) => element.textContent);
        const set = (id, value) => {{ byId(id).value = value; byId(id).dispatchEvent(new Event('input')); }};
        const hover = (element) => {{ element.dispatchEvent(new Event('pointerover', {{bubbles: true}})); return byId('tip').textContent; }};
        const found = (() => {{ {script} }})();
        document.body.textContent = 'FOUND' + [...new TextEncoder().encode(JSON.stringify(found))] + 'FOUND';
        </script>"
    );
    fs::write(&page, fs::read_to_string(&page).unwrap() + &probe).unwrap();
    let document = render(&format!("file://{}", page.display()));
    let bytes =
        document.split("FOUND").nth(1).and_then(|list| serde_json::from_str::<Vec<u8>>(&format!("[{list}]")).ok());
    serde_json::from_slice(&bytes.unwrap_or_else(|| panic!("the page failed: {document:.500}"))).unwrap()
}

fn probe_objects(objects: &[Value], script: &str) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"items": objects}).to_string()).unwrap();
    probe(file.path(), script)
}

#[test]
fn a_small_cluster_shows_profiles_side_by_side_and_answers_the_controls() {
    let found = probe(
        Path::new("examples/shop"),
        "const [left, right] = all('section').map((section) => section.getBoundingClientRect());
        const found = {
            titles: texts('h2'), sideBySide: left.top === right.top && left.right <= right.left,
            tiles: all('main .node').length, idle: all('section:last-child .idle').length,
            pools: texts('section:first-child .map h3'), zones: texts('section:first-child .zone > span').slice(0, 3),
            waits: texts('.wait .pods'), tip: hover(all('main .node').at(-1)),
            loads: performance.getEntriesByType('resource').length,
        };
        set('resource', 'nvidia.com/gpu');
        set('find', 'GPU');
        return {...found, gpus: texts('section:last-child .node').sort()};",
    );
    assert_eq!(found["titles"], json!(["berth-spread", "berth-pack"]));
    assert_eq!(
        [&found["sideBySide"], &found["tiles"], &found["idle"], &found["loads"]],
        [&json!(true), &json!(24), &json!(6), &json!(0)]
    );
    assert_eq!(found["pools"], json!(["general 9 of 9 in use", "gpu 3 of 3 in use"]));
    assert_eq!(found["zones"], json!(["zone-a", "zone-b", "zone-c"]));
    assert_eq!(found["waits"], json!(["default/train-0"]));
    assert!(found["tip"].as_str().unwrap().starts_with("gpu-3gpu · zone-c"), "{}", found["tip"]);
    assert_eq!(found["gpus"], json!(["", "100%", "75%"]));
}

#[test]
fn five_thousand_nodes_fit_on_a_screen_or_two_and_can_be_searched() {
    let zoned = |index: usize| {
        node(&format!("n{index}")).label("topology.kubernetes.io/zone", &format!("z{}", index % 3)).into()
    };
    let objects: Vec<Value> = (0..5000).map(zoned).chain([pod("web").cpu(3).replicated("Deployment", 500)]).collect();
    let found = probe_objects(
        &objects,
        "const found = [all('main .node').length, document.body.scrollHeight < 1800, document.body.scrollWidth <= innerWidth];
        set('find', 'n4999');
        return [...found, all('main .node').length, hover(all('main .node')[0]).slice(0, 5)];",
    );
    assert_eq!(found, json!([10_000, true, true, 2, "n4999"]));
}

#[test]
fn names_and_labels_stay_text() {
    let objects = [
        node(NASTY)
            .label("berth.dev/pool", NASTY)
            .label("topology.kubernetes.io/zone", NASTY)
            .resource(&format!("x/{NASTY}"), 1)
            .into(),
        pod(NASTY).claim(NASTY).into(),
        json!({"apiVersion": "x.example/v1", "kind": "<img src=x>"}),
    ];
    let found = probe_objects(
        &objects,
        "const tip = hover(all('main .node')[0]); return [all('img').length, document.title, texts('.zone > span')[0], texts('.pods')[0], tip];",
    );
    assert_eq!(
        [&found[0], &found[1], &found[2], &found[3]],
        [&json!(0), &json!("berth"), &json!(NASTY), &json!(format!("default/{NASTY}"))]
    );
    assert!(found[4].as_str().unwrap().starts_with(NASTY));
}

#[test]
fn the_live_page_draws_the_cluster() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let berth = cluster.berth().args(["--ui", "127.0.0.1:0"]).start();
    cluster.place(pod("web").cpu(2));
    let document = render(&format!("http://{}/", berth.address("serving the picture")));
    assert!(document.contains(r#"aria-label="a: 25%""#) && document.contains(">live, as of "), "{document:.3000}");
}

#[test]
fn queues_show_with_their_users_and_applications() {
    let found = probe(
        Path::new("examples/teams"),
        "const queue = all('section:last-child .queue').find((it) => it.querySelector('b').textContent === 'speech');
        return [queue.firstChild.textContent, [...queue.querySelectorAll('tr')].slice(1).map((row) => row.cells[0].textContent + ': ' + row.cells[3].textContent)];",
    );
    let rows = ["all", "speech", "speech/Gang/training"].map(|name| format!("{name}: nvidia.com/gpu 8, pods 4"));
    assert_eq!(found, json!(["speech: 50% of gpu", rows]));
}

#[test]
fn buyers_show_with_their_prices_and_balances() {
    let found = probe(
        Path::new("examples/market"),
        "return all('section:last-child tr').filter((row) => row.cells[1].textContent === 'gpus').map((row) => [...row.cells].map((cell) => cell.textContent).join(' '));",
    );
    assert_eq!(found, json!(["lab-a", "lab-b"].map(|name| format!("{name} gpus Active 0.01 0.02 50% 0.04 500 0"))));
}
