//! Reads a document one field at a time, so that every problem can name its path.

use std::{cell::RefCell, fmt, ops::RangeInclusive, time::Duration};

use k8s_openapi::ByteString;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::go_duration;

/// What is wrong, or worth a warning, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub path: String,
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() { f.write_str(&self.cause) } else { write!(f, "{}: {}", self.path, self.cause) }
    }
}

impl std::error::Error for Problem {}

pub(crate) type Result<T> = std::result::Result<T, Problem>;

/// A position in the document. An absent field is treated like a null one.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    value: &'a Value,
    path: String,
    warnings: &'a RefCell<Vec<Problem>>,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value, warnings: &'a RefCell<Vec<Problem>>) -> Self {
        Self { value, path: String::new(), warnings }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn problem(&self, cause: impl fmt::Display) -> Problem {
        Problem { path: self.path.clone(), cause: cause.to_string() }
    }

    pub fn fail<T>(&self, cause: impl fmt::Display) -> Result<T> {
        Err(self.problem(cause))
    }

    pub fn require(&self, holds: bool, cause: impl fmt::Display) -> Result<()> {
        if holds { Ok(()) } else { self.fail(cause) }
    }

    pub fn warn(&self, cause: impl fmt::Display) {
        self.warnings.borrow_mut().push(self.problem(cause));
    }

    /// Warns, if the field is set, that it does nothing.
    pub fn unused(&self, why: &str) {
        if self.is_set() {
            self.warn(format_args!("has no effect: {why}"));
        }
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        match self.value {
            Value::Array(_) => self.fail(format_args!("expected {what}, found a list")),
            Value::Object(_) => self.fail(format_args!("expected {what}, found a map")),
            scalar => self.fail(format_args!("expected {what}, found {scalar}")),
        }
    }

    /// One field of a map, with no check of the others.
    pub fn get(&self, key: &str) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { value: &self.value[key], path, ..*self }
    }

    /// The named fields of a map that may have no others.
    pub fn fields<const N: usize>(&self, keys: [&str; N]) -> Result<[Self; N]> {
        self.fields_beside(&[], keys)
    }

    /// Like `fields`, but the map may also have `apiVersion` and `kind`, as plugin arguments do.
    pub fn args<const N: usize>(&self, keys: [&str; N]) -> Result<[Self; N]> {
        self.fields_beside(&["apiVersion", "kind"], keys)
    }

    fn fields_beside<const N: usize>(&self, others: &[&str], keys: [&str; N]) -> Result<[Self; N]> {
        match self.value {
            Value::Null => {}
            Value::Object(map) => {
                let known = |key: &str| keys.contains(&key) || others.contains(&key);
                if let Some(key) = map.keys().find(|key| !known(key)) {
                    return self.get(key).fail(unknown("field", key, keys));
                }
            }
            _ => return self.expected("a map"),
        }
        Ok(keys.map(|key| self.get(key)))
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let item = |(index, value)| Self { value, path: format!("{}[{index}]", self.path), ..*self };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(values) => Ok(values.iter().enumerate().map(item).collect()),
            _ => self.expected("a list"),
        }
    }

    /// The fields of a map whose keys are the user's own.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(map) => Ok(map.keys().map(|key| (key.as_str(), self.get(key))).collect()),
            _ => self.expected("a map"),
        }
    }

    /// Stands in for an item that a list lacks.
    pub fn unset_item(&self) -> Self {
        Self { value: &Value::Null, path: format!("{}[0]", self.path), ..*self }
    }

    /// The same place, with nothing in it.
    pub fn unset(&self) -> Self {
        Self { value: &Value::Null, ..self.clone() }
    }

    pub fn list<T>(&self, read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        self.items()?.iter().map(read).collect()
    }

    /// Plugin arguments as a type of the plugin's own. Unset ones read as an empty map.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let mut value = if self.is_set() { self.value.clone() } else { Value::Object(serde_json::Map::new()) };
        value.as_object_mut().into_iter().for_each(|map| map.retain(|key, _| key != "apiVersion" && key != "kind"));
        let mut unknown = None;
        let mut note = |path: serde_ignored::Path| _ = unknown.get_or_insert(path.to_string());
        let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note));
        match (parsed, unknown) {
            (_, Some(path)) => self.get(&path).fail("unknown field"),
            (Ok(parsed), None) => Ok(parsed),
            (Err(error), None) if error.path().iter().next().is_none() => self.fail(error.inner()),
            (Err(error), None) => self.get(&error.path().to_string()).fail(error.inner()),
        }
    }

    /// Empty if unset.
    pub fn text(&self) -> Result<&'a str> {
        match self.value {
            Value::Null => Ok(""),
            Value::String(text) => Ok(text),
            Value::Bool(_) | Value::Number(_) => self.expected("a string (put it in quotes)"),
            _ => self.expected("a string"),
        }
    }

    pub fn required_text(&self) -> Result<&'a str> {
        let text = self.text()?;
        self.require(!text.is_empty(), "is required")?;
        Ok(text)
    }

    /// Empty if unset. The message never quotes the value, which may be a key.
    pub fn base64(&self) -> Result<Vec<u8>> {
        let text = Value::from(self.text()?.replace(['\r', '\n'], ""));
        serde_json::from_value(text).map(|ByteString(bytes)| bytes).or_else(|_| self.fail("is not base64"))
    }

    /// The value that goes with the field's text, or `None` if it is unset.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Option<T>> {
        let text = self.text()?;
        match choices.iter().find(|(name, _)| *name == text) {
            Some((_, value)) => Ok(Some(*value)),
            None if text.is_empty() => Ok(None),
            None => self.fail(unknown("value", text, choices.iter().map(|(name, _)| *name))),
        }
    }

    pub fn required_choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        self.choice(choices)?.ok_or_else(|| self.problem(format_args!("is required: one of {}", names())))
    }

    pub fn flag(&self) -> Result<Option<bool>> {
        match self.value {
            Value::Null => Ok(None),
            Value::Bool(flag) => Ok(Some(*flag)),
            Value::String(text) if text == "true" || text == "false" => Ok(Some(text == "true")),
            _ => self.expected("true or false"),
        }
    }

    pub fn number(&self) -> Result<Option<f64>> {
        let number = match self.value {
            Value::Null => return Ok(None),
            Value::String(text) => text.parse().ok().filter(|number: &f64| number.is_finite()),
            other => other.as_f64(),
        };
        number.map_or_else(|| self.expected("a number"), |number| Ok(Some(number)))
    }

    pub fn int(&self, range: RangeInclusive<i64>) -> Result<Option<i64>> {
        let number = match self.number() {
            Ok(None) => return Ok(None),
            Ok(Some(number)) if number.fract() == 0.0 => number as i64,
            _ => return self.expected("a whole number"),
        };
        match (*range.start(), *range.end()) {
            _ if range.contains(&number) => Ok(Some(number)),
            (low, high) if number < low && high >= i32::MAX.into() => {
                self.fail(format_args!("must be at least {low}, not {number}"))
            }
            (low, high) => self.fail(format_args!("must be from {low} to {high}, not {number}")),
        }
    }

    /// Any 32-bit integer.
    pub fn int32(&self) -> Result<Option<i64>> {
        self.int(i32::MIN.into()..=i32::MAX.into())
    }

    /// A Go duration such as `1m30s`, in seconds.
    pub fn seconds(&self) -> Result<Option<f64>> {
        match self.value.as_str().and_then(go_duration) {
            None if self.is_set() => self.expected("a duration with a unit, such as 15s or 1m30s"),
            seconds => Ok(seconds),
        }
    }

    pub fn duration(&self) -> Result<Option<Duration>> {
        let convert = |seconds| Duration::try_from_secs_f64(seconds).or_else(|_| self.fail("must not be negative"));
        self.seconds()?.map(convert).transpose()
    }
}

/// Says that `name` is not one of `known`, and which was probably meant.
pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let typed = name.chars().take(100).collect::<String>().to_lowercase();
    let distance = |other: &str| strsim::osa_distance(&typed, &other.to_lowercase());
    let near = |other: &&&str| {
        distance(other) <= other.len().div_ceil(3) || (typed.len() > 3 && other.to_lowercase().contains(&typed))
    };
    match known.iter().filter(near).min_by_key(|other| distance(other)) {
        Some(likely) => format!("unknown {what} {name:?}; did you mean {likely:?}?"),
        None => format!("unknown {what} {name:?}; expected one of {}", known.join(", ")),
    }
}
