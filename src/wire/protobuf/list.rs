//! Reads a list as it arrives, so that no more than one of its items is ever held.

use anyhow::{Result, ensure};
use quick_protobuf::BytesReader;

use super::{
    ENVELOPED, MAGIC, Transcoder,
    schema::{LIST_METADATA, Schema},
};

/// As JSON.
pub(crate) enum ListPart<'a> {
    Metadata(&'a str),
    Item(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ListPosition {
    Magic,
    Envelope,
    /// This many bytes of the list are left.
    List(usize),
}

pub(crate) struct ListReader {
    schema: Schema,
    stage: ListPosition,
    /// The bytes of the next field that have arrived so far.
    partial: Vec<u8>,
    transcoder: Transcoder,
}

/// The number, header size and length of a length-delimited field. Returns `None` until the whole header has arrived.
fn header(bytes: &[u8]) -> Option<(u32, usize, usize)> {
    let mut reader = BytesReader::from_bytes(bytes);
    let (tag, length) = (reader.next_tag(bytes).ok()?, reader.read_varint32(bytes).ok()?);
    Some((tag >> 3, bytes.len() - reader.len(), if tag & 7 == 2 { length as usize } else { 0 }))
}

impl ListReader {
    pub fn new(schema: Schema) -> Self {
        Self { schema, stage: ListPosition::Magic, partial: Vec::new(), transcoder: Transcoder::default() }
    }

    /// Gives `take` the parts that `data` completes.
    pub fn read(&mut self, data: &[u8], mut take: impl FnMut(ListPart) -> Result<()>) -> Result<()> {
        self.partial.extend_from_slice(data);
        let mut rest = &self.partial[..];
        if self.stage == ListPosition::Magic && rest.len() >= MAGIC.len() {
            ensure!(rest.starts_with(MAGIC), "the list is not Kubernetes' protobuf");
            (self.stage, rest) = (ListPosition::Envelope, &rest[MAGIC.len()..]);
        }
        while let Some((number, start, length)) = header(rest).filter(|_| self.stage != ListPosition::Magic) {
            if (self.stage, number) == (ListPosition::Envelope, ENVELOPED) {
                (self.stage, rest) = (ListPosition::List(length), &rest[start..]);
                continue;
            }
            let Some(field) = rest.get(start..start + length) else { break };
            if let ListPosition::List(left @ 1..) = &mut self.stage {
                ensure!(start + length <= *left, "an item runs past the end of its list");
                *left -= start + length;
                match number {
                    1 => take(ListPart::Metadata(self.transcoder.json(LIST_METADATA, field)?))?,
                    2 => take(ListPart::Item(self.transcoder.json(self.schema, field)?))?,
                    _ => {}
                }
            }
            rest = &rest[start + length..];
        }
        self.partial.drain(..self.partial.len() - rest.len());
        Ok(())
    }

    /// A list that was cut short must not pass for a shorter one.
    pub fn finish(self) -> Result<()> {
        ensure!(self.stage == ListPosition::List(0), "the list was cut short");
        Ok(())
    }
}
