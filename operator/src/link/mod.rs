//! The operator's connection to one sidecar.

mod caller_names;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, bail, ensure};
use futures::{SinkExt, StreamExt, future::BoxFuture};
use mcpfault_cluster::attach::RunningSidecar;
use mcpfault_conductor::SidecarId;
use mcpfault_protocol::{
    link::{ADMIN_PORT, Batch, Claim, LINK_VERSION, MAX_MESSAGE_BYTES, Notice, Order, SIDECAR_NAME},
    pin::CertificatePin,
    time::Time,
};
use tokio::{
    net::TcpStream,
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_rustls::client::TlsStream;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{
    codec::{Framed, LinesCodec},
    task::AbortOnDropHandle,
};

use self::caller_names::{MAX_LOOKUPS_AT_ONCE, name_agents, name_bypassing_callers, name_claimant};
use crate::context::Context;

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Handshakes share the processor. With no limit, a large fleet's would all time out together on a busy node, at every try.
pub const MAX_DIALS_AT_ONCE: usize = 32;
/// A sidecar is pinged at least every two seconds.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for all the hidden writes that a sidecar is told of when it joins.
const MAX_QUEUED_ORDERS: usize = 1 << 17;
const MAX_UNNAMED_CLAIMS: usize = 4096;

pub enum LinkEvent {
    Up,
    /// The sidecar speaks another version of the link. It can be told only to retire.
    OtherVersion,
    Notice(Box<Notice>),
    Down(String),
}

/// Dropping it closes the connection, which ends the sidecar's faults.
pub struct SidecarLink {
    orders: mpsc::Sender<Order>,
    _task: AbortOnDropHandle<()>,
}

/// Where a sidecar listens, and what it takes to authenticate both ends.
#[derive(Clone)]
pub struct SidecarEndpoint {
    pub id: SidecarId,
    pub address: SocketAddr,
    pub pod_uid: String,
    /// The certificate that it trusts.
    pub authority: String,
    pub pin: Arc<CertificatePin>,
}

impl SidecarEndpoint {
    pub fn new(id: SidecarId, running: &RunningSidecar, pod_uid: &str) -> SidecarEndpoint {
        SidecarEndpoint {
            id,
            address: (running.address, ADMIN_PORT).into(),
            pod_uid: pod_uid.into(),
            authority: running.authority.clone(),
            pin: Arc::new(CertificatePin::to_first_seen()),
        }
    }
}

type LinkEventSender = mpsc::Sender<(SidecarId, LinkEvent)>;

type LineStream = Framed<TlsStream<TcpStream>, LinesCodec>;

/// Opens one run's links. Its dials take turns, so that pods which it cannot reach hold up no other run.
#[derive(Clone)]
pub struct Dialler {
    context: Arc<Context>,
    events: LinkEventSender,
    dial_permits: Arc<Semaphore>,
}

impl Dialler {
    pub fn new(context: Arc<Context>, events: LinkEventSender) -> Dialler {
        Dialler { context, events, dial_permits: Arc::new(Semaphore::new(MAX_DIALS_AT_ONCE)) }
    }

    pub fn open(&self, endpoint: SidecarEndpoint) -> SidecarLink {
        let (orders, queue) = mpsc::channel(MAX_QUEUED_ORDERS);
        let dialler = self.clone();
        let task = tokio::spawn(async move {
            let ended = match dialler.run_link(&endpoint, queue).await {
                Ok(()) => "the connection closed".into(),
                Err(error) => format!("{error:#}"),
            };
            drop(dialler.events.send((endpoint.id, LinkEvent::Down(ended))).await);
        });
        SidecarLink { orders, _task: AbortOnDropHandle::new(task) }
    }

    async fn run_link(&self, endpoint: &SidecarEndpoint, orders: mpsc::Receiver<Order>) -> anyhow::Result<()> {
        let (lines, version) = dial_with_permit(&self.dial_permits, handshake_with(&self.context, endpoint)).await??;
        if version != LINK_VERSION {
            self.events.send((endpoint.id, LinkEvent::OtherVersion)).await?;
            return relay_only_retire(lines, orders).await;
        }
        self.events.send((endpoint.id, LinkEvent::Up)).await?;
        relay(&self.context, endpoint.id, lines, orders, &self.events).await
    }
}

impl SidecarLink {
    /// Tells the sidecar to let go, and closes the connection once that has had time to arrive.
    pub fn release(self) {
        self.send(Order::Release);
        tokio::spawn(async move {
            tokio::time::sleep(DIAL_TIMEOUT).await;
            drop(self);
        });
    }

    /// An order that a stalled sidecar has no room for is dropped. Its silence ends the link soon after.
    pub fn send(&self, order: Order) {
        drop(self.orders.try_send(order));
    }

    pub fn send_after(&self, wait: impl Future<Output = ()> + Send + 'static, order: Order) {
        let orders = self.orders.clone();
        tokio::spawn(async move {
            wait.await;
            drop(orders.try_send(order));
        });
    }
}

/// Gives a sidecar an order on a link of its own, and returns once that has been followed.
pub async fn send_one_order(context: &Context, endpoint: &SidecarEndpoint, order: Order) -> anyhow::Result<()> {
    let exchange = async {
        let (mut lines, version) = handshake_with(context, endpoint).await?;
        ensure!(version == LINK_VERSION, "its sidecar is from another release");
        for order in [order, Order::Ping(Time::now())] {
            lines.send(serde_json::to_string(&order)?).await?;
        }
        // Orders are followed in turn, so the answer to the ping comes after the order has been.
        loop {
            let line = lines.next().await.context("the sidecar hung up")??;
            if let Notice::Pong { .. } = Notice::parse(&line)? {
                return Ok(());
            }
        }
    };
    timeout(SILENCE_TIMEOUT, exchange).await.context("no answer")?
}

/// The wait for a permit does not count toward the timeout.
async fn dial_with_permit<T>(dial_permits: &Semaphore, dial: impl Future<Output = T>) -> anyhow::Result<T> {
    let _permit = dial_permits.acquire().await?;
    timeout(DIAL_TIMEOUT, dial).await.context("no answer")
}

/// Connects, and checks that the sidecar which answers is that of the pod. Gives its version of the link, too.
async fn handshake_with(context: &Context, endpoint: &SidecarEndpoint) -> anyhow::Result<(LineStream, u32)> {
    let stream = TcpStream::connect(endpoint.address).await?;
    stream.set_nodelay(true)?;
    let connector = context.authorities().connector(&endpoint.authority, endpoint.pin.clone())?;
    let stream = connector.connect(SIDECAR_NAME.try_into()?, stream).await?;
    let mut lines = Framed::new(stream, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
    let first_line = lines.next().await.context("the sidecar hung up")??;
    match Notice::parse(&first_line)? {
        Notice::Hello { pod_uid, link_version } if pod_uid == endpoint.pod_uid => Ok((lines, link_version)),
        _ => bail!("another pod's sidecar answered"),
    }
}

/// For a sidecar that speaks another version of the link. Whatever it says is left unread.
async fn relay_only_retire(mut lines: LineStream, mut orders: mpsc::Receiver<Order>) -> anyhow::Result<()> {
    while let Some(order) = orders.recv().await {
        if order == Order::Retire {
            lines.send(serde_json::to_string(&order)?).await?;
        }
    }
    Ok(())
}

/// Carries orders one way and notices the other, until the link ends.
async fn relay(
    context: &Context,
    id: SidecarId,
    lines: LineStream,
    mut orders: mpsc::Receiver<Order>,
    events: &LinkEventSender,
) -> anyhow::Result<()> {
    let (mut sink, mut lines) = lines.split();
    // Batches wait for names apart from other notices, since a call may be waiting on one of those.
    let (batches, mut unnamed) = mpsc::channel::<Batch>(128);
    let (claims, unnamed_claims) = mpsc::channel::<(u64, Claim)>(MAX_UNNAMED_CLAIMS);
    let write = async {
        while let Some(order) = orders.recv().await {
            sink.feed(serde_json::to_string(&order)?).await?;
            // A lease and its ping go in one write, which is most of what an idle sidecar costs.
            if orders.is_empty() {
                sink.flush().await?;
            }
        }
        anyhow::Ok(())
    };
    let read = async move {
        while let Some(line) = timeout(SILENCE_TIMEOUT, lines.next()).await.context("the sidecar fell silent")? {
            match Notice::parse(&line?)? {
                Notice::Batch(batch) => batches.send(batch).await?,
                // With no room, the call goes on without its fault once the sidecar has had no answer.
                Notice::Claim { id, claim } if claim.agent.is_some() => drop(claims.try_send((id, claim))),
                notice => events.send((id, LinkEvent::Notice(notice.into()))).await?,
            }
        }
        anyhow::Ok(())
    };
    let name_callers = async {
        while let Some(mut batch) = unnamed.recv().await {
            name_agents(context, &mut batch.records).await;
            name_bypassing_callers(context, batch.redirect_status.bypassing_callers.iter_mut()).await;
            drop(events.send((id, LinkEvent::Notice(Notice::Batch(batch).into()))).await);
        }
    };
    let name_claimants = pass_on_claims(context, id, unnamed_claims, events);
    tokio::select! {
        written = write => written,
        (read, (), ()) = futures::future::join3(read, name_callers, name_claimants) => read,
    }
}

/// Names each claim's agent first. One slow lookup holds up no other claim.
fn pass_on_claims<'a>(
    context: &'a Context,
    sidecar: SidecarId,
    claims: mpsc::Receiver<(u64, Claim)>,
    events: &'a LinkEventSender,
) -> BoxFuture<'a, ()> {
    let pass_on = move |(id, mut claim)| async move {
        name_claimant(context, &mut claim).await;
        drop(events.send((sidecar, LinkEvent::Notice(Notice::Claim { id, claim }.into()))).await);
    };
    Box::pin(ReceiverStream::new(claims).for_each_concurrent(MAX_LOOKUPS_AT_ONCE, pass_on))
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::{sync::Mutex, time::sleep};

    use super::*;

    /// How many of a thousand dials succeed, if each takes the one processor for five steps of 2 ms.
    async fn dials_that_succeed(at_once: usize) -> usize {
        let dial_permits = Semaphore::new(at_once);
        let processor = Mutex::new(());
        let handshake = async || {
            for _ in 0..5 {
                let _running = processor.lock().await;
                sleep(Duration::from_millis(2)).await;
            }
        };
        let outcomes = join_all((0..1000).map(|_| dial_with_permit(&dial_permits, handshake()))).await;
        outcomes.iter().filter(|outcome| outcome.is_ok()).count()
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_fleet_is_reached_on_a_slow_processor() {
        assert_eq!(dials_that_succeed(MAX_DIALS_AT_ONCE).await, 1000);
        assert_eq!(dials_that_succeed(1000).await, 0);
    }
}
