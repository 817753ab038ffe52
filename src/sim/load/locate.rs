//! Finds the line of a field, for a message about it.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

/// A document with nothing but its structure. A list's keys are its indices.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

struct OutlineVisitor;

macro_rules! leaves {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, _: $kind) -> Result<Outline, E> {
            Ok(Outline::default())
        }
    )*};
}

impl<'de> Visitor<'de> for OutlineVisitor {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("anything")
    }

    leaves!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Outline, E> {
        Ok(Outline::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Outline, A::Error> {
        let mut children = Vec::new();
        while let Some(item) = items.next_element::<Spanned<Outline>>()? {
            children.push((children.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(Outline(children))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Outline, A::Error> {
        let mut children = Vec::new();
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            children.push((key.value, key.referenced.line(), map.next_value()?));
        }
        Ok(Outline(children))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OutlineVisitor)
    }
}

impl Outline {
    /// The line of the longest prefix of `path` that exists. Keys may contain dots.
    fn follow(&self, path: &str) -> Option<u64> {
        let rest_after = |key: &str| path.strip_prefix(key).filter(|rest| rest.is_empty() || rest.starts_with('.'));
        let steps = self.0.iter().filter_map(|(key, line, child)| Some((rest_after(key)?, line, child)));
        let (rest, line, child) = steps.min_by_key(|(rest, ..)| rest.len())?;
        child.follow(rest.trim_start_matches('.')).or(Some(*line))
    }
}

/// The line of the field at `path`, in the object that starts on line `start` of `text`.
pub(super) fn locate(mut text: &[u8], start: u64, path: &str) -> Option<u64> {
    let path = path.replace('[', ".").replace(']', "");
    let mut documents = serde_saphyr::read::<_, Spanned<Outline>>(&mut text).map_while(Result::ok);
    documents.find_map(|document| {
        let items = document.value.0.iter().filter(|(key, ..)| key == "items").flat_map(|(.., items)| &items.0);
        let mut objects =
            items.map(|(_, line, item)| (*line, item)).chain([(document.referenced.line(), &document.value)]);
        objects.find(|(line, _)| *line == start)?.1.follow(&path)
    })
}
