//! Compares the chart's CRDs with the released ones.

use std::collections::BTreeSet;

use berth_e2e::{items, release, tenancy};
use serde_json::Value;

/// Allows new fields and new descriptions. Types, defaults and validation rules must be the same.
fn assert_same_schema(released: &Value, current: &Value, path: &str) {
    assert!(current.is_object(), "{path} is gone");
    let schemas = [released, current].into_iter().filter_map(Value::as_object);
    for keyword in BTreeSet::from_iter(schemas.flat_map(|schema| schema.keys())) {
        let (before, after) = (&released[keyword], &current[keyword]);
        match keyword.as_str() {
            "description" => {}
            "properties" => {
                for (name, field) in before.as_object().into_iter().flatten() {
                    assert_same_schema(field, &after[name], &format!("{path}.{name}"));
                }
            }
            "items" | "additionalProperties" => assert_same_schema(before, after, &format!("{path}[]")),
            _ => assert_eq!(after, before, "{keyword} of {path}"),
        }
    }
}

#[test]
fn the_crds_keep_their_names_columns_fields_and_validation() {
    for plural in ["queues", "bids"] {
        let released: Value = serde_saphyr::from_str(&release::read(&format!("crds/{plural}.yaml"))).unwrap();
        let current = tenancy::crd(plural);
        for field in ["/metadata/name", "/spec/group", "/spec/scope", "/spec/names"] {
            assert_eq!(current.pointer(field), released.pointer(field), "{field} of {plural}");
        }

        let before = &released["spec"]["versions"][0];
        let after = items(&current["spec"]["versions"]).iter().find(|version| version["name"] == before["name"]);
        let after = after.expect("the released version");
        assert_eq!((&after["served"], &after["subresources"]), (&before["served"], &before["subresources"]));
        for column in items(&before["additionalPrinterColumns"]) {
            assert!(items(&after["additionalPrinterColumns"]).contains(column), "{plural} lacks {column}");
        }
        assert_same_schema(&before["schema"]["openAPIV3Schema"], &after["schema"]["openAPIV3Schema"], plural);
    }
}
