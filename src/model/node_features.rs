//! The features that a kubelet declares in `status.declaredFeatures`, and that some pods and devices need.

/// Those that bear on placement. The others only decide whether a running pod may be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeFeature {
    RestartAllContainers,
    UserNamespaceWithHostNetwork,
    BindMountOptions,
    /// For a device with `skipNodeOperations`.
    OptionalDeviceOperations,
}

const NAMES: [(NodeFeature, &str); 4] = [
    (NodeFeature::RestartAllContainers, "RestartAllContainersOnContainerExits"),
    (NodeFeature::UserNamespaceWithHostNetwork, "UserNamespacesHostNetworkSupport"),
    (NodeFeature::BindMountOptions, "VolumeBindMountOptions"),
    (NodeFeature::OptionalDeviceOperations, "DRAOptionalNodeOperations"),
];

impl NodeFeature {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.into_iter().find_map(|(feature, own)| (own == name).then_some(feature))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeFeatures(u8);

impl FromIterator<NodeFeature> for NodeFeatures {
    fn from_iter<I: IntoIterator<Item = NodeFeature>>(features: I) -> Self {
        Self(features.into_iter().fold(0, |bits, feature| bits | 1 << feature as u8))
    }
}

impl NodeFeatures {
    pub fn has(self, feature: NodeFeature) -> bool {
        self.0 & 1 << feature as u8 != 0
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().filter_map(move |(feature, name)| self.has(feature).then_some(name))
    }
}
