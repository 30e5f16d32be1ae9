//! The old connections of one run, and what becomes of each of their packets.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr, TcpStream},
    sync::Arc,
    time::{Duration, Instant},
};

use mcpfault_proxy::ProxyRun;

use super::{history::ConnectionHistory, repair_socket::RepairSocket, segment::Segment};
use crate::{
    nftables,
    sockets::{self, PodSocket},
};

/// The kernel's lease is taken to end this much sooner than it does.
const LEASE_MARGIN: Duration = Duration::from_millis(500);
/// How long the reset of a moved connection's old socket is looked out for.
const RESET_AWAITED: Duration = Duration::from_secs(10);

pub struct OldConnections {
    run: Arc<ProxyRun>,
    port: u16,
    /// Whether those that stay silent are reset.
    resets_silent: bool,
    /// How many can be followed at once.
    max_followed: usize,
    /// By the client's address.
    open: HashMap<SocketAddr, OldConnection>,
    /// When each was moved.
    moved: HashMap<SocketAddr, Instant>,
    /// Until then, every packet of a followed connection is sure to come by us.
    leased_until: Instant,
    /// Whose calls have gone straight to the server since the last scan.
    callers: Vec<IpAddr>,
    /// How many have been closed with a call perhaps on them.
    pub cut: u32,
}

struct OldConnection {
    socket: PodSocket,
    history: ConnectionHistory,
    /// It was found after the start, and so may have carried calls of the run.
    is_late: bool,
    /// Whether its packets have been asked for yet.
    was_leased: bool,
}

/// What is to be done with a queued packet.
pub enum PacketAction {
    Pass,
    Drop,
    /// It passes, to this socket.
    Moved(TcpStream),
}

/// The connections whose calls the sidecar may have missed.
pub struct BypassScan {
    pub open: Vec<SocketAddr>,
    /// Sources of calls that are known to have gone by.
    pub callers: Vec<IpAddr>,
}

