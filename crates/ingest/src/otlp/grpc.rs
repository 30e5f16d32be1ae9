//! Tells an exporter that speaks gRPC what to set. Several SDKs use it unless they are told otherwise.

use std::{convert::Infallible, time::Duration};

use http_body_util::{BodyExt, Empty};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{net::TcpStream, time::timeout};

/// How HTTP/2's preface begins.
const PREFACE: &[u8; 4] = b"PRI ";
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STREAMS: u32 = 8;
/// An exporter logs it, and does not try again.
const UNIMPLEMENTED: &str = "12";
const ADVICE: &str = "mcpfault takes OTLP over HTTP/1.1, and not gRPC: use the HTTP exporter, \
    with OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf";

/// Waits for the connection's first bytes, and leaves them unread.
pub async fn is_grpc(stream: &TcpStream) -> bool {
    let mut start = [0; PREFACE.len()];
    stream.peek(&mut start).await.is_ok() && start == *PREFACE
}

/// Calls `on_traces` for each export of traces that it refuses.
pub async fn refuse(stream: TcpStream, on_traces: impl Fn()) {
    let service = service_fn(|request: Request<Incoming>| {
        if request.uri().path().ends_with("TraceService/Export") {
            on_traces();
        }
        answer(request.into_body())
    });
    let mut server = http2::Builder::new(TokioExecutor::new());
    server.max_concurrent_streams(MAX_STREAMS);
    drop(timeout(CONNECTION_TIMEOUT, server.serve_connection(TokioIo::new(stream), service)).await);
}

async fn answer(mut body: Incoming) -> Result<Response<Empty<Bytes>>, Infallible> {
    // A client that is cut off while it writes sees no answer.
    while let Some(Ok(_)) = body.frame().await {}
    let mut response = Response::new(Empty::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-status", HeaderValue::from_static(UNIMPLEMENTED));
    headers.insert("grpc-message", HeaderValue::from_static(ADVICE));
    Ok(response)
}
