//! The labels of the namespaces that name a profile.

use std::time::Duration;

use foldhash::HashMap;
use tokio::{sync::watch, time::timeout};
use tracing::debug;

use crate::{
    engine::{FeedEvent, Input},
    live::{
        api::{Api, Failure},
        informer::{Consumer, Informer, LONG_WATCH_SECONDS},
    },
    model::{Kind, Labels, Object, Sym, namespace_profile},
    wire::{self, Collection},
};

/// How long a request waits for the watch to show that its namespace has the label.
const WATCH_LAG_LIMIT: Duration = Duration::from_millis(250);

type LabelsByNamespace = HashMap<Sym, Labels>;

pub(super) struct AdoptedNamespaces(watch::Receiver<LabelsByNamespace>);

impl AdoptedNamespaces {
    /// The API server calls only for a namespace that has the label. If it is missing here, it was just added, as when
    /// one `kubectl apply` creates a namespace and its pods.
    pub async fn labels(&self, name: &Sym) -> Option<Labels> {
        let mut namespaces = self.0.clone();
        let known = timeout(WATCH_LAG_LIMIT, namespaces.wait_for(|known| known.contains_key(name))).await;
        known.ok()?.ok()?.get(name).cloned()
    }
}

pub(super) struct NamespaceConsumer {
    current: watch::Sender<LabelsByNamespace>,
    /// The list in progress. It replaces `current` when it is complete.
    listing: Option<LabelsByNamespace>,
}

pub(super) fn informer(api: Api) -> (Informer<NamespaceConsumer>, AdoptedNamespaces) {
    let (current, receiver) = watch::channel(LabelsByNamespace::default());
    let collection = Collection::of(Kind::Namespace);
    let path = format!("{}/{}", collection.api, collection.plural);
    let consumer = NamespaceConsumer { current, listing: None };
    (
        Informer {
            api,
            path,
            optional: None,
            field_selector: None,
            schema: None,
            watch_seconds: LONG_WATCH_SECONDS,
            consumer,
        },
        AdoptedNamespaces(receiver),
    )
}

impl Consumer for NamespaceConsumer {
    fn object(&mut self, json: &str, deleted: bool) -> serde_json::Result<String> {
        let decoded = wire::decode(Kind::Namespace, json)?;
        if let Input::Apply(Object::Namespace { name, labels }) = decoded.input {
            let update = |known: &mut LabelsByNamespace| {
                if deleted || namespace_profile(&labels).is_none() {
                    known.remove(&name);
                } else {
                    known.insert(name, labels);
                }
            };
            match &mut self.listing {
                Some(listing) => update(listing),
                None => self.current.send_modify(update),
            }
        }
        Ok(decoded.resource_version)
    }

    fn feed(&mut self, event: FeedEvent) {
        match event {
            FeedEvent::Listing => self.listing = Some(LabelsByNamespace::default()),
            FeedEvent::Listed => _ = self.current.send_replace(self.listing.take().unwrap_or_default()),
            FeedEvent::Watching | FeedEvent::Interrupted | FeedEvent::Failed => {}
        }
    }

    /// The engine's informer makes the same requests, and it is the one that warns and fails readiness.
    fn failed(&mut self, verb: &str, failure: &Failure) {
        debug!(error = %failure, "the adoption webhook cannot {verb} namespaces");
    }

    async fn flush(&mut self) {}
}
