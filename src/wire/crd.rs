//! Generates `charts/berth/crds` from the types of Queues and Bids.
//!
//! Only tests compile this module and the schema derives, so they add nothing to the binary or to its build.

use std::{borrow::Cow, path::Path};

use kube::CustomResourceExt;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::{
    bid::BidResource,
    queue::{MAX_DURATION, MAX_LONG_DURATION, QueueResource},
};
use crate::model::{Credits, Quantity, Sym};

/// Pods name their queue in a label, and a label's value is no longer than this.
pub(super) const MAX_NAME_LENGTH: usize = 63;

macro_rules! impl_schema {
    ($type:ty, $schema:expr) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

impl_schema!(Sym, json_schema!({"type": "string"}));
impl_schema!(Credits, json_schema!({"type": "string"}));
impl_schema!(Quantity, quantity(0, r"[0-9]+(\.[0-9]*)?|\.[0-9]+"));

/// `kube::CustomResource` requires it of everything in a spec.
impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}m", self.milli()))
    }
}

/// The API server applies `minimum` to an integer, and the pattern `number` to a string.
fn quantity(minimum: u8, number: &str) -> Schema {
    let pattern = format!(r"^\+?({number})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$");
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": minimum, "maxLength": 40, "pattern": pattern})
}

pub(super) fn positive_quantity() -> Schema {
    quantity(1, r"[0-9]*[1-9][0-9]*(\.[0-9]*)?|[0-9]*\.[0-9]*[1-9][0-9]*")
}

pub(super) fn namespace_name() -> Schema {
    json_schema!({"type": "string", "maxLength": 63, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"})
}

/// `digits` is the most that may come before the decimal point.
pub(super) fn credits_pattern(digits: u32) -> String {
    format!(r"^[0-9]{{1,{digits}}}(\.[0-9]{{1,6}})?$")
}

/// Credits as a user writes them: an integer, or a decimal in a string.
pub(super) struct CreditsInput<const DIGITS: u32>;

impl<const DIGITS: u32> JsonSchema for CreditsInput<DIGITS> {
    fn schema_name() -> Cow<'static, str> {
        format!("CreditsInput{DIGITS}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let (maximum, pattern) = (10_u64.pow(DIGITS) - 1, credits_pattern(DIGITS));
        json_schema!({"x-kubernetes-int-or-string": true, "minimum": 0, "maximum": maximum, "pattern": pattern})
    }
}

fn limit_duration(schema: &mut Schema, min: &str, max: &str) {
    let rule = format!("duration(self) >= duration('{min}') && duration(self) <= duration('{max}')");
    let message = format!("must be a duration from {min} to {max}");
    // The API server refuses a rule whose cost it cannot bound.
    schema.insert("maxLength".into(), 20.into());
    schema.insert("x-kubernetes-validations".into(), json!([{"rule": rule, "message": message}]));
}

pub(super) fn duration(min: &'static str, default: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("default".into(), default.into());
        limit_duration(schema, min, MAX_DURATION);
    }
}

pub(super) fn long_duration(min: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| limit_duration(schema, min, MAX_LONG_DURATION)
}

/// Calls `edit` on a schema and on every schema inside it.
fn edit_all(schema: &mut Value, edit: fn(&mut Map<String, Value>)) {
    let Some(schema) = schema.as_object_mut() else { return };
    edit(schema);
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(|field| edit_all(field, edit)),
            ("items" | "additionalProperties", inner) => edit_all(inner, edit),
            _ => {}
        }
    }
}

fn remove_rust_details(schema: &mut Map<String, Value>) {
    // The API server treats null as absent only in a field that is not nullable, and berth's status writes rely on that.
    schema.remove("nullable");
    schema.remove("title");
    if schema.get("format").and_then(Value::as_str).is_some_and(|name| name.starts_with("uint") || name == "double") {
        schema.remove("format");
    }
    // k8s-openapi holds bounds as floats.
    for bound in ["minimum", "maximum"] {
        if let Some(whole) = schema.get(bound).and_then(Value::as_f64).filter(|number| number.fract() == 0.0) {
            schema[bound] = (whole as i64).into();
        }
    }
}

/// A status is written in parts, and may be restored from a backup that has only `billing`.
fn allow_partial_status(schema: &mut Map<String, Value>) {
    for keyword in ["required", "default", "minimum"] {
        schema.remove(keyword);
    }
}

fn root_schema(crd: &mut Value) -> &mut Value {
    &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

fn generate<T: CustomResourceExt>() -> Value {
    let mut crd = T::crd();
    crd.spec.names.list_kind = Some(format!("{}List", crd.spec.names.kind));
    let mut crd = json!(crd);
    let root = root_schema(&mut crd);
    edit_all(root, remove_rust_details);
    let status = &mut root["properties"]["status"];
    edit_all(status, allow_partial_status);
    // berth writes a status with JSON patches, which fail if there is no status to add to.
    status["default"] = json!({});
    crd
}

fn queue_crd() -> Value {
    let mut crd = generate::<QueueResource>();
    // The derive always requires `spec`, and leaves `metadata` out of the schema.
    let root = root_schema(&mut crd);
    root.as_object_mut().unwrap().remove("required");
    let name = json!({"type": "string", "maxLength": MAX_NAME_LENGTH});
    root["properties"]["metadata"] = json!({"type": "object", "properties": {"name": name}});
    crd
}

#[test]
fn the_checked_in_crds_match_the_types() {
    for (file, crd) in [("queues.yaml", queue_crd()), ("bids.yaml", generate::<BidResource>())] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("charts/berth/crds").join(file);
        let yaml = serde_saphyr::to_string(&crd).unwrap();
        let generated = format!("# Generated from the types in src/wire by hack/crds.\n{yaml}");
        if std::env::var_os("BERTH_WRITE_CRDS").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        let is_current = std::fs::read_to_string(&path).unwrap() == generated;
        assert!(is_current, "charts/berth/crds/{file} does not match the types in src/wire; run hack/crds");
    }
}
