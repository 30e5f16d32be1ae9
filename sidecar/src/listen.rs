//! Opens one of the sidecar's ports, for both IPv4 and IPv6 where the node has both.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::{Duration, Instant},
};

use mcpfault_proxy::BoxError;
use socket2::{Domain, Socket, Type};

/// A sidecar that this one replaces may need a moment to give up the ports.
const BIND_TIMEOUT: Duration = Duration::from_secs(5);
const BIND_AGAIN_AFTER: Duration = Duration::from_millis(200);

pub fn listen(port: u16) -> Result<std::net::TcpListener, BoxError> {
    let bind = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(4096).map(|()| socket.into())
    };
    let began = Instant::now();
    loop {
        let bound = bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error: io::Error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => bind((Ipv4Addr::UNSPECIFIED, port).into()),
        });
        match bound {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && began.elapsed() < BIND_TIMEOUT => {
                std::thread::sleep(BIND_AGAIN_AFTER)
            }
            bound => return bound.map_err(|error| format!("cannot listen on port {port}: {error}").into()),
        }
    }
}
