//! What the lane needs to know of the heads of requests and responses.

use std::{mem::MaybeUninit, ops::Range};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, request::Parts};
use httparse::{Header, ParserConfig, Status};
use mcpfault_wire::framing::Framing;

use super::scratch::ROOM;
use crate::{exchange::SESSION, net::MAX_HEADERS};

pub enum Parsed<T> {
    Whole(T),
    Partial,
    Unfit,
}

pub struct Post {
    pub body_at: usize,
    pub host: Range<usize>,
    pub has_origin: bool,
    pub parts: Option<Parts>,
}

/// Takes one whole POST of a stated length, on a connection that is to stay open. Whatever is in any doubt is unfit.
pub fn post(bytes: &[u8], with_parts: bool) -> Parsed<Post> {
    let (mut headers, mut request) = ([MaybeUninit::uninit(); MAX_HEADERS], httparse::Request::new(&mut []));
    let body_at = match request.parse_with_uninit_headers(bytes, &mut headers) {
        Ok(Status::Complete(length)) if (request.method, request.version) == (Some("POST"), Some(1)) => length,
        Ok(Status::Partial) if bytes.len() < ROOM => return Parsed::Partial,
        _ => return Parsed::Unfit,
    };
    let (mut length, mut host, mut has_origin) = (None, None, false);
    for header in &*request.headers {
        let is = |name: &str| header.name.eq_ignore_ascii_case(name);
        let fits = if is("content-length") {
            length.replace(number(header.value)).is_none()
        } else if is("host") {
            !header.value.is_empty() && host.replace(place_in(bytes, header.value)).is_none()
        } else if is("connection") {
            header.value.eq_ignore_ascii_case(b"keep-alive")
        } else {
            has_origin |= is("origin");
            !(is("transfer-encoding") || is("expect") || is("upgrade"))
        };
        if !fits {
            return Parsed::Unfit;
        }
    }
    let end = length.flatten().map(|length| length.saturating_add(body_at as u64)).filter(|end| *end <= ROOM as u64);
    let (Some(end), Some(host), Some(path)) = (end, host, request.path.filter(|path| path.starts_with('/'))) else {
        return Parsed::Unfit;
    };
    if end != bytes.len() as u64 {
        return if end > bytes.len() as u64 { Parsed::Partial } else { Parsed::Unfit };
    }
    let parts = || {
        let (head, mut parts) = (Bytes::copy_from_slice(&bytes[..body_at]), http::Request::new(()).into_parts().0);
        let share = |part: &[u8]| if part.is_empty() { Bytes::new() } else { head.slice(place_in(bytes, part)) };
        (parts.method, parts.uri) = (Method::POST, Uri::from_maybe_shared(share(path.as_bytes())).ok()?);
        parts.headers.reserve(request.headers.len());
        for Header { name, value } in &*request.headers {
            parts.headers.append(name.parse::<HeaderName>().ok()?, HeaderValue::from_maybe_shared(share(value)).ok()?);
        }
        Some(parts)
    };
    match with_parts.then(parts) {
        Some(None) => Parsed::Unfit,
        parts => Parsed::Whole(Post { body_at, host, has_origin, parts: parts.flatten() }),
    }
}

pub struct Response {
    pub body_at: usize,
    pub status: StatusCode,
    pub framing: Framing,
    pub location: Option<Range<usize>>,
    /// Only those that bear on its calls.
    pub headers: HeaderMap,
}

