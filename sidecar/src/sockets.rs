//! Asks the kernel about the pod's TCP sockets: whether the server listens, and who reaches it without us.

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, SocketAddr},
};

use mcpfault_proxy::MARK;
use netlink_bindings::{
    inet_diag::{Msg, OpTcpDiagDump, ReqV2, Request, Sockid, TcpInfo, TcpState},
    traits::NetlinkRequest,
};

use super::netlink;

/// From linux/sock_diag.h. The library can only list sockets.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
const ANY_STATE: u32 = u32::MAX;

/// Asks for a socket's `tcp_info`.
const WITH_INFO: u8 = 1 << 1;

/// A socket's state at one moment.
#[derive(Clone, Default)]
pub struct SocketState {
    pub tcp: TcpInfo,
    /// Bytes that its program has yet to read.
    pub unread: u32,
    /// Bytes that it has written, and its peer has yet to acknowledge.
    pub unacknowledged: u32,
}

#[derive(Clone)]
pub struct PodSocket {
    family: u8,
    /// Names the socket to the kernel.
    id: Sockid,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    is_ours: bool,
}

/// The addresses on which something listens at this port.
pub fn listeners(port: u16) -> io::Result<Vec<IpAddr>> {
    let listeners = list(TcpState::Listen, |socket| socket.local.port() == port)?;
    Ok(listeners.iter().map(|socket| socket.local.ip()).collect())
}

/// The connections that have been taken on this port.
pub fn accepted(port: u16) -> io::Result<Vec<PodSocket>> {
    list(TcpState::Established, |socket| socket.local.port() == port)
}

/// The server's connections that did not come through the sidecar.
pub fn bypassing(port: u16) -> io::Result<Vec<PodSocket>> {
    let mut sockets = list(TcpState::Established, |socket| socket.local.port() == port || socket.peer.port() == port)?;
    sockets.retain(|socket| !socket.is_ours);
    let not_ours: HashSet<SocketAddr> = sockets.iter().map(|socket| socket.local).collect();
    sockets.retain(|socket| {
        let is_the_servers_end = socket.local.port() == port;
        // A peer inside the pod counts only if its own socket is seen not to be ours, since ours come and go as we list.
        let may_come_from_us = socket.is_peer_in_pod() && !not_ours.contains(&socket.peer);
        is_the_servers_end && !may_come_from_us
    });
    Ok(sockets)
}

impl PodSocket {
    pub fn is_peer_in_pod(&self) -> bool {
        self.peer.ip().is_loopback() || self.peer.ip() == self.local.ip()
    }

    /// A later connection may have the same addresses.
    pub fn is_same(&self, other: &PodSocket) -> bool {
        self.id.cookie == other.id.cookie
    }

    /// None once either end has begun to close it.
    pub fn state(&self) -> Option<SocketState> {
        let this_socket = ReqV2 { sockid: self.id.clone(), ext: WITH_INFO, ..tcp_sockets(self.family, ANY_STATE) };
        let mut state = None;
        let read = |reply: &[u8]| {
            let (socket, attributes) = OpTcpDiagDump::decode_reply(reply);
            let is_established = socket.state == TcpState::Established as u8;
            state = match attributes.get_tcp_info() {
                Ok(tcp) if is_established => {
                    Some(SocketState { tcp, unread: socket.rqueue, unacknowledged: socket.wqueue })
                }
                _ => None,
            };
        };
        netlink::send(libc::NETLINK_SOCK_DIAG as u16, SOCK_DIAG_BY_FAMILY, 0, this_socket.as_slice(), read).ok()?;
        state
    }

    /// Resets the connection, as `ss --kill` does.
    pub fn reset(&self) -> io::Result<()> {
        let this_socket = ReqV2 { sockid: self.id.clone(), ..tcp_sockets(self.family, ANY_STATE) };
        netlink::send(libc::NETLINK_SOCK_DIAG as u16, SOCK_DESTROY, 0, this_socket.as_slice(), |_| {})
    }

    fn read(reply: &[u8]) -> PodSocket {
        let (Msg { family, sockid: id, .. }, attributes) = OpTcpDiagDump::decode_reply(reply);
        PodSocket {
            family,
            local: SocketAddr::new(address(family, id.src), id.sport()),
            peer: SocketAddr::new(address(family, id.dst), id.dport()),
            is_ours: attributes.get_mark().is_ok_and(|mark| mark == MARK),
            id,
        }
    }
}

fn address(family: u8, bytes: [u8; 16]) -> IpAddr {
    if i32::from(family) == libc::AF_INET {
        let [a, b, c, d, ..] = bytes;
        IpAddr::from([a, b, c, d])
    } else {
        IpAddr::from(bytes).to_canonical()
    }
}

/// `states` has a bit for each [`TcpState`].
fn tcp_sockets(family: u8, states: u32) -> ReqV2 {
    ReqV2 { family, protocol: libc::IPPROTO_TCP as u8, states, ..ReqV2::default() }
}

fn list(state: TcpState, wanted: impl Fn(&PodSocket) -> bool) -> io::Result<Vec<PodSocket>> {
    let states = 1 << state as u32;
    let mut sockets = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let dump = Request::new().op_tcp_diag_dump(&tcp_sockets(family as u8, states));
        let listed = netlink::request(&dump, |reply| {
            let socket = PodSocket::read(reply);
            if wanted(&socket) {
                sockets.push(socket);
            }
        });
        // A kernel may have no IPv6.
        if family == libc::AF_INET {
            listed?;
        }
    }
    Ok(sockets)
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        net::{TcpListener, TcpStream},
    };

    use super::*;

    #[test]
    fn a_server_and_a_connection_that_is_not_ours_are_found() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        assert!(!listeners(address.port()).unwrap().is_empty());
        assert!(bypassing(address.port()).unwrap().is_empty());

        let mut client = TcpStream::connect(address).unwrap();
        let (accepted, _) = server.accept().unwrap();
        let peers: Vec<_> = bypassing(address.port()).unwrap().iter().map(|socket| socket.peer).collect();
        assert_eq!(peers, [client.local_addr().unwrap()]);

        let socket = bypassing(address.port()).unwrap().remove(0);
        client.write_all(b"four").unwrap();
        accepted.peek(&mut [0]).unwrap();
        let state = socket.state().unwrap();
        assert_eq!((state.unread, state.tcp.bytes_received), (4, 4));
        drop(accepted);
        assert!(socket.state().is_none());

        drop(server);
        assert!(listeners(address.port()).unwrap().is_empty());
    }
}
