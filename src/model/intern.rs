//! Values stored once, compared by address, and freed with their last user.

use std::{fmt, ops::Deref, sync::LazyLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An interned value. It hashes by address, so no decision may depend on the order of a map keyed by one.
pub(crate) type Shared<T> = internment::ArcIntern<T>;

/// An interned string.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Sym(Shared<String>);

/// Decoding makes one for each field of each object.
impl Default for Sym {
    fn default() -> Self {
        static EMPTY: LazyLock<Sym> = LazyLock::new(|| "".into());
        EMPTY.clone()
    }
}

impl From<&str> for Sym {
    fn from(text: &str) -> Self {
        Self(Shared::from_ref(text))
    }
}

impl From<String> for Sym {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl Deref for Sym {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Sym {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for Sym {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl Serialize for Sym {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Sym {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Sym;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Sym, E> {
                Ok(text.into())
            }
        }
        deserializer.deserialize_str(Visitor)
    }
}
