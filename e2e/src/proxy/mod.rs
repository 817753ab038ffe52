//! A loopback proxy between a scheduler and the API server, which records calls and injects faults.

mod relay;
mod server;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub use self::relay::Relay;
use crate::cluster::kubeconfig;
use crate::control_plane::ClientGuard;
use crate::{Cluster, RUNTIME, eventually, text};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answers with this status. The API server never hears of the request.
    Refuse(u16),
    /// Answers 429 with this `Retry-After`, in seconds.
    Throttle(u64),
    /// Answers with success. The API server never hears of the request.
    Pretend,
    /// Closes the connection. The API server never hears of the request.
    DropRequest,
    /// Carries out the request, then closes the connection.
    DropReply,
    /// Carries out the request, then answers with this status.
    ReplaceReply(u16),
    /// Carries out the request once the rule is lifted, even if the caller has given up by then.
    HoldRequest,
    /// Carries out the request at once, and answers once the rule is lifted.
    HoldReply,
    /// Answers a watch with the in-stream error for a resource version that is too old.
    Expire,
    /// Carries out the request after this time.
    Delay(Duration),
}

/// One request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub method: Method,
    pub path: String,
    pub query: String,
    pub body: Bytes,
    pub token: String,
    /// The API server's answer, once it has given one.
    pub status: Option<u16>,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub fn is_about_lease(&self) -> bool {
        self.path.contains("/leases")
    }

    /// Whether this lists or watches the resource.
    pub fn reads(&self, resource: &str) -> bool {
        !self.is_write() && self.path.rsplit('/').next() == Some(resource)
    }

    pub fn is_bind(&self) -> bool {
        self.path.ends_with("/binding")
    }

    /// Whether this is about the pod of that name, or one of its subresources.
    pub fn is_for(&self, pod: &str) -> bool {
        let mut segments = self.path.split('/').skip_while(|segment| *segment != "pods");
        segments.nth(1) == Some(pod)
    }

    pub fn is_list(&self, resource: &str) -> bool {
        self.reads(resource) && !self.is_any_watch()
    }

    pub fn is_watch(&self, resource: &str) -> bool {
        self.reads(resource) && self.is_any_watch()
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        let mut pairs = self.query.split('&');
        pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// The node that a bind names.
    pub fn target(&self) -> String {
        let binding: Value = serde_json::from_slice(&self.body).expect("a binding in JSON");
        text(&binding["target"]["name"]).into()
    }

    fn is_any_watch(&self) -> bool {
        matches!(self.parameter("watch"), Some("true" | "1"))
    }
}

struct RuleState {
    matches: Box<dyn Fn(&Call) -> bool + Send + Sync>,
    fault: Fault,
    limit: usize,
    hits: AtomicUsize,
    lifted: watch::Sender<bool>,
}

/// A fault in force. It stays so until it is lifted or used up, whether or not this handle is kept.
pub struct Rule(Arc<RuleState>);

impl Rule {
    #[track_caller]
    pub fn await_hits(&self, count: usize) {
        eventually(&format!("{count} calls to meet {:?}", self.0.fault), || {
            let hits = self.0.hits.load(Ordering::SeqCst);
            if hits >= count { Ok(()) } else { Err(hits) }
        });
    }

    /// Ends the fault, and lets go of the calls that it holds.
    pub fn lift(&self) {
        self.0.lifted.send_replace(true);
    }
}

#[derive(Default)]
struct Ledger {
    calls: Vec<Call>,
    rules: Vec<Arc<RuleState>>,
}

#[derive(Clone, Copy, Default)]
struct Watches {
    stalled: bool,
    /// A watch ends when this differs from what it was at its start.
    cuts: usize,
}

struct Shared {
    upstream: kube::Client,
    ledger: Mutex<Ledger>,
    watches: watch::Sender<Watches>,
    /// Ends the requests that are still held or under way, which must not reach the next test's cluster.
    dropped: CancellationToken,
}

