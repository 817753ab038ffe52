//! Serves the read-only web page of the live cluster.

use std::{
    net::{IpAddr, TcpListener},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::Request,
    http::{StatusCode, header, uri::Authority},
    middleware::{Next, from_fn},
    response::{Html, IntoResponse},
    routing::get,
};
use bytes::Bytes;
use serde_json::json;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::report::{Panel, Picture, page};

/// The engine's thread builds a new picture at most this often, however many clients there are.
const FRESH_FOR: Duration = Duration::from_secs(2);

/// It receives `None` while the cache has not synced.
pub(super) type PictureRequest = oneshot::Sender<Option<Picture>>;

/// Guards against DNS rebinding, in which a site points its own name at loopback to read the page through a browser.
fn names_loopback(request: &Request) -> bool {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        host.host() == "localhost"
            || host.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

async fn draw(engine: &mpsc::Sender<PictureRequest>) -> Option<Bytes> {
    let (ask, answer) = oneshot::channel();
    engine.try_send(ask).ok()?;
    let picture = tokio::time::timeout(Duration::from_secs(10), answer).await.ok()?.ok()??;
    let encode =
        move || json!({"panels": [Panel { title: "now", freed: None, picture: &picture }], "notes": []}).to_string();
    Some(tokio::task::spawn_blocking(encode).await.ok()?.into())
}

pub(super) async fn serve(listener: TcpListener, engine: mpsc::Sender<PictureRequest>) -> std::io::Result<()> {
    let is_private = listener.local_addr()?.ip().is_loopback();
    let latest = Arc::new(Mutex::new(None::<(Instant, Bytes)>));
    let picture = move || async move {
        let mut latest = latest.lock().await;
        if latest.as_ref().is_none_or(|(at, _)| at.elapsed() > FRESH_FOR) {
            *latest = draw(&engine).await.map(|json| (Instant::now(), json));
        }
        let found = latest.as_ref().map(|(_, json)| ([(header::CONTENT_TYPE, "application/json")], json.clone()));
        found.ok_or((StatusCode::SERVICE_UNAVAILABLE, "berth has not read the cluster yet\n"))
    };
    let guard = move |request: Request, next: Next| async move {
        if is_private && !names_loopback(&request) {
            return (StatusCode::FORBIDDEN, "open this page as localhost or 127.0.0.1\n").into_response();
        }
        ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::X_FRAME_OPTIONS, "DENY")], next.run(request).await)
            .into_response()
    };
    let routes =
        Router::new().route("/", get(Html(page(None)))).route("/picture.json", get(picture)).layer(from_fn(guard));
    axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
}
