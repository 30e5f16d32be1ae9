//! The head of a request.

use std::{mem::MaybeUninit, ops::Range};

use httparse::{Header, Status};

use super::{
    body::Framing,
    head::{MAX_HEAD_BYTES, MAX_HEADERS, Parsed, list_contains, list_items, parse_number, value_range},
};
use crate::headers::Headers;

/// The methods that a relay tells apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Get,
    Head,
    Post,
    Delete,
    Connect,
    Other,
}

impl Verb {
    pub fn of(method: &str) -> Verb {
        match method {
            "POST" => Verb::Post,
            "GET" => Verb::Get,
            "HEAD" => Verb::Head,
            "DELETE" => Verb::Delete,
            "CONNECT" => Verb::Connect,
            _ => Verb::Other,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestHead {
    pub length: usize,
    pub verb: Verb,
    pub is_http_1_0: bool,
    pub framing: Framing,
    pub expects_continue: bool,
    /// Whether it is the last on its connection.
    pub closes: bool,
    /// Where in the head the values of these three headers are.
    pub host: Option<Range<usize>>,
    pub origin: Option<Range<usize>>,
    pub content_length: Option<Range<usize>>,
}

/// Why a request's head is not accepted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestHeadError {
    /// It is not HTTP/1 as we know it, or is past our limits. The server may make more of it.
    Unreadable,
    /// We and the server might not agree on where its body ends, which is how requests are smuggled.
    Ambiguous(&'static str),
}

impl RequestHead {
    pub fn parse(bytes: &[u8]) -> Parsed<RequestHead, RequestHeadError> {
        let mut headers = [MaybeUninit::uninit(); MAX_HEADERS];
        let mut request = httparse::Request::new(&mut []);
        let length = match request.parse_with_uninit_headers(bytes, &mut headers) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) if bytes.len() < MAX_HEAD_BYTES => return Parsed::Partial,
            _ if request.version.is_some() && has_misspelled_framing(bytes) => {
                return Parsed::Invalid(RequestHeadError::Ambiguous(
                    "its Content-Length or Transfer-Encoding is malformed",
                ));
            }
            _ => return Parsed::Invalid(RequestHeadError::Unreadable),
        };
        let is_http_1_0 = request.version == Some(0);
        let framing = match framing(request.headers, is_http_1_0) {
            Ok(framing) => framing,
            Err(why) => return Parsed::Invalid(RequestHeadError::Ambiguous(why)),
        };
        let verb = Verb::of(request.method.unwrap_or_default());
        let (mut host, mut origin, mut content_length) = (None, None, None);
        let (mut expects_continue, mut says_close, mut says_keep_alive) = (false, false, false);
        for Header { name, value } in &*request.headers {
            let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
            if is("host") {
                host = value_range(bytes, value);
            } else if is("origin") {
                origin = value_range(bytes, value);
            } else if is("content-length") {
                content_length = value_range(bytes, value);
            } else if is("expect") {
                expects_continue = !is_http_1_0 && list_contains(value, "100-continue");
            } else if is("connection") {
                says_close |= list_contains(value, "close");
                says_keep_alive |= list_contains(value, "keep-alive");
            }
        }
        let closes = says_close || (is_http_1_0 && !says_keep_alive);
        Parsed::Complete(RequestHead {
            length,
            verb,
            is_http_1_0,
            framing,
            expects_continue,
            closes,
            host,
            origin,
            content_length,
        })
    }
}

/// RFC 9112, section 6.3, with an error wherever it allows one.
fn framing(headers: &[Header], is_http_1_0: bool) -> Result<Framing, &'static str> {
    let (mut length, mut has_transfer_encoding, mut ends_chunked) = (None, false, false);
    for Header { name, value } in headers {
        if name.eq_ignore_ascii_case("content-length") {
            let this = parse_number(value).ok_or("Content-Length is not a number")?;
            if length.replace(this).is_some_and(|earlier| earlier != this) {
                return Err("there are two Content-Length headers, and they differ");
            }
        } else if name.eq_ignore_ascii_case("transfer-encoding") {
            has_transfer_encoding = true;
            if !value.is_ascii() {
                return Err("Transfer-Encoding is not ASCII");
            }
            for coding in list_items(value) {
                if ends_chunked {
                    return Err("chunked is not the last Transfer-Encoding");
                }
                ends_chunked = coding.eq_ignore_ascii_case(b"chunked");
            }
        }
    }
    if !has_transfer_encoding {
        Ok(Framing::Length(length.unwrap_or(0)))
    } else if length.is_some() {
        Err("there is both a Content-Length and a Transfer-Encoding")
    } else if is_http_1_0 {
        Err("HTTP/1.0 has no Transfer-Encoding")
    } else if !ends_chunked {
        Err("chunked is not the last Transfer-Encoding")
    } else {
        Ok(Framing::Chunked)
    }
}