impl Shared {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("no rule has panicked")
    }

    /// Records a call. Gives its index and the oldest rule that applies to it.
    fn admit(&self, call: Call) -> (usize, Option<Arc<RuleState>>) {
        let mut ledger = self.ledger();
        ledger.rules.retain(|rule| !*rule.lifted.borrow() && rule.hits.load(Ordering::SeqCst) < rule.limit);
        let rule = ledger.rules.iter().find(|rule| (rule.matches)(&call)).cloned();
        if let Some(rule) = &rule {
            rule.hits.fetch_add(1, Ordering::SeqCst);
        }
        ledger.calls.push(call);
        (ledger.calls.len() - 1, rule)
    }
}

/// Serves plain HTTP, and forwards as the cluster's admin.
pub struct Proxy {
    shared: Arc<Shared>,
    server: JoinHandle<()>,
    url: String,
    kubeconfig: PathBuf,
    token: PathBuf,
    _client_guard: ClientGuard,
}

impl Proxy {
    pub fn start(cluster: &Cluster) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"));
        let listener = listener.expect("a free loopback port");
        let address = listener.local_addr().expect("the listener's address");
        let url = format!("http://{address}");
        let token = cluster.write(&format!("token-{}", address.port()), "first");
        let config = kubeconfig(&json!({"server": url}), &json!({"tokenFile": token}));
        let shared = Arc::new(Shared {
            upstream: cluster.client.clone(),
            ledger: Mutex::default(),
            watches: watch::Sender::default(),
            dropped: CancellationToken::new(),
        });
        Self {
            server: RUNTIME.spawn(server::serve(listener, shared.clone())),
            kubeconfig: cluster.write(&format!("kubeconfig-{}", address.port()), config.to_string()),
            shared,
            url,
            token,
            _client_guard: cluster.client_guard(),
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Gives the kubeconfig a new token, and refuses the old one from now on.
    pub fn rotate_token(&self) {
        let old = std::fs::read_to_string(&self.token).expect("reading the token");
        let staged = self.token.with_extension("new");
        std::fs::write(&staged, format!("{old}-next"))
            .and_then(|()| std::fs::rename(staged, &self.token))
            .expect("writing the token");
        self.always(move |call| call.token == old, Fault::Refuse(401));
    }

    /// Applies `fault` to the next call that matches.
    pub fn once(&self, matches: impl Fn(&Call) -> bool + Send + Sync + 'static, fault: Fault) -> Rule {
        self.add_rule(Box::new(matches), fault, 1)
    }

    /// Applies `fault` to every call that matches.
    pub fn always(&self, matches: impl Fn(&Call) -> bool + Send + Sync + 'static, fault: Fault) -> Rule {
        self.add_rule(Box::new(matches), fault, usize::MAX)
    }

    fn add_rule(&self, matches: Box<dyn Fn(&Call) -> bool + Send + Sync>, fault: Fault, limit: usize) -> Rule {
        let rule =
            Arc::new(RuleState { matches, fault, limit, hits: AtomicUsize::new(0), lifted: watch::Sender::new(false) });
        self.shared.ledger().rules.push(rule.clone());
        Rule(rule)
    }

    /// The calls so far that match, oldest first.
    pub fn calls(&self, matches: impl Fn(&Call) -> bool) -> Vec<Call> {
        let ledger = self.shared.ledger();
        ledger.calls.iter().filter(|call| matches(call)).cloned().collect()
    }

    /// Keeps every watch open, but holds back its events.
    pub fn stall_watches(&self) {
        self.shared.watches.send_modify(|watches| watches.stalled = true);
    }

    /// Delivers what was held back.
    pub fn resume_watches(&self) {
        self.shared.watches.send_modify(|watches| watches.stalled = false);
    }

    /// Breaks every open watch, losing what was held back. New ones flow.
    pub fn cut_watches(&self) {
        self.shared.watches.send_modify(|watches| {
            watches.stalled = false;
            watches.cuts += 1;
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
        self.shared.dropped.cancel();
    }
}
