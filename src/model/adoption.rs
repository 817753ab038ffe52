//! Which pods a namespace's label sends to a profile.

use super::{Labels, Pod, Sym};

/// On a namespace, it names the profile that adopts its pods.
const PROFILE_LABEL: &str = "berth.dev/scheduler";

/// A pod with one of these labels is never adopted. The second marks berth's own pods, of any release.
const EXEMPTING_LABELS: [(&str, &str); 2] = [("berth.dev/adopt", "false"), ("app.kubernetes.io/name", "berth")];

/// The profile that a namespace with these labels names. It may not exist.
pub(crate) fn namespace_profile(labels: &Labels) -> Option<&Sym> {
    labels.iter().find(|(key, value)| &**key == PROFILE_LABEL && !value.is_empty()).map(|(_, profile)| profile)
}

/// The profile that the pod's namespace names, if a pod like this may be adopted.
///
/// The caller checks the pod's scheduler and node, and that the profile exists.
pub(crate) fn adopting_profile<'a>(pod: &Pod, namespace_labels: Option<&'a Labels>) -> Option<&'a Sym> {
    let profile = namespace_profile(namespace_labels?)?;
    let is_exempt = &**pod.namespace() == "kube-system"
        || pod.shape.is_daemon()
        || pod.shape.unsupported.is_some()
        // Adoption fails open, so it could divide a gang between two schedulers, and then neither would start it.
        || pod.gang().is_some()
// It could divide the devices too, and two schedulers can give one device to two claims.
|| !pod.resource_claims().is_empty()
        || pod.labels.iter().any(|(key, value)| EXEMPTING_LABELS.contains(&(&**key, &**value)));
    (!is_exempt).then_some(profile)
}
