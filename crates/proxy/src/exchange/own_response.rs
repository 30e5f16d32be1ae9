//! Responses of the proxy's own making.

use bytes::Bytes;
use http::StatusCode;
use mcpfault_engine::Rejection;

use super::transport::{BodyEnd, HttpTransport, OutgoingHead};

pub const JSON: &str = "application/json";
pub const EVENTS: &str = "text/event-stream";

/// Answers with a status, and its name for a body.
pub async fn status(transport: &mut impl HttpTransport, Rejection { code, retry_after, challenge }: Rejection) {
    let name = reason_phrase(code);
    let mut headers = vec![("content-type", "text/plain".to_owned())];
    headers.extend(retry_after.map(|wait| ("retry-after", wait.as_secs().to_string())));
    headers.extend(challenge.map(|challenge| ("www-authenticate", challenge.to_owned())));
    whole(transport, code, headers, Bytes::from_static(name.as_bytes())).await;
}

pub async fn whole(transport: &mut impl HttpTransport, status: u16, headers: Vec<(&'static str, String)>, body: Bytes) {
    transport.diverge();
    transport.begin(OutgoingHead::Own { status, headers, length: Some(body.len()) });
    transport.send(body);
    transport.end(BodyEnd::Whole).await;
}

pub fn reason_phrase(code: u16) -> &'static str {
    StatusCode::from_u16(code).ok().and_then(|status| status.canonical_reason()).unwrap_or("Error")
}

/// The head of a success that the server had no part in.
pub fn success(content_type: &'static str, length: Option<usize>) -> OutgoingHead {
    OutgoingHead::Own { status: 200, headers: vec![("content-type", content_type.to_owned())], length }
}

/// What goes out of a message that is cut.
pub fn first_half(bytes: Bytes) -> Bytes {
    bytes.slice(..bytes.len() / 2)
}
