//! Opens one of the sidecar's ports, for both IPv4 and IPv6 where the node has both.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    time::{Duration, Instant},
};

use mcpfault_proxy::BoxError;
use socket2::{Domain, Socket, Type};

/// A sidecar that this one replaces may need a moment to give up the ports.
const BIND_TIMEOUT: Duration = Duration::from_secs(5);
const BIND_AGAIN_AFTER: Duration = Duration::from_millis(200);

pub fn listen(port: u16) -> Result<TcpListener, BoxError> {
    let began = Instant::now();
    loop {
        match bind_any_address(port) {
            Ok(listener) => return Ok(listener),
            Err(error) if is_port_taken(&error) && began.elapsed() < BIND_TIMEOUT => {
                std::thread::sleep(BIND_AGAIN_AFTER)
            }
            Err(error) => return Err(format!("cannot listen on port {port}: {error}").into()),
        }
    }
}

fn bind_any_address(port: u16) -> io::Result<TcpListener> {
    match bind((Ipv6Addr::UNSPECIFIED, port).into()) {
        // A node may have no IPv6.
        Err(error) if !is_port_taken(&error) => bind((Ipv4Addr::UNSPECIFIED, port).into()),
        bound => bound,
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(4096)?;
    Ok(socket.into())
}

fn is_port_taken(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::AddrInUse
}
