//! Numbers in messages.

/// As in `1 pod` and `2 pods`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
