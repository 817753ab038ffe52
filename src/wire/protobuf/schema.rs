//! The fields of pods and nodes that the slim types read, by their numbers in Kubernetes' `generated.proto` files.

use FieldType::{Bool, Flattened, Int, List, Map, Message, Picked, Quantity, Text, Time};

/// Each field's number, its name in JSON, and its type.
pub(crate) type Schema = &'static [(u32, &'static str, FieldType)];

#[derive(Clone, Copy)]
pub(crate) enum FieldType {
    Text,
    Int,
    Bool,
    Time,
    Quantity,
    Message(Schema),
    /// A message whose fields JSON puts in its parent.
    Flattened(Schema),
    List(&'static FieldType),
    Map(&'static FieldType),
    /// A map of texts, of which only these keys are read.
    Picked(&'static [&'static str]),
}

const TEXTS: FieldType = List(&Text);
const LABELS: FieldType = Map(&Text);
const RESOURCES: FieldType = Map(&Quantity);
/// A message of which only the presence matters.
const PRESENT: FieldType = Message(&[]);
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

const OWNER: FieldType = Message(&[
    (1, "kind", Text),
    (3, "name", Text),
    (4, "uid", Text),
    (5, "apiVersion", Text),
    (6, "controller", Bool),
]);

const ANNOTATIONS: FieldType = Picked(&[
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
    "berth.dev/adopted",
    "berth.dev/backfilled",
    "berth.dev/deletion-cost",
    "berth.dev/min-members",
    "berth.dev/movable",
    "berth.dev/move",
    "berth.dev/preemptible",
    "berth.dev/runtime",
    "berth.dev/surged-from",
    "berth.dev/topology-preferred",
    "berth.dev/topology-required",
    "berth.dev/topology-segment",
    "berth.dev/topology-segment-size",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "controller.kubernetes.io/pod-deletion-cost",
    "deployment.kubernetes.io/desired-replicas",
    "deployment.kubernetes.io/revision",
    "kai.scheduler/segment-size",
    "kai.scheduler/segment-topology-required-placement",
    "kai.scheduler/topology-preferred-placement",
    "kai.scheduler/topology-required-placement",
    "karpenter.sh/do-not-disrupt",
    "kueue.x-k8s.io/podset-preferred-topology",
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kueue.x-k8s.io/podset-slice-size",
    "kueue.x-k8s.io/workload",
    "leaderworkerset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/size",
    "pv.kubernetes.io/bind-completed",
    "resource.kubernetes.io/extended-resource-claim",
    "scheduling.k8s.io/group-name",
    "storage.alpha.kubernetes.io/migrated-plugins",
    "volcano.sh/task-spec",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
]);

const fn metadata(annotations: FieldType) -> [(u32, &'static str, FieldType); 12] {
    const OWNERS: FieldType = List(&OWNER);
    [
        (1, "name", Text),
        (3, "namespace", Text),
        (5, "uid", Text),
        (6, "resourceVersion", Text),
        (7, "generation", Int),
        (8, "creationTimestamp", Time),
        (9, "deletionTimestamp", Time),
        (10, "deletionGracePeriodSeconds", Int),
        (11, "labels", LABELS),
        (12, "annotations", annotations),
        (13, "ownerReferences", OWNERS),
        (14, "finalizers", TEXTS),
    ]
}

const METADATA: FieldType = Message(&metadata(ANNOTATIONS));
const ANNOTATED: FieldType = Message(&metadata(LABELS));

const EXPRESSIONS: FieldType = List(&Message(&[(1, "key", Text), (2, "operator", Text), (3, "values", TEXTS)]));
const SELECTOR: FieldType = Message(&[(1, "matchLabels", LABELS), (2, "matchExpressions", EXPRESSIONS)]);
const NODE_TERM: FieldType = Message(&[(1, "matchExpressions", EXPRESSIONS), (2, "matchFields", EXPRESSIONS)]);

const NODE_AFFINITY: FieldType = Message(&[
    (1, REQUIRED, Message(&[(1, "nodeSelectorTerms", List(&NODE_TERM))])),
    (2, PREFERRED, List(&Message(&[(1, "weight", Int), (2, "preference", NODE_TERM)]))),
]);

const POD_TERM: FieldType = Message(&[
    (1, "labelSelector", SELECTOR),
    (2, "namespaces", TEXTS),
    (3, "topologyKey", Text),
    (4, "namespaceSelector", SELECTOR),
]);

const POD_AFFINITY: FieldType = Message(&[
    (1, REQUIRED, List(&POD_TERM)),
    (2, PREFERRED, List(&Message(&[(1, "weight", Int), (2, "podAffinityTerm", POD_TERM)]))),
]);

const AFFINITY: FieldType = Message(&[
    (1, "nodeAffinity", NODE_AFFINITY),
    (2, "podAffinity", POD_AFFINITY),
    (3, "podAntiAffinity", POD_AFFINITY),
]);

const TOLERATION: FieldType =
    Message(&[(1, "key", Text), (2, "operator", Text), (3, "value", Text), (4, "effect", Text)]);

const SPREAD: FieldType = Message(&[
    (1, "maxSkew", Int),
    (2, "topologyKey", Text),
    (3, "whenUnsatisfiable", Text),
    (4, "labelSelector", SELECTOR),
    (5, "minDomains", Int),
    (6, "nodeAffinityPolicy", Text),
    (7, "nodeTaintsPolicy", Text),
    (8, "matchLabelKeys", TEXTS),
]);

const REQUIREMENTS: FieldType = Message(&[(2, "requests", RESOURCES)]);

const CONTAINER: FieldType = Message(&[
    (1, "name", Text),
    (2, "image", Text),
    (6, "ports", List(&Message(&[(2, "hostPort", Int), (4, "protocol", Text), (5, "hostIP", Text)]))),
    (8, "resources", REQUIREMENTS),
    (9, "volumeMounts", List(&Message(&[(8, "bindMountOptions", TEXTS)]))),
    (24, "restartPolicy", Text),
    (25, "restartPolicyRules", List(&Message(&[(1, "action", Text)]))),
]);

const VOLUME_SOURCE: FieldType = Flattened(&[
    (1, "hostPath", PRESENT),
    (2, "emptyDir", Message(&[(1, "medium", Text)])),
    (3, "gcePersistentDisk", Message(&[(1, "pdName", Text), (4, "readOnly", Bool)])),
    (4, "awsElasticBlockStore", Message(&[(1, "volumeID", Text), (4, "readOnly", Bool)])),
    (8, "iscsi", Message(&[(2, "iqn", Text), (6, "readOnly", Bool)])),
    (10, "persistentVolumeClaim", Message(&[(1, "claimName", Text)])),
    (11, "rbd", Message(&[(1, "monitors", TEXTS), (2, "image", Text), (4, "pool", Text), (8, "readOnly", Bool)])),
    (13, "cinder", Message(&[(1, "volumeID", Text), (3, "readOnly", Bool)])),
    (22, "azureDisk", Message(&[(2, "diskURI", Text), (5, "readOnly", Bool)])),
    (24, "portworxVolume", Message(&[(1, "volumeID", Text), (3, "readOnly", Bool)])),
    (29, "ephemeral", PRESENT),
]);

const POD_CLAIM: FieldType =
    Message(&[(1, "name", Text), (3, "resourceClaimName", Text), (4, "resourceClaimTemplateName", Text)]);

const POD_SPEC: FieldType = Message(&[
    (1, "volumes", List(&Message(&[(1, "name", Text), (2, "", VOLUME_SOURCE)]))),
    (2, "containers", List(&CONTAINER)),
    (5, "activeDeadlineSeconds", Int),
    (7, "nodeSelector", LABELS),
    (10, "nodeName", Text),
    (11, "hostNetwork", Bool),
    (18, "affinity", AFFINITY),
    (19, "schedulerName", Text),
    (20, "initContainers", List(&CONTAINER)),
    (22, "tolerations", List(&TOLERATION)),
    (25, "priority", Int),
    (31, "preemptionPolicy", Text),
    (32, "overhead", RESOURCES),
    (33, "topologySpreadConstraints", List(&SPREAD)),
    (37, "hostUsers", Bool),
    (38, "schedulingGates", List(&PRESENT)),
    (39, "resourceClaims", List(&POD_CLAIM)),
    (40, "resources", REQUIREMENTS),
    (42, "workloadRef", Message(&[(1, "name", Text), (2, "podGroup", Text), (3, "podGroupReplicaKey", Text)])),
    (43, "schedulingGroup", Message(&[(1, "podGroupName", Text)])),
]);

const CONDITION: FieldType = Message(&[
    (1, "type", Text),
    (2, "status", Text),
    (4, "lastTransitionTime", Time),
    (5, "reason", Text),
    (6, "message", Text),
]);

const CONTAINER_STATUS: FieldType =
    Message(&[(1, "name", Text), (10, "allocatedResources", RESOURCES), (11, "resources", REQUIREMENTS)]);

const CLAIMED_RESOURCES: FieldType = Message(&[
    (2, "containers", TEXTS),
    (3, "resources", RESOURCES),
    (4, "mapping", List(&Message(&[(1, "name", Text), (2, "quantity", Quantity)]))),
    (5, "overhead", List(&Message(&[(1, "name", Text), (2, "perPod", Quantity), (3, "perContainer", Quantity)]))),
]);

const POD_STATUS: FieldType = Message(&[
    (1, "phase", Text),
    (2, "conditions", List(&CONDITION)),
    (7, "startTime", Time),
    (8, "containerStatuses", List(&CONTAINER_STATUS)),
    (10, "initContainerStatuses", List(&CONTAINER_STATUS)),
    (11, "nominatedNodeName", Text),
    (15, "resourceClaimStatuses", List(&Message(&[(1, "name", Text), (2, "resourceClaimName", Text)]))),
    (18, "extendedResourceClaimStatus", Message(&[(2, "resourceClaimName", Text)])),
    (19, "allocatedResources", RESOURCES),
    (20, "resources", REQUIREMENTS),
    (21, "nodeAllocatableResourceClaimStatuses", List(&CLAIMED_RESOURCES)),
]);

pub(crate) const POD: Schema = &[(1, "metadata", METADATA), (2, "spec", POD_SPEC), (3, "status", POD_STATUS)];
pub(crate) const ANNOTATED_POD: Schema = &[(1, "metadata", ANNOTATED), POD[1], POD[2]];

const TAINT: FieldType = Message(&[(1, "key", Text), (2, "value", Text), (3, "effect", Text)]);
const NODE_CONDITION: FieldType = Message(&[(1, "type", Text), (2, "status", Text)]);
const IMAGE: FieldType = Message(&[(1, "names", TEXTS), (2, "sizeBytes", Int)]);

pub(crate) const NODE: Schema = &[
    (1, "metadata", METADATA),
    (2, "spec", Message(&[(4, "unschedulable", Bool), (5, "taints", List(&TAINT))])),
    (
        3,
        "status",
        Message(&[
            (2, "allocatable", RESOURCES),
            (4, "conditions", List(&NODE_CONDITION)),
            (8, "images", List(&IMAGE)),
            (14, "declaredFeatures", TEXTS),
        ]),
    ),
];
pub(crate) const ANNOTATED_NODE: Schema = &[(1, "metadata", ANNOTATED), NODE[1], NODE[2]];

pub(super) const LIST_METADATA: Schema = &[(2, "resourceVersion", Text), (3, "continue", Text)];

const STATUS_CAUSE: FieldType = Message(&[(1, "reason", Text)]);

pub(crate) const STATUS: Schema =
    &[(3, "message", Text), (5, "details", Message(&[(4, "causes", List(&STATUS_CAUSE))])), (6, "code", Int)];

/// It serves for any kind.
pub(crate) const NAME_AND_VERSION: Schema =
    &[(1, "metadata", Message(&[(1, "name", Text), (6, "resourceVersion", Text)]))];
