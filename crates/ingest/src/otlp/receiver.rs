//! The OTLP/HTTP endpoint. It has a thread of its own, so that no flood of spans takes time from a run's conductor.

use std::{
    convert::Infallible,
    io,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use http_body_util::{BodyExt, Full};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::{Body, Bytes, Incoming},
    header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use mcpfault_analysis::replies::{Span, SpanLoss};
use prost::Message;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::otlp::{
    ExportRefusal,
    decode::{self, ExportFormat, MAX_BODY_BYTES, TOO_MANY_BYTES},
    grpc,
    quotas::{ConnectionLimiter, Reservation, SenderQuotas},
};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long a connection may be idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
/// How long an unwanted body is read and thrown away, since a client that is cut off while it writes sees no answer.
const LINGER: Duration = Duration::from_secs(2);
const READ_BUFFER_BYTES: usize = 32 << 10;
/// Spans are handed over this many at a time, so that a run's conductor is never held for long.
const SPANS_AT_ONCE: usize = 64;

/// Where spans go. It gives each sender a name, by which the receiver tells them apart.
pub trait SpanDestination: Send + Sync + 'static {
    /// Who has sent a request with this bearer token.
    fn sender(
        &self,
        token: Option<&str>,
        address: IpAddr,
    ) -> impl Future<Output = Result<String, ExportRefusal>> + Send;

    /// Whether this sender's spans are wanted. If not, they are dropped unread.
    fn is_listening_to(&self, sender: &str) -> bool;

    fn take(&self, sender: &str, spans: &[Span]);

    /// Spans came with a token that is not let in, to a wrong path or by gRPC, so nobody knows whose they were.
    fn refused_a_sender(&self);

    /// A known sender's spans were refused. `loss` is set if sending them again would not help.
    fn turned_away(&self, sender: &str, loss: Option<SpanLoss>);
}

/// It serves until it is dropped.
pub struct SpanReceiver {
    _stop: DropGuard,
}

impl SpanReceiver {
    pub fn start(listener: std::net::TcpListener, destination: impl SpanDestination) -> io::Result<SpanReceiver> {
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let endpoint = Arc::new(TracesEndpoint { destination, quotas: SenderQuotas::default() });
        let serve = async move { stopped.run_until_cancelled(endpoint.serve(listener)).await };
        std::thread::Builder::new().name("otlp".into()).spawn(move || runtime.block_on(serve))?;
        Ok(SpanReceiver { _stop: stop.drop_guard() })
    }
}

struct TracesEndpoint<D> {
    destination: D,
    quotas: SenderQuotas,
}

