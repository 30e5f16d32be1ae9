//! What is known of one old connection, and whether it may be moved or reset just now. There is no I/O here.

use std::time::Duration;

use super::segment::Segment;
use crate::sockets::SocketState;

/// How long `reset` waits for a connection to say nothing.
const SILENCE_BEFORE_RESET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum ObservedProtocol {
    #[default]
    Unknown,
    Http1,
    /// TLS or HTTP/2, or some of its packets may have gone by us.
    Unfollowable,
}

#[derive(Default)]
pub struct ConnectionHistory {
    protocol: ObservedProtocol,
    /// The sequence number that follows all that has been passed to the server.
    passed: Option<u32>,
}

impl ConnectionHistory {
    pub fn is_followed(&self) -> bool {
        self.protocol != ObservedProtocol::Unfollowable
    }

    pub fn stop_following(&mut self) {
        self.protocol = ObservedProtocol::Unfollowable;
    }

    /// Whether this segment opens a request that the server has not had, and the server has answered all before it.
    ///
    /// A client that starts a request has had the whole of its last response. So no stream is ever moved.
    pub fn may_move(&self, segment: &Segment, server: &SocketState) -> bool {
        let is_new = match self.passed {
            Some(passed) => !is_before(segment.seq, passed),
            // A client that has acknowledged the server's answer does not send its request again.
            None => server.unacknowledged == 0,
        };
        self.is_followed()
            && segment.opens_a_request
            && !segment.has_unsupported_options
            && is_new
            && has_answered(server)
    }

    /// Notes that the server gets this segment. True if that is a call of the run's which no sidecar sees.
    pub fn pass(&mut self, segment: &Segment, has_started: bool) -> bool {
        let end = segment.seq.wrapping_add(segment.data_bytes);
        if self.passed.is_some_and(|passed| !is_before(passed, end)) {
            return false;
        }
        self.passed = Some(end);
        if segment.data_bytes == 0 {
            return false;
        }
        match self.protocol {
            ObservedProtocol::Unknown | ObservedProtocol::Http1 if segment.opens_a_request => {
                self.protocol = ObservedProtocol::Http1;
                has_started
            }
            // The rest of a request.
            ObservedProtocol::Http1 => false,
            ObservedProtocol::Unknown if !has_started => false,
            ObservedProtocol::Unknown | ObservedProtocol::Unfollowable => {
                self.stop_following();
                has_started
            }
        }
    }

    /// A connection that is known to speak HTTP/1 never needs a reset: it is moved at its next request.
    pub fn may_reset(&self, server: &SocketState) -> bool {
        let silent_for = Duration::from_millis(server.tcp.last_data_sent.min(server.tcp.last_data_recv).into());
        self.protocol != ObservedProtocol::Http1
            && has_answered(server)
            && server.unacknowledged == 0
            && silent_for >= SILENCE_BEFORE_RESET
    }
}

/// Whether the server has read all that it was sent, and was the last to speak.
fn has_answered(server: &SocketState) -> bool {
    // `last_data_sent` and `last_data_recv` are ages, so the smaller is the later.
    server.unread == 0 && server.tcp.last_data_sent <= server.tcp.last_data_recv
}

/// Sequence numbers wrap around.
fn is_before(a: u32, b: u32) -> bool {
    a.wrapping_sub(b).cast_signed() < 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn segment(seq: u32, data_bytes: u32, opens_a_request: bool) -> Segment {
        let address = ([127, 0, 0, 1], 1).into();
        Segment {
            from: address,
            to: address,
            seq,
            ack: 0,
            window: 0,
            echoed_timestamp: None,
            data_bytes,
            opens_a_request,
            has_unsupported_options: false,
        }
    }

    /// A server that last had data, and last sent some, this many milliseconds ago.
    fn server(received: u32, sent: u32, unread: u32, unacknowledged: u32) -> SocketState {
        let mut state = SocketState { unread, unacknowledged, ..SocketState::default() };
        state.tcp.last_data_recv = received;
        state.tcp.last_data_sent = sent;
        state
    }

    fn after(passed: &[Segment]) -> ConnectionHistory {
        let mut history = ConnectionHistory::default();
        for segment in passed {
            history.pass(segment, false);
        }
        history
    }

    #[test]
    fn a_connection_moves_only_at_a_new_request_to_a_server_that_has_answered() {
        let request = |seq| segment(seq, 50, true);
        let last_seq = u32::MAX - 9;
        for (case, passed, next, server, moves) in [
            ("long idle", vec![], request(100), server(900, 800, 0, 0), true),
            ("at once after a reply", vec![request(100)], request(150), server(1, 0, 0, 99), true),
            ("where the numbers wrap", vec![request(last_seq)], request(40), server(1, 0, 0, 0), true),
            ("sent again", vec![request(100)], request(100), server(9, 8, 0, 99), false),
            ("sent again there", vec![request(last_seq)], request(last_seq), server(9, 8, 0, 99), false),
            ("perhaps sent again", vec![], request(100), server(9, 8, 0, 99), false),
            ("behind a slow call", vec![request(100)], request(150), server(500, 900, 0, 0), false),
            ("behind an unread one", vec![], request(150), server(9, 8, 20, 0), false),
            ("a body", vec![request(100)], segment(150, 9, false), server(9, 8, 0, 0), false),
        ] {
            assert_eq!(after(&passed).may_move(&next, &server), moves, "{case}");
        }
        let mut lapsed = ConnectionHistory::default();
        lapsed.stop_following();
        assert!(!lapsed.may_move(&request(100), &server(900, 800, 0, 0)));
    }

    #[test]
    fn only_what_may_be_a_new_call_counts_as_a_bypass() {
        let before_the_start = [segment(100, 50, true)];
        for (case, passed, next, bypasses) in [
            ("a stream's acknowledgement", &[][..], segment(100, 0, false), false),
            ("TLS", &[], segment(100, 50, false), true),
            ("the body of an earlier request", &before_the_start, segment(150, 9, false), false),
            ("that request again", &before_the_start, segment(100, 50, true), false),
            ("the next request", &before_the_start, segment(150, 50, true), true),
        ] {
            assert_eq!(after(passed).pass(&next, true), bypasses, "{case}");
        }
    }

    #[test]
    fn a_reset_waits_for_an_answer_and_then_for_silence() {
        for (case, passed, server, resets) in [
            ("idle", vec![], server(2100, 2000, 0, 0), true),
            ("just answered", vec![], server(9000, 1999, 0, 0), false),
            ("a slow call", vec![], server(5000, 9000, 0, 0), false),
            ("a reply on its way", vec![], server(9000, 5000, 0, 1), false),
            ("one that can be moved", vec![segment(100, 50, true)], server(9000, 5000, 0, 0), false),
        ] {
            assert_eq!(after(&passed).may_reset(&server), resets, "{case}");
        }
    }
}
