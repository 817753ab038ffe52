//! What the chart renders for its optional values. No cluster is involved.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use berth_e2e::config::{PACK, packing};
use berth_e2e::storage::with;
use berth_e2e::{Output, items, repository, text};
use serde_json::{Value, json};

fn template(values: &Value) -> Output {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("values.json");
    fs::write(&file, values.to_string()).unwrap();
    let mut helm = Command::new(Path::new(&env::var_os("KUBEBUILDER_ASSETS").unwrap()).join("helm"));
    helm.env_clear().env("HOME", home.path()).env("KUBECONFIG", "/dev/null");
    helm.args(["template", "berth", "--namespace", "home"]).arg(repository().join("charts/berth"));
    Output::of(helm.arg("--values").arg(file))
}

struct Rendered(Vec<Value>);

impl Rendered {
    fn of(values: &Value) -> Self {
        Self(serde_saphyr::from_multiple(&template(values).success()).unwrap())
    }

    /// Null if there is no such object.
    fn get(&self, kind: &str, name: &str) -> &Value {
        self.0.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap_or(&Value::Null)
    }

    fn pod(&self) -> &Value {
        &self.get("Deployment", "berth")["spec"]["template"]
    }

    fn profiles(&self) -> Value {
        let config = text(&self.get("ConfigMap", "berth")["data"]["config.yaml"]);
        serde_saphyr::from_str::<Value>(config).unwrap()["profiles"].take()
    }

    fn rules(&self) -> Vec<Value> {
        ["ClusterRole", "Role"].iter().flat_map(|kind| items(&self.get(kind, "berth")["rules"])).cloned().collect()
    }
}

fn everything() -> Value {
    let on = json!({"enabled": true});
    let metrics = json!({"serviceMonitor": on, "prometheusRule": on, "dashboard": on});
    json!({"adoption": on, "consolidation": on, "networkPolicy": on, "metrics": metrics})
}

#[test]
fn the_chart_renders_the_same_each_time() {
    assert_eq!(template(&everything()).success(), template(&everything()).success());
}

/// `helm upgrade --reuse-values` renders a release of 0.1.0 without them.
#[test]
fn the_values_that_the_first_release_lacked_may_be_absent() {
    let absent = json!({
        "adoption": null, "consolidation": null, "priorityClass": null, "commonLabels": null,
        "serviceAccount": null, "rbac": null, "networkPolicy": null, "extraObjects": null,
    });
    assert_eq!(template(&absent).success(), template(&json!({})).success());
}

#[test]
fn consolidation_enables_the_plugin_and_grants_what_moves_need() {
    let plain = Rendered::of(&json!({}));
    let enabled = Rendered::of(&json!({"consolidation": {"enabled": true, "args": {"maxNodesAtOnce": 2}}}));
    let granted = Rendered::of(&json!({"rbac": {"moves": true}}));
    let mut expected = plain.profiles();
    expected[1]["plugins"]["multiPoint"] = json!({"enabled": [{"name": "Consolidation"}]});
    let config = json!({"name": "Consolidation", "args": {"dryRun": false, "maxNodesAtOnce": 2}});
    expected[1]["pluginConfig"].as_array_mut().unwrap().push(config);
    assert_eq!((enabled.profiles(), granted.profiles()), (expected, plain.profiles()));

    assert!(plain.get("ConfigMap", "berth-moves").is_null());
    assert!(plain.rules().contains(&json!({"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]})));
    let on_pods = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]});
    let on_map = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["berth-moves"], "verbs": ["get", "patch"]});
    for rendered in [enabled, granted] {
        let added = Vec::from_iter(rendered.rules().into_iter().filter(|rule| !plain.rules().contains(rule)));
        assert_eq!(added, [on_pods.clone(), on_map.clone()]);
        let map = rendered.get("ConfigMap", "berth-moves");
        assert_eq!((text(&map["metadata"]["namespace"]), &map["data"]), ("home", &Value::Null));
    }
}

#[test]
fn prices_reach_tight_pack_unchanged_beside_its_other_arguments() {
    for prices in
        [json!({"m5.large": 0.096, "free": 0, "huge": 2_000_000}), json!([{"price": 1.5}]), json!("a,1\nb,2\n")]
    {
        let added = Rendered::of(&json!({"prices": prices})).profiles();
        assert_eq!(added[1]["pluginConfig"][1], json!({"name": "TightPack", "args": {"prices": prices}}));
        let own = with(packing("own"), json!({"pluginConfig": [{"name": "TightPack", "args": {"other": 1}}]}));
        let merged = Rendered::of(&json!({"prices": prices, "profiles": [own], "consolidation": {"profile": "own"}}));
        let expected = json!([{"name": "TightPack", "args": {"other": 1, "prices": prices}}]);
        assert_eq!(merged.profiles()[0]["pluginConfig"], expected);
    }
}

