//! Splits a stream of YAML or JSON into objects, each as compact JSON, without ever holding a whole `List`.
//!
//! Nulls, which Helm's output is full of, and `managedFields` are dropped on the way.

use std::{
    cell::{Cell, RefCell},
    fmt,
    io::{self, BufRead, BufReader, Read},
    sync::mpsc::SyncSender,
};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

/// This is several times the size of the largest object that etcd stores.
const MAX_OBJECT_BYTES: usize = 8 << 20;
const TOO_LARGE: &str = "an object is larger than the limit of 8 MiB";
const MAX_DEPTH: usize = 100;
/// The parser keeps what each anchor stands for, at 200 bytes for each key or value.
const MAX_ANCHOR_EVENTS: usize = 500_000;
/// With their aliases expanded, all files together may be this many times as large as they are, and one object more.
const MAX_EXPANSION: usize = 100;
const TOO_EXPANDED: &str = "the YAML aliases expand the input past the limit of 100 times its size plus 8 MiB";
/// Objects are handed on in batches of about this many bytes, since waking a thread costs more than a small object does.
const BATCH_BYTES: usize = 128 << 10;

/// How many bytes have been read, and how many bytes of JSON they came to.
#[derive(Clone, Copy, Default)]
pub(super) struct Expansion {
    read: usize,
    written: usize,
}

struct Sink {
    sender: SyncSender<Vec<Document>>,
    batch: Vec<Document>,
    bytes: usize,
}

impl Sink {
    /// Returns false if the receiver has gone.
    fn flush(&mut self) -> bool {
        self.bytes = 0;
        self.sender.send(std::mem::take(&mut self.batch)).is_ok()
    }

    fn push(&mut self, document: Document) -> bool {
        self.bytes += document.json.len();
        self.batch.push(document);
        self.bytes < BATCH_BYTES || self.flush()
    }
}

pub(super) struct Document {
    pub json: String,
    pub line: u64,
    /// The `apiVersion` and `kind` of the enclosing list, if they came before the object.
    pub list: Option<(String, String)>,
}

// The YAML parser cannot pass state to the types that it reads, so the state is thread-local, with one stream for each
// thread.
thread_local! {
    static SINK: RefCell<Option<Sink>> = const { RefCell::new(None) };
    static LINE: Cell<u64> = const { Cell::new(1) };
    /// The bytes read since the last object ended.
    static PENDING: Cell<usize> = const { Cell::new(0) };
    /// Up to the end of the last object.
    static EXPANSION: Cell<Expansion> = const { Cell::new(Expansion { read: 0, written: 0 }) };
}

fn count_expansion<E: de::Error>(read: usize, written: usize) -> Result<(), E> {
    let before = EXPANSION.get();
    let now = Expansion { read: before.read + read, written: before.written + written };
    EXPANSION.set(now);
    if now.written > MAX_EXPANSION * (now.read + PENDING.get()) + MAX_OBJECT_BYTES {
        Err(E::custom(TOO_EXPANDED))
    } else {
        Ok(())
    }
}

fn emit<E: de::Error>(mut json: Vec<u8>, line: u64, list: Option<(String, String)>) -> Result<(), E> {
    json.shrink_to_fit();
    let document = Document { json: String::from_utf8(json).map_err(E::custom)?, line, list };
    let sent = SINK.with_borrow_mut(|sink| sink.as_mut().is_some_and(|sink| sink.push(document)));
    if sent { Ok(()) } else { Err(E::custom("the reader has stopped")) }
}

/// Counts lines, and stops an object that never ends.
struct CountingReader<R>(BufReader<R>);

impl<R: Read> Read for CountingReader<R> {
    /// serde_json asks for one byte at a time.
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let ([to], &[byte, ..]) = (&mut *buffer, self.0.buffer())
            && byte != b'\n'
        {
            *to = byte;
            self.0.consume(1);
            PENDING.set(PENDING.get() + 1);
            return Ok(1);
        }
        self.read_many(buffer)
    }
}

