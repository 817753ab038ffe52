//! Serves the read-only web page of the live cluster.
//!
//! `/picture.json` is a public format. The paths under `/page/` serve the page of the same version alone.

mod answers;
mod changes;
mod questions;

use std::{
    net::{IpAddr, TcpListener},
    sync::Arc,
};

use axum::{
    Router,
    extract::{Query, Request, State},
    http::{StatusCode, header, uri::Authority},
    middleware::{Next, from_fn},
    response::{Html, IntoResponse},
    routing::get,
};
use serde::Deserialize;
use tokio::sync::mpsc;

use self::{answers::Answers, questions::Question};
pub(super) use self::{changes::RecentChanges, questions::PageRequest};
use super::{api::Api, health::Health};
use crate::report::live_page;

/// Guards against DNS rebinding, in which a site points its own name at loopback to read the page through a browser.
fn names_loopback(request: &Request) -> bool {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        host.host() == "localhost"
            || host.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

type Asked = State<Arc<Answers>>;

pub(super) async fn serve(
    listener: TcpListener,
    engine: mpsc::Sender<PageRequest>,
    health: Arc<Health>,
    api: Api,
) -> std::io::Result<()> {
    let is_private = listener.local_addr()?.ip().is_loopback();
    let guard = move |request: Request, next: Next| async move {
        if is_private && !names_loopback(&request) {
            return (StatusCode::FORBIDDEN, "open this page as localhost or 127.0.0.1\n").into_response();
        }
        ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::X_FRAME_OPTIONS, "DENY")], next.run(request).await)
            .into_response()
    };
    let freshness =
        async move || ([(header::CONTENT_TYPE, "application/json")], serde_json::json!(health.freshness()).to_string());
    let routes = Router::new()
        .route("/", get(Html(live_page())))
        .route("/picture.json", get(async |State(answers): Asked| answers.get(Question::Picture).await))
        .route("/page/freshness", get(freshness))
        .route(
            "/page/pods",
            get(async |State(answers): Asked, Query(search)| answers.get(Question::Pods(search)).await),
        )
        .route(
            "/page/node",
            get(async |State(answers): Asked, Query(Named { name })| answers.get(Question::Node(name.into())).await),
        )
        .route(
            "/page/explanation",
            get(async |State(answers): Asked, Query(Named { name })| answers.get(Question::Pod(name)).await),
        )
        .with_state(Arc::new(Answers::new(engine, api)))
        .layer(from_fn(guard));
    axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
}
