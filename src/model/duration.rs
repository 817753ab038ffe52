//! Durations as Kubernetes writes them.

/// The seconds in a text such as `1m30s`.
pub(crate) fn go_duration(text: &str) -> Option<f64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut total = 0.0;
    if rest == "0" {
        return Some(0.0);
    }
    loop {
        let numeric = |c: char| c.is_ascii_digit() || c == '.';
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        total += number.parse::<f64>().ok()?
            * match unit {
                "ns" => 1e-9,
                "us" | "µs" | "μs" => 1e-6,
                "ms" => 1e-3,
                "s" => 1.0,
                "m" => 60.0,
                "h" => 3600.0,
                _ => return None,
            };
        rest = tail;
        if rest.is_empty() {
            let in_range = total <= i64::MAX as f64 / 1e9;
            return in_range.then_some(if text.starts_with('-') { -total } else { total });
        }
    }
}

/// As in `1h30m`, to the second.
pub(crate) fn show_duration(seconds: u64) -> String {
    let parts = [(seconds / 3600, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let text: String = parts
        .iter()
        .filter(|(count, _)| *count > 0)
        .flat_map(|(count, unit)| [count.to_string(), (*unit).into()])
        .collect();
    if text.is_empty() { "0s".into() } else { text }
}
