//! Has clients take their next call to a new connection, which no longer comes to the proxy.
//!
//! A client is told so in a response: `Connection: close`, or GOAWAY on HTTP/2. It then closes the connection itself, and
//! no request of its can cross the close.

use std::{net::IpAddr, time::Duration};

use mcpfault_engine::Sources;
use tokio::{sync::watch, time::sleep};

/// A silent connection has no response to carry that, and is closed after this long. The official SDKs give one up after
/// 4 or 5 s, so none of their requests can be on its way by then.
const SILENCE: Duration = Duration::from_secs(6);

pub struct HandBack(watch::Sender<Sources>);

impl Default for HandBack {
    fn default() -> HandBack {
        HandBack(watch::Sender::new(Sources::nobody()))
    }
}

impl HandBack {
    /// It holds for later connections from these sources too, until `stop`.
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

    /// For a connection that has just fallen silent: returns when it is to be closed with no word.
    pub(crate) async fn until_overdue(&self, source: IpAddr) {
        loop {
            self.until_due(source).await;
            // Boxed, or it would take its room in every connection.
            Box::pin(sleep(SILENCE)).await;
            if self.is_due(source) {
                return;
            }
        }
    }
}
