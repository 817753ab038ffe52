//! Finds the configuration in a file's bytes.

use std::{io::Read, path::Path};

use serde_json::Value;

use super::{Field, Problem, Result};

/// A ConfigMap holds no more than this either.
pub(super) const MAX_BYTES: usize = 1 << 20;

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";

/// Reads a config file, stopping just past the size limit.
pub(crate) fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The file's documents, but for the empty ones.
pub(super) fn parse(mut bytes: &[u8]) -> Result<Vec<Value>> {
    let problem = |cause| Problem { path: String::new(), cause };
    if bytes.len() > MAX_BYTES {
        return Err(problem("the config is larger than the limit of 1 MiB".into()));
    }
    let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
    let mut documents = Vec::new();
    for document in serde_saphyr::read_with_options::<_, Value>(&mut bytes, options) {
        let render = |error: serde_saphyr::Error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        match document.map_err(|error| problem(format!("not valid YAML or JSON: {}", render(error))))? {
            Value::Null => {}
            Value::Object(mut map) if map.get("kind").is_some_and(|kind| kind == "List") => {
                if let Some(Value::Array(items)) = map.remove("items") {
                    documents.extend(items);
                }
            }
            other => documents.push(other),
        }
    }
    if documents.is_empty() {
        return Err(problem(format!("the config is empty; it needs apiVersion: {API_VERSION} and kind: {KIND}")));
    }
    Ok(documents)
}

pub(super) fn check_type(root: &Field) -> Result<()> {
    let kind = root.get("kind");
    if kind.text()? == "ConfigMap" {
        return kind.fail(format_args!("this is a ConfigMap; give berth the {KIND} in its data"));
    }
    check_type_fields(root, KIND, true)
}

/// Checks `apiVersion` and `kind`, which plugin arguments may leave out.
pub(super) fn check_type_fields(object: &Field, kind: &str, required: bool) -> Result<()> {
    for (field, expected) in [(object.get("kind"), kind), (object.get("apiVersion"), API_VERSION)] {
        match field.text()? {
            "" => field.require(!required, format_args!("is required, and must be {expected}"))?,
            found => field.require(found == expected, format_args!("must be {expected}, not {found:?}"))?,
        }
    }
    Ok(())
}