/// Whether a head that is not valid has a framing header which one server would heed and another pass over.
fn has_misspelled_framing(head: &[u8]) -> bool {
    let lines =
        head.trim_ascii_start().split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let mut lines = lines.take_while(|line| !line.is_empty()).peekable();
    while let Some(line) = lines.next() {
        let Some(colon) = line.iter().position(|byte| *byte == b':') else { continue };
        let (name, value) = line.split_at(colon);
        let letters: Vec<u8> = name.iter().filter(|byte| byte.is_ascii_graphic()).map(u8::to_ascii_lowercase).collect();
        let is_folded = lines.peek().is_some_and(|next| next.starts_with(b" ") || next.starts_with(b"\t"));
        let is_misspelled = letters.len() < name.len()
            || is_folded
            || value.iter().any(|byte| byte.is_ascii_control() && *byte != b'\t');
        if is_misspelled && (letters == b"content-length" || letters == b"transfer-encoding") {
            return true;
        }
    }
    false
}

/// Reads a head that `RequestHead::parse` has accepted.
pub fn url_and_headers(head: &[u8]) -> (String, Headers) {
    let mut headers = [MaybeUninit::uninit(); MAX_HEADERS];
    let mut request = httparse::Request::new(&mut []);
    _ = request.parse_with_uninit_headers(head, &mut headers);
    let headers = request.headers.iter().map(|header| (header.name, header.value)).collect();
    (request.path.unwrap_or_default().into(), headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(version: &str, headers: &str) -> Parsed<RequestHead, RequestHeadError> {
        RequestHead::parse(format!("POST /mcp HTTP/{version}\r\nHost: a\r\n{headers}\r\n\r\n{{}}").as_bytes())
    }

    #[test]
    fn framing_that_could_be_read_two_ways_is_refused() {
        for (version, headers, wanted) in [
            ("1.1", "X: ", Some(Framing::Length(0))),
            ("1.1", "Content-Length: 2", Some(Framing::Length(2))),
            ("1.1", "Content-Length: 2\r\ncontent-length: 2", Some(Framing::Length(2))),
            ("1.1", "Transfer-Encoding: gzip\r\nTransfer-Encoding: Chunked", Some(Framing::Chunked)),
            ("1.1", "Content-Length: 2\r\ncontent-length: 3", None),
            ("1.1", "Content-Length: +2", None),
            ("1.1", "Content-Length: 2, 2", None),
            ("1.1", "Content-Length: 18446744073709551616", None),
            ("1.1", "Content-Length: 2\r\nTransfer-Encoding: chunked", None),
            ("1.1", "Transfer-Encoding: chunked, gzip", None),
            ("1.1", "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", None),
            ("1.1", "Transfer-Encoding: ", None),
            ("1.0", "Transfer-Encoding: chunked", None),
            ("1.1", "Content-Length : 2", None),
            ("1.1", "X: 1\r\n Content-Length: 2", None),
            ("1.1", "Transfer-Encoding:\r\n chunked", None),
            ("1.1", "Transfer-Encoding: \x0bchunked", None),
        ] {
            let found = match parse(version, headers) {
                Parsed::Complete(head) => Some(head.framing),
                Parsed::Invalid(RequestHeadError::Ambiguous(_)) => None,
                other => panic!("{headers}: {other:?}"),
            };
            assert_eq!(found, wanted, "{headers}");
        }
    }

    #[test]
    fn a_connection_stays_open_as_the_version_and_the_header_say() {
        for (version, headers, closes) in [
            ("1.1", "X: ", false),
            ("1.1", "Connection: TE, Close", true),
            ("1.0", "X: ", true),
            ("1.0", "Connection: Keep-Alive", false),
        ] {
            assert!(
                matches!(parse(version, headers), Parsed::Complete(head) if head.closes == closes),
                "{version} {headers}"
            );
        }
    }

    #[test]
    fn what_is_not_http_is_left_to_the_server() {
        assert_eq!(parse("1.1", "Content-Length: 2\r\nOdd Name: 1"), Parsed::Invalid(RequestHeadError::Unreadable));
        assert_eq!(RequestHead::parse(b"\r\nPOST /mcp HTTP/1.1\r\nHo"), Parsed::Partial);
    }
}
