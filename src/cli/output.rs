//! How the commands print.

use std::{
    fmt::Display,
    io::{self, BufWriter, StdoutLock, Write},
};

use anyhow::Result;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::report::printable;

/// The bar shows only on a terminal, and is erased when it finishes.
pub(super) fn progress_bar(label: &'static str, counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{prefix}} {{wide_bar}} {counts}"))
        .unwrap_or(ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style).with_prefix(label).with_finish(ProgressFinish::AndClear)
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Output {
    #[value(alias = "text")]
    Table,
    Json,
    Yaml,
}

impl Output {
    /// The notes go to standard error, whatever the format.
    pub fn print(self, result: &(impl Display + Serialize), notes: &[String]) -> Result<()> {
        notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
        Ok(to_stdout(|out| match self {
            Self::Table => write!(out, "{result}"),
            Self::Json => {
                serde_json::to_writer_pretty(&mut *out, result).map_err(io::Error::from).and_then(|()| writeln!(out))
            }
            Self::Yaml => out.write_all(serde_saphyr::to_string(result).map_err(io::Error::other)?.as_bytes()),
        })?)
    }
}

/// A closed pipe, as with `| head`, is not an error and does not change the exit code.
pub(super) fn to_stdout(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
