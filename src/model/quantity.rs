//! Kubernetes quantities, read exactly.

use std::{fmt, ops::Add, str::FromStr};

use serde::{Deserialize, Deserializer, de};

const NANOS_PER_UNIT: u128 = 1_000_000_000;
const MAX_NANOS: u128 = i64::MAX as u128 * NANOS_PER_UNIT;

/// An amount in billionths of a unit. As in Kubernetes, finer amounts round up and huge ones are capped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Quantity(u128);

impl Quantity {
    pub const fn from_milli(milli: u64) -> Self {
        Self(milli as u128 * (NANOS_PER_UNIT / 1000))
    }

    pub fn from_nanos(nanos: u128) -> Self {
        Self(nanos.min(MAX_NANOS))
    }

    pub fn nanos(self) -> u128 {
        self.0
    }

    /// Thousandths, rounded up.
    pub fn milli(self) -> i64 {
        i64::try_from(self.0.div_ceil(NANOS_PER_UNIT / 1000)).unwrap_or(i64::MAX)
    }

    /// Whole units, rounded up.
    pub fn units(self) -> i64 {
        self.0.div_ceil(NANOS_PER_UNIT) as i64
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).min(MAX_NANOS))
    }
}

/// Exactly, with the largest suffix that needs no fraction.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = ["Pi", "Ti", "Gi", "Mi", "Ki", ""]
            .into_iter()
            .zip((0..6).rev().map(|power| NANOS_PER_UNIT << (10 * power)));
        let mut sizes =
            binary.chain([("m", 1_000_000), ("u", 1000)]).filter(|(suffix, _)| self.0 > 0 || suffix.is_empty());
        let (suffix, size) = sizes.find(|(_, size)| self.0.is_multiple_of(*size)).unwrap_or(("n", 1));
        write!(f, "{}{suffix}", self.0 / size)
    }
}

/// The powers of ten and of two that a suffix stands for.
fn suffix_powers(suffix: &str) -> Option<(i64, u32)> {
    Some(match suffix {
        "n" => (-9, 0),
        "u" => (-6, 0),
        "m" => (-3, 0),
        "" => (0, 0),
        "k" => (3, 0),
        "M" => (6, 0),
        "G" => (9, 0),
        "T" => (12, 0),
        "P" => (15, 0),
        "E" => (18, 0),
        "Ki" => (0, 10),
        "Mi" => (0, 20),
        "Gi" => (0, 30),
        "Ti" => (0, 40),
        "Pi" => (0, 50),
        "Ei" => (0, 60),
        _ => (suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(), 0),
    })
}

/// `ceil(digits × 10^exponent × 2^shift)`, capped, for any number of digits.
fn scale(digits: impl DoubleEndedIterator<Item = u8>, exponent: i64, shift: u32) -> u128 {
    let (mut total, mut carry, mut inexact) = (0_u128, 0_u128, false);
    let mut digits = digits.rev();
    // Long multiplication from the last digit; `place` is the power of ten of the digit produced.
    for place in exponent.. {
        match digits.next() {
            Some(digit) => carry += u128::from(digit - b'0') << shift,
            None if carry == 0 => break,
            None => {}
        }
        let digit = carry % 10;
        carry /= 10;
        match place {
            _ if digit == 0 => {}
            ..0 => inexact = true,
            0..30 => total += digit * 10_u128.pow(place as u32),
            _ => return MAX_NANOS,
        }
    }
    (total + u128::from(inexact)).min(MAX_NANOS)
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a quantity such as 250m, 2 or 4Gi");
        let trimmed = text.trim();
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 || fraction.contains('.') {
            return Err(invalid());
        }
        let (exponent, shift) = suffix_powers(suffix).ok_or_else(invalid)?;
        let exponent = exponent + 9 - fraction.len() as i64;
        let nanos = scale(whole.bytes().chain(fraction.bytes()), exponent, shift);
        if nanos > 0 && trimmed.starts_with('-') {
            return Err(format!("{text:?} is negative"));
        }
        Ok(Self(nanos))
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity such as 250m, 2 or 4Gi")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn reads_every_notation_exactly() {
        for (text, milli, units) in [
            ("0", 0, 0),
            ("-0", 0, 0),
            ("100m", 100, 1),
            ("4.1", 4100, 5),
            (".5", 500, 1),
            ("+2.", 2000, 2),
            ("1n", 1, 1),
            ("1e3", 1_000_000, 1000),
            ("15E-1", 1500, 2),
            ("1e-2000000000", 1, 1),
            ("1.5Gi", 1_610_612_736_000, 1_610_612_736),
            ("0.1Ki", 102_400, 103),
            ("1.0000000000000000000000000000000000000000001", 1001, 2),
            ("9007199254740993", 9_007_199_254_740_993_000, 9_007_199_254_740_993),
            ("1E", i64::MAX, 1_000_000_000_000_000_000),
            ("100Ei", i64::MAX, i64::MAX),
            ("1e2000000000", i64::MAX, i64::MAX),
        ] {
            let parsed = quantity(text);
            assert_eq!((parsed.milli(), parsed.units()), (milli, units), "{text}");
        }
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for text in ["", ".", "Gi", "1K", "1gi", "1 Gi", "1.2.3", "1,5", "1e", "1e1.5", "-1", "0x10"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn is_written_exactly() {
        for text in ["0", "30Gi", "1536Mi", "1000", "470m", "3u", "1001n"] {
            assert_eq!(quantity(text).to_string(), text);
        }
    }

    #[test]
    fn sums_before_rounding() {
        assert_eq!((quantity("500m") + quantity("500m")).units(), 1);
        assert_eq!((quantity("8Ei") + quantity("8Ei")).units(), i64::MAX);
    }
}
