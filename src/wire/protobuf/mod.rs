//! Kubernetes' protobuf encoding, which costs the API server a fraction of what JSON does.
//!
//! The fields that berth reads are turned into JSON and the rest are skipped, so both encodings share one decoder.

mod list;
pub(crate) mod schema;
#[cfg(test)]
mod tests;

use std::io::Write;

use anyhow::{Context, Result, bail};
use quick_protobuf::BytesReader;

pub(crate) use self::list::{ListPart, ListReader};
use self::schema::{FieldType, Schema};

pub(crate) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

/// Every object on the wire starts with this, and then has its message as the second field of an envelope.
const MAGIC: &[u8] = b"k8s\0";
const ENVELOPED: u32 = 2;

/// A varint, or the bytes of a string or message. The other is blank.
#[derive(Clone, Copy, Default)]
struct Payload<'a> {
    int: i64,
    bytes: &'a [u8],
}

/// Gives `take` the number and the payload of each field.
fn each_field<'a>(message: &'a [u8], mut take: impl FnMut(u32, Payload<'a>) -> Result<()>) -> Result<()> {
    let mut reader = BytesReader::from_bytes(message);
    while !reader.is_eof() {
        let tag = reader.next_tag(message)?;
        match tag & 7 {
            0 => take(tag >> 3, Payload { int: reader.read_int64(message)?, bytes: &[] })?,
            2 => take(tag >> 3, Payload { int: 0, bytes: reader.read_bytes(message)? })?,
            _ => reader.read_unknown(message, tag)?,
        }
    }
    Ok(())
}

/// The fields numbered 1 and 2.
fn pair(message: &[u8]) -> Result<[Payload<'_>; 2]> {
    let mut pair = [Payload::default(); 2];
    each_field(message, |number, payload| {
        if let 1 | 2 = number {
            pair[number as usize - 1] = payload;
        }
        Ok(())
    })?;
    Ok(pair)
}

/// The message inside a whole object.
pub(crate) fn unwrap(object: &[u8]) -> Result<&[u8]> {
    Ok(pair(object.strip_prefix(MAGIC).context("the answer is not Kubernetes' protobuf")?)?[1].bytes)
}

/// The type of a watch event, and the message of its object.
pub(crate) fn watch_event(frame: &[u8]) -> Result<(&str, &[u8])> {
    let [kind, object] = pair(frame)?;
    Ok((str::from_utf8(kind.bytes)?, unwrap(pair(object.bytes)?[0].bytes)?))
}

/// Turns messages into JSON, in a buffer that it keeps.
#[derive(Default)]
pub(crate) struct Transcoder(Vec<u8>);

impl Transcoder {
    pub fn json(&mut self, schema: Schema, message: &[u8]) -> Result<&str> {
        self.0.clear();
        self.value(FieldType::Message(schema), Payload { int: 0, bytes: message })?;
        Ok(str::from_utf8(&self.0)?)
    }

    /// Kubernetes writes the entries of a list or map one after another. If some were apart, their name would
    /// come twice, and the decoder would refuse the object.
    fn fields(&mut self, schema: Schema, message: &[u8]) -> Result<()> {
        // The number of the last field, and the bracket that it still needs.
        let mut open: Option<(u32, u8)> = None;
        each_field(message, |number, payload| {
            let Some(&(_, name, kind)) = schema.iter().find(|(known, ..)| *known == number) else { return Ok(()) };
            // Protobuf includes the empty values that JSON omits.
            if matches!(kind, FieldType::Text | FieldType::Time) && payload.bytes.is_empty() {
                return Ok(());
            }
            let kind = match kind {
                FieldType::Picked(keys) => {
                    let [key, _] = pair(payload.bytes)?;
                    if !keys.iter().any(|wanted| wanted.as_bytes() == key.bytes) {
                        return Ok(());
                    }
                    FieldType::Map(&FieldType::Text)
                }
                kind => kind,
            };
            self.0.extend(open.take_if(|(last, _)| *last != number).map(|(_, bracket)| bracket));
            if let FieldType::Flattened(schema) = kind {
                return self.fields(schema, payload.bytes);
            }
            if self.0.last() != Some(&b'{') {
                self.0.push(b',');
            }
            if open.is_none() {
                [&b"\""[..], name.as_bytes(), b"\":"].into_iter().for_each(|part| self.0.extend_from_slice(part));
                let brackets = match kind {
                    FieldType::List(_) => Some(b"[]"),
                    FieldType::Map(_) => Some(b"{}"),
                    _ => None,
                };
                self.0.extend(brackets.map(|[opening, _]| opening));
                open = brackets.map(|[_, closing]| (number, *closing));
            }
            self.value(kind, payload)
        })?;
        self.0.extend(open.map(|(_, bracket)| bracket));
        Ok(())
    }

    /// For a list or a map, one entry.
    fn value(&mut self, kind: FieldType, payload: Payload) -> Result<()> {
        match kind {
            // Nearly all strings are names, which need no escaping.
            FieldType::Text
                if payload.bytes.iter().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')) =>
            {
                [&b"\""[..], payload.bytes, b"\""].into_iter().for_each(|part| self.0.extend_from_slice(part));
            }
            FieldType::Text => serde_json::to_writer(&mut self.0, &String::from_utf8_lossy(payload.bytes))?,
            FieldType::Int => serde_json::to_writer(&mut self.0, &payload.int)?,
            FieldType::Bool => serde_json::to_writer(&mut self.0, &(payload.int != 0))?,
            FieldType::Quantity => self.value(FieldType::Text, pair(payload.bytes)?[0])?,
            FieldType::Time => match jiff::Timestamp::from_second(pair(payload.bytes)?[0].int) {
                Ok(time) => write!(self.0, "\"{time}\"")?,
                // Only that one object is then undecodable.
                Err(_) => self.0.extend_from_slice(b"\"\""),
            },
            FieldType::Message(schema) => {
                self.0.push(b'{');
                self.fields(schema, payload.bytes)?;
                self.0.push(b'}');
            }
            FieldType::Flattened(_) | FieldType::Picked(_) => bail!("this is a type of field, not of value"),
            FieldType::List(item) => self.value(*item, payload)?,
            FieldType::Map(item) => {
                let [key, value] = pair(payload.bytes)?;
                self.value(FieldType::Text, key)?;
                self.0.push(b':');
                self.value(*item, value)?;
            }
        }
        Ok(())
    }
}
