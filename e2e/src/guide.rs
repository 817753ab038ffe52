//! Runs a page of the manual as it is written.

use std::fs;

use crate::{Cluster, Output, berth, eventually, repository};

/// A table's rows without their padding, and without an age at the end.
fn rows(text: &str) -> Vec<String> {
    let is_age = |word: &&str| word.strip_suffix('s').is_some_and(|age| age.starts_with(|c: char| c.is_ascii_digit()));
    text.lines().map(|line| Vec::from_iter(line.split_whitespace().filter(|word| !is_age(word))).join(" ")).collect()
}

/// What a line of `berth`, `kubectl` or `helm` prints, notes first. Its words may have no spaces.
#[track_caller]
pub fn run(line: &str, cluster: Option<&Cluster>) -> String {
    let (program, args) = line.split_once(' ').expect("a program and its arguments");
    let mut command = if program == "berth" { berth([""; 0]) } else { cluster.expect("a cluster").tool(program) };
    command.envs(cluster.map(|cluster| ("KUBECONFIG", cluster.kubeconfig())));
    let output =
        Output::of(command.current_dir(repository()).args(args.split(' ').map(|word| word.trim_matches('\''))));
    output.stderr.clone() + &output.success()
}

/// Repeats each command of the page's `console` blocks until it prints the lines shown; one that ends in `...` may go on.
/// Each `yaml` block has to be part of a file in one of the `folders` of `examples`. Returns how many commands there were.
#[track_caller]
pub fn follow(page: &str, folders: &[&str], cluster: Option<&Cluster>) -> usize {
    let guide = fs::read_to_string(repository().join("docs").join(page)).expect("reading the page");
    let blocks = |language: &'static str| guide.split("```").filter_map(move |block| block.strip_prefix(language));
    let files =
        folders.iter().flat_map(|name| fs::read_dir(repository().join("examples").join(name)).expect("the folder"));
    let files: String = files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok()).collect();
    blocks("yaml\n").for_each(|excerpt| assert!(files.contains(excerpt), "no example has:\n{excerpt}"));
    let steps: Vec<_> = blocks("console\n").flat_map(|block| block.split("$ ").skip(1)).collect();
    for (command, shown) in steps.iter().map(|step| step.split_once('\n').expect("a line")) {
        eventually(command, || {
            let printed = rows(&run(command, cluster));
            let is_printed = |row: &String| {
                printed
                    .iter()
                    .any(|line| row.strip_suffix("...").map_or(line == row, |start| line.starts_with(start.trim())))
            };
            if rows(shown).iter().all(is_printed) { Ok(()) } else { Err(printed) }
        });
    }
    steps.len()
}
