//! kube-scheduler's decision on one pod, read from its log.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// The flags that make kube-scheduler log what [`Verdict::read`] needs.
pub const LOG_FLAGS: [&str; 2] = ["-v=2", "--vmodule=schedule_one=10"];

#[derive(Debug, PartialEq, Eq)]
pub enum Choice {
    Node(String),
    /// The failure message, up to the end of the nodes' reasons.
    Refusal(String),
}

impl Choice {
    pub fn refusal(message: &str) -> Self {
        let first_sentence = message.split_inclusive(". ").next().unwrap_or_default();
        Self::Refusal(first_sentence.trim_end().into())
    }
}

pub struct Verdict {
    pub choice: Choice,
    /// Weighted scores by node, then plugin. Empty unless at least two nodes were feasible.
    scores: BTreeMap<String, BTreeMap<String, i64>>,
}

impl Verdict {
    /// The first decision on `pod` (`NAMESPACE/NAME`) in `log`, if there is one yet.
    pub fn read(log: &str, pod: &str) -> Option<Self> {
        let mut scores = BTreeMap::<String, BTreeMap<_, _>>::new();
        for line in log.lines().filter(|line| field(line, "pod") == Some(pod)) {
            let choice = if line.contains("Plugin scored node for pod") {
                let node = scores.entry(field(line, "node")?.into()).or_default();
                node.insert(field(line, "plugin")?.into(), field(line, "score")?.parse().ok()?);
                continue;
            } else if line.contains("Successfully bound pod to node") {
                Choice::Node(field(line, "node")?.into())
            } else if line.contains("Unable to schedule pod") {
                Choice::refusal(field(line, "err")?)
            } else {
                assert!(!line.contains("Error scheduling pod"), "{line}");
                continue;
            };
            return Some(Self { choice, scores });
        }
        None
    }

    pub fn node(&self) -> Option<&str> {
        match &self.choice {
            Choice::Node(node) => Some(node),
            Choice::Refusal(_) => None,
        }
    }

    /// The nodes with the highest total, were the plugin `without` to be left out.
    pub fn top_nodes(&self, without: Option<&str>) -> BTreeSet<&str> {
        let total = |scores: &BTreeMap<String, i64>| -> i64 {
            let counted = scores.iter().filter(|(plugin, _)| Some(plugin.as_str()) != without);
            counted.map(|(_, score)| score).sum()
        };
        let best = self.scores.values().map(total).max();
        let top = self.scores.iter().filter(|(_, scores)| Some(total(scores)) == best);
        top.map(|(node, _)| node.as_str()).collect()
    }

    pub fn allows(&self, choice: &Choice) -> bool {
        *choice == self.choice || matches!(choice, Choice::Node(node) if self.top_nodes(None).contains(node.as_str()))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.choice)?;
        for (node, scores) in &self.scores {
            write!(f, "\n  {node} {:5} {scores:?}", scores.values().sum::<i64>())?;
        }
        Ok(())
    }
}

/// The value of `key=1` or `key="text"` in a line of klog's.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = line.split_once(&format!(" {key}="))?;
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split(' ').next(),
    }
}
