//! Writes the heads that do not go out just as they came.

use std::{fmt::Write, ops::Range};

use bytes::Bytes;
use mcpfault_wire::{
    encoding::BODY_HEADERS,
    http1::{Framing, RequestHead, edit_head},
};

use crate::{exchange::reason_phrase, net::route::HostRewrite};

/// A request's head as the server is to get it. `length` is that of a body in place of the client's.
pub fn request(
    head: &[u8],
    request: &RequestHead,
    host_rewrite: Option<&HostRewrite>,
    length: Option<usize>,
    out: &mut Vec<u8>,
) {
    let Some(length) = length else { return write_with_server_name(head, request, host_rewrite, out) };
    let mut unedited = Vec::new();
    write_with_server_name(head, request, host_rewrite, &mut unedited);
    edit_head(&unedited, &BODY_HEADERS, &framing_header(Framing::Length(length as u64)), out);
}

/// Copies the head. In a local run, `Host` and `Origin` get the server's name in place of the proxy's.
fn write_with_server_name(head: &[u8], request: &RequestHead, host_rewrite: Option<&HostRewrite>, out: &mut Vec<u8>) {
    let Some(host_rewrite) = host_rewrite else { return out.extend_from_slice(head) };
    let origin = request.origin.clone().filter(|origin| host_rewrite.is_proxy_origin(&head[origin.clone()]));
    let target = host_rewrite.query.as_ref().and_then(|_| target_with_query(head, host_rewrite));
    let mut changes = [
        target.as_ref().map(|(range, target)| (range.clone(), target.as_str())),
        request.host.clone().map(|range| (range, host_rewrite.server.as_str())),
        origin.map(|range| (range, host_rewrite.server_origin.as_str())),
    ];
    changes.sort_by_key(|change| change.as_ref().map(|(range, _)| range.start));
    let mut copied = 0;
    for (range, value) in changes.into_iter().flatten() {
        out.extend_from_slice(&head[copied..range.start]);
        out.extend_from_slice(value.as_bytes());
        copied = range.end;
    }
    out.extend_from_slice(&head[copied..]);
}

/// Where a request's target is in its head, and what takes its place.
fn target_with_query(head: &[u8], host_rewrite: &HostRewrite) -> Option<(Range<usize>, String)> {
    let mut words = head.split(|byte| *byte == b' ');
    let start = words.next()?.len() + 1;
    let target = words.next()?;
    Some((start..start + target.len(), host_rewrite.with_query(str::from_utf8(target).ok()?)?))
}

/// The server's head, for another body. `was`: how the server's own was framed.
pub fn changed(head: &[u8], content_type: Option<&str>, was: Framing, framing: Framing) -> Bytes {
    let stays_chunked = was == Framing::Chunked && framing == Framing::Chunked;
    let mut without = BODY_HEADERS.to_vec();
    let mut added = String::new();
    if stays_chunked {
        without.retain(|name| *name != "transfer-encoding");
    } else {
        added = framing_header(framing);
    }
    if let Some(content_type) = content_type {
        without.push("content-type");
        _ = write!(added, "content-type: {content_type}\r\n");
    }
    if framing == Framing::UntilClose {
        without.push("connection");
        added.push_str("connection: close\r\n");
    }
    let mut out = Vec::new();
    edit_head(head, &without, &added, &mut out);
    out.into()
}

/// The server's head, saying that no response follows it on this connection.
pub fn last(head: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    edit_head(head, &["connection", "keep-alive"], "connection: close\r\n", &mut out);
    out
}

/// The head of a response that the proxy makes itself.
pub fn own(status: u16, headers: &[(&str, String)], framing: Framing, closes: bool) -> Bytes {
    let reason = reason_phrase(status);
    let mut head = format!("HTTP/1.1 {status} {reason}\r\n{}", framing_header(framing));
    for (name, value) in headers {
        _ = write!(head, "{name}: {value}\r\n");
    }
    if closes {
        head.push_str("connection: close\r\n");
    }
    head.push_str("\r\n");
    head.into()
}

/// A whole response, with its body, that refuses a request which could be read in two ways.
pub fn bad_request(why: &str) -> Bytes {
    let body = format!("mcpfault cannot tell where this request ends: {why}.\n");
    let head = own(400, &[("content-type", "text/plain".into())], Framing::Length(body.len() as u64), true);
    [&head, body.as_bytes()].concat().into()
}

fn framing_header(framing: Framing) -> String {
    match framing {
        Framing::Length(length) => format!("content-length: {length}\r\n"),
        Framing::Chunked => "transfer-encoding: chunked\r\n".into(),
        Framing::UntilClose => String::new(),
    }
}
