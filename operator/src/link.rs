//! The operator's connection to one sidecar.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, bail};
use futures::{SinkExt, StreamExt};
use mcpfault_conductor::SidecarId;
use mcpfault_protocol::{
    link::{Batch, MAX_MESSAGE_BYTES, Notice, Order, SIDECAR_NAME},
    pin::Pin,
    record::{Half, Record},
};
use tokio::{net::TcpStream, sync::mpsc, time::timeout};
use tokio_util::{
    codec::{Framed, LinesCodec},
    task::AbortOnDropHandle,
};

use crate::context::Context;

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// A sidecar is pinged at least every two seconds.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
const QUEUE: usize = 4096;
const MAX_LOOKUPS_AT_ONCE: usize = 16;

pub enum LinkEvent {
    Up,
    Notice(Notice),
    Down(String),
}

/// Dropping it closes the connection, which ends the sidecar's faults.
pub struct Link {
    orders: mpsc::Sender<Order>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub struct Peer {
    pub id: SidecarId,
    pub address: SocketAddr,
    pub pod_uid: String,
    /// The certificate that it trusts.
    pub authority: String,
    pub pin: Arc<Pin>,
}

pub type Events = mpsc::Sender<(SidecarId, LinkEvent)>;

impl Link {
    pub fn open(context: Arc<Context>, peer: Peer, events: Events) -> Link {
        let (orders, queue) = mpsc::channel(QUEUE);
        let task = tokio::spawn(async move {
            let ended = match converse(&context, &peer, queue, &events).await {
                Ok(()) => "the connection closed".into(),
                Err(error) => format!("{error:#}"),
            };
            drop(events.send((peer.id, LinkEvent::Down(ended))).await);
        });
        Link { orders, _task: AbortOnDropHandle::new(task) }
    }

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
}

async fn converse(
    context: &Context,
    peer: &Peer,
    mut orders: mpsc::Receiver<Order>,
    events: &Events,
) -> anyhow::Result<()> {
    let connector = context.authorities().connector(&peer.authority, peer.pin.clone())?;
    let greet = async {
        let stream = TcpStream::connect(peer.address).await?;
        stream.set_nodelay(true)?;
        let mut lines = Framed::new(
            connector.connect(SIDECAR_NAME.try_into()?, stream).await?,
            LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES),
        );
        match Notice::parse(&lines.next().await.context("the sidecar hung up")??)? {
            Notice::Hello { pod_uid } if pod_uid == peer.pod_uid => Ok(lines),
            _ => bail!("another pod's sidecar answered"),
        }
    };
    let (mut sink, mut lines) = timeout(DIAL_TIMEOUT, greet).await.context("no answer")??.split();
    events.send((peer.id, LinkEvent::Up)).await?;
    // Batches wait for names apart from other notices, since a call may be waiting on one of those.
    let (batches, mut unnamed) = mpsc::channel::<Batch>(128);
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
                notice => events.send((peer.id, LinkEvent::Notice(notice))).await?,
            }
        }
        anyhow::Ok(())
    };
    let name = async {
        while let Some(mut batch) = unnamed.recv().await {
            name_agents(context, &mut batch.records).await;
            drop(events.send((peer.id, LinkEvent::Notice(Notice::Batch(batch)))).await);
        }
    };
    tokio::select! {
        written = write => written,
        (read, ()) = futures::future::join(read, name) => read,
    }
}

/// The calling workload's name takes the place of the MCP client's.
async fn name_agents(context: &Context, records: &mut [Record]) {
    let calls = records
        .iter_mut()
        .filter_map(|record| if let Half::Call(call) = &mut record.half { Some(Arc::make_mut(call)) } else { None });
    let mut by_address: HashMap<_, Vec<_>> = HashMap::new();
    for call in calls {
        if let Some(address) = call.address.take() {
            by_address.entry(address).or_default().push(call);
        }
    }
    let name = async |(address, calls): (_, Vec<&mut mcpfault_protocol::record::Call>)| {
        if let Some(workload) = context.workloads.at(address).await {
            calls.into_iter().for_each(|call| call.agent.clone_from(&workload));
        }
    };
    let lookups: Vec<_> = by_address.into_iter().map(name).collect();
    futures::stream::iter(lookups).buffer_unordered(MAX_LOOKUPS_AT_ONCE).count().await;
}
