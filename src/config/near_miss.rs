//! Recognises a mistyped `schedulerName`.

use crate::model::{DEFAULT_SCHEDULER, Sym};

/// The profile that `name` is most likely a misspelling of. Case is ignored, and they may differ by one edit for each
/// four characters of the profile's name, up to two.
pub(crate) fn near_miss<'a>(name: &str, profiles: &'a [Sym]) -> Option<&'a Sym> {
    if name == DEFAULT_SCHEDULER || profiles.iter().any(|profile| **profile == *name) {
        return None;
    }
    let edits = |profile: &'a Sym| {
        let allowed = (profile.len() / 4).min(2);
        (name.len().abs_diff(profile.len()) <= allowed)
            .then(|| (strsim::osa_distance(&name.to_lowercase(), &profile.to_lowercase()), profile))
            .filter(|(edits, _)| *edits <= allowed)
    };
    profiles.iter().filter_map(edits).min_by_key(|(edits, _)| *edits).map(|(_, profile)| profile)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_a_near_miss_and_another_name_is_not() {
        let profiles = ["berth-spread", "berth-pack", "gpu", "default-scheduler2"].map(Sym::from);
        for (name, meant) in [
            ("berth-pak", Some("berth-pack")),
            ("breth_pack", Some("berth-pack")),
            ("Berth-Spread", Some("berth-spread")),
            ("GPU", Some("gpu")),
            ("cpu", None),
            ("berth-pack", None),
            ("berth-gpu", None),
            ("volcano", None),
            ("default-scheduler", None),
            ("", None),
        ] {
            assert_eq!(near_miss(name, &profiles).map(|profile| &**profile), meant, "{name}");
        }
    }
}
