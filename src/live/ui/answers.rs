//! Puts the page's questions to the engine's thread, and keeps them from taking much of it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use foldhash::HashMap;
use kube::{api::GetParams, core::Request};
use tokio::{
    sync::{Mutex, OwnedMutexGuard, mpsc, oneshot},
    time::{sleep_until, timeout},
};

use super::questions::{PageRequest, Question};
use crate::{live::api::Api, model::Pod, wire};

/// An answer is given again for this long, or for `FRESH_FOR_COSTS` times as long as it took, up to `FRESH_FOR_AT_MOST`.
/// So an open page takes about the same small part of a core in any cluster, however many clients there are.
const FRESH_FOR: Duration = Duration::from_secs(2);
const FRESH_FOR_COSTS: u32 = 100;
const FRESH_FOR_AT_MOST: Duration = Duration::from_secs(30);
/// New questions take at most one part in this many of the engine's thread, averaged over `SHARE_PERIOD`.
const SHARE: u32 = 10;
const SHARE_PERIOD: Duration = Duration::from_secs(20);
const MAX_KEPT: usize = 32;
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const READ_LIMIT: Duration = Duration::from_secs(2);

struct KeptAnswer {
    json: Bytes,
    made_at: Instant,
    fresh_for: Duration,
}

struct State {
    kept: HashMap<Question, KeptAnswer>,
    /// When the time that has been taken so far is within the share.
    paid_at: Instant,
}

pub(super) struct Answers {
    engine: mpsc::Sender<PageRequest>,
    api: Api,
    state: Arc<Mutex<State>>,
}

fn respond(KeptAnswer { json, made_at, .. }: &KeptAnswer) -> Response {
    let age = made_at.elapsed().as_secs().to_string();
    ([(header::CONTENT_TYPE, "application/json"), (header::AGE, &age)], json.clone()).into_response()
}

impl Answers {
    pub fn new(engine: mpsc::Sender<PageRequest>, api: Api) -> Self {
        Self { engine, api, state: Arc::new(Mutex::new(State { kept: HashMap::default(), paid_at: Instant::now() })) }
    }

    pub async fn get(self: Arc<Self>, question: Question) -> Response {
        let unavailable = |why| (StatusCode::SERVICE_UNAVAILABLE, why).into_response();
        match timeout(ANSWER_LIMIT, self.find(question)).await {
            Ok(Some(response)) => response,
            Ok(None) => unavailable("berth has not read the cluster yet\n"),
            Err(_) => unavailable("berth's engine has not answered for 10 seconds\n"),
        }
    }

    async fn find(self: Arc<Self>, question: Question) -> Option<Response> {
        let mut state = self.state.clone().lock_owned().await;
        state.kept.retain(|_, kept| kept.made_at.elapsed() < kept.fresh_for);
        if let Some(kept) = state.kept.get(&question) {
            return Some(respond(kept));
        }
        if let Some(earliest) = state.paid_at.checked_sub(SHARE_PERIOD).filter(|it| *it > Instant::now()) {
            sleep_until(earliest.into()).await;
        }
        // A task of its own goes on if the client leaves, so the engine's work is always counted.
        tokio::spawn(self.ask(question, state)).await.ok()?
    }

    async fn ask(self: Arc<Self>, question: Question, mut state: OwnedMutexGuard<State>) -> Option<Response> {
        let whole = if let Question::Pod(name) = &question { self.read_pod(name).await } else { None };
        let (reply, answer) = oneshot::channel();
        self.engine.send(PageRequest { question: question.clone(), whole, reply }).await.ok()?;
        let (answer, took) = answer.await.ok()?;
        let made_at = Instant::now();
        state.paid_at = state.paid_at.max(made_at) + took * SHARE;
        let json = tokio::task::spawn_blocking(move || answer.to_json()).await.ok()?.ok()?.into();
        let fresh_for = ((took + made_at.elapsed()) * FRESH_FOR_COSTS).clamp(FRESH_FOR, FRESH_FOR_AT_MOST);
        let kept = KeptAnswer { json, made_at, fresh_for };
        let response = respond(&kept);
        if state.kept.len() >= MAX_KEPT {
            state.kept.retain(|question, _| *question == Question::Picture);
        }
        state.kept.insert(question, kept);
        Some(response)
    }

    /// The pod `NAMESPACE/NAME` with all its rules. Nothing is asked for a text that no pod could be named by.
    async fn read_pod(&self, text: &str) -> Option<Pod> {
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
        };
        let (namespace, name) = text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name))?;
        let request = Request::new(format!("/api/v1/namespaces/{namespace}/pods")).get(name, &GetParams::default());
        let json = self.api.call(request, READ_LIMIT).await.ok()?;
        wire::decode_movable(str::from_utf8(&json).ok()?).ok()?
    }
}
