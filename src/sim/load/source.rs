//! Files, folders and standard input, as streams of text.

use std::{
    fs::File,
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use walkdir::WalkDir;

use super::locate::locate;
use crate::wire::Defect;

const MAX_FILE_BYTES: u64 = 8 << 30;

/// This much of each file is kept, to tell its format and to find the line of a field in it.
const HEAD_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Yaml,
    Json,
    Csv,
}

pub(super) struct Source {
    pub name: String,
    /// It was found in a folder, where not every file is a manifest.
    pub incidental: bool,
    head: Vec<u8>,
}

/// Where an object starts. The line is 0 if it has none.
#[derive(Clone)]
pub(super) struct Origin(pub Arc<Source>, pub u64);

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.1 == 0 { f.write_str(&self.0.name) } else { write!(f, "{}: line {}", self.0.name, self.1) }
    }
}

impl Origin {
    /// A message about a field of the object here, with the field's own line.
    pub fn error_at(&self, object: &str, defect: &Defect) -> anyhow::Error {
        let line = locate(&self.0.head, self.1, &defect.path).unwrap_or(self.1);
        anyhow::anyhow!("{}: {object}: {defect}", Self(self.0.clone(), line))
    }
}

/// The files that a path stands for, each with whether it was found in a folder.
pub(super) fn files(path: &Path) -> Result<Vec<(PathBuf, bool)>> {
    if path == "-" || !path.is_dir() {
        return Ok(vec![(path.into(), false)]);
    }
    let is_shown =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let mut found = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let entry = entry?;
        if entry.file_type().is_file() && matches!(&*extension(entry.path()), "yaml" | "yml" | "json" | "csv") {
            found.push((entry.into_path(), true));
        }
    }
    ensure!(!found.is_empty(), "{}: the folder has no .yaml, .yml, .json or .csv file", path.display());
    Ok(found)
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Source {
    /// A source that is not a file, such as the cluster.
    pub fn named(name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.into(), incidental: false, head: Vec::new() })
    }

    pub fn open(
        path: &Path,
        incidental: bool,
        progress: &ProgressBar,
    ) -> Result<(Arc<Self>, Format, impl Read + use<>)> {
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        let open = || {
            let file = File::open(if path == "-" { Path::new("/dev/stdin") } else { path })?;
            ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, "the file is larger than the limit of 8 GiB");
            let mut text = encoding_rs_io::DecodeReaderBytesBuilder::new()
                .strip_bom(true)
                .build(progress.wrap_read(SizeLimitedReader(file, 0)));
            let mut head = Vec::new();
            text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
            Ok((head, text))
        };
        let (head, rest) = open().with_context(|| name.clone())?;
        let format = if matches!(&*extension(path), "csv" | "tsv") { Format::Csv } else { format(&head) };
        let text = Cursor::new(head.clone()).chain(rest);
        Ok((Arc::new(Self { name, incidental, head }), format, text))
    }
}

/// The YAML parser reads JSON too, but slowly, and not one object straight after another.
fn format(head: &[u8]) -> Format {
    let head = head.trim_ascii_start();
    let first_line =
        String::from_utf8_lossy(head.split(|byte| *byte == b'\n').next().unwrap_or_default()).to_lowercase();
    let opens_json = head.strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""));
    if opens_json && !head.windows(4).any(|window| window == b"\n---") {
        Format::Json
    } else if first_line.contains("cpu_milli") && !first_line.contains([':', '#']) {
        Format::Csv
    } else {
        Format::Yaml
    }
}

/// A pipe has no size to check beforehand.
struct SizeLimitedReader(File, u64);

impl Read for SizeLimitedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1 += count as u64;
        if self.1 > MAX_FILE_BYTES {
            Err(io::Error::other("the input is larger than the limit of 8 GiB"))
        } else {
            Ok(count)
        }
    }
}