pub fn response(bytes: &[u8], with_headers: bool) -> Parsed<Response> {
    const BEARING: [&str; 4] = ["content-type", "content-encoding", "retry-after", SESSION];
    let (mut headers, mut response) = ([MaybeUninit::uninit(); MAX_HEADERS], httparse::Response::new(&mut []));
    let parsed = ParserConfig::default()
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut response, bytes, &mut headers);
    let (body_at, status) = match (parsed, response.code.map(StatusCode::from_u16)) {
        (Ok(Status::Complete(length)), Some(Ok(status))) => (length, status),
        (Ok(Status::Partial), _) if bytes.len() < 4 * ROOM => return Parsed::Partial,
        _ => return Parsed::Unfit,
    };
    let (mut length, mut chunked, mut location, mut headers) = (None, None, None, HeaderMap::new());
    for Header { name, value } in response.headers.iter().filter(|header| !header.value.is_empty()) {
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
        let last = || value.rsplit(|byte| *byte == b',').next().unwrap_or_default().trim_ascii();
        if is("content-length") {
            length = Some(number(last()).filter(|this| length.is_none_or(|earlier| earlier == Some(*this))));
        } else if is("transfer-encoding") {
            chunked = Some(last().eq_ignore_ascii_case(b"chunked"));
        } else if is("location") {
            location = Some(place_in(bytes, value));
        } else if with_headers && let Some(name) = BEARING.into_iter().find(|name| is(name)) {
            HeaderValue::from_bytes(value).into_iter().for_each(|value| _ = headers.append(name, value));
        }
    }
    // RFC 9112, section 6.3.
    let framing = match (status.as_u16(), chunked, length) {
        (100..200 | 204 | 304, ..) => Framing::DONE,
        (_, Some(true), _) => Framing::CHUNKED,
        (_, Some(false), _) | (_, None, None) => Framing::UntilClose,
        (_, None, Some(Some(length))) => Framing::Length(length),
        (_, None, Some(None)) => return Parsed::Unfit,
    };
    Parsed::Whole(Response { body_at, status, framing, location, headers })
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?.parse().ok()
}

/// `part` must lie within `whole`.
fn place_in(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_post_that_is_beyond_doubt_is_taken() {
        let usual = "POST /mcp HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nX: \r\n\r\n{}";
        for (old, new, wanted) in [
            ("X: ", "Connection: Keep-Alive", "whole"),
            ("{}", "{}", "whole"),
            ("{}", "{", "partial"),
            ("\r\n\r\n{}", "", "partial"),
            ("{}", "{}POST", "unfit"),
            ("POST", "GET", "unfit"),
            ("1.1", "1.0", "unfit"),
            ("/mcp", "http://b/mcp", "unfit"),
            (": 2", ": +2", "unfit"),
            (": 2", ": 2, 2", "unfit"),
            (": 2", ": 18446744073709551615", "unfit"),
            ("Content-Length", "Y", "unfit"),
            ("X: ", "content-length: 2", "unfit"),
            ("X: ", "Host: b", "unfit"),
            ("X: ", "Transfer-Encoding: chunked", "unfit"),
            ("X: ", "Transfer-Encoding : chunked", "unfit"),
            ("X: ", "Expect: 100-continue", "unfit"),
            ("X: ", "Upgrade: h2c", "unfit"),
            ("X: ", "Connection: close", "unfit"),
        ] {
            let found = match post(usual.replace(old, new).as_bytes(), true) {
                Parsed::Whole(_) => "whole",
                Parsed::Partial => "partial",
                Parsed::Unfit => "unfit",
            };
            assert_eq!(found, wanted, "{new}");
        }
    }

    #[test]
    fn a_response_is_framed_as_the_standard_says() {
        for (head, wanted) in [
            ("200 OK\r\nContent-Length: 5", Some(Framing::Length(5))),
            ("200 OK\r\nContent-Length: 5\r\nContent-Length: 5, 5", Some(Framing::Length(5))),
            ("200 OK\r\nContent-Length: 5\r\nContent-Length: 6", None),
            ("200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: gzip, Chunked", Some(Framing::CHUNKED)),
            ("200 OK\r\nTransfer-Encoding: gzip", Some(Framing::UntilClose)),
            ("200", Some(Framing::UntilClose)),
            ("204 No Content\r\nContent-Length: 5", Some(Framing::DONE)),
            ("103 Early Hints", Some(Framing::DONE)),
        ] {
            let parsed = response(format!("HTTP/1.1 {head}\r\n\r\n").as_bytes(), true);
            assert_eq!(if let Parsed::Whole(parsed) = parsed { Some(parsed.framing) } else { None }, wanted, "{head}");
        }
    }
}
