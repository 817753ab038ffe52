//! Cuts the body of a watch into its events.

use anyhow::Result;
use kube::core::Status;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{api::Failure, pager::Page};
use crate::wire::protobuf::{
    self, Transcoder,
    schema::{STATUS, Schema},
};

pub(super) enum WatchUpdate<'a> {
    Object { json: &'a str, deleted: bool },
    Bookmark(String),
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub(super) struct WatchReader {
    /// `None` for JSON.
    schema: Option<Schema>,
    /// The bytes of the next event that have arrived so far.
    partial: Vec<u8>,
    transcoder: Transcoder,
}

impl WatchReader {
    pub fn new(schema: Option<Schema>) -> Self {
        Self { schema, partial: Vec::new(), transcoder: Transcoder::default() }
    }

    /// Gives `take` the events that `data` completes. An error event is a failure.
    pub fn read(&mut self, data: &[u8], mut take: impl FnMut(WatchUpdate) -> Result<()>) -> Result<(), Failure> {
        let mut take = |kind: &str, json: &str| {
            match kind {
                "ERROR" => return Ok(Some(serde_json::from_str::<Status>(json)?)),
                "BOOKMARK" => {
                    take(WatchUpdate::Bookmark(serde_json::from_str::<Page>(json)?.metadata.resource_version))?;
                }
                _ => take(WatchUpdate::Object { json, deleted: kind == "DELETED" })?,
            }
            Ok(None)
        };
        let outcome = match self.schema {
            Some(schema) => self.read_frames(schema, data, &mut take),
            None => self.read_lines(data, &mut take),
        };
        outcome.map_err(Failure::unanswered)?.map_or(Ok(()), |status| Err(status.into()))
    }

    fn read_lines(&mut self, data: &[u8], take: EventHandler) -> Result<Option<Status>> {
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let WatchEvent { r#type, object } = serde_json::from_slice(&self.partial)?;
                if let Some(status) = take(r#type, object.get())? {
                    return Ok(Some(status));
                }
                self.partial.clear();
            }
        }
        Ok(None)
    }

    /// Each frame has its length before it.
    fn read_frames(&mut self, schema: Schema, data: &[u8], take: EventHandler) -> Result<Option<Status>> {
        self.partial.extend_from_slice(data);
        let mut rest = &self.partial[..];
        while let Some((length, tail)) = rest.split_first_chunk()
            && let Some((frame, tail)) = tail.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            let (kind, message) = protobuf::watch_event(frame)?;
            let json = self.transcoder.json(if kind == "ERROR" { STATUS } else { schema }, message)?;
            if let Some(status) = take(kind, json)? {
                return Ok(Some(status));
            }
            rest = tail;
        }
        self.partial.drain(..self.partial.len() - rest.len());
        Ok(None)
    }
}

/// Takes an event's type and object, and returns the status of an error.
type EventHandler<'a> = &'a mut dyn FnMut(&str, &str) -> Result<Option<Status>>;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fuzz::fuzz,
        wire::protobuf::{ListReader, schema::POD},
    };

    /// A length-delimited protobuf field.
    fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
        let bytes = parts.concat();
        [&[number << 3 | 2, u8::try_from(bytes.len()).unwrap()][..], &bytes].concat()
    }

    #[test]
    fn a_garbled_watch_or_list_is_read_or_refused_in_any_pieces() {
        let label = field(11, &[&field(1, &[b"app"]), &field(2, &[b"web"])]);
        let metadata = field(1, &[&field(1, &[b"p"]), &field(8, &[b"\x08\x01"]), &label]);
        let pod = [metadata, field(2, &[&field(2, &[&field(1, &[b"main"])]), &field(10, &[b"n"])])].concat();
        let event = [field(1, &[b"ADDED"]), field(2, &[&field(1, &[b"k8s\0", &field(2, &[&pod])])])].concat();
        let frame = [&(event.len() as u32).to_be_bytes()[..], &event].concat();
        let line = b"{\"type\": \"ADDED\", \"object\": {\"metadata\": {}}}\n";
        for (sample, schema) in [(&frame[..], Some(POD)), (line, None)] {
            fuzz(&[&sample.repeat(2)], 10_000, |bytes| {
                let [whole, in_pieces] = [bytes.len().max(1), 3].map(|size| {
                    let (mut reader, mut events) = (WatchReader::new(schema), 0);
                    let mut count = |_: WatchUpdate| {
                        events += 1;
                        Ok(())
                    };
                    (bytes.chunks(size).all(|piece| reader.read(piece, &mut count).is_ok()), events)
                });
                assert_eq!(whole, in_pieces);
                whole == (true, 2)
            });
        }
        fuzz(&[&[&b"k8s\0"[..], &field(2, &[&field(2, &[&pod]), &field(2, &[&pod])])].concat()], 10_000, |bytes| {
            let mut reader = ListReader::new(POD);
            bytes.chunks(5).all(|piece| reader.read(piece, |_| Ok(())).is_ok()) && reader.finish().is_ok()
        });
    }
}
