use serde::{
    Deserialize, Deserializer,
    de::{
        self, IntoDeserializer, Visitor,
        value::{Error, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

use super::{
    ListPart, ListReader,
    schema::{FieldType, NODE, POD, Schema},
};
use crate::wire::{node::NodeJson, pod::PodJson};

/// Gives a slim type a value for each field that it reads, and fails if the schema lacks one.
struct Probe(FieldType);

impl IntoDeserializer<'_> for Probe {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn probes(schema: Schema) -> Vec<(&'static str, Probe)> {
    let each = schema.iter().flat_map(|&(_, name, kind)| match kind {
        FieldType::Flattened(inner) => probes(inner),
        _ => vec![(name, Probe(kind))],
    });
    each.collect()
}

impl<'de> Deserializer<'de> for Probe {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            FieldType::Text | FieldType::Quantity => visitor.visit_str("1"),
            FieldType::Time => visitor.visit_str("2030-01-01T00:00:00Z"),
            FieldType::Int => visitor.visit_i64(1),
            FieldType::Bool => visitor.visit_bool(true),
            FieldType::Message(schema) | FieldType::Flattened(schema) => {
                visitor.visit_map(MapDeserializer::new(probes(schema).into_iter()))
            }
            FieldType::Picked(keys) => {
                visitor.visit_map(MapDeserializer::new(keys.iter().map(|key| (*key, Probe(FieldType::Text)))))
            }
            FieldType::List(item) => visitor.visit_seq(SeqDeserializer::new([Probe(*item)].into_iter())),
            FieldType::Map(item) => visitor.visit_map(MapDeserializer::new([("cpu", Probe(*item))].into_iter())),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let known = match self.0 {
            FieldType::Message(schema) => probes(schema).iter().map(|(name, _)| *name).collect(),
            FieldType::Picked(keys) => keys.to_vec(),
            _ => Vec::new(),
        };
        if let Some(lost) = fields.iter().find(|field| !known.contains(field)) {
            return Err(de::Error::custom(format!("the schema lacks {name}'s {lost}")));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(variants[0].into_deserializer())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map identifier ignored_any
    }
}

#[test]
fn the_schemas_have_every_field_that_is_read_from_json() {
    assert_eq!(PodJson::deserialize(Probe(FieldType::Message(POD))).err(), None);
    assert_eq!(NodeJson::deserialize(Probe(FieldType::Message(NODE))).err(), None);
    let lost = NodeJson::deserialize(Probe(FieldType::Message(&NODE[..2]))).err();
    assert_eq!(lost.unwrap().to_string(), "the schema lacks NodeJson's status");
}

fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let mut message = Vec::new();
    quick_protobuf::Writer::new(&mut message)
        .write_with_tag(u32::from(number) << 3 | 2, |w| w.write_bytes(bytes))
        .unwrap();
    message
}

fn read(pieces: std::slice::Chunks<u8>) -> anyhow::Result<Vec<String>> {
    let (mut reader, mut parts) = (ListReader::new(NODE), Vec::new());
    for piece in pieces {
        reader.read(piece, |(ListPart::Metadata(json) | ListPart::Item(json))| {
            parts.push(json.into());
            Ok(())
        })?;
    }
    reader.finish().map(|()| parts)
}

#[test]
fn a_list_reads_the_same_in_any_pieces_and_never_passes_for_a_shorter_one() {
    let node = |name: &str| field(2, &[field(1, &field(1, name.as_bytes())), field(9, &[7; 200])].concat());
    let items = [field(1, &field(2, b"42")), node("a"), node("\"b")].concat();
    let list = [b"k8s\0".to_vec(), field(1, b"type"), field(2, &items)].concat();
    for size in 1..=list.len() {
        let expected =
            [r#"{"resourceVersion":"42"}"#, r#"{"metadata":{"name":"a"}}"#, r#"{"metadata":{"name":"\"b"}}"#];
        assert_eq!(read(list.chunks(size)).unwrap(), expected);
        assert!(read(list[..size - 1].chunks(7)).is_err(), "cut to {} bytes", size - 1);
    }
}
