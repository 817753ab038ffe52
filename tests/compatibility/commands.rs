//! Runs the commands in `inputs/commands.txt` again, and compares their output with the release's.

use std::collections::BTreeSet;

use berth_e2e::release::{self, missing_fields};
use berth_e2e::{Output, items, text};
use serde_json::{Value, json};

use crate::berth;

struct Rerun {
    args: String,
    released: String,
    current: Output,
}

/// Runs each command whose output file starts with `prefix`, and checks its exit code.
fn rerun(prefix: &str) -> Vec<Rerun> {
    let mut reruns = Vec::new();
    for line in release::read("inputs/commands.txt").lines().filter(|line| line.starts_with(prefix)) {
        let words = Vec::from_iter(line.split_whitespace());
        let [file, code, args @ ..] = &words[..] else { panic!("{line}") };
        let current = berth(args.iter().copied());
        assert_eq!(current.code, code.parse().ok(), "{line}\n{}", current.stderr);
        reruns.push(Rerun { args: args.join(" "), released: release::read(&format!("outputs/{file}")), current });
    }
    assert!(!reruns.is_empty(), "no command's file starts with {prefix}");
    reruns
}

/// The released and the current output of one command.
fn parse(rerun: &Rerun) -> (Value, Value) {
    (serde_json::from_str(&rerun.released).unwrap(), serde_json::from_str(&rerun.current.stdout).unwrap())
}

#[track_caller]
fn assert_subset(part: &BTreeSet<String>, whole: &BTreeSet<String>, problem: &str) {
    assert!(part.is_subset(whole), "{problem}: {:?}", Vec::from_iter(part.difference(whole)));
}

/// Each flag in a help text, with its short form, whether it takes a value, its choices and any literal default.
fn flags(help: &str) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    for line in help.lines().map(str::trim).filter(|line| line.starts_with('-')) {
        let (usage, description) = line.split_once("  ").unwrap_or((line, ""));
        let (names, value) = usage.split_at(usage.find(['<', '[']).unwrap_or(usage.len()));
        let bracketed = |label| description.split_once(label).and_then(|(_, rest)| Some(rest.split_once(']')?.0));
        let choices = bracketed("[possible values: ").into_iter().flat_map(|list| list.split(", "));
        let default = bracketed("[default: ").filter(|default| !default.contains(' '));
        for name in names.trim().split(", ") {
            facts.insert(format!("{name} takes {}", if value.is_empty() { "no value" } else { "a value" }));
            facts.extend(value.starts_with('[').then(|| format!("{name} may be given alone")));
            facts.extend(choices.clone().map(|choice| format!("{name} accepts {choice}")));
            facts.extend(default.map(|default| format!("{name} defaults to {default}")));
        }
    }
    facts
}

#[test]
fn every_flag_is_still_there() {
    for Rerun { args, released, current } in rerun("help") {
        assert!(!flags(&released).is_empty());
        assert_subset(&flags(&released), &flags(&current.stdout), &format!("berth {args} no longer says"));
    }
}

/// The score plugins of each profile with their weights, from the output of `berth validate`.
fn score_weights(output: &str) -> BTreeSet<String> {
    let (mut weights, mut profile) = (BTreeSet::new(), "");
    for line in output.lines() {
        profile = line.strip_prefix("profile ").unwrap_or(profile);
        if let Some(plugins) = line.trim().strip_prefix("score:") {
            weights.extend(plugins.split(',').map(|plugin| format!("{profile} {}", plugin.trim())));
        }
    }
    weights
}

fn fields_with_warnings(output: &str) -> BTreeSet<String> {
    output.lines().filter_map(|line| Some(line.strip_prefix("warning: ")?.split_once(": ")?.0.into())).collect()
}

#[test]
fn configs_load_with_the_same_weights_and_no_new_warnings() {
    for Rerun { args, released, current } in rerun("validate") {
        assert!(!score_weights(&released).is_empty());
        assert_subset(&score_weights(&released), &score_weights(&current.stdout), &format!("berth {args} lacks"));
        let problem = format!("berth {args} now warns about");
        let (earlier, mut fields) = (fields_with_warnings(&released), fields_with_warnings(&current.stderr));
        // A warning about a whole entry may narrow to one of its fields.
        fields.retain(|field| !earlier.iter().any(|entry| field.starts_with(&format!("{entry}."))));
        assert_subset(&fields, &earlier, &problem);
    }
}

// A command's outputs are compared together, so a better placement that empties a list in one of them is no failure.
#[test]
fn json_output_keeps_every_field_and_its_type() {
    for command in ["simulate", "explain"] {
        let (released, current): (Vec<_>, Vec<_>) = rerun(command).iter().map(parse).unzip();
        assert_eq!(missing_fields(&released, &current), [""; 0], "berth {command} -o json");
    }
}

#[test]
fn a_renamed_or_retyped_field_counts_as_missing_but_a_new_one_does_not() {
    let released = json!({"pods": [{"name": "a", "rank": 1}], "pools": {"gpu": {"share": 0.5}}});
    let current = json!({"pods": [{"id": "a", "rank": 1.5}], "pools": {"cpu": {"share": 1, "new": true}}});
    let expected = [".pods[].name", ".pods[].name: string", ".pods[].rank: integer"];
    assert_eq!(missing_fields(&[released], &[current]), expected);
}

fn queue<'a>(report: &'a Value, name: &str) -> &'a Value {
    items(&report["queues"]).iter().find(|queue| queue["name"] == name).expect(name)
}

#[test]
fn stored_queues_and_bids_load_with_their_balances() {
    let (released, current) = parse(&rerun("simulate-stored")[0]);
    assert_ne!(queue(&released, "lab-a")["account"]["spent"], "0");
    for before in items(&released["queues"]) {
        let name = text(&before["name"]);
        let after = queue(&current, name);
        for field in ["/parent", "/weight", "/account/state", "/account/rate", "/account/balance", "/account/spent"] {
            assert_eq!(after.pointer(field), before.pointer(field), "{field} of {name}");
        }
        assert_eq!(after["problem"].is_null(), before["problem"].is_null(), "{name}: {}", after["problem"]);
    }
}

#[test]
fn labels_and_annotations_keep_their_meaning() {
    for command in ["explain-held", "explain-queue", "explain-unschedulable"] {
        let (released, current) = parse(&rerun(command)[0]);
        for field in ["pod", "profile", "queue", "gang", "state"] {
            assert_eq!(current[field], released[field], "{field} of {command}");
        }
    }
    let (released, current) = parse(&rerun("simulate-labels")[0]);
    assert_eq!(current["gangs"][0]["minMembers"], released["gangs"][0]["minMembers"]);
    assert_eq!(queue(&current, "second")["pools"]["batch"]["drivers"], json!({"cpu": "1", "pods": "1"}));
}
