//! Runs a page of the manual as it is written.

use std::fs;
use std::path::Path;

use crate::process::isolated;
use crate::{Cluster, Output, berth, eventually, repository};

/// A table's rows without their padding, and without an age at the end.
fn rows(text: &str) -> Vec<String> {
    let is_age = |word: &&str| word.strip_suffix('s').is_some_and(|age| age.starts_with(|c: char| c.is_ascii_digit()));
    text.lines().map(|line| Vec::from_iter(line.split_whitespace().filter(|word| !is_age(word))).join(" ")).collect()
}

/// Each command of the page's `console` blocks, with the output that is shown.
fn steps(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("console\n"));
    blocks.flat_map(|block| block.split("$ ").skip(1)).map(|step| step.split_once('\n').expect("a line"))
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(' ').map(|word| word.trim_matches('\''))
}

/// Each row that is shown has to be printed. One that ends in `...` may go on.
fn check(shown: &str, output: &str) -> Result<(), Vec<String>> {
    let printed = rows(output);
    let is_printed = |row: &String| {
        printed.iter().any(|line| row.strip_suffix("...").map_or(line == row, |start| line.starts_with(start.trim())))
    };
    if rows(shown).iter().all(is_printed) { Ok(()) } else { Err(printed) }
}

/// What a line of `berth`, `kubectl` or `helm` prints, notes first. Its words may have no spaces.
#[track_caller]
pub fn run(line: &str, cluster: Option<&Cluster>) -> String {
    let (program, args) = line.split_once(' ').expect("a program and its arguments");
    let mut command = if program == "berth" { berth([""; 0]) } else { cluster.expect("a cluster").tool(program) };
    command.envs(cluster.map(|cluster| ("KUBECONFIG", cluster.kubeconfig())));
    let output = Output::of(command.current_dir(repository()).args(words(args)));
    output.stderr.clone() + &output.success()
}

/// Repeats each command of the page's `console` blocks until it prints the lines shown.
/// Each `yaml` block has to be part of a file in one of the `folders` of `examples`. Returns how many commands there were.
#[track_caller]
pub fn follow(page: &str, folders: &[&str], cluster: Option<&Cluster>) -> usize {
    let guide = fs::read_to_string(repository().join("docs").join(page)).expect("reading the page");
    let blocks = |language: &'static str| guide.split("```").filter_map(move |block| block.strip_prefix(language));
    let files =
        folders.iter().flat_map(|name| fs::read_dir(repository().join("examples").join(name)).expect("the folder"));
    let files: String = files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok()).collect();
    blocks("yaml\n").for_each(|excerpt| assert!(files.contains(excerpt), "no example has:\n{excerpt}"));
    for (command, shown) in steps(&guide) {
        eventually(command, || check(shown, &run(command, cluster)));
    }
    steps(&guide).count()
}

/// Runs each of a page's `berth` commands that reads only files. Returns how many there were.
#[track_caller]
pub fn follow_offline(page: &str, binary: &Path) -> usize {
    let is_offline = |(command, _): &(&str, &str)| {
        command.starts_with("berth ")
            && !command.contains("--from-cluster")
            && (command.contains(" -f ") || command.contains(" validate"))
    };
    // A command may write a file, such as a report.
    let folder = tempfile::tempdir().expect("creating a folder");
    std::os::unix::fs::symlink(repository().join("examples"), folder.path().join("examples"))
        .expect("linking the examples");
    for (command, shown) in steps(page).filter(is_offline) {
        let output =
            Output::of(isolated(binary, folder.path()).current_dir(folder.path()).args(words(command).skip(1)));
        assert_eq!(check(shown, &(output.stderr + &output.stdout)), Ok(()), "{command} does not print:\n{shown}");
    }
    steps(page).filter(is_offline).count()
}
