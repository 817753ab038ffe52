use super::DeviceSelector;
use crate::model::{Attribute, Device, DeviceCapacity, DeviceKey, QualifiedName, Reach, Rounding, Sym};

fn gpu(serial: i64, model: &str) -> Device {
    let driver = Sym::from("gpu.example.com");
    let name = |text| QualifiedName::new(text, &driver);
    let (value, rounding) = ("80Gi".parse().unwrap(), Rounding::None);
    Device {
        key: DeviceKey { driver: driver.clone(), pool: "n".into(), name: format!("gpu-{serial}").into() },
        reach: Reach::AllNodes,
        attributes: vec![
            (name("serial"), Attribute::Int(serial)),
            (name("model"), Attribute::Text(model.into())),
            (name("driverVersion"), Attribute::Version("550.54.15".into())),
            (name("lanes"), Attribute::Unknown),
            (name("resource.kubernetes.io/healthy"), Attribute::Bool(true)),
        ],
        capacities: vec![DeviceCapacity { key: "memory".into(), name: name("memory"), value, default: None, rounding }],
        is_shareable: false,
        taints: Vec::new(),
        counters: Vec::new(),
        binds_to_node: false,
        binding_conditions: Vec::new(),
        binding_failure_conditions: Vec::new(),
        skipped_operations: Vec::new(),
        unsupported: None,
    }
}

/// `A` and `C` stand for the driver's attributes and capacities.
fn selector(source: &str) -> DeviceSelector {
    let source = source.replace("$A", r#"device.attributes["gpu.example.com"]"#);
    DeviceSelector::compile(&source.replace("$C", r#"device.capacity["gpu.example.com"]"#))
}

#[test]
fn has_the_functions_of_kubernetes() {
    for source in [
        r#"device.driver == "gpu.example.com" && !device.allowMultipleAllocations"#,
        r#"$A.model.lowerAscii().matches("^h[0-9]+$") && $A["serial"] < 2"#,
        r#"device.attributes["resource.kubernetes.io"].healthy"#,
        r#"!has($A.mig) && !("mig" in $A) && has($A.model) && $A.?mig.orValue(true)"#,
        r#"!has(device.attributes["other.com"].x) && size(device.attributes["other.com"]) == 0"#,
        r#""gpu.example.com" in device.attributes && !("other.com" in device.attributes)"#,
        r#"$A.exists(name, name == "model") && [1, 2, 3].map(n, 2 * n).filter(n, n > 2) == [4, 6]"#,
        r#"cel.bind(gpu, $A, gpu.model == "H100" && gpu.serial == 1)"#,
        r#"$C.memory == quantity("81920Mi") && $C.memory != quantity("80G")"#,
        r#"$C.memory.compareTo(quantity("40Gi")) == 1 && $C.memory.isLessThan(quantity("1Ti"))"#,
        r#"quantity("1").sub(quantity("1500m")).sign() == -1 && quantity("-1k").add(1001).asInteger() == 1"#,
        r#"!quantity("1.5").isInteger() && quantity("1.5").asApproximateFloat() == 1.5 && !isQuantity("1K")"#,
        r#"$A.driverVersion.isGreaterThan(semver("550.9.0")) && $A.driverVersion.minor() == 54"#,
        r#"semver("1.0.0+a") == semver("1.0.0+b") && semver("1.0.0-rc.1").isLessThan(semver("1.0.0"))"#,
        r#"semver("v01.2", true) == semver("1.2.0") && !isSemver("v1.2") && isSemver("v1.2", true)"#,
        r#"sets.contains(["A100", "H100"], [$A.model]) && !sets.intersects([1], [2])"#,
    ] {
        assert_eq!(selector(source).matches(&gpu(1, "H100")), Ok(true), "{source}");
    }
}

#[test]
fn a_bad_or_costly_selector_gives_its_cause() {
    let doubling = (0..18).fold("s.size() > 0".to_owned(), |inner, _| format!("cel.bind(s, s + s, {inner})"));
    for (source, cause) in [
        ("$A.mig", "fails: No such key: mig"),
        ("$A.lanes == 1", "cannot read an attribute of this type"),
        ("$A.model", "gives a value of the type string, not a bool"),
        (r#"url("https://example.com").getHost() == "x""#, "uses url, which berth does not implement"),
        ("device.driver ==", "is not CEL: line 1"),
        (&format!("device{}", ".a".repeat(4000)), "Recursion limit"),
        (&format!("{}true{}", "[1].all(x, ".repeat(25), ")".repeat(25)), "operations deep"),
        ("lists.range(900).all(a, lists.range(900).all(b, a + b >= 0))", "costs more"),
        ("lists.range(900).all(a, lists.range(900).all(b, a + b >= 0)) || true", "costs more"),
        (&format!("cel.bind(s, device.driver, {doubling})"), "costs more"),
    ] {
        let error = selector(source).matches(&gpu(1, "H100")).unwrap_err();
        assert!(error.contains(cause), "{source:.80}: {error}");
    }
}

#[test]
fn is_evaluated_once_for_devices_that_agree_in_what_it_reads() {
    let mut by_model = selector(r#"$A.model == "H100" || ($A.model == "T4" && $A.serial == 7)"#);
    assert!((0..100).all(|serial| by_model.matches(&gpu(serial, "H100")) == Ok(true)));
    assert_eq!(by_model.results.len(), 1);
    assert_eq!(Vec::from_iter((0..9).filter(|serial| by_model.matches(&gpu(*serial, "T4")) == Ok(true))), [7]);
}
