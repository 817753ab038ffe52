//! Money, and the terms on which a queue sells its capacity.

use std::{fmt, iter::Sum, ops::Add, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{Quota, Sym, Uid};

const MICROS: u64 = 1_000_000;

/// In millionths of a credit. Sums stop at the largest amount, and differences at 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Credits(pub u64);

impl Credits {
    pub const ZERO: Self = Self(0);
    pub const MAX_RATE: Self = Self(1_000_000 * MICROS - 1);
    const MAX: Self = Self(1_000_000_000_000 * MICROS - 1);

    pub fn from_micros(micros: u128) -> Self {
        Self(micros.min(Self::MAX.0.into()) as u64)
    }

    pub fn less(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / MICROS as f64
    }
}

impl Add for Credits {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0).min(Self::MAX)
    }
}

impl Sum for Credits {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl FromStr for Credits {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let is_number =
            |digits: &str, most| (1..=most).contains(&digits.len()) && digits.bytes().all(|c| c.is_ascii_digit());
        let micros = (is_number(whole, 12) && is_number(fraction, 6)).then(|| format!("{whole}{fraction:0<6}"));
        micros.and_then(|micros| micros.parse().ok()).map(Self).ok_or_else(|| {
            let text = &text[..text.floor_char_boundary(40)];
            format!("{text:?} is not an amount such as 100 or 1.5, with no sign, up to 12 digits and up to 6 decimals")
        })
    }
}

impl fmt::Display for Credits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{}.{:06}", self.0 / MICROS, self.0 % MICROS).trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Serialize for Credits {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Credits {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(de::Error::custom)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Market {
    pub interval: Duration,
    /// How long a buyer waits before it evicts another's pods.
    pub grace: Duration,
    /// It has at least one amount, and none is 0.
    pub slot: Quota,
}

/// What a buyer has paid in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Billed {
    pub spent: Credits,
    /// The end of the last interval that is counted, in Unix time.
    pub until: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bid {
    pub uid: Uid,
    pub generation: i64,
    pub queue: Sym,
    /// Or why it could not be read.
    pub rate: Result<Credits, String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_exact_and_read_back_as_they_are_shown() {
        for (text, micros) in [
            ("0", 0),
            ("100", 100_000_000),
            ("1.5", 1_500_000),
            ("0.000001", 1),
            ("999999999999.999999", Credits::MAX.0),
        ] {
            assert_eq!((text.parse(), Credits(micros).to_string()), (Ok(Credits(micros)), text.into()));
        }
        assert_eq!(Credits::MAX + Credits::MAX, Credits::MAX);
    }

    #[test]
    fn negative_huge_and_malformed_amounts_are_refused() {
        for text in
            ["", "-1", "+1", "1.", ".5", "1.0000001", "1000000000000", "1e3", "1k", "1,5", " 1", "NaN", "1.2.3", "١"]
        {
            assert!(text.parse::<Credits>().is_err(), "{text}");
        }
    }
}