impl<R: Read> CountingReader<R> {
    #[inline(never)]
    fn read_many(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let available = self.0.fill_buf()?;
        let count = available.len().min(buffer.len());
        let mut lines = 0;
        for (to, from) in buffer.iter_mut().zip(available) {
            *to = *from;
            lines += u64::from(*from == b'\n');
        }
        self.0.consume(count);
        LINE.set(LINE.get() + lines);
        PENDING.set(PENDING.get() + count);
        if PENDING.get() > MAX_OBJECT_BYTES { Err(io::Error::other(TOO_LARGE)) } else { Ok(count) }
    }
}

/// Writes a value as JSON, and returns false if it was null.
struct JsonWriter<'a> {
    out: &'a mut Vec<u8>,
    depth: usize,
    has_aliases: bool,
}

impl JsonWriter<'_> {
    fn scalar<E: de::Error>(&mut self, value: &impl Serialize) -> Result<bool, E> {
        serde_json::to_writer(&mut *self.out, value).map_err(E::custom)?;
        // A short YAML alias can expand to a long value.
        if self.out.len() > MAX_OBJECT_BYTES { Err(E::custom(TOO_LARGE)) } else { Ok(true) }
    }

    fn inner<E: de::Error>(&mut self) -> Result<JsonWriter<'_>, E> {
        if self.depth >= MAX_DEPTH {
            return Err(E::custom(format_args!("the nesting is deeper than the limit of {MAX_DEPTH}")));
        }
        Ok(JsonWriter { out: self.out, depth: self.depth + 1, has_aliases: self.has_aliases })
    }

    fn entry<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
        let start = self.out.len();
        if key == "managedFields" && !self.has_aliases {
            return map.next_value::<IgnoredAny>().map(drop);
        } else if key == "managedFields" {
            // Its aliases take as long to expand as any others.
            map.next_value_seed(self.inner()?)?;
            return count_expansion(0, self.out.drain(start..).len());
        }
        self.scalar(&key)?;
        self.out.push(b':');
        if map.next_value_seed(self.inner()?)? {
            self.out.push(b',');
        } else {
            self.out.truncate(start);
        }
        Ok(())
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for JsonWriter<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E: de::Error>(mut self, value: $kind) -> Result<bool, E> {
            self.scalar(&value)
        }
    )*};
}

impl<'de> Visitor<'de> for JsonWriter<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<bool, A::Error> {
        self.out.push(b'[');
        while let Some(written) = items.next_element_seed(self.inner()?)? {
            self.out.extend(written.then_some(b','));
        }
        self.close(b']');
        Ok(true)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<bool, A::Error> {
        self.out.push(b'{');
        while let Some(key) = map.next_key::<String>()? {
            self.entry(&key, &mut map)?;
        }
        self.close(b'}');
        Ok(true)
    }
}

/// An object's JSON and its first line. A list has neither, because its items have already been sent.
#[derive(Default)]
struct Parsed<const YAML: bool>(Option<(Vec<u8>, u64)>);

impl<const YAML: bool> Parsed<YAML> {
    /// The YAML parser reads ahead, so only it knows the line.
    fn emit<E: de::Error>(self, line: Option<u64>, list: Option<(String, String)>) -> Result<(), E> {
        count_expansion(PENDING.replace(0), self.0.as_ref().map_or(0, |(json, _)| json.len()))?;
        self.0.map_or(Ok(()), |(json, counted)| emit(json, line.unwrap_or(counted), list))
    }
}