impl OldConnections {
    pub fn new(run: Arc<ProxyRun>, port: u16, resets_silent: bool, max_followed: usize) -> OldConnections {
        OldConnections {
            run,
            port,
            resets_silent,
            max_followed,
            open: HashMap::new(),
            moved: HashMap::new(),
            leased_until: Instant::now(),
            callers: Vec::new(),
            cut: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Takes the server's sockets as they are now, and has their packets queued for another lease. `is_running` is false once
    /// only the run's guard is left, which is no reason to cut anything.
    pub fn scan(&mut self, sockets: Vec<PodSocket>, is_running: bool) -> BypassScan {
        let has_started = self.run.started.is_cancelled();
        let mut known = std::mem::take(&mut self.open);
        for socket in sockets {
            let peer = socket.peer;
            let connection = match known.remove(&peer) {
                Some(connection) if connection.socket.is_same(&socket) => connection,
                _ => OldConnection {
                    socket,
                    history: ConnectionHistory::default(),
                    is_late: has_started,
                    was_leased: false,
                },
            };
            self.open.insert(peer, connection);
        }
        self.moved.retain(|_, at| at.elapsed() < RESET_AWAITED);
        self.renew_lease();
        if self.resets_silent && has_started && is_running {
            self.reset_silent_connections();
        }
        let is_unseen = |connection: &OldConnection| connection.is_late || !connection.history.is_followed();
        let open = self.open.iter().filter(|(_, connection)| is_unseen(connection)).map(|(peer, _)| *peer).collect();
        BypassScan { open, callers: std::mem::take(&mut self.callers) }
    }

    pub fn on_packet_from_client(&mut self, segment: &Segment) -> PacketAction {
        self.stop_following_if_lease_expired();
        let has_started = self.run.started.is_cancelled();
        if has_started && let Some(action) = self.try_to_move(segment) {
            return action;
        }
        let Some(connection) = self.open.get_mut(&segment.from) else { return PacketAction::Pass };
        let is_a_bypassing_call = connection.history.pass(segment, has_started);
        if is_a_bypassing_call {
            self.name_caller(segment.from.ip());
        }
        PacketAction::Pass
    }

    /// The client of a moved connection must not learn that the server's socket is gone.
    pub fn on_reset_from_server(&mut self, segment: &Segment) -> PacketAction {
        if self.moved.remove(&segment.to).is_some() { PacketAction::Drop } else { PacketAction::Pass }
    }

    /// None if the connection is left as it was.
    fn try_to_move(&mut self, segment: &Segment) -> Option<PacketAction> {
        if !segment.opens_a_request {
            return None;
        }
        let OldConnection { socket, history, .. } = self.open.get(&segment.from)?;
        let server = socket.state()?;
        if socket.local != segment.to || !history.may_move(segment, &server) {
            return None;
        }
        let repair_socket = match self.close_the_servers_end(socket, segment) {
            Ok(repair_socket) => repair_socket,
            Err(error) => {
                tracing::warn!(%error, "cannot move a connection");
                return None;
            }
        };
        self.open.remove(&segment.from);
        // If this process has just been frozen, the client may have sent the request again, and the server have run it.
        let taken = if self.has_lease_expired() {
            self.name_caller(segment.from.ip());
            Err(io::ErrorKind::TimedOut.into())
        } else {
            repair_socket.take_over(segment, &server)
        };
        match taken {
            Ok(stream) => {
                self.moved.insert(segment.from, Instant::now());
                Some(PacketAction::Moved(stream))
            }
            Err(error) => {
                tracing::warn!(%error, "a connection was lost as it was moved");
                self.cut += 1;
                Some(PacketAction::Drop)
            }
        }
    }

    /// Gives the socket that is to take its place. After an error, the server still has the connection.
    fn close_the_servers_end(&self, socket: &PodSocket, segment: &Segment) -> io::Result<RepairSocket> {
        // A server that is shutting down may serve its old connections, and take no new one of ours.
        if sockets::listeners(self.port)?.is_empty() {
            return Err(io::Error::other("the server is not listening"));
        }
        let repair_socket = RepairSocket::prepare(segment)?;
        if self.has_lease_expired() {
            return Err(io::Error::other("the sidecar was frozen, and the server may have the request"));
        }
        socket.reset()?;
        Ok(repair_socket)
    }

    fn name_caller(&mut self, caller: IpAddr) {
        if !self.callers.contains(&caller) {
            self.callers.push(caller);
        }
    }

    fn renew_lease(&mut self) {
        let followed = self.open.values_mut().filter(|connection| connection.history.is_followed());
        for connection in followed.skip(self.max_followed) {
            connection.history.stop_following();
        }
        let followed = self.open.iter().filter(|(_, connection)| connection.history.is_followed());
        let ports: Vec<u16> = followed.map(|(peer, _)| peer.port()).collect();
        let began = Instant::now();
        match nftables::queue::lease(self.port, &ports) {
            Ok(()) => {
                self.stop_following_if_lease_expired();
                self.leased_until = began + nftables::LEASE - LEASE_MARGIN;
                for connection in self.open.values_mut() {
                    connection.was_leased = true;
                }
            }
            Err(error) => {
                tracing::debug!(%error, "cannot queue the packets of old connections");
                for connection in self.open.values_mut() {
                    connection.history.stop_following();
                }
            }
        }
    }

    fn has_lease_expired(&self) -> bool {
        Instant::now() > self.leased_until
    }

    /// Once packets may have gone by us, one that waits in the queue may be a request that the server has run.
    fn stop_following_if_lease_expired(&mut self) {
        if self.has_lease_expired() {
            let leased = self.open.values_mut().filter(|connection| connection.was_leased);
            for connection in leased {
                connection.history.stop_following();
            }
        }
    }

    /// Packets wait in the queue meanwhile, so a request that crosses a reset does not reach the server.
    fn reset_silent_connections(&mut self) {
        let mut were_reset = Vec::new();
        for (peer, OldConnection { socket, history, .. }) in &self.open {
            let Some(server) = socket.state() else { continue };
            if !history.may_reset(&server) {
                continue;
            }
            let Ok(()) = socket.reset() else { continue };
            were_reset.push(*peer);
            // From outside, a response that has ended looks just like one that is still to go on.
            if server.tcp.bytes_received > 0 {
                self.cut += 1;
            }
        }
        for peer in were_reset {
            self.open.remove(&peer);
        }
    }
}
