//! An MCP server that costs next to nothing. Each result is another run of rows, as JSON inside a text.

use std::{
    convert::Infallible,
    path::Path,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Frame, Incoming},
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use mcpfault_protocol::pin::provider;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::model;

const ROWS: usize = 20_000;
/// A smaller reply is joined up and sent in one frame.
const ONE_FRAME_BELOW: usize = 1 << 20;
/// The first byte of a TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;

struct Rows {
    /// Each row is followed by a comma.
    text: Bytes,
    /// Where each row begins.
    starts: Vec<usize>,
}

static CALLS: AtomicU64 = AtomicU64::new(0);
static PLAIN: LazyLock<Rows> = LazyLock::new(|| Rows::new(|row| row));
static ESCAPED: LazyLock<Rows> = LazyLock::new(|| Rows::new(|row| row.replace('"', "\\\"")));

impl Rows {
    fn new(encode: fn(String) -> String) -> Rows {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = String::new();
        let mut starts = Vec::new();
        for _ in 0..ROWS {
            let (id, price) = (rng.u32(..), rng.u32(..99_999));
            let city = ["Oslo", "San Sebastián", "Nairobi", "Osaka"][rng.usize(..4)];
            let note = ["Boarding closes 20 minutes early.", "One bag is included.", "Often late."][rng.usize(..3)];
            starts.push(text.len());
            text += &encode(format!(r#"{{"flight_id":"F{id:x}","to":"{city}","price":{price},"note":"{note}"}},"#));
        }
        Rows { text: text.into(), starts }
    }

    /// At least this many bytes of whole rows.
    fn take(&self, bytes: usize) -> impl Iterator<Item = Bytes> + use<> {
        let Rows { text, starts } = self;
        let half = text.len() / 2;
        let from = starts[fastrand::usize(..ROWS / 3)];
        let to = starts[starts.partition_point(|start| *start <= from + bytes % half)];
        let mut whole_copies = bytes.div_ceil(text.len());
        // The run of rows is enough by itself.
        if bytes < half {
            whole_copies -= 1;
        }
        let without_last_comma = text.slice(from..to - 1);
        std::iter::repeat_n(text.clone(), whole_copies).chain([without_last_comma])
    }
}

pub async fn serve(port: u16, identity: &Path) -> anyhow::Result<()> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![CertificateDer::from_pem_file(identity)?], PrivateKeyDer::from_pem_file(identity)?)?;
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    let listener = socket.listen(4096)?;
    loop {
        let (client, _) = listener.accept().await?;
        client.set_nodelay(true)?;
        tokio::spawn(serve_connection(client, acceptor.clone()));
    }
}

async fn serve_connection(client: TcpStream, acceptor: TlsAcceptor) -> anyhow::Result<()> {
    let mut opening = [0; 3];
    client.peek(&mut opening).await?;
    let (is_http2, client) = if opening[0] == TLS_HANDSHAKE {
        let client = acceptor.accept(client).await?;
        (client.get_ref().1.alpn_protocol() == Some(b"h2"), Either::Left(client))
    } else {
        (&opening == b"PRI", Either::Right(client))
    };
    let client = TokioIo::new(client);
    if is_http2 {
        http2::Builder::new(TokioExecutor::new()).serve_connection(client, service_fn(answer)).await?;
    } else {
        http1::Builder::new().serve_connection(client, service_fn(answer)).await?;
    }
    Ok(())
}

async fn answer(request: Request<Incoming>) -> anyhow::Result<Response<BoxBody<Bytes, Infallible>>> {
    #[derive(serde::Deserialize)]
    struct RequestId {
        id: u64,
    }
    if request.uri().path() == "/calls" {
        return Ok(Response::new(Full::from(CALLS.load(Relaxed).to_string()).boxed()));
    }
    CALLS.fetch_add(1, Relaxed);
    let (head, body) = request.into_parts();
    let (format, bytes) = head.uri.path()[1..].split_once('/').unwrap_or_default();
    if let ("model", [tokens, pause, ..]) = (format, &Vec::from_iter(bytes.split('/'))[..]) {
        body.collect().await?;
        let events = model::answer(tokens.parse()?, Duration::from_millis(pause.parse()?));
        let body = BodyExt::boxed(StreamBody::new(events.map(|event| Ok(Frame::data(event)))));
        return Ok(Response::builder().header("content-type", "text/event-stream").body(body)?);
    }
    let RequestId { id } = match head.method {
        Method::GET if format == "open" => RequestId { id: 0 },
        Method::GET => {
            return Ok(Response::builder().status(StatusCode::METHOD_NOT_ALLOWED).body(BoxBody::default())?);
        }
        _ => serde_json::from_slice(&body.collect().await?.to_bytes())?,
    };
    let is_stream = matches!(format, "sse" | "open");
    let parts = reply_parts(id, format, bytes.parse()?, is_stream);
    let length: usize = parts.iter().map(Bytes::len).sum();
    let parts = if format == "open" {
        stream::iter([": open\n\n".into()]).chain(stream::pending()).left_stream()
    } else if length < ONE_FRAME_BELOW {
        stream::iter(vec![parts.concat().into()]).right_stream()
    } else {
        stream::iter(parts).right_stream()
    };
    let response = if is_stream {
        Response::builder().header("content-type", "text/event-stream").header("cache-control", "no-cache")
    } else {
        Response::builder().header("content-type", "application/json").header("content-length", length)
    };
    Ok(response.body(BodyExt::boxed(StreamBody::new(parts.map(|part| Ok(Frame::data(part))))))?)
}

/// A reply with at least this many bytes of rows, in parts so that the rows are not copied.
fn reply_parts(id: u64, format: &str, bytes: usize, is_stream: bool) -> Vec<Bytes> {
    let failed = format == "error";
    let (before, after) = if is_stream { ("event: message\ndata: ", "\n\n") } else { ("", "") };
    let mut parts: Vec<Bytes> = vec![
        format!(
            r#"{before}{{"jsonrpc":"2.0","id":{id},"result":{{"isError":{failed},"content":[{{"type":"text","text":"["#
        )
        .into(),
    ];
    if format == "structured" {
        parts.extend(ESCAPED.take(bytes / 2).chain([r#"]"}],"structuredContent":{"flights":["#.into()]));
        parts.extend(PLAIN.take(bytes / 2).chain(["]}}}".into()]));
    } else {
        parts.extend(ESCAPED.take(bytes.max(1)).chain([format!(r#"]"}}]}}}}{after}"#).into()]));
    }
    parts
}
