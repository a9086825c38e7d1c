//! HTTP.

use std::{convert::Infallible, future, sync::Arc, time::Duration};

use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{self, HeaderName, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};

use super::{access::Access, metrics, monitor::View, page, verdict};

/// Visitors must never use up the file descriptors that capture needs.
const CONNECTIONS: usize = 128;
/// A connection carries one request, and gets this long for it.
const REQUEST_LIMIT: Duration = Duration::from_secs(15);

const TEXT: &str = "text/plain; charset=utf-8";
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub async fn serve(listener: TcpListener, access: Access, view: watch::Receiver<View>) {
    let (shared, room) = (Arc::new((access, view)), Arc::new(Semaphore::new(CONNECTIONS)));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let shared = shared.clone();
        let service = service_fn(move |request| {
            future::ready(Ok::<_, Infallible>(answer(&request, &shared.0, &shared.1.borrow())))
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { drop((timeout(REQUEST_LIMIT, connection).await, place)) });
    }
}

fn answer(request: &Request<Incoming>, access: &Access, view: &View) -> Response<String> {
    if !access.knows_host(request.headers()) {
        let text = "Wakeline does not answer to this host name. Add it with --allow-host NAME.\n";
        return reply(StatusCode::MISDIRECTED_REQUEST, TEXT, text);
    } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let refusal = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "Everything here is read-only.\n");
        return with(refusal, header::ALLOW, "GET, HEAD");
    }
    let is_admitted = access.admits(request.headers());
    match request.uri().path() {
        // Probes carry no token, so they get the status without the reasons.
        "/healthz" => match verdict::stalls(view).as_slice() {
            [] => reply(StatusCode::OK, TEXT, "ok\n"),
            stalls if is_admitted => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, stalls.join("\n") + "\n"),
            _ => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "no progress\n"),
        },
        _ if !is_admitted => {
            let text = "Give WAKELINE_TOKEN as the password, with any user name, or as a bearer token.\n";
            with(reply(StatusCode::UNAUTHORIZED, TEXT, text), header::WWW_AUTHENTICATE, "Basic realm=\"Wakeline\"")
        }
        "/" => reply(StatusCode::OK, "text/html; charset=utf-8", page::render(view)),
        "/metrics" => reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics::render(view)),
        "/style.css" => reply(StatusCode::OK, "text/css; charset=utf-8", include_str!("assets/style.css")),
        "/live.js" => reply(StatusCode::OK, "text/javascript; charset=utf-8", include_str!("assets/live.js")),
        "/icon.svg" => reply(StatusCode::OK, "image/svg+xml", include_str!("assets/icon.svg")),
        _ => reply(StatusCode::NOT_FOUND, TEXT, "There are /, /metrics and /healthz.\n"),
    }
}

fn reply(status: StatusCode, kind: &'static str, body: impl Into<String>) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    headers.into_iter().fold(response, |response, (name, value)| with(response, name, value))
}

fn with(mut response: Response<String>, name: HeaderName, value: &'static str) -> Response<String> {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
