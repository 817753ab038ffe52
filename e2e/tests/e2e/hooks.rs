//! ExternalScore, with real programs and servers.

use std::path::Path;
use std::time::Duration;

use berth_e2e::config::{PACK, SPREAD, packing, steering, with_profiles};
use berth_e2e::extender::Extender;
use berth_e2e::storage::with;
use berth_e2e::{Cluster, Process, Signal, eventually, example, guide, node, object, pod, repository, validate};
use serde_json::{Value, json};

use crate::{allow_time_to_err, offline, simulated};

fn config(args: &Value) -> Value {
    with_profiles(&[steering(SPREAD, "ExternalScore", 5, args), packing(PACK)])
}

/// A script that first adds its own id and that of a child to the file `pids`.
fn script(body: &str, pids: &Path) -> Value {
    json!(["sh", "-c", format!("sleep 600 & printf '%s\\n' $$ $! >>\"$0\"; {body}"), pids])
}

#[track_caller]
fn await_all_gone(pids: &Path) {
    eventually("the hook's processes to end", || {
        let pids = std::fs::read_to_string(pids).unwrap();
        // An orphan stays a zombie where this machine's first process does not reap it.
        let runs =
            |pid: &&str| std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
        pids.lines().find(runs).map_or(Ok(()), |pid| Err(pid.to_owned()))
    });
}

/// Two nodes and five pods, simulated with a hook.
fn simulate(args: &Value) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config(args).to_string()).unwrap();
    let pods = (0..5).map(|index| pod(&format!("p{index}")).into());
    let result = simulated(
        &["--config", file.path().to_str().unwrap()],
        &Vec::from_iter([node("a").into(), node("$(b) c").into()].into_iter().chain(pods)),
    );
    assert_eq!(result["pending"], json!([]));
    result
}

#[test]
fn the_recipe_does_what_it_shows() {
    assert_eq!(guide::follow("reference/hooks.md", &["steering"], None), 1);
}

#[test]
fn a_script_or_a_server_whose_answers_change_moves_later_pods_and_reorders_waiting_ones() {
    let cluster = Cluster::start();
    let table = cluster.write("table", "");
    let server = Process::spawn("hook_server", example("hook_server").arg("127.0.0.1:0").arg(&table));
    let forms = [
        json!({"command": [repository().join("examples/steering/locality.sh"), table]}),
        json!({"url": server.await_log("serving").trim().trim_start_matches("serving ")}),
    ];
    cluster.create_all(2, |index| node(["a", "b"][index]).cpu(1));
    for form in forms {
        let berth = cluster.berth().config(&config(&with(form, json!({"orderPods": true, "ttl": "0s"})))).start();
        for wanted in ["a", "b", "b", "a"] {
            cluster.write("table", format!("default/ {wanted} 80\n"));
            assert_eq!(cluster.place(pod("light")), wanted);
            cluster.delete(pod("light"));
        }
        let mut holder = "first";
        cluster.create_all(2, |index| pod(["first", "stays"][index]).cpu(1).on(["a", "b"][index]));
        (0..4).for_each(|index| drop(cluster.park(pod(&format!("w{index}")).cpu(1), "Insufficient cpu")));
        for next in ["w2", "w0", "w3"] {
            cluster.write("table", format!("default/ a 10\ndefault/{next} a 90\n"));
            cluster.delete(pod(holder));
            assert_eq!(cluster.await_bound(next), "a");
            holder = next;
        }
        assert_eq!(berth.metric("berth_hook_skips_total"), 0);
        drop(berth);
        cluster.pod_names().iter().for_each(|name| drop(cluster.delete(pod(name))));
    }
}

