//! The page works by keyboard, on a narrow screen and at the contrast of WCAG AA, and users' text stays text.

use berth_e2e::browser::Browser;
use berth_e2e::{node, pod};
use serde_json::{Value, json};

use crate::Report;

pub const NASTY: &str = "</script><img src=x onerror=document.title='pwned'><!--<script>&view=a#__proto__";

/// Each text with less than 4.5 times the luminance of its background, or the other way round.
const FAINT_TEXTS: &str = "(() => {
    const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
        .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
        .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
    const background = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour === 'rgba(0, 0, 0, 0)' ? background(element.parentElement) : colour;
    };
    const hasText = (element) => [...element.childNodes].some((child) => child.data?.trim());
    return all('header *, main *').filter(hasText).filter((element) => {
        const ratio = luminance(getComputedStyle(element).color) / luminance(background(element));
        return Math.max(ratio, 1 / ratio) < 4.5;
    }).map((element) => element.outerHTML);
})()";

/// A table of figures may scroll sideways, but a sentence has to be on the screen.
const FITS: &str = "document.documentElement.scrollWidth <= innerWidth
    && all('td.prose').every((cell) => cell.getBoundingClientRect().right <= innerWidth)";

pub fn check_contrast_and_width(browser: &mut Browser) {
    for (width, scheme) in [(390, "dark"), (1400, "light")] {
        browser.set_screen(width, scheme);
        let found = browser.evaluate(&format!("[{FITS}, {FAINT_TEXTS}]"));
        assert_eq!(found, json!([true, []]), "{} at {width}", browser.evaluate("location.hash"));
    }
}

/// For the cluster of `troubled.rs`.
pub fn check_every_view(browser: &mut Browser, start: &str) {
    let named = [
        "node&name=gpu-2",
        "node&name=dra",
        "pod&name=default/giant",
        "pod&name=default/guest",
        "job&name=default/train",
    ];
    let others = ["overview", "nodes", "racks", "pending", "queues", "queue&name=speech", "changes", "search&q=e"];
    for view in named.into_iter().chain(others) {
        browser.open(&format!("{start}&view={view}"));
        check_contrast_and_width(browser);
    }
}

/// For at least 200 nodes whose names are `n0`, `n1` and so on.
pub fn reach_a_node_by_keyboard(browser: &mut Browser) {
    let focused = |browser: &mut Browser| browser.evaluate("document.activeElement.ariaLabel?.split(':')[0]");
    let is_on_map = |browser: &mut Browser| browser.evaluate("document.activeElement.matches('.node')") == true;
    assert!((0..20).any(|_| {
        browser.press("Tab");
        is_on_map(browser)
    }));
    browser.press("ArrowRight");
    assert_eq!(focused(browser), "n1");
    let (position, tip) =
        ("(({x, y}) => [x, y + scrollY])(document.activeElement.getBoundingClientRect())", "line(all('#tip')[0])");
    let before = browser.evaluate(position);
    browser.press("ArrowDown");
    let (after, name) = (browser.evaluate(position), focused(browser));
    assert!(before[0] == after[0] && before[1].as_f64() < after[1].as_f64(), "{before} to {after}");
    assert!(browser.evaluate(tip).as_str().unwrap().starts_with(name.as_str().unwrap()));
    assert_eq!(browser.evaluate("all('.map')[0].querySelectorAll('[tabindex=\"0\"]').length"), 1);
    browser.press("Enter");
    browser.await_text(&[&format!("Node {} ", name.as_str().unwrap())]);
    browser.press("/");
    assert_eq!(browser.evaluate("[document.activeElement.id, document.activeElement.value]"), json!(["find", ""]));
}

#[test]
fn five_thousand_nodes_fit_on_a_screen_or_two_and_each_can_be_reached() {
    let nodes = (0..5000).map(|index| node(&format!("n{index}")).into());
    let objects: Vec<Value> = nodes.chain([pod("web").cpu(3).replicated("Deployment", 500)]).collect();
    let mut browser = Report::of_objects(&objects, &["--profile", "berth-spread,berth-pack"]).open();
    assert_eq!(
        browser.evaluate("[all('.map .node').length, document.body.scrollHeight < 1800]"),
        json!([10_000, true])
    );
    check_contrast_and_width(&mut browser);
    reach_a_node_by_keyboard(&mut browser);
    browser.search("n499");
    browser.await_text(&["Found 11 nodes."]);
    browser.search("web");
    browser.await_text(&["Showing 20 of 500 pods."]);
    browser.click("Show more");
    browser.await_text(&["Showing 80 of 500 pods."]);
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
    let mut browser = Report::of_objects(&objects, &[]).open();
    assert_eq!(browser.evaluate("lines('.zone > span')"), json!([NASTY]));
    for (link, title) in
        [(format!("{NASTY}:"), format!("Node {NASTY}")), (format!("default/{NASTY}"), format!("Pod default/{NASTY}"))]
    {
        browser.click(&link);
        browser.await_value("[lines('h1')[0], all('h2').length > 1, all('img').length]", &json!([title, true, 0]));
        browser.click("Overview");
    }
    for view in ["node", "pod", "job", "queue"] {
        browser.evaluate(&format!("location.hash = 'view={view}&name=__proto__'"));
        browser.await_text(&["__proto__", "of this name"]);
    }
}