#[test]
fn values_that_contradict_the_profiles_are_refused_by_name() {
    let configuring =
        |plugin| [with(packing(PACK), json!({"pluginConfig": [{"name": plugin, "args": {"prices": 1}}]}))];
    for (values, message) in [
        (json!({"consolidation": {"enabled": true, "profile": "pakc"}}), r#"no profile is named "pakc""#),
        (json!({"consolidation": {"enabled": true}, "profiles": configuring("Consolidation")}), "set rbac.moves"),
        (json!({"prices": {"a": 1}, "profiles": configuring("TightPack")}), "keep one of the two"),
        (json!({"adoption": {"enable": true}}), "enable"),
    ] {
        let output = template(&values);
        assert!(output.code == Some(1) && output.stderr.contains(message), "{output:?}");
    }
}

#[test]
fn common_labels_reach_every_object_and_the_pods_but_no_selector() {
    let labels = json!({"team": "platform", "app.kubernetes.io/name": "other"});
    let rendered = Rendered::of(&with(everything(), json!({"commonLabels": labels})));
    for object in rendered.0.iter().chain([rendered.pod()]) {
        let labels = &object["metadata"]["labels"];
        assert_eq!([&labels["team"], &labels["app.kubernetes.io/name"]], ["platform", "berth"], "{object}");
        for field in ["selector", "podSelector"] {
            assert!(!object["spec"][field].to_string().contains("team"), "{object}");
        }
    }
}

#[test]
fn the_service_account_the_roles_and_the_priority_class_can_be_the_users_own() {
    let named = Rendered::of(&json!({"serviceAccount": {"name": "mine", "annotations": {"a": "b"}}}));
    assert_eq!(named.get("ServiceAccount", "mine")["metadata"]["annotations"]["a"], "b");
    for binding in ["ClusterRoleBinding", "RoleBinding"] {
        assert_eq!(named.get(binding, "berth")["subjects"][0]["name"], "mine");
    }

    let account = json!({"create": false, "name": "mine"});
    let flows = json!({"create": false});
    let bare = Rendered::of(
        &json!({"serviceAccount": account, "rbac": {"create": false}, "flowSchemas": flows, "priorityClassName": "high"}),
    );
    let kinds = Vec::from_iter(bare.0.iter().map(|object| text(&object["kind"])));
    assert_eq!(kinds, ["PodDisruptionBudget", "ConfigMap", "ConfigMap", "Deployment"]);
    assert_eq!([&bare.pod()["spec"]["serviceAccountName"], &bare.pod()["spec"]["priorityClassName"]], ["mine", "high"]);
    assert!(Rendered::of(&json!({"priorityClass": {"create": false}})).pod()["spec"]["priorityClassName"].is_null());
}

#[test]
fn the_network_policy_the_monitoring_options_and_extra_objects_are_rendered() {
    let peers = json!([{"namespaceSelector": {"matchLabels": {"role": "monitoring"}}}]);
    let relabelings = json!([{"targetLabel": "cluster", "replacement": "east"}]);
    let extra = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "{{ .Release.Name }}-map"}});
    let values = json!({
        "networkPolicy": {"metricsFrom": peers},
        "metrics": {
            "serviceMonitor": {"relabelings": relabelings, "metricRelabelings": relabelings},
            "prometheusRule": {"alertLabels": {"team": "platform"}, "disabled": ["BerthCollides"]},
        },
        "extraObjects": [extra, "apiVersion: v1\nkind: Secret\nmetadata:\n  name: {{ .Release.Name }}-text"],
    });
    let rendered = Rendered::of(&with(everything(), values));

    let policy = &rendered.get("NetworkPolicy", "berth")["spec"];
    assert_eq!(policy["ingress"], json!([{"ports": [{"port": 10251}], "from": peers}, {"ports": [{"port": 10253}]}]));
    assert_eq!(policy["policyTypes"], json!(["Ingress"]));
    let endpoint = &rendered.get("ServiceMonitor", "berth")["spec"]["endpoints"][0];
    assert_eq!([&endpoint["relabelings"], &endpoint["metricRelabelings"]], [&relabelings; 2]);
    let alerts = items(&rendered.get("PrometheusRule", "berth")["spec"]["groups"][0]["rules"]);
    assert_eq!(alerts[0]["labels"], json!({"severity": "critical", "team": "platform"}));
    assert!(alerts.iter().all(|alert| alert["labels"]["team"] == "platform" && alert["alert"] != "BerthCollides"));
    assert!(["berth-map", "berth-text"].iter().all(|name| rendered.get("Secret", name).is_object()));
}

#[test]
fn metrics_over_tls_are_scraped_on_their_own_port_and_checked_against_the_secret() {
    let metrics = json!({"tls": {"enabled": true, "secretName": "certificate"}, "serviceMonitor": {"enabled": true}});
    let chart = Rendered::of(&json!({"metrics": metrics, "networkPolicy": {"enabled": true}}));
    let (endpoint, pod) = (&chart.get("ServiceMonitor", "berth")["spec"]["endpoints"][0], &chart.pod()["spec"]);
    assert_eq!([&endpoint["scheme"], &endpoint["tlsConfig"]["serverName"]], ["https", "berth-metrics.home.svc"]);
    assert_eq!(
        [&endpoint["tlsConfig"]["ca"]["secret"]["name"], &pod["volumes"][0]["secret"]["secretName"]],
        ["certificate"; 2]
    );
    let flag = format!("--metrics-cert-dir={}", text(&pod["containers"][0]["volumeMounts"][0]["mountPath"]));
    assert!(items(&pod["containers"][0]["args"]).contains(&flag.into()));
    assert_eq!(chart.get("Service", "berth-metrics")["spec"]["ports"][0]["targetPort"], "secure-metrics");
    assert_eq!(chart.get("NetworkPolicy", "berth")["spec"]["ingress"][0]["ports"][1]["port"], 10254);
}
