//! Tells from a connection's first bytes whether it is HTTP, TLS or something else.

use std::{future::poll_fn, time::Duration};

use mcpfault_wire::http1::MAX_HEADERS;
use tokio::{net::TcpStream, time::sleep};

use super::{HttpVersion, stream::Socket};

const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
const H2_FRAME_HEADER_BYTES: usize = 9;
const H2_SETTINGS_FRAME: u8 = 4;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const MAX_OPENING_BYTES: usize = 64 << 10;
/// How long an opening that could still become HTTP may pause. Another protocol may be waiting for an answer by then.
const OPENING_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DetectedProtocol {
    Http(HttpVersion),
    Tls,
    Other,
    /// The connection closed before any byte was sent, as a TCP probe's does.
    Nothing,
}

/// The bytes that this reads stay in the socket's read-ahead buffer.
pub async fn detect_protocol(client: &mut Socket, server: &TcpStream) -> DetectedProtocol {
    let mut greeting = [0; H2_FRAME_HEADER_BYTES];
    let mut server_is_h2 = false;
    loop {
        let has_begun = !client.ahead.is_empty();
        tokio::select! {
            biased;
            read = poll_fn(|cx| client.ahead.poll_fill(cx, &mut client.tcp)) => match (read, identify(&client.ahead)) {
                (Ok(0) | Err(_), _) => break if has_begun { DetectedProtocol::Other } else { DetectedProtocol::Nothing },
                (_, Some(protocol)) => break protocol,
                _ if client.ahead.len() > MAX_OPENING_BYTES => break DetectedProtocol::Other,
                _ => {}
            },
            // An HTTP/2 server may send its SETTINGS before the client has spoken. Any other that speaks first is not HTTP.
            peeked = server.peek(&mut greeting), if !server_is_h2 => match peeked {
                Ok(H2_FRAME_HEADER_BYTES) if is_h2_settings(&greeting) => server_is_h2 = true,
                Ok(1..) => break DetectedProtocol::Other,
                _ => break DetectedProtocol::Nothing,
            },
            () = sleep(OPENING_TIMEOUT), if has_begun => break DetectedProtocol::Other,
        }
    }
}

/// Whether a frame's header has the type SETTINGS, and the stream id 0.
fn is_h2_settings(header: &[u8; H2_FRAME_HEADER_BYTES]) -> bool {
    header[3] == H2_SETTINGS_FRAME && header[5..] == [0; 4]
}

/// None until enough has been read to tell.
fn identify(opening: &[u8]) -> Option<DetectedProtocol> {
    if let [TLS_HANDSHAKE_RECORD, rest @ ..] = opening {
        // The whole first record is needed, since it holds the ClientHello.
        let [_, _, high, low, record @ ..] = rest else { return None };
        let length = usize::from(u16::from_be_bytes([*high, *low]));
        return if record.len() >= length { Some(DetectedProtocol::Tls) } else { None };
    }
    if H2_PREFACE.iter().zip(opening).all(|(a, b)| a == b) {
        return if opening.len() >= H2_PREFACE.len() { Some(DetectedProtocol::Http(HttpVersion::Two)) } else { None };
    }
    let mut headers = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match (request.parse(opening), request.version) {
        (_, Some(_)) if request.method != Some("CONNECT") => Some(DetectedProtocol::Http(HttpVersion::One)),
        (Ok(httparse::Status::Partial), None) => None,
        _ => Some(DetectedProtocol::Other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openings_are_identified_as_soon_as_they_can_be() {
        for (opening, protocol) in [
            (&b"P"[..], None),
            (b"POST /mcp HT", None),
            (b"POST /mcp HTTP/1.1\r\nHo", Some(DetectedProtocol::Http(HttpVersion::One))),
            (b"POST /mcp HTTP/1.1\r\nHost : a", Some(DetectedProtocol::Http(HttpVersion::One))),
            (b"PRI * HTTP/2.0\r\n\r\nSM", Some(DetectedProtocol::Http(HttpVersion::Two))),
            (b"GET key\r\n", Some(DetectedProtocol::Other)),
            (b"CONNECT host:1 HTTP/1.1\r\n", Some(DetectedProtocol::Other)),
            (b"\x00\x01", Some(DetectedProtocol::Other)),
            (b"\x16\x03\x01\x00\x02\x01", None),
            (b"\x16\x03\x01\x00\x02\x01\x00", Some(DetectedProtocol::Tls)),
        ] {
            assert_eq!(identify(opening), protocol, "{}", opening.escape_ascii());
        }
    }
}
