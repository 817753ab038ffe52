//! The manual against the code: its list of names, its links, and the commands that it shows.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use berth_e2e::{guide, repository};

const NAMES: &str = "docs/reference/names.md";

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = walkdir::WalkDir::new(repository().join(folder)).into_iter().map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

/// The code of `berth run`, without its tests. The simulator and the table of in-tree volume types name much that it never reads.
fn source() -> String {
    let is_left_out = |path: &PathBuf| {
        let parts = path.strip_prefix(repository()).unwrap().with_extension("");
        parts.iter().any(|part| ["tests", "fixtures", "fuzz", "sim", "in_tree"].contains(&part.to_str().unwrap()))
    };
    let without_tests = |path: PathBuf| read(path).split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
    files("src", "rs").into_iter().filter(|path| !is_left_out(path)).map(without_tests).collect()
}

/// The texts between two of `mark` that are one word. A metric's labels are dropped.
fn words(text: &str, mark: char) -> BTreeSet<&str> {
    let is_word =
        |word: &&str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "./-_".contains(c));
    text.split(mark).filter_map(|part| part.split('{').next()).filter(is_word).collect()
}

/// The names in the first column of the tables under a heading.
fn listed<'a>(page: &'a str, heading: &str) -> BTreeSet<&'a str> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split(" | ").next())
        .flat_map(|cell| words(cell, '`'))
        .collect()
}

#[track_caller]
fn assert_same(in_code: &BTreeSet<&str>, in_manual: &BTreeSet<&str>) {
    assert!(in_code.len() > 10, "{in_code:?}");
    let (missing, extra) = (in_code - in_manual, in_manual - in_code);
    assert!(missing.is_empty() && extra.is_empty(), "{NAMES} lacks {missing:?}, and should not have {extra:?}");
}

#[test]
fn every_label_annotation_and_metric_is_listed() {
    let is_key = |word: &&str| {
        let is_version = |name: &str| name.starts_with("v1");
        word.split_once('/').is_some_and(|(domain, name)| {
            domain.trim_matches('.').contains('.')
                && !(name.is_empty() || name.contains('/') || is_version(name) || name == "no-provisioner")
        })
    };
    let is_metric = |word: &&str| word.starts_with("berth_") || word.starts_with("scheduler_");
    let (source, page) = (source(), read(NAMES));
    for is_meant in [&is_key as &dyn Fn(&&str) -> bool, &is_metric] {
        let [in_code, in_manual] =
            [words(&source, '"'), words(&page, '`')].map(|all| all.into_iter().filter(is_meant).collect());
        assert_same(&in_code, &in_manual);
    }
}

fn variants<'a>(source: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    let (_, body) = source.split_once(&format!("enum {name} {{\n")).unwrap();
    body.lines()
        .take_while(|line| *line != "}")
        .filter(|line| !line.contains("//"))
        .map(|line| line.trim().trim_end_matches(','))
}

/// The string that follows each of these openings.
fn strings_after<'a>(code: &'a str, openings: &'a [&str]) -> impl Iterator<Item = &'a str> {
    let rests = openings.iter().flat_map(|opening| code.split(opening).skip(1));
    rests.filter_map(|rest| rest.strip_prefix('"')?.split('"').next()).filter(|word| !word.is_empty())
}

#[test]
fn every_reason_and_event_is_listed() {
    let (source, page) = (source(), read(NAMES));
    let events = ["src/wire/events.rs", "src/live/reload.rs"].map(read).concat();
    let written = strings_after(&events, &["reason: ", "(true, ", "(false, "]);
    assert_same(&written.chain(variants(&source, "NodeEventKind")).collect(), &listed(&page, "Events"));

    let others = ["src/fairness/tree.rs", "src/wire/queue_status.rs", "src/wire/requests.rs", "src/report/pods.rs"]
        .map(read)
        .concat();
    let written = strings_after(&others, &["reason: ", "\"reason\": ", "fault(", "because(", "(\"True\", "]);
    assert_same(&written.chain(variants(&source, "Reason")).collect(), &listed(&page, "Reasons"));
}

fn pages() -> Vec<PathBuf> {
    files("docs", "md").into_iter().chain([repository().join("README.md")]).collect()
}

/// The text outside code blocks.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        kept.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_index_has_every_page() {
    let (mut broken, index) = (Vec::new(), read("docs/README.md"));
    for page in pages() {
        for target in prose(&page).split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let is_found = file.exists() && (anchor.is_empty() || anchors(&file).iter().any(|own| own == anchor));
            broken.extend((!is_found && !target.starts_with("http")).then(|| format!("{}: {target}", page.display())));
        }
        let name = page.strip_prefix(repository().join("docs")).ok().filter(|name| !name.ends_with("README.md"));
        broken.extend(
            name.filter(|name| !index.contains(&format!("({})", name.display())))
                .map(|name| format!("index: {}", name.display())),
        );
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// The end-to-end tests follow the guides that need a cluster.
#[test]
fn every_command_that_needs_no_cluster_prints_what_is_shown() {
    let count: usize =
        pages().iter().map(|page| guide::follow_offline(&read(page), Path::new(env!("CARGO_BIN_EXE_berth")))).sum();
    assert!(count >= 20, "{count}");
}