impl<D: SpanDestination> TracesEndpoint<D> {
    async fn serve(self: Arc<Self>, listener: std::net::TcpListener) -> io::Result<()> {
        let listener = TcpListener::from_std(listener)?;
        let mut connections = ConnectionLimiter::default();
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                // The process may be out of file descriptors, and trying again at once would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Some(permit) = connections.admit(peer.ip()) else { continue };
            let endpoint = self.clone();
            tokio::spawn(async move {
                endpoint.serve_connection(stream, peer.ip()).await;
                drop(permit);
            });
        }
    }

    async fn serve_connection(&self, stream: TcpStream, address: IpAddr) {
        let Ok(is_grpc) = timeout(HEAD_TIMEOUT, grpc::is_grpc(&stream)).await else { return };
        if is_grpc {
            return grpc::refuse(stream, || self.destination.refused_a_sender()).await;
        }
        let service = service_fn(|request| self.answer(request, address));
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(READ_BUFFER_BYTES);
        drop(server.serve_connection(TokioIo::new(stream), service).await);
    }

    async fn answer(&self, request: Request<Incoming>, address: IpAddr) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, mut body) = request.into_parts();
        let outcome = match (&head.method, head.uri.path()) {
            (&Method::POST, "/v1/traces") => self.take_traces(&head.headers, &mut body, address).await,
            // An SDK that is given one address for everything would log an error for each of these.
            (&Method::POST, "/v1/metrics" | "/v1/logs") => Ok(()),
            _ => Err(ExportRefusal::NoSuchPath),
        };
        if head.method == Method::POST
            && matches!(outcome, Err(ExportRefusal::UnknownSender(_) | ExportRefusal::NoSuchPath))
        {
            self.destination.refused_a_sender();
        }
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
        Ok(response(outcome, format_of(&head.headers).unwrap_or(ExportFormat::Json)))
    }

    async fn take_traces(
        &self,
        headers: &HeaderMap,
        body: &mut Incoming,
        address: IpAddr,
    ) -> Result<(), ExportRefusal> {
        let sender = self.destination.sender(bearer_token(headers), address).await?;
        if !self.destination.is_listening_to(&sender) {
            return Ok(());
        }
        let spans = self.read(&sender, headers, body).await.inspect_err(|refusal| {
            let loss = if matches!(refusal, ExportRefusal::TooLarge(_)) { Some(SpanLoss::TooLarge) } else { None };
            self.destination.turned_away(&sender, loss);
        })?;
        for chunk in spans.chunks(SPANS_AT_ONCE) {
            self.destination.take(&sender, chunk);
        }
        Ok(())
    }

    async fn read(&self, sender: &str, headers: &HeaderMap, body: &mut Incoming) -> Result<Vec<Span>, ExportRefusal> {
        let format = format_of(headers).ok_or(ExportRefusal::Unsupported)?;
        let is_zipped = match header_text(headers, CONTENT_ENCODING).to_lowercase().as_str() {
            "gzip" => true,
            "" | "identity" => false,
            _ => return Err(ExportRefusal::Unsupported),
        };
        let declared = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        if declared.is_some_and(|bytes| bytes > MAX_BODY_BYTES) {
            return Err(TOO_MANY_BYTES);
        }
        let mut reservation = self.quotas.reserve(sender, declared.unwrap_or(0), Instant::now())?;
        let received = timeout(BODY_TIMEOUT, read_body(body, declared, &mut reservation)).await;
        let received = received.unwrap_or(Err(ExportRefusal::Unavailable("the body took over 10 s")));
        let plain = match received {
            Ok(bytes) if is_zipped => decode::unzip(&bytes),
            other => other,
        };
        let bytes_handled = match &plain {
            Ok(plain) => plain.len(),
            Err(ExportRefusal::TooLarge(_)) => MAX_BODY_BYTES,
            Err(_) => 0,
        };
        reservation.charge(bytes_handled, Instant::now());
        decode::body(&plain?, format)
    }
}

/// `declared` is the body's stated length, which `reservation` already covers.
async fn read_body(
    body: &mut Incoming,
    declared: Option<usize>,
    reservation: &mut Reservation,
) -> Result<Vec<u8>, ExportRefusal> {
    let mut bytes = Vec::with_capacity(declared.unwrap_or(0));
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| ExportRefusal::Unreadable(format!("the body was cut short: {error}")))?;
        let Ok(data) = frame.into_data() else { continue };
        bytes.extend_from_slice(&data);
        if bytes.len() > MAX_BODY_BYTES {
            return Err(TOO_MANY_BYTES);
        }
        // JavaScript's exporter declares no length.
        if declared.is_none() {
            reservation.grow(data.len())?;
        }
    }
    Ok(bytes)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header_text(headers, AUTHORIZATION).split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn format_of(headers: &HeaderMap) -> Option<ExportFormat> {
    match header_text(headers, CONTENT_TYPE).split(';').next()?.trim().to_lowercase().as_str() {
        "application/x-protobuf" | "application/protobuf" => Some(ExportFormat::Protobuf),
        "application/json" => Some(ExportFormat::Json),
        _ => None,
    }
}

/// `google.rpc.Status`, in which OTLP has a server say what is wrong.
#[derive(Message)]
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
}

/// A response in the format of the request. That of a success holds an empty message.
fn response(outcome: Result<(), ExportRefusal>, format: ExportFormat) -> Response<Full<Bytes>> {
    let status = outcome.as_ref().map_or_else(ExportRefusal::status, |()| StatusCode::OK);
    let message = outcome.err().map(|refusal| refusal.to_string());
    let (media_type, body) = match (format, message) {
        (ExportFormat::Protobuf, message) => {
            ("application/x-protobuf", RpcStatus { message: message.unwrap_or_default() }.encode_to_vec())
        }
        (ExportFormat::Json, None) => ("application/json", b"{}".into()),
        (ExportFormat::Json, Some(message)) => {
            ("application/json", serde_json::json!({"message": message}).to_string().into())
        }
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
