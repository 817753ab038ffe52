//! Lists a collection, then follows its changes, for ever.
//!
//! kube's watcher is not used. With it, one object that fails to decode blocks a list or is lost from a watch,
//! and a new list does not say which objects were deleted.

use std::{ops::Range, sync::PoisonError, time::Duration};

use anyhow::anyhow;
use http_body_util::BodyExt;
use kube::{
    api::{ListParams, WatchParams},
    core::Request,
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    api::{Api, Failure},
    discovery::{OptionalKind, discover},
    pager::Pager,
    watch_reader::{WatchReader, WatchUpdate},
};
use crate::{
    engine::FeedEvent,
    wire::{Collection, protobuf::schema::Schema},
};

const OPEN_LIMIT: Duration = Duration::from_secs(10);
/// The server is asked to end each watch after some seconds, and one that it does not end has a dead connection.
///
/// No pod is placed without the watches of pods and nodes, so those are the short ones.
pub(super) const SHORT_WATCH_SECONDS: Range<u32> = 6..10;
pub(super) const LONG_WATCH_SECONDS: Range<u32> = 25..35;
/// How long a watch may be silent after it should have ended.
const SILENCE_LIMIT: Duration = Duration::from_secs(4);
/// The cache still counts as current while a watch takes this long to be renewed, plus twice what it took the last time.
const RENEWAL_LIMIT: Duration = Duration::from_millis(250);
/// A watch from an old resource version has caught up once it is quiet for the shorter time, or has run for the longer.
const QUIET: Duration = Duration::from_millis(25);
const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);
/// A watch that ends sooner has failed.
const MIN_WATCH: Duration = Duration::from_secs(1);
/// After this many failures in a row, or a 403 or a 429, the pods that do not need the kind no longer wait for it.
const LASTING_FAILURES: u32 = 3;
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
    pub optional: Option<OptionalKind>,
    pub field_selector: Option<String>,
    /// If set, the informer asks for protobuf and passes on only these fields.
    pub schema: Option<Schema>,
    pub watch_seconds: Range<u32>,
    pub consumer: C,
}

/// How far the consumer has followed the collection.
struct Position {
    /// `None` if it has to be listed.
    version: Option<String>,
    /// The consumer has been told that it is up to date.
    is_current: bool,
    /// How long the last watch took to open.
    latency: Duration,
}

