//! Finds the connections that reach the server past the sidecar, and has them moved if the run asks for that.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use mcpfault_proxy::{BypassReport, Proxy};

use super::{
    drain::{BypassScan, Drain},
    sockets::{self, PodSocket},
};

/// Listing connections walks a table that the whole node shares, so it is done seldom when there are none to follow.
const IDLE_SCAN_EVERY: Duration = Duration::from_secs(2);
/// A connection that has been seen for less is not named: it may be the last call from before the redirect.
const NAMED_AFTER: Duration = Duration::from_millis(400);
/// With no redirect, the kubelet's probes go straight to the server too, and some are slow.
const NAMED_AFTER_IF_RESIDENT: Duration = Duration::from_secs(2);

pub struct BypassWatch {
    port: u16,
    /// A resident sidecar has no privilege, so its own connections cannot be told from others inside the pod.
    is_live: bool,
    /// None unless the run asks for old connections to be moved.
    drain: Option<Arc<Drain>>,
    /// Those that a sidecar before this one still relays, unread.
    predecessor_sockets: Vec<PodSocket>,
    next_scan: Instant,
    /// Each open one, and when it was first seen.
    open: HashMap<SocketAddr, Instant>,
    /// The sources that are to be named in the next report.
    callers: Vec<IpAddr>,
}

impl BypassWatch {
    pub fn new(
        port: u16,
        is_live: bool,
        drain: Option<Arc<Drain>>,
        predecessor_sockets: Vec<PodSocket>,
    ) -> BypassWatch {
        BypassWatch {
            port,
            is_live,
            drain,
            predecessor_sockets,
            next_scan: Instant::now(),
            open: HashMap::new(),
            callers: Vec::new(),
        }
    }

    /// For when connections may have been made straight to the server.
    pub fn scan_soon(&mut self) {
        self.next_scan = Instant::now();
    }

    /// For while the server is down.
    pub fn forget(&mut self) {
        self.open.clear();
        self.scan_soon();
    }

    pub fn scan_if_due(&mut self, proxy: &Proxy) -> io::Result<()> {
        let has_any = !self.open.is_empty() || self.drain.as_ref().is_some_and(|drain| drain.has_connections());
        if !has_any && Instant::now() < self.next_scan {
            return Ok(());
        }
        let scan = self.scan(proxy)?;
        let now = Instant::now();
        let first_seen = |peer: SocketAddr| (peer, self.open.get(&peer).copied().unwrap_or(now));
        self.open = scan.open.into_iter().map(first_seen).collect();
        let named_after = if self.is_live { NAMED_AFTER } else { NAMED_AFTER_IF_RESIDENT };
        for (peer, since) in &self.open {
            if now - *since >= named_after {
                self.callers.push(peer.ip());
            }
        }
        self.callers.extend(scan.callers);
        self.next_scan = now + IDLE_SCAN_EVERY;
        Ok(())
    }

    fn scan(&mut self, proxy: &Proxy) -> io::Result<BypassScan> {
        let list_in_scope = || {
            let mut direct = sockets::bypassing(self.port)?;
            direct.retain(|socket| {
                let may_be_our_own = !self.is_live && socket.is_peer_in_pod();
                proxy.covers_source(socket.peer.ip()) && !may_be_our_own
            });
            Ok(direct)
        };
        let mut scan = match &self.drain {
            Some(drain) => drain.scan(list_in_scope, proxy.has_lease())?,
            None => {
                let open = list_in_scope()?.iter().map(|socket| socket.peer).collect();
                BypassScan { open, callers: Vec::new() }
            }
        };
        self.predecessor_sockets.retain(|socket| socket.state().is_some());
        for socket in &self.predecessor_sockets {
            if proxy.covers_source(socket.peer.ip()) {
                scan.open.push(socket.peer);
            }
        }
        Ok(scan)
    }

    pub fn take_report(&mut self) -> BypassReport {
        let callers = std::mem::take(&mut self.callers);
        let cut = self.drain.as_ref().map_or(0, |drain| drain.cut());
        BypassReport { open: self.open.keys().map(SocketAddr::ip).collect(), callers, cut }
    }
}
