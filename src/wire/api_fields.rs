//! Every field of the newest API types is read, or is listed in `api_fields.txt` with why it need not be.

use std::{cell::RefCell, collections::BTreeSet};

use k8s_openapi::api::{core::v1 as core, resource::v1 as resource, storage::v1 as storage};
use serde::{
    Deserializer,
    de::{
        DeserializeOwned, IntoDeserializer, Visitor,
        value::{Error, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::{Value, json};

use super::protobuf::schema::{FieldType, NODE, POD, Schema};
use crate::model::Kind;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Field(&'static str),
    ListItem,
    MapValue,
}

/// Each field of a type and of the types in it, as `Type.field` and as a path. Parents come first.
type Fields = Vec<(String, Vec<Step>)>;

/// Finds the fields of a type by giving its `Deserialize` a value for each.
struct FieldFinder<'a> {
    path: Vec<Step>,
    found: &'a RefCell<Fields>,
}

impl FieldFinder<'_> {
    fn child(&self, step: Step) -> Self {
        Self { path: [&self.path[..], &[step]].concat(), found: self.found }
    }
}

impl IntoDeserializer<'_> for FieldFinder<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for FieldFinder<'_> {
    type Error = Error;

    /// The one string that is also a time.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str("2030-01-01T00:00:00Z")
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let is_common =
            |field: &str| field == "metadata" || (self.path.is_empty() && matches!(field, "apiVersion" | "kind"));
        visitor.visit_map(MapDeserializer::new(fields.iter().filter(|field| !is_common(field)).map(|field| {
            let child = self.child(Step::Field(field));
            self.found.borrow_mut().push((format!("{name}.{field}"), child.path.clone()));
            (*field, child)
        })))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new([self.child(Step::ListItem)].into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new([("key", self.child(Step::MapValue))].into_iter()))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(true)
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i32(1)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(1)
    }

    forward_to_deserialize_any! {
        i8 i16 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct tuple tuple_struct enum identifier ignored_any
    }
}

fn is_in_schema(schema: Schema, path: &[Step]) -> bool {
    fn has(kind: FieldType, path: &[Step]) -> bool {
        match (kind, path) {
            (_, []) => true,
            (FieldType::List(item) | FieldType::Map(item), [_, rest @ ..]) => has(*item, rest),
            (FieldType::Message(schema), _) => is_in_schema(schema, path),
            _ => false,
        }
    }
    schema.iter().any(|&(_, name, kind)| match kind {
        FieldType::Flattened(inner) => is_in_schema(inner, path),
        _ => path[0] == Step::Field(name) && has(kind, &path[1..]),
    })
}

/// The decoder objects to a value of the wrong type only where it reads the value.
fn is_decoded(kind: Kind, path: &[Step]) -> bool {
    [json!(0.5), json!(true)].into_iter().any(|wrong| {
        let mut object = path.iter().rev().fold(wrong, |inner, step| match step {
            Step::Field(name) => json!({*name: inner}),
            Step::ListItem => Value::Array(vec![inner]),
            Step::MapValue => json!({"key": inner}),
        });
        object["metadata"] = json!({"name": "a"});
        super::decode_strictly(kind, &object.to_string()).is_err_and(|defect| defect.cause.starts_with("invalid type"))
    })
}

/// The fields that are not read, but for those inside another such field.
fn unread<T: DeserializeOwned>(kind: Kind) -> Vec<String> {
    let found = RefCell::default();
    T::deserialize(FieldFinder { path: Vec::new(), found: &found }).unwrap();
    let mut unread = Fields::new();
    for (name, path) in found.into_inner() {
        let is_read = || match kind {
            Kind::Pod => is_in_schema(POD, &path),
            Kind::Node => is_in_schema(NODE, &path),
            _ => is_decoded(kind, &path),
        };
        if !unread.iter().any(|(_, parent)| path.starts_with(parent)) && !is_read() {
            unread.push((name, path));
        }
    }
    unread.into_iter().map(|(name, _)| name).collect()
}

#[test]
fn every_field_is_read_or_listed() {
    let unread = BTreeSet::from_iter(
        [
            unread::<core::Pod>(Kind::Pod),
            unread::<core::Node>(Kind::Node),
            unread::<core::PersistentVolume>(Kind::PersistentVolume),
            unread::<core::PersistentVolumeClaim>(Kind::PersistentVolumeClaim),
            unread::<storage::StorageClass>(Kind::StorageClass),
            unread::<storage::CSIDriver>(Kind::CsiDriver),
            unread::<storage::CSINode>(Kind::CsiNode),
            unread::<storage::CSIStorageCapacity>(Kind::CsiStorageCapacity),
            unread::<storage::VolumeAttachment>(Kind::VolumeAttachment),
            unread::<resource::ResourceClaim>(Kind::ResourceClaim),
            unread::<resource::ResourceSlice>(Kind::ResourceSlice),
            unread::<resource::DeviceClass>(Kind::DeviceClass),
        ]
        .concat(),
    );
    let lines = include_str!("api_fields.txt").lines().filter(|line| !line.starts_with('#'));
    let listed = lines
        .filter_map(|line| line.split_once(':'))
        .flat_map(|(name, fields)| fields.split_whitespace().map(move |field| format!("{name}.{field}")));
    let listed = BTreeSet::from_iter(listed);
    assert_eq!(Vec::from_iter(unread.difference(&listed)), [""; 0], "read these, or list them");
    assert_eq!(Vec::from_iter(listed.difference(&unread)), [""; 0], "these are listed, but are read or do not exist");
}
