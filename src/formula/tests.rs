use berth_e2e::{node, pod, random::Dice};
use serde_json::json;

use super::Formula;
use crate::{cache::Cache, engine::Input, fixtures};

/// On a node of 8 CPUs, 3 of them taken, for a pod that asks for half of one.
fn evaluate(formulas: &[Formula]) -> Vec<Result<f64, String>> {
    let annotated = json!({"metadata": {"annotations": {"note": "7"}}});
    let mut cache = Cache::default();
    for object in [
        node("n-1").cpu(8).gpus(2).label("price", "1.5").label("kind", "m5").with(annotated.clone()).into(),
        pod("old").cpu(3).on("n-1").into(),
    ] {
        let Input::Apply(object) = fixtures::input(&object, false) else { unreachable!() };
        cache.upsert(object);
    }
    let pod = fixtures::record(pod("p").cpu("500m").priority(9).label("wants", "kind").with(annotated));
    let node = &cache.nodes()[cache.nodes().id(&"n-1".into()).unwrap()];
    formulas.iter().map(|formula| formula.evaluate(&pod, node).map_err(|why| why.to_string())).collect()
}

#[test]
fn expressions_have_the_values_that_cel_gives_them() {
    let missing = Err(r#"there is no key "x""#);
    for (source, expected) in [
        ("1 + 2 * 3 - 7 / 2 + 7 % 4", Ok(7.0)),
        ("7 / 2.0 + -1", Ok(2.5)),
        ("node.free.cpu / node.allocatable['cpu'] // a comment\r\n", Ok(0.625)),
        ("node.free['nvidia.com/gpu'] + node.free['example.com/none'] + node.pods / 2", Ok(2.5)),
        ("pod.requests.cpu * pod.priority + pref", Ok(4.5)),
        ("node.measured ? -1 : load", Ok(3.0)),
        ("double(node.labels.price) * int(node.annotations.note) + int(pod.annotations['note']) / 2", Ok(13.5)),
        ("{'m4': 1, 'm5': 2.5}[node.labels[pod.labels.wants]]", Ok(2.5)),
        ("{'m4': 1}[?node.labels.kind].orValue(9) + double(node.labels.?x.orValue('1'))", Ok(10.0)),
        ("node.labels.kind in ['m4', 'm5'] && 'price' in node.labels && !has(node.labels.x) ? 1 : 0", Ok(1.0)),
        (
            "(pod.namespace + '/' + node.name).endsWith('t/n-1') && node.name.startsWith('n') && 'a' < 'b' ? 1 : 0",
            Ok(1.0),
        ),
        ("math.least(3, math.greatest(1, 2.5)) + math.abs(-1) + math.floor(0.5) + math.ceil(0.5)", Ok(4.5)),
        ("node.labels.x == 'y' || 1 <= 1.0 ? 1 : 0", Ok(1.0)),
        ("node.labels.x == 'y' && 1 != 1 ? 1 : 0", Ok(0.0)),
        ("node.labels.x == 'y' || false ? 1 : 0", missing),
        ("true && node.labels.x == 'y' ? 1 : 0", missing),
        ("double(node.labels.kind)", Err(r#""m5" is not a number"#)),
        ("1 / 0", Err("the result is not a finite number")),
    ] {
        let formula = Formula::compile(source).unwrap_or_else(|cause| panic!("{source}: {cause}"));
        assert_eq!(evaluate(&[formula]), [expected.map_err(String::from)], "{source}");
    }
}

#[test]
fn a_mistake_is_named_before_any_pod_is_placed() {
    let wide = format!("1 in [{}] ? 1 : 0", "1,".repeat(300));
    for (source, said) in [
        ("1 +", "is not CEL: line 1, column 4"),
        ("node.fre.cpu", r#"unknown variable "node.fre"; did you mean "node.free"?"#),
        ("laod", r#"did you mean "load"?"#),
        ("node.free.gpu", r#""gpu" is not a resource"#),
        ("node.labels", "is a map; give a key"),
        ("node.labels.price * 2", r#""*" has a string where it needs a number; convert it with double()"#),
        ("load > 2", "write (TEST ? 1 : 0)"),
        ("load ? 1 : 0", "has a number where it needs a bool"),
        ("node.labels.spot == true ? 1 : 0", "has a bool where it needs a string"),
        ("doubel('1')", r#"did you mean "double"?"#),
        ("math.least(1)", "wrong number of arguments"),
        ("double(pod.labels[node.name])", "must be a quoted string"),
        ("double(node.labels[?'x'])", "MAP[?KEY].orValue(DEFAULT)"),
        ("[1, 2].all(x, x > 0) ? 1 : 0", "may not loop"),
        (&"1+".repeat(3000), "limit of 4096 bytes"),
        (&format!("{}1", "1+".repeat(2000)), "limit"),
        (&format!("{}1{}", "(".repeat(2000), ")".repeat(2000)), "is not CEL"),
        (&format!("a{}", ".a".repeat(2000)), ""),
        (&format!("a{}", "[0]".repeat(1300)), ""),
        (&format!("a{}", ".f()".repeat(1000)), ""),
        (&format!("{}a", "!-".repeat(2000)), ""),
        (&wide, "more than 256 parts"),
    ] {
        let cause = Formula::compile(source).err().unwrap_or_else(|| panic!("{source} was accepted"));
        assert!(cause.contains(said), "{source:.60}: {cause}");
    }
}

#[test]
fn any_text_is_refused_or_has_a_finite_value_or_none() {
    let words = "1 2.5 0 1u 1e999 99999999999999999999 'a' \"\\u00e9\" ' \\ é null b'x' true load pref node pod math . .? labels free cpu name \
        node.labels node.free.cpu ( ) [ ] [? { } , : ? + - * / % ! < == && || in has( double( .orValue( .contains( .all( x ` // \n";
    let (words, dice) = (Vec::from_iter(words.split(' ')), Dice::new(1));
    let text = |_| String::from_iter((0..dice.pick(&[1, 2, 3, 3, 5, 9])).map(|_| dice.pick(&words)));
    let accepted: Vec<_> = (0..4000).map(text).filter_map(|source| Formula::compile(&source).ok()).collect();
    assert!(accepted.len() > 50 && evaluate(&accepted).into_iter().flatten().all(f64::is_finite));
}
