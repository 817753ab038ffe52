//! What release 0.1.0 accepted and printed, as `hack/record-release` recorded it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::repository;

/// The keys of the objects under these fields are the names of pools, queues, plugins or resources.
const MAPS: [&str; 10] =
    ["pools", "queues", "accounts", "plugins", "values", "used", "drivers", "reserved", "pending", "headroom"];

pub fn path(fixture: &str) -> PathBuf {
    repository().join("tests/compatibility/fixtures/0.1.0").join(fixture)
}

#[track_caller]
pub fn read(fixture: &str) -> String {
    fs::read_to_string(path(fixture)).expect(fixture)
}

#[track_caller]
pub fn json(fixture: &str) -> Value {
    serde_json::from_str(&read(fixture)).expect(fixture)
}

/// The fields that some value in `released` has, and that no value in `current` has with the same type.
///
/// Values are not compared, and neither are the lengths of lists or the keys of maps.
pub fn missing_fields(released: &[Value], current: &[Value]) -> Vec<String> {
    let [released, current] = [released, current].map(|values| {
        let mut fields = BTreeSet::new();
        values.iter().for_each(|value| collect_fields(value, "", &mut fields));
        fields
    });
    released.difference(&current).cloned().collect()
}

fn collect_fields(value: &Value, path: &str, fields: &mut BTreeSet<String>) {
    let types: &[&str] = match value {
        Value::Null => &[],
        Value::Bool(_) => &["boolean"],
        Value::Number(number) if number.is_f64() => &["number"],
        Value::Number(_) => &["number", "integer"],
        Value::String(_) => &["string"],
        Value::Array(items) => {
            items.iter().for_each(|item| collect_fields(item, &format!("{path}[]"), fields));
            &["array"]
        }
        Value::Object(entries) => {
            let is_map = path.rsplit('.').next().is_some_and(|name| MAPS.contains(&name));
            for (key, value) in entries {
                collect_fields(value, &format!("{path}.{}", if is_map { "*" } else { key }), fields);
            }
            &["object"]
        }
    };
    fields.insert(path.into());
    fields.extend(types.iter().map(|name| format!("{path}: {name}")));
}
