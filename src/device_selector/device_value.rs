//! The variable `device`, and a record of which of its attributes and capacities an evaluation has read.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use cel::{
    ExecutionError,
    common::{
        traits::{Container, Indexer, Iterable, Sizer},
        types::{CelBool, CelInt, CelMap, CelMapKey, CelString, MAP_TYPE, Type},
        value::{CowVal, Val},
    },
};

use super::functions::{CelQuantity, CelSemver};
use crate::model::{Attribute, Device, QualifiedName};

/// Names count in whichever domain they were read.
#[derive(Default)]
pub(super) struct Reads {
    names: BTreeSet<String>,
    is_everything: bool,
}

thread_local! {
    /// Those of the evaluation that is under way, or has just ended.
    static LATEST: RefCell<Reads> = RefCell::default();
}

impl Reads {
    pub fn includes(&self, name: &QualifiedName) -> bool {
        self.is_everything || self.names.contains(&*name.name)
    }

    /// Adds the reads of the evaluation that has just ended. Returns whether any was new.
    pub fn add_latest(&mut self) -> bool {
        let (latest, before) = (LATEST.take(), (self.names.len(), self.is_everything));
        self.names.extend(latest.names);
        self.is_everything |= latest.is_everything;
        before != (self.names.len(), self.is_everything)
    }
}

fn read_everything() {
    LATEST.with_borrow_mut(|reads| reads.is_everything = true);
}

fn read_name(key: &dyn Val) -> Option<String> {
    let name = key.downcast_ref::<CelString>()?.inner().to_owned();
    LATEST.with_borrow_mut(|reads| reads.names.insert(name.clone()));
    Some(name)
}

/// A map that records what is read of it.
#[derive(Clone, Debug)]
struct RecordingMap {
    map: Arc<CelMap<'static>>,
    /// Its keys are domains, and one that it lacks gives an empty map. Otherwise its keys are names.
    is_by_domain: bool,
}

type Entries = HashMap<CelMapKey<'static>, Box<dyn Val>>;

impl RecordingMap {
    fn new(entries: Entries, is_by_domain: bool) -> Self {
        Self { map: Arc::new(entries.into()), is_by_domain }
    }

    fn whole(&self) -> &CelMap<'static> {
        read_everything();
        &self.map
    }
}

impl Val for RecordingMap {
    fn get_type(&self) -> &Type {
        &MAP_TYPE
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(self.whole())
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(self.whole())
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.equals(self.whole())
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

impl Container for RecordingMap {
    fn contains(&self, key: &dyn Val) -> Result<bool, ExecutionError> {
        if self.is_by_domain {
            read_everything();
        }
        read_name(key);
        Container::contains(&*self.map, key)
    }
}

impl Indexer for RecordingMap {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let found = Indexer::get(&*self.map, key);
        if self.is_by_domain {
            return found.or_else(|_| Ok(CowVal::owned(Self::new(Entries::new(), false))));
        }
        match (read_name(key), found?) {
            (Some(name), value) if value.downcast_ref::<CelMap>().is_some() => {
                Err(ExecutionError::function_error(&name, "berth cannot read an attribute of this type"))
            }
            (_, value) => Ok(value),
        }
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Indexer::get(&*self, key).map(CowVal::into_owned)
    }
}

fn by_domain<'a>(values: impl Iterator<Item = (&'a QualifiedName, Box<dyn Val>)>) -> Box<dyn Val> {
    let mut domains = BTreeMap::<&str, Entries>::new();
    for (QualifiedName { domain, name }, value) in values {
        domains.entry(domain).or_default().insert(name.to_string().into(), value);
    }
    let entry = |(domain, names): (&str, _)| (domain.to_owned().into(), Box::new(RecordingMap::new(names, false)) as _);
    Box::new(RecordingMap::new(domains.into_iter().map(entry).collect(), true))
}

/// An attribute that cannot be read is an empty map, which no real attribute is.
fn attribute_value(attribute: &Attribute) -> Box<dyn Val> {
    let unreadable = || Box::new(CelMap::from(Entries::new())) as _;
    match attribute {
        Attribute::Int(number) => Box::new(CelInt::from(*number)),
        Attribute::Bool(truth) => Box::new(CelBool::from(*truth)),
        Attribute::Text(text) => Box::new(CelString::from(text.to_string())),
        Attribute::Version(text) => text.parse().map_or_else(|_| unreadable(), |it| Box::new(CelSemver(it)) as _),
        Attribute::Unknown => unreadable(),
    }
}

pub(super) fn of(device: &Device) -> Box<dyn Val> {
    let attributes = device.attributes.iter().map(|(name, value)| (name, attribute_value(value)));
    let capacities =
        device.capacities.iter().map(|it| (&it.name, Box::new(CelQuantity(it.value.nanos() as i128)) as _));
    let fields: [(&str, Box<dyn Val>); 4] = [
        ("driver", Box::new(CelString::from(device.key.driver.to_string()))),
        ("allowMultipleAllocations", Box::new(CelBool::from(device.is_shareable))),
        ("attributes", by_domain(attributes)),
        ("capacity", by_domain(capacities)),
    ];
    Box::new(CelMap::from(Entries::from(fields.map(|(name, value)| (name.into(), value)))))
}
