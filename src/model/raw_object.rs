//! An API object as it came, kept only for extenders.

use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// No placement reads it, so all are equal, and it is never printed.
#[derive(Clone, Default)]
pub(crate) struct RawObject(Option<Arc<Box<RawValue>>>);

impl RawObject {
    pub fn new(json: &str) -> Self {
        Self(RawValue::from_string(json.into()).ok().map(Arc::new))
    }
}

impl PartialEq for RawObject {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for RawObject {}

impl fmt::Debug for RawObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Serialize for RawObject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_deref().serialize(serializer)
    }
}
