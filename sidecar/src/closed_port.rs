//! A port on which nobody can listen, so that the kernel refuses whatever is redirected to it.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use socket2::{Domain, Socket, Type};

pub struct ClosedPort {
    pub number: u16,
    /// It is bound and never listens.
    _socket: Socket,
}

impl ClosedPort {
    pub fn reserve() -> io::Result<ClosedPort> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into())?;
        let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        Ok(ClosedPort { number: address.port(), _socket: socket })
    }
}
