//! Lists a collection, then follows its changes, for ever.
//!
//! kube's watcher is not used. With it, one object that fails to decode blocks a list or is lost from a watch,
//! and a new list does not say which objects were deleted.

use std::{
    sync::{Arc, PoisonError},
    time::Duration,
};

use http_body_util::BodyExt;
use kube::{
    api::{ListParams, WatchParams},
    core::Request,
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    api::{Api, Failure},
    discovery::discover,
    pager::Pager,
    watch_reader::{WatchReader, WatchUpdate},
};
use crate::{
    engine::FeedEvent,
    model::Kind,
    wire::{Collection, Requests, protobuf::schema::Schema},
};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
/// The server is asked to end each watch within a minute, so a longer silence is a dead connection.
const SILENCE_LIMIT: Duration = Duration::from_secs(75);
/// The cache still counts as current while a watch takes no longer than this to be renewed.
const RENEWAL_LIMIT: Duration = Duration::from_millis(250);
/// A watch from an old resource version has caught up once it is quiet for the shorter time, or has run for the longer.
const QUIET: Duration = Duration::from_millis(25);
const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);
const DISCOVER_EVERY: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// Receives a collection's objects as JSON.
pub(super) trait Consumer {
    /// Takes an object and returns its resource version.
    fn object(&mut self, json: &str, deleted: bool) -> serde_json::Result<String>;

    fn feed(&mut self, event: FeedEvent);

    fn failed(&mut self, verb: &str, failure: &Failure);

    /// Passes on the objects received so far, and waits while the receiver is behind.
    fn flush(&mut self) -> impl Future<Output = ()> + Send;
}

pub(super) struct Informer<C> {
    pub api: Api,
    /// The collection's path.
    pub path: String,
    /// Set for a kind that may not be installed. The discovered endpoint is recorded here, for writes to that kind.
    pub optional: Option<(Kind, Arc<Requests>)>,
    pub field_selector: Option<String>,
    /// If set, the informer asks for protobuf and passes on only these fields.
    pub schema: Option<Schema>,
    pub consumer: C,
}

impl<C: Consumer> Informer<C> {
    pub async fn run(mut self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let started = Instant::now();
            // After a failure the objects are listed again, because the API server does not say when a resumed watch
            // has caught up.
            let (verb, failure) = match self.list().await {
                Ok(version) => ("watch", self.follow(version).await),
                Err(failure) => ("list", failure),
            };
            // The backoff is reset only after a watch that lasted, so repeated quick failures slow down.
            if verb == "watch" && started.elapsed() > MAX_PAUSE {
                pause = FIRST_PAUSE;
            }
            self.consumer.feed(FeedEvent::Interrupted);
            self.consumer.failed(verb, &failure);
            self.consumer.flush().await;
            sleep(pause.mul_f64(rand::random_range(0.5..1.0)).max(failure.retry_after.unwrap_or_default())).await;
            pause = (pause * 2).min(MAX_PAUSE);
        }
    }

    /// Renews the watch each time that the server ends it, until one fails.
    async fn follow(&mut self, mut version: String) -> Failure {
        let mut current = false;
        loop {
            let started = Instant::now();
            if let Err(failure) = self.watch(&mut version, &mut current).await {
                return failure;
            }
            if started.elapsed() < Duration::from_secs(1) {
                return Failure::unanswered(anyhow::anyhow!("the API server ended the watch at once"));
            }
        }
    }

    /// Waits until an optional kind is served. Until then there are no objects of it.
    async fn locate(&mut self) -> Result<(), Failure> {
        let Some((kind, requests)) = self.optional.clone() else { return Ok(()) };
        let mut events = Some([FeedEvent::Listing, FeedEvent::Listed, FeedEvent::Watching]);
        loop {
            if let Some(endpoint) = discover(&self.api, kind).await? {
                self.path = format!("{}/{}", endpoint.api, Collection::of(kind).plural);
                requests.endpoints.lock().unwrap_or_else(PoisonError::into_inner).insert(kind, endpoint);
                return Ok(());
            }
            events.take().into_iter().flatten().for_each(|event| self.consumer.feed(event));
            self.consumer.flush().await;
            sleep(DISCOVER_EVERY).await;
        }
    }

    async fn list(&mut self) -> Result<String, Failure> {
        self.locate().await?;
        self.consumer.feed(FeedEvent::Listing);
        let params = ListParams { field_selector: self.field_selector.clone(), ..ListParams::default() };
        let mut pager = Pager::new(&self.path, params, self.schema);
        loop {
            self.consumer.flush().await;
            if let Some(version) = pager.next(&self.api, |item| self.consumer.object(item, false).map(drop)).await? {
                self.consumer.feed(FeedEvent::Listed);
                self.consumer.flush().await;
                return Ok(version);
            }
        }
    }

    /// Returns `Ok` when the server ends the watch. `current` is whether the consumer has been told that it is up to
    /// date.
    async fn watch(&mut self, version: &mut String, current: &mut bool) -> Result<(), Failure> {
        let params = WatchParams { field_selector: self.field_selector.clone(), ..WatchParams::default() };
        let request = Request::new(&self.path).watch(&params.timeout(rand::random_range(45..60)), version);
        let api = self.api.clone();
        let mut opening = std::pin::pin!(api.open(request, self.schema, CONNECT_LIMIT));
        let (mut body, schema) = if let Ok(opened) = timeout(RENEWAL_LIMIT, &mut opening).await {
            opened?
        } else {
            *current = false;
            self.consumer.feed(FeedEvent::Interrupted);
            self.consumer.flush().await;
            opening.await?
        };
        let (opened, mut reader) = (Instant::now(), WatchReader::new(schema));
        loop {
            self.consumer.flush().await;
            let frame = timeout(if *current { SILENCE_LIMIT } else { QUIET }, body.frame()).await;
            if !*current && (frame.is_err() || opened.elapsed() > CATCH_UP_LIMIT) {
                *current = true;
                self.consumer.feed(FeedEvent::Watching);
                if frame.is_err() {
                    continue;
                }
            }
            let Some(frame) = frame.map_err(|_| Failure::timed_out(SILENCE_LIMIT))? else { return Ok(()) };
            let data = frame.map_err(Failure::unanswered)?.into_data().unwrap_or_default();
            reader.read(&data, |seen| {
                *version = match seen {
                    WatchUpdate::Bookmark(version) => version,
                    WatchUpdate::Object { json, deleted } => self.consumer.object(json, deleted)?,
                };
                Ok(())
            })?;
        }
    }
}
