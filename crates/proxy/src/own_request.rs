//! Sends the server the engine's own messages in a client's name: copies of a call, late commits, and answers.
//!
//! On HTTP each goes on a connection of its own, since the client's may be busy with the call, or gone.

use std::{collections::VecDeque, io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use mcpfault_engine::{OwnMessage, OwnOutcome};
use mcpfault_wire::{
    buffer::MemoryBudget,
    client::Client,
    encoding::{BODY_HEADERS, BodyFormat, Encoding},
    envelope::{self, Text},
    http1::MAX_HEADERS,
    sse::{EventSplitter, StreamPiece},
};
use tokio_util::sync::CancellationToken;

use crate::net::{
    BoxError, HttpVersion,
    route::{HttpBackchannel, Route},
    stdio_backchannel::StdioBackchannel,
    stream::MaybeTlsStream,
};

/// These were for the client's own connection.
const CONNECTION_HEADERS: [&str; 3] = ["expect", "upgrade", "connection"];
/// These say which call a request is, which a response is not.
const CALL_HEADERS: [&str; 2] = ["mcp-method", "mcp-name"];

const DIAL_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// If `redial_until` is given, a server that refuses the connection is dialled again until that token is cancelled.
pub async fn send(
    client: &Client,
    message: OwnMessage,
    budget: &Arc<MemoryBudget>,
    redial_until: Option<&CancellationToken>,
) -> OwnOutcome {
    if let Some(backchannel) = client.transport.downcast_ref::<StdioBackchannel>() {
        return backchannel.send(message).await;
    }
    let (method, body, without, reply_id) = match message {
        OwnMessage::Call { text, reply_id } => (Method::POST, text, &[][..], Some(reply_id)),
        OwnMessage::Response(text) => (Method::POST, text, &CALL_HEADERS[..], None),
        OwnMessage::EndSession => (Method::DELETE, String::new(), &[][..], None),
    };
    let Ok(response) = exchange(client, method, body, without, redial_until).await else { return OwnOutcome::Silence };
    let status = response.status();
    let reply = match &reply_id {
        Some(reply_id) => find_reply(response, reply_id, budget).await,
        None if status.is_success() => return OwnOutcome::Accepted,
        None => None,
    };
    match reply {
        Some(reply) => OwnOutcome::Reply(reply),
        None if status.is_redirection() || status.is_client_error() => OwnOutcome::TurnedDown(status.as_u16()),
        None => OwnOutcome::Silence,
    }
}

async fn exchange(
    client: &Client,
    method: Method,
    body: String,
    without: &[&str],
    redial_until: Option<&CancellationToken>,
) -> Result<Response<Incoming>, BoxError> {
    let backchannel: &HttpBackchannel = client.transport.downcast_ref().ok_or("the client did not come by HTTP")?;
    let (mut parts, ()) = Request::new(()).into_parts();
    parts.method = method;
    parts.uri = match &backchannel.uri {
        Some(uri) => uri.clone(),
        None => escape_quotes(&client.url).parse()?,
    };
    let is_left_out = |name| [without, &CONNECTION_HEADERS, &BODY_HEADERS].iter().any(|names| names.contains(&name));
    for (name, value) in client.headers.iter().filter(|(name, _)| !is_left_out(*name)) {
        parts.headers.append(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
    }
    parts.headers.insert(header::CONTENT_LENGTH, body.len().into());
    backchannel.route.rename(&mut parts.uri, &mut parts.headers);
    let request = Request::from_parts(parts, Full::new(Bytes::from(body)));
    send_on(connect(backchannel, redial_until).await?, backchannel.http, request).await
}

/// Sends a local run's server a request whose `Host` names this machine, on a connection of its own.
pub async fn send_to_remote(route: &Route, request: Request<Bytes>) -> Result<Response<Incoming>, BoxError> {
    let (mut parts, body) = request.into_parts();
    for name in CONNECTION_HEADERS.iter().chain(&BODY_HEADERS) {
        parts.headers.remove(*name);
    }
    parts.headers.insert(header::CONTENT_LENGTH, body.len().into());
    let host_rewrite = route.rename(&mut parts.uri, &mut parts.headers).ok_or("the request is for another host")?;
    if let Some(target) = host_rewrite.with_query(&parts.uri.to_string()) {
        parts.uri = target.parse()?;
    }
    let stream = route.connect(HttpVersion::One).await?;
    send_on(stream, HttpVersion::One, Request::from_parts(parts, Full::new(body))).await
}

async fn send_on(
    stream: MaybeTlsStream,
    http: HttpVersion,
    request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, BoxError> {
    let stream = TokioIo::new(stream);
    let response = match http {
        HttpVersion::One => {
            let (mut sender, connection) = http1::Builder::new()
                .max_headers(MAX_HEADERS)
                .allow_obsolete_multiline_headers_in_responses(true)
                .allow_spaces_after_header_name_in_responses(true)
                .handshake(stream)
                .await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        }
        HttpVersion::Two => {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        }
    };
    Ok(response)
}

async fn connect(
    backchannel: &HttpBackchannel,
    redial_until: Option<&CancellationToken>,
) -> io::Result<MaybeTlsStream> {
    loop {
        let may_redial = redial_until.is_some_and(|token| !token.is_cancelled());
        match backchannel.route.connect(backchannel.http).await {
            Err(error) if may_redial && error.kind() == io::ErrorKind::ConnectionRefused => {
                tokio::time::sleep(DIAL_AGAIN_AFTER).await;
            }
            connected => return connected,
        }
    }
}

/// Servers take these in a query as they are, but hyper sends them only escaped.
fn escape_quotes(url: &str) -> String {
    url.replace('"', "%22").replace('<', "%3C").replace('>', "%3E")
}

async fn find_reply(response: Response<Incoming>, id: &str, budget: &Arc<MemoryBudget>) -> Option<Text> {
    let reply_in = |bytes: Bytes| {
        let text = Text::of(bytes).ok()?;
        let (messages, _) = envelope::messages(&text).ok()?;
        let reply =
            messages.iter().find(|message| message.answered_id().is_some_and(|own| envelope::same_id(own, id)))?;
        Some(text.part(reply.text))
    };
    let (head, mut body) = response.into_parts();
    let encodings = head.headers.get_all(header::CONTENT_ENCODING).iter().map(HeaderValue::as_bytes);
    let mut decoder = Encoding::of(encodings).ok()?.decoder(budget);
    let is_stream = head
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|value| BodyFormat::of(value.as_bytes()) == BodyFormat::Events);
    let (mut whole, mut splitter, mut pieces) = (budget.buffer(), EventSplitter::new(budget), VecDeque::new());
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.ok()?.into_data() else { break };
        let data = decoder.decode(&data).ok()?;
        if !is_stream {
            if !whole.push(&data) {
                return None;
            }
            continue;
        }
        splitter.push(&data, &mut pieces);
        for piece in pieces.drain(..) {
            if let StreamPiece::Event(event) = piece
                && let Some(reply) = reply_in(event.data())
            {
                return Some(reply);
            }
        }
    }
    reply_in(whole.take())
}
