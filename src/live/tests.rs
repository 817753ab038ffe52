//! Protobuf against JSON, as a real API server writes them.

use berth_e2e::{
    Cluster, namespace, object, pod,
    random::{Churn, Edit},
    storage::with,
};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{Api, pager::Pager};
use crate::{
    engine::Input,
    model::Kind,
    wire::{self, Collection, protobuf::schema},
};

/// Sets the fields that the random pods leave out.
fn add_rare_pods(cluster: &Cluster) {
    let sources = [
        json!({"gcePersistentDisk": {"pdName": "d", "readOnly": true}}),
        json!({"awsElasticBlockStore": {"volumeID": "vol-1", "readOnly": true}}),
        json!({"iscsi": {"targetPortal": "10.0.0.1", "iqn": "iqn.2001-04.com.example:disk", "lun": 0, "readOnly": true}}),
        json!({"rbd": {"monitors": ["m1", "m2"], "image": "i", "pool": "p", "readOnly": true}}),
        json!({"cinder": {"volumeID": "c", "readOnly": true}}),
        json!({"azureDisk": {"diskName": "d", "diskURI": "https://disks.example/d", "readOnly": true}}),
        json!({"portworxVolume": {"volumeID": "x", "readOnly": true}}),
    ];
    let named = |(index, source)| with(source, json!({"name": format!("v{index}")}));
    let volumes = Vec::from_iter(sources.into_iter().enumerate().map(named));
    cluster.create(pod("disks").spec(json!({"volumes": volumes})));
    cluster.create(pod("gated").spec(json!({"schedulingGates": [{"name": "wait"}]})).label("blank", ""));
    cluster.create(pod("claims").spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]})));
    cluster.create(pod("templated").claim_template("gpu"));
    cluster.patch_status(
        pod("templated"),
        &json!({"resourceClaimStatuses": [{"name": "devices", "resourceClaimName": "made"}]}),
    );
    cluster.create(pod("nominee"));
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Why", "message": "\"é\"\n"});
    cluster.patch_status(pod("nominee"), &json!({"nominatedNodeName": "a", "conditions": [condition]}));
    for (name, wanted, granted) in [("shrinking", "3", "2"), ("growing", "2", "3")] {
        cluster.create(pod(name).cpu(1).on("a"));
        let status = json!({
            "name": "main", "image": "app", "imageID": "", "ready": true, "restartCount": 0,
            "resources": {"requests": {"cpu": wanted}}, "allocatedResources": {"cpu": granted},
        });
        cluster.patch_status(pod(name), &json!({"startTime": "2030-01-01T00:00:00Z", "containerStatuses": [status]}));
        cluster.terminate(pod(name));
    }
}

#[test]
fn pods_and_nodes_decode_the_same_from_protobuf_as_from_json() {
    let (cluster, mut churn) = (Cluster::start(), Churn::new(7, 30, 1000));
    churn.rich = true;
    add_rare_pods(&cluster);
    let class = json!({"handler": "sandbox", "overhead": {"podFixed": {"cpu": "50m"}}});
    cluster.create(with(object("node.k8s.io/v1", "RuntimeClass", "", "sandbox"), class));
    let start =
        churn.start().into_iter().filter_map(|edit| if let Edit::Put(object) = edit { Some(object) } else { None });
    start.filter(|object| object["kind"] == "Node").for_each(|node| drop(cluster.create(node)));
    let pods: Vec<Value> = (0..300).map(|_| churn.pod()).collect();
    let each =
        |pointer| std::collections::BTreeSet::from_iter(pods.iter().filter_map(|pod| pod.pointer(pointer)?.as_str()));
    for name in each("/metadata/namespace").into_iter().filter(|name| *name != "default") {
        cluster.create(namespace(name, &json!({})));
    }
    cluster.create_all(pods.len(), |index| {
        let mut pod = pods[index].clone();
        // Only admission may set these.
        let spec = pod["spec"].as_object_mut().unwrap();
        spec.retain(|key, _| !["priority", "priorityClassName", "preemptionPolicy"].contains(&&**key));
        pod
    });

    let records = async |kind, schema| {
        let api = Api::connect(&super::Cluster::find(Some(&cluster.kubeconfig()), None).await.unwrap()).unwrap();
        let (collection, mut records, mut bytes) = (Collection::of(kind), Vec::new(), 0);
        let mut pager = Pager::new(&format!("{}/{}", collection.api, collection.plural), ListParams::default(), schema);
        let last = pager.next(&api, |json| {
            let Ok(Input::Apply(record)) = wire::decode_strictly(kind, json) else { panic!("{json}") };
            records.push(format!("{record:?}"));
            bytes += json.len();
            Ok(())
        });
        assert!(last.await.unwrap().is_some());
        (records, bytes)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for (kind, schema) in [(Kind::Pod, schema::POD), (Kind::Node, schema::NODE)] {
        let [(slim, slim_bytes), (whole, whole_bytes)] =
            [Some(schema), None].map(|schema| runtime.block_on(records(kind, schema)));
        assert!(slim.len() == whole.len() && slim.len() > 20 && slim_bytes < whole_bytes);
        slim.iter().zip(&whole).for_each(|(slim, whole)| assert_eq!(slim, whole));
    }
}
