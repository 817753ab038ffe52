//! An API object as it came, kept only for extenders.

use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// No placement reads it, so all are equal, and it is never printed.
#[derive(Clone, Default)]
pub(crate) struct Whole(Option<Arc<Box<RawValue>>>);

impl Whole {
    pub fn new(json: &str) -> Self {
        Self(RawValue::from_string(json.into()).ok().map(Arc::new))
    }
}

impl PartialEq for Whole {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Whole {}

impl fmt::Debug for Whole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Serialize for Whole {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_deref().serialize(serializer)
    }
}