impl<'de, const YAML: bool> Deserialize<'de> for Parsed<YAML> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, const YAML: bool> Visitor<'de> for Parsed<YAML> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        Items::<YAML>(None).visit_seq(items).map(|()| self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let (line, mut out, mut is_list) = (LINE.get(), Vec::with_capacity(512), false);
        out.push(b'{');
        let (mut copier, mut list) =
            (JsonWriter { out: &mut out, depth: 0, has_aliases: YAML }, (String::new(), String::new()));
        while let Some(key) = map.next_key::<String>()? {
            match &*key {
                "items" if list.1.is_empty() || list.1.ends_with("List") => {
                    is_list = true;
                    map.next_value_seed(Items::<YAML>(Some(list.clone())))?;
                }
                "apiVersion" | "kind" => {
                    let value: Option<String> = map.next_value()?;
                    let value = value.ok_or_else(|| de::Error::custom(format!("{key} has no value")))?;
                    copier.scalar(&key)?;
                    copier.out.push(b':');
                    copier.scalar(&value)?;
                    copier.out.push(b',');
                    *if key == "kind" { &mut list.1 } else { &mut list.0 } = value;
                }
                _ => copier.entry(&key, &mut map)?,
            }
        }
        copier.close(b'}');
        Ok(Self((!is_list && out != b"{}").then_some((out, line))))
    }
}

struct Items<const YAML: bool>(Option<(String, String)>);

impl<'de, const YAML: bool> DeserializeSeed<'de> for Items<YAML> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, const YAML: bool> Visitor<'de> for Items<YAML> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of Kubernetes objects")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if YAML {
            while let Some(item) = items.next_element::<Spanned<Parsed<YAML>>>()? {
                item.value.emit(Some(item.referenced.line()), self.0.clone())?;
            }
        } else {
            while let Some(item) = items.next_element::<Parsed<YAML>>()? {
                item.emit(None, self.0.clone())?;
            }
        }
        Ok(())
    }
}

/// Sends each object of `text` to `sender`. It must have a thread to itself. `earlier` is that of the files before.
pub(super) fn split(
    text: impl Read,
    is_json: bool,
    sender: SyncSender<Vec<Document>>,
    earlier: Expansion,
) -> Result<Expansion, String> {
    SINK.set(Some(Sink { sender, batch: Vec::new(), bytes: 0 }));
    EXPANSION.set(earlier);
    let text = CountingReader(BufReader::with_capacity(1 << 16, text));
    let result = if is_json { split_json(text) } else { split_yaml(text) };
    SINK.take().as_mut().map(Sink::flush);
    result.map(|()| EXPANSION.get())
}

fn split_json(text: impl Read) -> Result<(), String> {
    let mut documents = serde_json::Deserializer::from_reader(text).into_iter::<Parsed<false>>();
    documents.try_for_each(|document| document?.emit(None, None)).map_err(|error: serde_json::Error| {
        let position = format!(" at line {} column {}", error.line(), error.column());
        format!(
            "line {}: {:.300}",
            if error.line() > 0 { error.line() as u64 } else { LINE.get() },
            error.to_string().trim_end_matches(&position)
        )
    })
}

fn split_yaml(mut text: impl Read) -> Result<(), String> {
    // The size of each object is what bounds memory, so a list may be as long as it likes.
    let budget = serde_saphyr::budget! {
        max_reader_input_bytes: None,
        max_documents: usize::MAX,
        max_events: usize::MAX,
        max_nodes: usize::MAX,
        max_total_scalar_bytes: usize::MAX,
        max_total_comment_bytes: usize::MAX,
        max_depth: MAX_DEPTH + 10,
        max_recorded_anchor_events: MAX_ANCHOR_EVENTS,
        enforce_alias_anchor_ratio: false,
    };
    let options = serde_saphyr::options! {
        budget: budget,
        with_snippet: false,
        emit_comments: false,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    };
    let mut documents = serde_saphyr::read_with_options::<_, Spanned<Parsed<true>>>(&mut text, options);
    let result = documents.try_for_each(|document| {
        let document = document?;
        document.value.emit(Some(document.referenced.line()), None)
    });
    result.map_err(|error: serde_saphyr::Error| {
        let (line, column) = error.location().map_or((LINE.get(), 0), |at| (at.line(), at.column()));
        // The parser says only "IO error" for what the reader refuses.
        let cause = if PENDING.get() > MAX_OBJECT_BYTES {
            TOO_LARGE.into()
        } else {
            error.render_with_formatter(&UserMessageFormatter)
        };
        format!("line {line}: {:.300}", cause.replace(&format!(" at line {line}, column {column}"), ""))
    })
}
