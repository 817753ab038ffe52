//! The sentences that end the message of a pod which waits in line for room.
//!
//! Nothing else in the API records a job's place, its start or its reservation, so a new leader, `berth explain`,
//! `berth jobs` and the page read them back from the message.

use std::fmt;

use jiff::Timestamp;

use super::Sym;

const PLACE: &str = " It is number ";
const START: &str = " It should start at ";
const UNKNOWN_START: &str = " Its start is not known, because ";
const KEPT_ON: &str = " Room that comes free on node ";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LineNotice {
    /// The first in line has 1.
    pub place: Option<usize>,
    /// In seconds of Unix time, or why that is not known.
    pub start: Option<Result<u32, String>>,
    /// The node that is reserved for the pod.
    pub node: Option<Sym>,
    pub is_for_gang: bool,
}

/// As in `2027-01-15T09:00:00Z`.
pub(crate) fn show_time(unix_seconds: u32) -> String {
    Timestamp::from_second(unix_seconds.into()).unwrap_or(Timestamp::MAX).to_string()
}

impl fmt::Display for LineNotice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.iter().try_for_each(|place| write!(f, "{PLACE}{place} in line."))?;
        match &self.start {
            Some(Ok(start)) => write!(f, "{START}{}.", show_time(*start))?,
            Some(Err(why)) => write!(f, "{UNKNOWN_START}{why}.")?,
            None => {}
        }
        let owner = if self.is_for_gang { "gang" } else { "pod" };
        self.node.iter().try_for_each(|node| write!(f, "{KEPT_ON}{node} is being kept for the {owner}."))
    }
}

impl LineNotice {
    /// Splits a message into the reason and the notice.
    pub fn split(message: &str) -> (&str, Self) {
        let mut reason = message;
        let mut take_last = |opening: &str| {
            let (before, sentence) = reason.rsplit_once(opening)?;
            reason = before;
            Some(sentence.trim_end_matches('.'))
        };
        let kept = take_last(KEPT_ON);
        let unknown = take_last(UNKNOWN_START).map(|why| Err(why.into()));
        let start = take_last(START).and_then(|time| time.parse::<Timestamp>().ok()?.as_second().try_into().ok());
        let notice = Self {
            place: take_last(PLACE).and_then(|rest| rest.split(' ').next()?.parse().ok()),
            start: start.map(Ok).or(unknown),
            node: kept.and_then(|rest| Some(rest.split_once(' ')?.0.into())),
            is_for_gang: kept.is_some_and(|rest| rest.ends_with("gang")),
        };
        (reason, notice)
    }

    pub fn known_start(&self) -> Option<u32> {
        self.start.clone()?.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_reads_back_as_it_was_written() {
        for start in [None, Some(Ok(1_800_000_000)), Some(Err("the pod a/b.c has no bound".into()))] {
            for (place, node) in [(None, None), (Some(12), None), (Some(1), Some(Sym::from("n.example")))] {
                let notice = LineNotice { place, start: start.clone(), is_for_gang: node.is_some(), node };
                assert_eq!(
                    LineNotice::split(&format!("0/4 nodes are available.{notice}")),
                    ("0/4 nodes are available.", notice)
                );
            }
        }
    }
}
