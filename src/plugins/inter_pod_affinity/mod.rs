//! InterPodAffinity: draws pods to, or keeps them from, the domains of other pods.

mod filter;
mod score;
mod what_if;

use self::{filter::RequiredTerms, score::PreferredTerms};
use crate::{
    config::Point,
    framework::{Descriptor, PluginParts},
    model::{AffinityKind, AffinityTerm, Pod, PodMatch, PodQuery, Selector, Shared},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new(
    "InterPodAffinity",
    &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score],
    |args, _| {
        let [hard_weight, ignore] = args.args(["hardPodAffinityWeight", "ignorePreferredTermsOfExistingPods"])?;
        Ok(PluginParts::filter(RequiredTerms).with_set_score(PreferredTerms {
            hard_weight: hard_weight.int(0..=100)?.unwrap_or(1),
            needs_own_terms: ignore.flag()?.unwrap_or(false),
        }))
    },
)
.weight(2);

const NEAR: &str = "node(s) didn't match pod affinity rules";
const AWAY: &str = "node(s) didn't match pod anti-affinity rules";
const REPELLED: &str = "node(s) didn't satisfy existing pods anti-affinity rules";

fn terms(pod: &Pod, kind: AffinityKind) -> impl Iterator<Item = &Shared<AffinityTerm>> {
    pod.shape.affinity.iter().filter(move |term| term.kind == kind)
}

/// The pods that match all of these terms of the incoming pod.
fn query<'a>(terms: impl IntoIterator<Item = &'a Shared<AffinityTerm>>) -> Shared<PodQuery> {
    let choice = |term: &Shared<AffinityTerm>| match &term.pods.namespace_selector {
        // kube-scheduler takes a selector that needs no label to mean every namespace.
        Some(selector) if selector.matches_unlabelled() => {
            PodMatch { namespace_selector: Some(Selector::default()), ..term.pods.clone() }
        }
        _ => term.pods.clone(),
    };
    Shared::new(PodQuery { all_of: terms.into_iter().map(choice).collect(), skip_terminating: false })
}
