//! A test connection through the redirect. It is made before any client's is sent that way.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, OnceLock, mpsc},
    time::Duration,
};

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use super::nftables::redirect::TEST_MARK;

const TIMEOUT: Duration = Duration::from_secs(2);

pub struct TestConnection {
    /// The pod's own address, as the operator dialled it.
    pod_address: Arc<OnceLock<IpAddr>>,
    /// The source of the connection that is on its way, and whom to tell when it has come.
    awaited: Mutex<Option<(SocketAddr, mpsc::Sender<()>)>>,
}

impl TestConnection {
    pub fn new(pod_address: Arc<OnceLock<IpAddr>>) -> TestConnection {
        TestConnection { pod_address, awaited: Mutex::new(None) }
    }

    /// Dials the server's port, and waits for the proxy to take that connection.
    pub fn send(&self, port: u16) -> io::Result<()> {
        let pod_address = self.pod_address.get().copied().unwrap_or(Ipv4Addr::LOCALHOST.into());
        let server = SocketAddr::new(pod_address, port);
        let socket = Socket::new(Domain::for_address(server), Type::STREAM, None)?;
        socket.set_mark(TEST_MARK)?;
        socket.bind(&SocketAddr::new(pod_address, 0).into())?;
        let source = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        let (arrived, arrival) = mpsc::channel();
        *self.awaited.lock() = Some((source, arrived));

        let connected = socket.connect_timeout(&server.into(), TIMEOUT);
        // The proxy resets it at once, which may be before it is seen to be open.
        let wait = if connected.is_ok() { TIMEOUT } else { Duration::ZERO };
        let has_arrived = arrival.recv_timeout(wait).is_ok();
        *self.awaited.lock() = None;
        if has_arrived {
            return Ok(());
        }
        connected?;
        Err(io::Error::other("it reached another program"))
    }

    /// True if a connection that the proxy has taken is the test connection. It has then arrived, and is to go no further.
    pub fn claim_if_from(&self, peer: SocketAddr) -> bool {
        let is_from_peer =
            |source: &SocketAddr| source.ip() == peer.ip().to_canonical() && source.port() == peer.port();
        let awaited = self.awaited.lock().take_if(|(source, _)| is_from_peer(source));
        let Some((_, arrived)) = awaited else { return false };
        arrived.send(()).is_ok()
    }
}
