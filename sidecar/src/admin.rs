//! The admin port: takes orders from the operator, and from nobody else.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::StreamExt;
use mcpfault_protocol::link::{LINK_VERSION, MAX_MESSAGE_BYTES, Notice, Order};
use mcpfault_proxy::{BoxError, Proxy};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::server::TlsStream;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{admin_tls::AdminTls, guard_wait::GuardWait, order_parsing::parse_order};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
const WRITE_BYTES: usize = 64 << 10;
const MAX_HANDSHAKES: usize = 32;
/// The operator speaks every second or two.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// This pod's end of the link.
pub struct OperatorLink {
    pub proxy: Arc<Proxy>,
    pub pod_uid: String,
    /// Set to the address at which the operator has reached this pod.
    pub reached_at: Arc<OnceLock<IpAddr>>,
    /// None in a live sidecar.
    pub wait: Option<Arc<GuardWait>>,
}

impl OperatorLink {
    fn obey(&self, order: Order) {
        let ends_the_wait = GuardWait::is_ended_by(&order);
        self.proxy.obey(order);
        if ends_the_wait && let Some(wait) = &self.wait {
            wait.end();
        }
        self.save_guard_state();
    }

    fn save_guard_state(&self) {
        if let Some(wait) = &self.wait
            && wait.is_over()
        {
            wait.save_state(self.proxy.is_linked() && self.proxy.may_be_guarding());
        }
    }
}

pub async fn serve(link: Arc<OperatorLink>, listener: TcpListener, admin_tls: AdminTls) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    while let Ok(permit) = handshakes.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(acceptor) = admin_tls.acceptor() else { continue };
        drop(stream.set_nodelay(true));
        let handshake = acceptor.accept(stream);
        let link = link.clone();
        tokio::spawn(async move {
            let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, handshake).await else {
                tracing::debug!(%peer, "refused a client that is not the operator");
                return;
            };
            drop(permit);
            let (tcp, _) = stream.get_ref();
            if let Ok(local_address) = tcp.local_addr() {
                link.reached_at.get_or_init(|| local_address.ip().to_canonical());
            }
            if let Err(error) = serve_operator(&link, stream).await {
                tracing::debug!(%error, "the link to the operator ended");
            }
            link.proxy.disconnected();
            link.save_guard_state();
        });
    }
}

async fn serve_operator(link: &OperatorLink, stream: TlsStream<TcpStream>) -> Result<(), BoxError> {
    let proxy = &link.proxy;
    let (reader, mut writer) = tokio::io::split(stream);
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
    let mut unsent = Vec::new();
    add_line(&Notice::Hello { pod_uid: link.pod_uid.clone(), link_version: LINK_VERSION }, &mut unsent)?;
    send(&mut unsent, &mut writer).await?;
    // An operator that finds the wrong pod here hangs up without an order, and must not have displaced the right link.
    let first = timeout(SILENCE_TIMEOUT, lines.next()).await?.ok_or("no order came")?;
    let mut notices = proxy.connect();
    let mut lines = futures::stream::iter([first]).chain(lines);
    let obey = async {
        while let Some(line) = timeout(SILENCE_TIMEOUT, lines.next()).await? {
            match parse_order(&line?) {
                Ok(order) => link.obey(order),
                // A plan that is not understood whole is not followed at all, nor is the one that it was to replace.
                Err(error) => {
                    proxy.obey(Order::Release);
                    proxy.notify(Notice::PlanRejected(error.to_string()));
                }
            }
        }
        Ok(())
    };
    let report = async {
        while let Some(notice) = notices.recv().await {
            add_line(&notice, &mut unsent)?;
            // Notices that wait together go in one write.
            if notices.is_empty() || unsent.len() >= WRITE_BYTES {
                send(&mut unsent, &mut writer).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = obey => ended,
        ended = report => ended,
    }
}

fn add_line(notice: &Notice, out: &mut Vec<u8>) -> serde_json::Result<()> {
    serde_json::to_writer(&mut *out, notice)?;
    out.push(b'\n');
    Ok(())
}

async fn send(unsent: &mut Vec<u8>, writer: &mut (impl AsyncWrite + Unpin)) -> std::io::Result<()> {
    writer.write_all(unsent).await?;
    unsent.clear();
    unsent.shrink_to(4 * WRITE_BYTES);
    writer.flush().await
}
