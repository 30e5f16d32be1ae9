//! Moves connections that are older than the sidecar to it, each between two of its requests.
//!
//! Closing one would not do: a request can cross the close, and a response that is still to go on looks idle from outside.
//! So the connection stays open, and only its server's end changes hands:
//!
//! 1. The kernel shows us each packet from the client, before the server gets it.
//! 2. One opens a new request. It waits in the queue.
//! 3. The server's socket is closed, and the reset that this sends is dropped.
//! 4. A socket of ours takes its place, and gets the packet. From then on it is a connection like any other of the proxy's.
//!
//! The server sees an idle connection end and a new one begin. The client sees nothing.

mod connections;
mod history;
mod repair_socket;
mod segment;

use std::{io, net::TcpStream, sync::Arc, time::Duration};

use mcpfault_proxy::{MARK, ProxyRun};
use nfq::{Message, Queue, Verdict};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

pub use self::connections::BypassScan;
use self::{
    connections::{OldConnections, PacketAction},
    segment::Segment,
};
use super::{
    nftables::queue::{self, QUEUE},
    sockets::PodSocket,
};

/// Room for the headers of a packet, and for the first line of a request.
const READ_BYTES: u16 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

pub struct Drain {
    /// Takes each connection that has been moved.
    moved: UnboundedSender<TcpStream>,
    has_reader: Mutex<bool>,
    /// Those of the run that is being drained for. While this is locked, their packets wait.
    connections: Mutex<Option<OldConnections>>,
}

impl Drain {
    pub fn new(moved: UnboundedSender<TcpStream>) -> Drain {
        Drain { moved, has_reader: Mutex::new(false), connections: Mutex::new(None) }
    }

    /// On a node that cannot queue packets, none is moved, and all count as bypassing.
    pub fn begin(self: &Arc<Self>, run: Arc<ProxyRun>, port: u16, resets_silent: bool) {
        let queueing = self.start_reading().and_then(|()| queue::install());
        if let Err(error) = &queueing {
            tracing::warn!(%error, "cannot move old connections; the node needs nfnetlink_queue, nft_compat and xt_NFQUEUE");
        }
        let max_followed = if queueing.is_ok() { queue::MAX_CONNECTIONS } else { 0 };
        *self.connections.lock() = Some(OldConnections::new(run, port, resets_silent, max_followed));
    }

    /// `list` gives the server's sockets that are in the run's scope. None of them is moved while it does.
    pub fn scan(&self, list: impl FnOnce() -> io::Result<Vec<PodSocket>>, is_running: bool) -> io::Result<BypassScan> {
        let mut connections = self.connections.lock();
        let connections = connections.as_mut().ok_or(io::ErrorKind::NotFound)?;
        Ok(connections.scan(list()?, is_running))
    }

    /// Whether there are connections whose lease must be kept up.
    pub fn has_connections(&self) -> bool {
        self.connections.lock().as_ref().is_some_and(|connections| !connections.is_empty())
    }

    /// How many connections have been closed in this run with a call perhaps on them.
    pub fn cut(&self) -> u32 {
        self.connections.lock().as_ref().map_or(0, |connections| connections.cut)
    }

    /// Lets every packet go straight to the server again.
    pub fn end(&self) {
        if let Some(connections) = self.connections.lock().as_mut() {
            connections.scan(Vec::new(), false);
        }
    }

    /// The thread stays for later runs.
    fn start_reading(self: &Arc<Self>) -> io::Result<()> {
        let mut has_reader = self.has_reader.lock();
        if *has_reader {
            return Ok(());
        }
        // A full queue drops packets, which are sent again. Were they let by, the server could get a request that we hold.
        let mut queue = Queue::open()?;
        queue.bind(QUEUE)?;
        queue.set_copy_range(QUEUE, READ_BYTES)?;
        queue.set_recv_gso(QUEUE, true)?;
        let drain = self.clone();
        std::thread::Builder::new().name("drain".into()).spawn(move || drain.read(queue))?;
        *has_reader = true;
        Ok(())
    }

    fn read(&self, mut queue: Queue) {
        loop {
            let answered = queue.recv().and_then(|mut packet| {
                let mut connections = self.connections.lock();
                packet.set_verdict(self.verdict(&packet, connections.as_mut()));
                queue.verdict(packet)
            });
            if let Err(error) = answered {
                tracing::debug!(%error, "a queued packet was lost");
                std::thread::sleep(PAUSE_AFTER_ERROR);
            }
        }
    }

    fn verdict(&self, packet: &Message, connections: Option<&mut OldConnections>) -> Verdict {
        let segment = Segment::read(packet.get_payload(), packet.get_original_len());
        let (Some(segment), Some(connections)) = (segment, connections) else { return Verdict::Accept };
        let is_from_client = i32::from(packet.get_hook()) == libc::NF_INET_LOCAL_IN;
        let is_from_our_socket = packet.get_nfmark() == MARK;
        let action = if is_from_client {
            connections.on_packet_from_client(&segment)
        } else if is_from_our_socket {
            PacketAction::Pass
        } else {
            connections.on_reset_from_server(&segment)
        };
        match action {
            PacketAction::Pass => Verdict::Accept,
            PacketAction::Drop => Verdict::Drop,
            PacketAction::Moved(stream) => {
                _ = self.moved.send(stream);
                Verdict::Accept
            }
        }
    }
}
