//! Reads the start of a queued packet.

use std::net::{IpAddr, SocketAddr};

use etherparse::{LaxNetSlice, LaxSlicedPacket, TcpOptionElement, TransportSlice};

#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub seq: u32,
    pub ack: u32,
    /// As it is on the wire, not scaled.
    pub window: u16,
    /// The latest timestamp that its sender has had from its receiver.
    pub echoed_timestamp: Option<u32>,
    pub data_bytes: u32,
    /// Its data opens with the whole first line of an HTTP/1 request.
    pub opens_a_request: bool,
    /// It has an option that a socket of ours could not go on with, such as a signature or multipath.
    pub has_unsupported_options: bool,
}

impl Segment {
    /// `length` is that of the whole packet.
    pub fn read(start: &[u8], length: usize) -> Option<Segment> {
        let packet = LaxSlicedPacket::from_ip(start).ok()?;
        let (from, to): (IpAddr, IpAddr) = match packet.net? {
            LaxNetSlice::Ipv4(ip) => (ip.header().source_addr().into(), ip.header().destination_addr().into()),
            LaxNetSlice::Ipv6(ip) => (ip.header().source_addr().into(), ip.header().destination_addr().into()),
            _ => return None,
        };
        let TransportSlice::Tcp(tcp) = packet.transport? else { return None };
        let echo = |option| if let TcpOptionElement::Timestamp(_, echoed) = option { Some(echoed) } else { None };
        Some(Segment {
            from: SocketAddr::new(from, tcp.source_port()),
            to: SocketAddr::new(to, tcp.destination_port()),
            seq: tcp.sequence_number(),
            ack: tcp.acknowledgment_number(),
            window: tcp.window_size(),
            echoed_timestamp: tcp.options_iterator().flatten().find_map(echo),
            data_bytes: (tcp.payload().len() + length.saturating_sub(start.len())) as u32,
            opens_a_request: tcp.ack() && opens_a_request(tcp.payload()),
            has_unsupported_options: tcp.options_iterator().any(|option| option.is_err()),
        })
    }
}

fn opens_a_request(data: &[u8]) -> bool {
    let Some(end) = data.iter().position(|byte| *byte == b'\n') else { return false };
    let mut request = httparse::Request::new(&mut []);
    request.parse(&data[..=end]).is_ok() && request.version.is_some()
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    #[test]
    fn only_a_whole_request_line_opens_a_request() {
        for (data, opens) in [
            (&b"POST /mcp?key=1 HTTP/1.1\r\nHost: a"[..], true),
            (b"DELETE /mcp HTTP/1.1\r\n", true),
            (b"POST /mcp HTTP/1.1", false),
            (br#"POST /mcp HTTP/1.1\r\n"}}"#, false),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n", false),
            (b"\x17\x03\x03\x00\x01\n", false),
            (b"\r\n", false),
        ] {
            assert_eq!(opens_a_request(data), opens, "{}", data.escape_ascii());
        }
    }

    #[test]
    fn a_packet_is_read_from_its_start_alone() {
        let data = [&b"POST / HTTP/1.1\r\n"[..], &[b'a'; 983]].concat();
        for ip in [PacketBuilder::ipv4([10, 0, 0, 1], [10, 0, 0, 2], 9), PacketBuilder::ipv6([1; 16], [2; 16], 9)] {
            let tcp = ip.tcp(4000, 80, 7, 500).ack(9).options(&[TcpOptionElement::Timestamp(1, 2)]).unwrap();
            let mut packet = Vec::new();
            tcp.write(&mut packet, &data).unwrap();

            let segment = Segment::read(&packet[..200], packet.len()).unwrap();

            assert_eq!((segment.from.port(), segment.to.port(), segment.seq, segment.ack), (4000, 80, 7, 9));
            assert_eq!((segment.data_bytes, segment.echoed_timestamp), (1000, Some(2)));
            assert!(segment.opens_a_request && !segment.has_unsupported_options);
        }
    }
}