#[test]
fn a_hook_that_hangs_holds_up_only_its_own_pods_and_leaves_no_process_at_a_timeout_or_an_exit() {
    let cluster = Cluster::start();
    let (pids, mood) = (cluster.write("pids", ""), cluster.write("mood", "sleep 600"));
    let hook = |timeout: &str| {
        config(&json!({"command": script(&format!(". {}", mood.display()), &pids), "timeout": timeout}))
    };
    cluster.create_all(2, |index| node(["a", "b"][index]));
    let mut berth = cluster.berth().config(&hook("1m")).start();
    cluster.create_all(10, |index| pod(&format!("p{index}")));
    cluster.place(pod("other").scheduler(PACK));
    allow_time_to_err();
    assert_eq!(cluster.pods_per_node().values().sum::<usize>(), 1);
    berth.signal(Signal::TERM);
    assert_eq!(berth.await_exit().code(), Some(0));
    await_all_gone(&pids);

    let berth = cluster.berth().config(&hook("2s")).start();
    cluster.await_bound_count(11);
    berth.await_metric("berth_hook_breaker_open", 1);
    assert_eq!(berth.metric("berth_hook_skips_total"), 10);
    cluster.write("mood", r#"[ "$2" = b ] && echo 100 || echo 0"#);
    berth.await_metric("berth_hook_breaker_open", 0);
    assert_eq!(cluster.place(pod("steered")), "b");
    await_all_gone(&pids);
}

#[test]
fn a_command_that_misbehaves_is_named_and_given_up_on() {
    for (body, said) in [
        (
            "echo broken >&2; exit 3",
            r#"3 calls to the hook of berth-spread failed, and pods did without it: it ended with exit status: 3, and said "broken""#,
        ),
        ("kill -KILL $$", "SIGKILL"),
        ("yes", "more than 256 bytes"),
        ("yes >&2", "1 call to the hook of berth-spread failed, and pods did without it: no answer within 3s"),
        ("echo high", r#"it printed "high\n", which is not a number"#),
        ("echo 101", "not from 0 to 100"),
        ("echo NaN", "not from 0 to 100"),
    ] {
        let pids = tempfile::NamedTempFile::new().unwrap();
        let notes = simulate(&json!({"command": script(body, pids.path()), "timeout": "3s"}))["notes"].take();
        assert!(notes[0].as_str().is_some_and(|note| note.contains(said)), "{body}: {notes}");
        await_all_gone(pids.path());
    }
    assert!(simulate(&json!({"command": ["/nonexistent"]}))["notes"].to_string().contains("cannot run /nonexistent"));
    let result = simulate(
        &json!({"command": ["sh", "-c", r#"[ "$1" = '$(b) c' ] && printf ' 99.5\r\n' || echo 0"#], "timeout": "1m"}),
    );
    assert!(result["placements"].as_array().unwrap().iter().all(|placed| placed["node"] == "$(b) c"), "{result}");
}

#[test]
fn a_server_gets_one_post_for_a_pod_and_one_that_misbehaves_is_named() {
    let server = Extender::start(false, |path, _| match path {
        "good" => (200, json!({"scores": {"a": 73.5, "elsewhere": 100}}).to_string()),
        "error" => (500, String::new()),
        "garbled" => (200, json!({"a": 1}).to_string()),
        "negative" => (200, json!({"scores": {"a": -1}}).to_string()),
        "flood" => (200, " ".repeat(5 << 20)),
        _ => (std::thread::sleep(Duration::from_secs(5)), (200, String::new())).1,
    });
    let ask = |path: &str| simulate(&json!({"url": format!("{}{path}", server.url), "timeout": "3s"}));
    assert!(ask("good?site=1")["placements"].as_array().unwrap().iter().all(|placed| placed["node"] == "a"));
    let calls = server.calls("good");
    assert_eq!((calls.len(), calls[0]["nodes"].as_array().unwrap().len()), (5, 2));
    assert_eq!(calls[0]["pod"], json!({"namespace": "default", "name": "p0", "uid": "default/p0", "labels": {}}));
    for (path, said) in [
        ("error", "answered 500"),
        ("garbled", "garbled"),
        ("negative", "score -1"),
        ("flood", "length limit"),
        ("hang", "no answer"),
    ] {
        let notes = ask(path)["notes"].to_string();
        assert!(notes.contains(said) && server.calls(path).len() <= 3, "{path}: {notes}");
    }
}

#[test]
fn a_config_that_came_with_the_input_runs_no_command_unasked() {
    let folder = tempfile::tempdir().unwrap();
    let mark = folder.path().join("ran");
    let data = json!({"data": {"config.yaml": config(&json!({"command": script("echo 1", &mark)})).to_string()}});
    let objects = [
        node("a").into(),
        node("b").into(),
        pod("p").into(),
        with(object("v1", "ConfigMap", "berth-system", "berth"), data),
    ];
    for args in [&["simulate"][..], &["explain", "p"]] {
        assert!(offline(args, &objects).stderr.contains("--call-hooks") && !mark.exists());
    }
    assert!(offline(&["explain", "p", "--call-hooks"], &objects).success().contains("ExternalScore") && mark.exists());
}

#[test]
fn wrong_arguments_are_named() {
    for (args, said) in [
        (json!({}), "needs either a command or a url"),
        (json!({"command": ["a"], "url": "http://b"}), "needs either"),
        (json!({"command": "a b"}), "command: expected a list"),
        (json!({"command": []}), "needs the path of a program"),
        (json!({"url": "hook:80"}), "url: must be an http:// or https:// URL"),
        (json!({"url": "http://b", "timeout": 5}), "timeout: expected a duration with a unit"),
        (json!({"url": "http://b", "timeout": "0s"}), "from 1ms to 1m"),
        (json!({"url": "http://b", "candidates": 0}), "from 1 to 10000"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config(&args).to_string()).unwrap();
        let refusal = validate(Some(file.path())).stderr;
        assert!(refusal.contains(said), "{args}: {refusal}");
    }
}

#[test]
fn interrupting_a_simulation_ends_its_hooks() {
    let [pids, file] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, config(&json!({"command": script("sleep 600", pids.path()), "timeout": "1m"})).to_string())
        .unwrap();
    let mut command = berth_e2e::berth(["simulate", "-f", "examples/steering/cluster.yaml", "--config"]);
    let mut simulation = Process::spawn("simulate", command.arg(file.path()));
    eventually("the hook to start", || std::fs::metadata(&pids).ok().filter(|file| file.len() > 0).ok_or("no ids"));
    simulation.signal(Signal::INT);
    assert_eq!(simulation.await_exit().code(), Some(130));
    await_all_gone(pids.path());
}
