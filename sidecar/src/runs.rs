//! What the sidecar needs to know of the proxy's runs, however it is placed.

use std::sync::Arc;

use mcpfault_proxy::{Proxy, ProxyRun, TlsIdentity};
use tokio::sync::mpsc::UnboundedReceiver;

/// Each run, as its plan comes.
pub type RunReceiver = UnboundedReceiver<Arc<ProxyRun>>;

/// The server's certificate and key, if the latest run names them.
pub fn server_identity(proxy: &Proxy) -> Option<Arc<TlsIdentity>> {
    let files = proxy.latest_run()?.plan().pod.as_ref()?.tls.clone()?;
    Some(Arc::new(TlsIdentity(files)))
}
