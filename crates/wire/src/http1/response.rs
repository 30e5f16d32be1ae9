//! The head of a response. It is read leniently: whether to accept it is for the client to say.

use std::{mem::MaybeUninit, ops::Range};

use httparse::{Header, ParserConfig, Status};
use mcpfault_protocol::link::UnreadReason;

use super::{
    body::Framing,
    head::{MAX_HEAD_BYTES, MAX_HEADERS, Parsed, list_contains, list_items, parse_number, value_range},
    request::Verb,
};
use crate::encoding::{BodyFormat, Encoding};

#[derive(Clone, Debug, PartialEq)]
pub struct ResponseHead {
    pub length: usize,
    pub status: u16,
    pub is_http_1_0: bool,
    pub framing: Framing,
    /// Whether it is the last on its connection.
    pub closes: bool,
    /// Whether what follows it is no longer HTTP.
    pub switches: bool,
    pub format: BodyFormat,
    pub encoding: Result<Encoding, UnreadReason>,
    /// Where in the head the value of `Location` is.
    pub location: Option<Range<usize>>,
}

fn with_parsed<T>(bytes: &[u8], read: impl FnOnce(httparse::Result<usize>, &httparse::Response) -> T) -> T {
    let mut headers = [MaybeUninit::uninit(); MAX_HEADERS];
    let mut response = httparse::Response::new(&mut []);
    let parsed = ParserConfig::default()
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut response, bytes, &mut headers);
    read(parsed, &response)
}

impl ResponseHead {
    /// `verb` is that of the request which it answers.
    pub fn parse(bytes: &[u8], verb: Verb) -> Parsed<ResponseHead> {
        with_parsed(bytes, |parsed, response| match parsed {
            Ok(Status::Complete(length)) => {
                read(&bytes[..length], response, verb).map_or(Parsed::Invalid(()), Parsed::Complete)
            }
            Ok(Status::Partial) if bytes.len() < MAX_HEAD_BYTES => Parsed::Partial,
            _ => Parsed::Invalid(()),
        })
    }

    /// Whether another response to the same request follows it.
    pub fn is_interim(&self) -> bool {
        self.status < 200 && !self.switches
    }
}

fn read(head: &[u8], response: &httparse::Response, verb: Verb) -> Option<ResponseHead> {
    let status = response.code.filter(|status| *status >= 100)?;
    let mut length = None;
    let mut has_bad_length = false;
    // None if there is no `Transfer-Encoding`.
    let mut ends_chunked = None;
    let mut format = None;
    let mut location = None;
    let mut says_close = false;
    let mut says_keep_alive = false;
    for Header { name, value } in response.headers.iter().filter(|header| !header.value.is_empty()) {
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
        if is("content-length") {
            for this in list_items(value).map(parse_number) {
                has_bad_length |= this.is_none() || length.is_some_and(|earlier| Some(earlier) != this);
                length = this;
            }
        } else if is("transfer-encoding") {
            ends_chunked = list_items(value).next_back().map(|last| last.eq_ignore_ascii_case(b"chunked"));
        } else if is("content-type") {
            format.get_or_insert(BodyFormat::of(value));
        } else if is("location") {
            location = value_range(head, value);
        } else if is("connection") {
            says_close |= list_contains(value, "close");
            says_keep_alive |= list_contains(value, "keep-alive");
        }
    }
    let switches = status == 101 || (verb == Verb::Connect && (200..300).contains(&status));
    let has_no_body = switches || verb == Verb::Head || matches!(status, 100..200 | 204 | 304);
    // RFC 9112, section 6.3.
    let framing = if has_no_body {
        Framing::Length(0)
    } else if let Some(ends_chunked) = ends_chunked {
        if ends_chunked { Framing::Chunked } else { Framing::UntilClose }
    } else if has_bad_length {
        return None;
    } else {
        length.map_or(Framing::UntilClose, Framing::Length)
    };
    let is_http_1_0 = response.version == Some(0);
    Some(ResponseHead {
        length: head.len(),
        status,
        is_http_1_0,
        framing,
        closes: says_close || framing == Framing::UntilClose || (is_http_1_0 && !says_keep_alive),
        switches,
        format: format.unwrap_or(BodyFormat::Other),
        encoding: Encoding::of(values(response, "content-encoding")),
        location,
    })
}

fn values<'a>(response: &'a httparse::Response, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    response.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
}

/// The value of a header, in a head that `ResponseHead::parse` has accepted.
pub fn response_header(head: &[u8], name: &str) -> Option<String> {
    with_parsed(head, |_, response| values(response, name).next().map(|value| String::from_utf8_lossy(value).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_is_framed_as_the_standard_says() {
        for (verb, head, wanted) in [
            (Verb::Post, "200 OK\r\nContent-Length: 5", Some(Framing::Length(5))),
            (Verb::Post, "200 OK\r\nContent-Length: 5\r\nContent-Length: 5, 5", Some(Framing::Length(5))),
            (Verb::Post, "200 OK\r\nContent-Length: 5\r\nContent-Length: 6", None),
            (Verb::Post, "200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: gzip, Chunked", Some(Framing::Chunked)),
            (Verb::Post, "200 OK\r\nTransfer-Encoding: gzip", Some(Framing::UntilClose)),
            (Verb::Post, "200", Some(Framing::UntilClose)),
            (Verb::Post, "204 No Content\r\nContent-Length: 5", Some(Framing::Length(0))),
            (Verb::Post, "103 Early Hints", Some(Framing::Length(0))),
            (Verb::Head, "200 OK\r\nContent-Length: 5", Some(Framing::Length(0))),
            (Verb::Connect, "200 OK", Some(Framing::Length(0))),
            (Verb::Connect, "403 No\r\nContent-Length: 5", Some(Framing::Length(5))),
        ] {
            let found = match ResponseHead::parse(format!("HTTP/1.1 {head}\r\n\r\n").as_bytes(), verb) {
                Parsed::Complete(head) => Some(head.framing),
                _ => None,
            };
            assert_eq!(found, wanted, "{head}");
        }
    }
}
