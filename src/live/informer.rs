//! Lists a collection, then follows its changes, for ever.
//!
//! kube's watcher is not used: there, one object that fails to decode blocks a list or is lost from a watch,
//! and a new list does not say what has vanished.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::{
    api::{ListParams, WatchParams},
    core::{Request, Status},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::api::{Api, Failure};
use crate::engine::FeedEvent;

const PAGE_SIZE: u32 = 500;
const LIST_LIMIT: Duration = Duration::from_secs(70);
const CONNECT_LIMIT: Duration = Duration::from_secs(30);
/// The server sends a bookmark each minute, so a longer silence is a dead connection.
const SILENCE_LIMIT: Duration = Duration::from_secs(75);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// Receives a collection's objects as JSON.
pub(super) trait Consumer {
    /// Takes an object and returns its resource version.
    fn object(&mut self, json: &str, deleted: bool) -> serde_json::Result<String>;

    fn feed(&mut self, event: FeedEvent);

    fn failed(&mut self, verb: &str, failure: &Failure);

    /// Hands on what has been taken, and waits while the receiver is behind.
    fn flush(&mut self) -> impl Future<Output = ()> + Send;
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub(super) struct Informer<C> {
    pub api: Api,
    /// The collection's path.
    pub path: String,
    pub field_selector: Option<String>,
    pub consumer: C,
}

impl<C: Consumer> Informer<C> {
    pub async fn run(mut self) {
        let mut version = None;
        let mut pause = FIRST_PAUSE;
        loop {
            let started = Instant::now();
            let (verb, result) = match &mut version {
                None => ("list", self.list().await.map(|listed| version = Some(listed))),
                Some(version) => ("watch", self.watch(version).await),
            };
            // Only a watch that lasts shows that all is well, so a loop of quick failures slows down.
            if verb == "watch" && started.elapsed() > MAX_PAUSE {
                pause = FIRST_PAUSE;
            } else if verb == "list" && result.is_ok() {
                continue;
            }
            self.consumer.feed(FeedEvent::Interrupted);
            let mut wait = pause.mul_f64(rand::random_range(0.5..1.0));
            if let Err(failure) = result {
                // 410: the version is too old. 504: it is ahead of the server, as after a restore of etcd.
                if matches!(failure.code, Some(410 | 422 | 504)) {
                    version = None;
                }
                self.consumer.failed(verb, &failure);
                wait = wait.max(failure.retry_after.unwrap_or_default());
            }
            self.consumer.flush().await;
            sleep(wait).await;
            pause = (pause * 2).min(MAX_PAUSE);
        }
    }

    /// With no resource version in the request, the list is a consistent read.
    async fn list(&mut self) -> Result<String, Failure> {
        self.consumer.feed(FeedEvent::Listing);
        self.consumer.flush().await;
        let mut params =
            ListParams { field_selector: self.field_selector.clone(), ..ListParams::default() }.limit(PAGE_SIZE);
        loop {
            let body = self.api.call(Request::new(&self.path).list(&params), LIST_LIMIT).await?;
            let page: Page = serde_json::from_slice(&body).map_err(Failure::unanswered)?;
            for item in page.items.into_iter().flatten() {
                self.consumer.object(item.get(), false).map_err(Failure::unanswered)?;
            }
            if page.metadata.r#continue.is_empty() {
                self.consumer.feed(FeedEvent::Listed);
                self.consumer.flush().await;
                return Ok(page.metadata.resource_version);
            }
            self.consumer.flush().await;
            params.continue_token = Some(page.metadata.r#continue);
        }
    }

    /// Returns `Ok` when the server ends the watch, which it does every few minutes.
    async fn watch(&mut self, version: &mut String) -> Result<(), Failure> {
        let params = WatchParams { field_selector: self.field_selector.clone(), ..WatchParams::default() };
        let request = Request::new(&self.path).watch(&params.timeout(rand::random_range(200..290)), version);
        let mut body = self.api.open(request, CONNECT_LIMIT).await?;
        self.consumer.feed(FeedEvent::Watching);
        let mut partial = Vec::new();
        loop {
            self.consumer.flush().await;
            let Some(frame) =
                timeout(SILENCE_LIMIT, body.frame()).await.map_err(|_| Failure::timed_out(SILENCE_LIMIT))?
            else {
                return Ok(());
            };
            let data = frame.map_err(Failure::unanswered)?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                partial.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    *version = self.take_event(&partial)?;
                    partial.clear();
                }
            }
        }
    }

    fn take_event(&mut self, line: &[u8]) -> Result<String, Failure> {
        // An event that can't be read is a change lost, which only a new list makes good.
        let garbled = |error| Failure { code: Some(422), ..Failure::unanswered(error) };
        let WatchEvent { r#type, object } = serde_json::from_slice(line).map_err(garbled)?;
        match r#type {
            "ERROR" => Err(serde_json::from_str::<Status>(object.get()).map_err(garbled)?.into()),
            "BOOKMARK" => Ok(serde_json::from_str::<Page>(object.get()).map_err(garbled)?.metadata.resource_version),
            other => self.consumer.object(object.get(), other == "DELETED").map_err(garbled),
        }
    }
}
