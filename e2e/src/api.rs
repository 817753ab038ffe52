//! A blocking client for JSON objects.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{AsyncBufReadExt, StreamExt};
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::wait::PATIENCE;
use crate::{RUNTIME, eventually, items, text};

/// A reply other than success.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

/// A connection to one API server as one user.
///
/// Where a method only needs to know which object is meant, it reads no more than the kind, namespace and name:
/// `api.delete(pod("web"))`.
#[derive(Clone)]
pub struct Api {
    pub(crate) client: Client,
}

impl Api {
    pub fn connect(kubeconfig: &Path) -> Self {
        let kubeconfig = Kubeconfig::read_from(kubeconfig).expect("reading the kubeconfig");
        let client = RUNTIME.block_on(async {
            let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
            let mut config = config.expect("a usable kubeconfig");
            config.proxy_url = None;
            config.default_retry = false;
            Client::try_from(config).expect("building a client")
        });
        Self { client }
    }

    /// Sends one request. A `PATCH` is a JSON merge patch, and a null `body` is none.
    #[track_caller]
    pub fn call(&self, method: &Method, path: &str, body: &Value) -> Result<Value, Refusal> {
        let content_type = match *method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = Request::builder().method(method).uri(path);
        let request = request.header(CONTENT_TYPE, content_type).body(body.into_bytes());
        let request = request.expect("a well-formed path");
        match RUNTIME.block_on(async { timeout(PATIENCE, self.client.request(request)).await }) {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(kube::Error::Api(status))) => Err(Refusal { code: status.code, message: status.message }),
            failure => panic!("{method} {path}: {failure:?}"),
        }
    }

    #[track_caller]
    fn must(&self, method: &Method, path: &str, body: &Value) -> Value {
        match self.call(method, path, body) {
            Ok(reply) => reply,
            Err(refusal) => panic!("{method} {path}: {refusal:?}\n{body}"),
        }
    }

    /// Whether the server is of Kubernetes 1.`minor` or later.
    #[track_caller]
    pub fn is_at_least(&self, minor: u32) -> bool {
        let version = self.must(&Method::GET, "/version", &Value::Null);
        version["minor"].as_str().and_then(|own| own.parse::<u32>().ok()).expect("a minor version") >= minor
    }

    #[track_caller]
    pub fn create(&self, object: impl Into<Value>) -> Value {
        let object = object.into();
        self.must(&Method::POST, &collection(&object), &object)
    }

    /// Creates `count` objects, a few at a time and roughly in order.
    pub fn create_all<T: Into<Value>>(&self, count: usize, make: impl Fn(usize) -> T + Sync) {
        in_parallel(4, count, |index| drop(self.create(make(index))));
    }

    /// Posts each body to its path, `in_flight` at a time, at as little cost to this process as can be.
    pub fn post_all(&self, requests: Vec<(String, String)>, in_flight: usize) {
        let post = |(path, body): (String, String)| async move {
            let request = Request::post(&path).header(CONTENT_TYPE, "application/json").body(body.into_bytes());
            self.client.request_text(request.expect("a well-formed path")).await.expect(&path);
        };
        RUNTIME.block_on(futures::stream::iter(requests).for_each_concurrent(in_flight, post));
    }

    /// Creates a child of `object`, such as a `binding` or a `token`.
    #[track_caller]
    pub fn post(&self, object: impl Into<Value>, subresource: &str, body: &Value) -> Value {
        self.must(&Method::POST, &format!("{}/{subresource}", path(object)), body)
    }

    #[track_caller]
    pub fn get(&self, object: impl Into<Value>) -> Value {
        self.must(&Method::GET, &path(object), &Value::Null)
    }

    /// The object, once it exists and `check` accepts it.
    #[track_caller]
    pub fn await_object(&self, object: impl Into<Value>, check: impl Fn(&Value) -> bool) -> Value {
        let path = path(object);
        eventually(&path, || match self.call(&Method::GET, &path, &Value::Null) {
            Ok(found) if check(&found) => Ok(found),
            Ok(found) => Err(found.to_string()),
            Err(refusal) => Err(refusal.message),
        })
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let mut list = self.must(&Method::GET, path, &Value::Null);
        let Value::Array(mut items) = list["items"].take() else { return Vec::new() };
        // The items of a list don't say what they are.
        for item in &mut items {
            item["apiVersion"] = list["apiVersion"].clone();
            item["kind"] = text(&list["kind"]).trim_end_matches("List").into();
        }
        items
    }

    #[track_caller]
    pub fn patch(&self, object: impl Into<Value>, patch: &Value) -> Value {
        self.must(&Method::PATCH, &path(object), patch)
    }

    #[track_caller]
    pub fn patch_status(&self, object: impl Into<Value>, status: &Value) -> Value {
        let path = format!("{}/status", path(object));
        self.must(&Method::PATCH, &path, &json!({"status": status}))
    }

    /// Changes the requests of a pod's first container in place, which needs Kubernetes 1.33.
    #[track_caller]
    pub fn resize(&self, pod: impl Into<Value>, requests: &Value) -> Value {
        let path = path(pod);
        let mut pod = self.must(&Method::GET, &path, &Value::Null);
        pod["spec"]["containers"][0]["resources"]["requests"] = requests.clone();
        self.must(&Method::PUT, &format!("{path}/resize"), &pod)
    }

    /// Removes the object at once.
    #[track_caller]
    pub fn delete(&self, object: impl Into<Value>) -> Value {
        self.must(&Method::DELETE, &path(object), &json!({"gracePeriodSeconds": 0}))
    }

    /// Starts a pod's deletion. With no kubelet to finish it, a bound pod stays terminating.
    #[track_caller]
    pub fn terminate(&self, pod: impl Into<Value>) -> Value {
        self.must(&Method::DELETE, &path(pod), &json!({"gracePeriodSeconds": 3600}))
    }

    /// The lines of a watch on the collection at `path`, from now on. Ends if the server goes silent or away.
    #[track_caller]
    pub fn watch(&self, path: &str) -> impl Iterator<Item = String> + use<> {
        let list = self.must(&Method::GET, &format!("{path}?limit=1"), &Value::Null);
        let (client, path) = (self.client.clone(), path.to_owned());
        let open = move |object: &Value| {
            let version = object["metadata"]["resourceVersion"].as_str()?;
            let request = Request::get(format!("{path}?watch=true&resourceVersion={version}")).body(Vec::new());
            let stream = RUNTIME.block_on(client.request_stream(request.expect("a well-formed path")));
            Some(Box::pin(stream.ok()?.lines()))
        };
        let (mut lines, mut last) = (open(&list).expect("starting a watch"), String::new());
        std::iter::from_fn(move || {
            loop {
                if let Some(line) = RUNTIME.block_on(async { timeout(PATIENCE, lines.next()).await }).ok()? {
                    last = line.ok()?;
                    return Some(last.clone());
                }
                // The server ends a watch that falls behind.
                lines = open(&serde_json::from_str::<Value>(&last).ok()?["object"])?;
            }
        })
    }

    /// The events about objects of this name, in every namespace.
    pub fn events(&self, regarding: &str) -> Vec<Value> {
        self.list(&format!("/apis/events.k8s.io/v1/events?fieldSelector=regarding.name={regarding}"))
    }

    #[track_caller]
    pub fn await_event(&self, regarding: &str, reason: &str) -> Value {
        eventually(&format!("event {reason} on {regarding}"), || {
            let events = self.events(regarding);
            let event = events.iter().find(|event| event["reason"] == reason).cloned();
            event.ok_or_else(|| json!(events).to_string())
        })
    }

    /// Whether RBAC lets this user do what `attributes` (of a `SelfSubjectAccessReview`) describe.
    pub fn may(&self, attributes: &Value) -> bool {
        let review = self.create(json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": attributes},
        }));
        review["status"]["allowed"] == true
    }
}

/// Calls `work` with each number below `count`, on this many threads.
pub fn in_parallel(threads: usize, count: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(take).for_each(&work));
        }
    });
}

pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)
}

fn collection(object: &Value) -> String {
    let root = match text(&object["apiVersion"]) {
        "v1" => "/api/v1".to_owned(),
        group => format!("/apis/{group}"),
    };
    let plural = plural(text(&object["kind"]));
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
        None => format!("{root}/{plural}"),
    }
}

/// The name of a kind's collection.
fn plural(kind: &str) -> String {
    match kind.to_lowercase() {
        name if name.ends_with('s') => name + "es",
        name if name.ends_with("ty") => name.replace("ity", "ities"),
        name => name + "s",
    }
}

fn path(object: impl Into<Value>) -> String {
    let object = object.into();
    format!("{}/{}", collection(&object), text(&object["metadata"]["name"]))
}
