//! Seeded choices. They need only a shared reference, so that they nest inside one `json!`.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::Value;

pub struct Dice(RefCell<StdRng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(StdRng::seed_from_u64(seed)))
    }

    pub fn percent(&self, chance: u32) -> bool {
        self.0.borrow_mut().random_ratio(chance, 100)
    }

    pub fn int(&self, range: RangeInclusive<usize>) -> usize {
        self.0.borrow_mut().random_range(range)
    }

    pub fn pick<T: Clone>(&self, options: &[T]) -> T {
        options[self.int(0..=options.len() - 1)].clone()
    }

    /// Some of `options`, none twice.
    pub fn some<T: Clone>(&self, count: RangeInclusive<usize>, options: &[T]) -> Vec<T> {
        let count = self.int(count);
        options.choose_multiple(&mut *self.0.borrow_mut(), count).cloned().collect()
    }

    pub fn list(&self, count: RangeInclusive<usize>, item: impl Fn() -> Value) -> Value {
        (0..self.int(count)).map(|_| item()).collect()
    }

    /// What `make` gives, with this chance in a hundred; otherwise null.
    pub fn maybe<T: Into<Value>>(&self, chance: u32, make: impl FnOnce() -> T) -> Value {
        if self.percent(chance) { make().into() } else { Value::Null }
    }
}

/// Drops the keys that [`Dice::maybe`] left null. In a map, the API server would read a null as an empty value.
pub fn pruned(mut value: Value) -> Value {
    fn prune(value: &mut Value) {
        match value {
            Value::Object(map) => {
                map.retain(|_, value| !value.is_null());
                map.values_mut().for_each(prune);
            }
            Value::Array(list) => list.iter_mut().for_each(prune),
            _ => {}
        }
    }
    prune(&mut value);
    value
}
