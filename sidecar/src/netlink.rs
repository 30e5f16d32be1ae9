//! Sends netlink messages to the kernel and reads its replies. The image holds no `nft` or `ss`.
//!
//! `netlink-bindings` makes and reads the messages. Its socket crate is not used, because that has no read timeout and
//! reports every failure to open a socket as EPERM.

use std::{
    io::{self, Read},
    time::Duration,
};

use netlink_bindings::{
    builtin::Nlmsghdr,
    traits::{NetlinkChained, NetlinkRequest, Protocol},
};
use socket2::{Domain, Socket, Type};

const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
/// The most that the kernel puts into one datagram.
const MAX_DATAGRAM_BYTES: usize = 32 << 10;
/// The number of the first message on each socket.
pub const FIRST_SEQ: u32 = 1;

/// Makes one request, and gives each reply's payload to `on_reply`.
pub fn request(request: &impl NetlinkRequest, on_reply: impl FnMut(&[u8])) -> io::Result<()> {
    let Protocol::Raw { protonum, request_type } = request.protocol() else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    send(protonum, request_type, request.flags(), request.payload(), on_reply)
}

/// The same for a kind of request that the library does not have.
pub fn send(protocol: u16, kind: u16, flags: u16, payload: &[u8], on_reply: impl FnMut(&[u8])) -> io::Result<()> {
    let header = Nlmsghdr {
        len: (Nlmsghdr::len() + payload.len()) as u32,
        r#type: kind,
        flags: flags | (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16,
        seq: FIRST_SEQ,
        pid: 0,
    };
    exchange(protocol, &[header.as_slice(), payload].concat(), FIRST_SEQ, on_reply)
}

/// Commits a transaction whose messages are numbered from [`FIRST_SEQ`].
pub fn commit(transaction: &impl NetlinkChained) -> io::Result<()> {
    let end_marker = FIRST_SEQ + transaction.chain_len() as u32 - 1;
    // Before Linux 6.10 the marker gets no acknowledgement. Any error comes before that of the last change.
    let last_change = end_marker - 1;
    exchange(transaction.protonum(), transaction.payload(), last_change, |_| {})
}

/// Returns at the first error, or once the message numbered `last_seq` has been answered in full.
fn exchange(protocol: u16, messages: &[u8], last_seq: u32, mut on_reply: impl FnMut(&[u8])) -> io::Result<()> {
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(i32::from(protocol).into()))?;
    socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
    socket.send(messages)?;
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        let received = socket.read(&mut buffer)?;
        let mut rest = &buffer[..received];
        while let Some(header) = rest.get(..Nlmsghdr::len()).and_then(Nlmsghdr::new_from_slice) {
            let length = header.len as usize;
            let payload = rest.get(Nlmsghdr::len()..length).ok_or(io::ErrorKind::InvalidData)?;
            if matches!(i32::from(header.r#type), libc::NLMSG_ERROR | libc::NLMSG_DONE) {
                outcome(payload)?;
                if header.seq == last_seq {
                    return Ok(());
                }
            } else {
                on_reply(payload);
            }
            rest = rest.get(length.next_multiple_of(libc::NLA_ALIGNTO as usize)..).unwrap_or_default();
        }
    }
}

/// An acknowledgement, or the end of a dump, opens with zero or a negated `errno`.
fn outcome(payload: &[u8]) -> io::Result<()> {
    match payload.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
    }
}