impl<C: Consumer> Informer<C> {
    pub async fn run(mut self) {
        let mut position = Position { version: None, is_current: false, latency: Duration::ZERO };
        // Since the last watch that lasted.
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let (verb, result) = match position.version {
                Some(_) => ("watch", self.watch(&mut position).await),
                None => ("list", self.list(failures > 0).await.map(|version| position.version = Some(version))),
            };
            if position.is_current && started.elapsed() > MIN_WATCH {
                failures = 0;
            }
            let Err(failure) = result else { continue };
            // Any other failure leaves the version good, and the watch resumes from it.
            position.version.take_if(|_| matches!(failure.code, Some(400 | 404 | 410 | 504)));
            position.is_current = false;
            failures += 1;
            let is_lasting = failure.code == Some(403) || failure.retry_after.is_some() || failures >= LASTING_FAILURES;
            self.consumer.feed(if is_lasting { FeedEvent::Failed } else { FeedEvent::Interrupted });
            self.consumer.failed(verb, &failure);
            self.consumer.flush().await;
            let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures - 1)).min(MAX_PAUSE);
            sleep(pause.mul_f64(rand::random_range(0.5..1.0)).max(failure.retry_after.unwrap_or_default())).await;
        }
    }

    /// Waits until an optional kind is served. Until then there are no objects of it.
    async fn locate(&mut self) -> Result<(), Failure> {
        let Some(optional) = &mut self.optional else { return Ok(()) };
        let (kind, mut looks) = (optional.kind, 0);
        let mut events = Some([FeedEvent::Listing, FeedEvent::Listed, FeedEvent::Watching]);
        loop {
            if let Some(endpoint) = discover(&self.api, kind).await? {
                self.path = format!("{}/{}", endpoint.api, Collection::of(kind).plural);
                optional.requests.endpoints.lock().unwrap_or_else(PoisonError::into_inner).insert(kind, endpoint);
                return Ok(());
            }
            events.take().into_iter().flatten().for_each(|event| self.consumer.feed(event));
            self.consumer.flush().await;
            optional.await_news(&mut looks).await;
        }
    }

    async fn list(&mut self, is_retry: bool) -> Result<String, Failure> {
        self.locate().await?;
        self.consumer.feed(FeedEvent::Listing);
        let params = ListParams { field_selector: self.field_selector.clone(), ..ListParams::default() };
        let mut pager = Pager::new(&self.path, params, self.schema);
        // A connection that is silent should be found soon, but a server that is only slow has to get its time in the end.
        if !is_retry {
            pager.answer_limit = OPEN_LIMIT;
        }
        loop {
            self.consumer.flush().await;
            let page = tokio::select! {
                page = pager.next(&self.api, |item| self.consumer.object(item, false).map(drop)) => page?,
                // The same page is asked for again.
                () = self.api.given_up_since(std::time::Instant::now()) => None,
            };
            if let Some(version) = page {
                self.consumer.feed(FeedEvent::Listed);
                self.consumer.flush().await;
                return Ok(version);
            }
        }
    }

    /// Returns `Ok` when the server ends the watch.
    async fn watch(&mut self, position: &mut Position) -> Result<(), Failure> {
        let (api, began) = (self.api.clone(), std::time::Instant::now());
        tokio::select! {
            ended = self.read_watch(position) => ended,
            () = api.given_up_since(began) => Err(Failure::unanswered(anyhow!("a connection to the API server went silent"))),
        }
    }

    async fn read_watch(&mut self, Position { version, is_current, latency }: &mut Position) -> Result<(), Failure> {
        let (api, began, seconds) = (self.api.clone(), Instant::now(), rand::random_range(self.watch_seconds.clone()));
        let params = WatchParams { field_selector: self.field_selector.clone(), ..WatchParams::default() };
        let request = Request::new(&self.path).watch(&params.timeout(seconds), version.as_deref().unwrap_or_default());
        let mut opening = std::pin::pin!(api.open(request, self.schema, OPEN_LIMIT));
        let (mut body, schema) = if let Ok(opened) = timeout(RENEWAL_LIMIT + 2 * *latency, &mut opening).await {
            opened?
        } else {
            *is_current = false;
            self.consumer.feed(FeedEvent::Interrupted);
            self.consumer.flush().await;
            opening.await?
        };
        *latency = began.elapsed();
        let (opened, mut reader) = (Instant::now(), WatchReader::new(schema));
        let due_to_end = opened + Duration::from_secs(seconds.into());
        loop {
            self.consumer.flush().await;
            let silence_limit = due_to_end.saturating_duration_since(Instant::now()) + SILENCE_LIMIT;
            let frame = timeout(if *is_current { silence_limit } else { QUIET }, body.frame()).await;
            if !*is_current && (frame.is_err() || opened.elapsed() > CATCH_UP_LIMIT) {
                *is_current = true;
                self.consumer.feed(FeedEvent::Watching);
                if frame.is_err() {
                    continue;
                }
            }
            let data = match frame {
                Ok(Some(frame)) => frame.map_err(Failure::unanswered)?.into_data().unwrap_or_default(),
                Ok(None) if opened.elapsed() > MIN_WATCH => return Ok(()),
                Ok(None) => return Err(Failure::unanswered(anyhow!("the API server ended the watch at once"))),
                Err(_) => {
                    api.give_up_connections(began.into_std()).await;
                    return Err(Failure::timed_out(silence_limit));
                }
            };
            let read = reader.read(&data, |seen| {
                *version = Some(match seen {
                    WatchUpdate::Bookmark(version) => version,
                    WatchUpdate::Object { json, deleted } => self.consumer.object(json, deleted)?,
                });
                Ok(())
            });
            // A resumed watch would bring the same unreadable event again.
            read.inspect_err(|failure| _ = version.take_if(|_| failure.code.is_none()))?;
        }
    }
}
