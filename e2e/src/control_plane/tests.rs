use http::Method;
use serde_json::{Value, json};

use super::ControlPlane;
use super::baseline::Baseline;
use crate::storage::with;
use crate::tenancy::{crd, queue};
use crate::{Api, eventually, namespace, node, object, pod};

/// Each of these is hard to delete through the API, or changes how the server treats other objects.
fn populate(api: &Api) {
    api.create(namespace("team", &json!({})));
    api.create(node("a"));
    api.create(pod("stuck").namespace("team").on("a").with(json!({"metadata": {"finalizers": ["example.com/keep"]}})));
    let service = json!({"spec": {"clusterIP": "10.96.0.9", "ports": [{"port": 80}]}});
    api.create(with(object("v1", "Service", "default", "web"), service));
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "", "usual");
    api.create(with(class, json!({"value": 7, "globalDefault": true})));
    api.create(crd("queues"));
    eventually("queues to be served", || api.call(&Method::GET, "/apis/berth.dev/v1alpha1/queues", &Value::Null));
    api.create(queue("work"));
}

#[test]
fn a_restored_control_plane_is_like_a_new_one_unless_its_own_objects_were_changed() {
    let servers = ControlPlane::start(None, &[]);
    let (api, baseline) = (servers.api(), Baseline::record(&servers));

    // The second round would fail on any name or address that the first had left in use.
    for _ in 0..2 {
        populate(api);
        baseline.restore(&servers).unwrap();
        assert_eq!(api.list("/api/v1/pods?resourceVersion=0"), [Value::Null; 0]);
        assert_eq!(api.list("/api/v1/namespaces").len(), 4);
        assert_eq!(api.call(&Method::GET, "/apis/berth.dev/v1alpha1", &Value::Null).unwrap_err().code, 404);
        assert_eq!(api.create(pod("plain"))["spec"]["priority"], 0);
    }

    api.patch(namespace("default", &json!({})), &json!({"metadata": {"labels": {"team": "a"}}}));
    assert_eq!(baseline.restore(&servers).unwrap_err().to_string(), "/registry/namespaces/default has been changed");
}
