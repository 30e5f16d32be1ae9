//! Tells from a connection's first bytes whether it is HTTP, TLS or something else.

use std::{future::poll_fn, time::Duration};

use mcpfault_wire::http1::MAX_HEADERS;
use tokio::{net::TcpStream, time::sleep};

use super::{Http, stream::Socket};

const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
const MAX_OPENING_BYTES: usize = 64 << 10;
/// How long an opening that could still become HTTP may pause. Another protocol may be waiting for an answer by then.
const OPENING_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Speech {
    Http(Http),
    Tls,
    Other,
    /// Closed before a word was said, as a TCP probe is.
    Nothing,
}

/// The bytes that it read stay with the socket.
pub async fn opening(client: &mut Socket, server: &TcpStream) -> Speech {
    let (mut greeting, mut server_is_h2) = ([0; 9], false);
    loop {
        let has_begun = !client.ahead.is_empty();
        tokio::select! {
            biased;
            read = poll_fn(|cx| client.ahead.poll_fill(cx, &mut client.tcp)) => match (read, identify(&client.ahead)) {
                (Ok(0) | Err(_), _) => break if has_begun { Speech::Other } else { Speech::Nothing },
                (_, Some(speech)) => break speech,
                _ if client.ahead.len() > MAX_OPENING_BYTES => break Speech::Other,
                _ => {}
            },
            // An HTTP/2 server may send its SETTINGS before the client has spoken. Any other that speaks first is not HTTP.
            peeked = server.peek(&mut greeting), if !server_is_h2 => match peeked {
                Ok(9) if greeting[3] == 4 && greeting[5..] == [0; 4] => server_is_h2 = true,
                Ok(1..) => break Speech::Other,
                _ => break Speech::Nothing,
            },
            () = sleep(OPENING_TIMEOUT), if has_begun => break Speech::Other,
        }
    }
}

/// None until enough has been read to tell.
fn identify(opening: &[u8]) -> Option<Speech> {
    if let [0x16, rest @ ..] = opening {
        // The whole first record, which holds the ClientHello.
        let length = rest.get(2..4).map(|length| usize::from(u16::from_be_bytes([length[0], length[1]])))?;
        return (rest.len() >= 4 + length).then_some(Speech::Tls);
    }
    if H2_PREFACE.iter().zip(opening).all(|(a, b)| a == b) {
        return (opening.len() >= H2_PREFACE.len()).then_some(Speech::Http(Http::Two));
    }
    let mut headers = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match (request.parse(opening), request.version) {
        (_, Some(_)) if request.method != Some("CONNECT") => Some(Speech::Http(Http::One)),
        (Ok(httparse::Status::Partial), None) => None,
        _ => Some(Speech::Other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openings_are_identified_as_soon_as_they_can_be() {
        for (opening, speech) in [
            (&b"P"[..], None),
            (b"POST /mcp HT", None),
            (b"POST /mcp HTTP/1.1\r\nHo", Some(Speech::Http(Http::One))),
            (b"POST /mcp HTTP/1.1\r\nHost : a", Some(Speech::Http(Http::One))),
            (b"PRI * HTTP/2.0\r\n\r\nSM", Some(Speech::Http(Http::Two))),
            (b"GET key\r\n", Some(Speech::Other)),
            (b"CONNECT host:1 HTTP/1.1\r\n", Some(Speech::Other)),
            (b"\x00\x01", Some(Speech::Other)),
            (b"\x16\x03\x01\x00\x02\x01", None),
            (b"\x16\x03\x01\x00\x02\x01\x00", Some(Speech::Tls)),
        ] {
            assert_eq!(identify(opening), speech, "{}", opening.escape_ascii());
        }
    }
}
