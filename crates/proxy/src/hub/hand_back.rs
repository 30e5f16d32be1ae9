//! Makes clients take their next call to a new connection, which no longer comes to the proxy.
//!
//! A client is told so in a response: `Connection: close`, or GOAWAY on HTTP/2. It then closes the connection itself, and
//! no request of its can cross the close. A silent connection is left open, since some clients fail their next call if
//! theirs has been closed.

use std::net::IpAddr;

use mcpfault_engine::Sources;
use tokio::sync::watch;

pub struct HandBack(watch::Sender<Sources>);

impl Default for HandBack {
    fn default() -> HandBack {
        HandBack(watch::Sender::new(Sources::nobody()))
    }
}

impl HandBack {
    /// Hands back the connections from these sources, and any later ones, until `stop`.
    pub fn begin(&self, sources: Sources) {
        self.0.send_replace(sources);
    }

    pub fn stop(&self) {
        self.0.send_replace(Sources::nobody());
    }

    pub(crate) fn is_due(&self, source: IpAddr) -> bool {
        self.0.borrow().contains(source)
    }

    pub(crate) async fn until_due(&self, source: IpAddr) {
        _ = self.0.subscribe().wait_for(|sources| sources.contains(source)).await;
    }
}
