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
enum Stage {
    Magic,
    Envelope,
    /// This many bytes of the list are left.
    List(usize),
}

pub(crate) struct ListReader {
    schema: Schema,
    stage: Stage,
    /// What has come of the next field.
    partial: Vec<u8>,
    transcoder: Transcoder,
}

/// The number of a field that has a length, the size of its header, and its length. `None` until those have come.
fn header(bytes: &[u8]) -> Option<(u32, usize, usize)> {
    let mut reader = BytesReader::from_bytes(bytes);
    let (tag, length) = (reader.next_tag(bytes).ok()?, reader.read_varint32(bytes).ok()?);
    Some((tag >> 3, bytes.len() - reader.len(), if tag & 7 == 2 { length as usize } else { 0 }))
}

impl ListReader {
    pub fn new(schema: Schema) -> Self {
        Self { schema, stage: Stage::Magic, partial: Vec::new(), transcoder: Transcoder::default() }
    }

    /// Gives `take` the parts that `data` completes.
    pub fn read(&mut self, data: &[u8], mut take: impl FnMut(ListPart) -> Result<()>) -> Result<()> {
        self.partial.extend_from_slice(data);
        let mut rest = &self.partial[..];
        if self.stage == Stage::Magic && rest.len() >= MAGIC.len() {
            ensure!(rest.starts_with(MAGIC), "the list is not Kubernetes' protobuf");
            (self.stage, rest) = (Stage::Envelope, &rest[MAGIC.len()..]);
        }
        while let Some((number, start, length)) = header(rest).filter(|_| self.stage != Stage::Magic) {
            if (self.stage, number) == (Stage::Envelope, ENVELOPED) {
                (self.stage, rest) = (Stage::List(length), &rest[start..]);
                continue;
            }
            let Some(field) = rest.get(start..start + length) else { break };
            if let Stage::List(left @ 1..) = &mut self.stage {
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
        ensure!(self.stage == Stage::List(0), "the list was cut short");
        Ok(())
    }
}
