//! Services and controllers, whose selectors give default spreading.

use foldhash::HashMap;

use super::selector_index::{SelectorIndex, SelectorIndexKey};
use crate::model::{Key, Kind, OwnerKind, Pod, PodMatch, Selector, Sym};

struct Group {
    pods: PodMatch,
    /// Empty for a controller, which is found by name.
    index_keys: Vec<SelectorIndexKey>,
}

#[derive(Default)]
pub(super) struct Groups {
    by_key: HashMap<Key, Group>,
    services: SelectorIndex<Key>,
}

impl Groups {
    /// Returns whether anything changed.
    pub fn upsert(&mut self, key: Key, namespace: &Sym, selector: Selector) -> bool {
        let pods = PodMatch::in_namespace(namespace, Some(selector));
        if self.by_key.get(&key).is_some_and(|group| group.pods == pods) {
            return false;
        }
        self.remove(&key);
        let mut index_keys = Vec::new();
        if key.kind() == Kind::Service {
            index_keys =
                SelectorIndexKey::choose(std::slice::from_ref(&pods), |index_key| self.services.count(index_key));
            self.services.insert(index_keys.iter().cloned(), &key);
        }
        self.by_key.insert(key, Group { pods, index_keys });
        true
    }

    /// Returns whether it was known.
    pub fn remove(&mut self, key: &Key) -> bool {
        self.by_key.remove(key).map(|group| self.services.remove(group.index_keys, key)).is_some()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.by_key.keys()
    }

    /// The selectors of the pod's Services and its controller, joined.
    pub fn selector_of(&self, pod: &Pod) -> Selector {
        let services = self.services.near(pod).map(|key| &self.by_key[key]);
        let controller = pod.shape.owner.as_ref().and_then(|owner| {
            let OwnerKind::Group(kind) = owner.kind else { return None };
            self.by_key.get(&Key::Named { kind, namespace: pod.namespace().clone(), name: owner.name.clone() })
        });
        let groups = services.filter(|service| service.pods.matches(pod, None)).chain(controller);
        let mut requirements: Vec<_> =
            groups.filter_map(|group| group.pods.selector.as_ref()).flat_map(|selector| selector.0.clone()).collect();
        // One spelling for one meaning, so that its count is shared.
        requirements.sort_unstable();
        requirements.dedup();
        Selector(requirements)
    }
}
