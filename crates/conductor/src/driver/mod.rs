//! The loop that keeps a conductor going. It gives the conductor its sidecars' notices, its ticks and Prometheus's answers,
//! and carries its orders back. The operator and a local run differ only in their [`Links`].

mod prometheus;

use std::sync::Arc;

use futures::FutureExt;
use mcpfault_protocol::{link::Order, time::Time};
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::sleep};

pub use self::prometheus::PrometheusClient;
use crate::{Conductor, SidecarId};

/// Events that are already waiting are taken in one step, up to this many.
const MAX_EVENTS_EACH_STEP: usize = 64;

/// Scrapes and live views read it between steps.
pub type SharedConductor = Arc<Mutex<Conductor>>;

/// Whatever carries messages between a conductor and its sidecars.
pub trait Links {
    type TransportEvent;

    /// Waits for ever if nothing more can happen. No event may be lost if the future is dropped.
    fn next(&mut self) -> impl Future<Output = Self::TransportEvent> + Send;

    fn handle(&mut self, event: Self::TransportEvent, conductor: &mut Conductor, now: Time);

    fn send(&mut self, id: SidecarId, order: Order);
}

pub struct Driver {
    conductor: SharedConductor,
    prometheus: PrometheusClient,
    /// The queries that are with Prometheus, each with its check's name.
    queries: JoinSet<(String, Result<String, String>)>,
}

impl Driver {
    pub fn new(conductor: Conductor, prometheus: PrometheusClient) -> Driver {
        Driver { conductor: Arc::new(Mutex::new(conductor)), prometheus, queries: JoinSet::new() }
    }

    pub fn conductor(&self) -> &SharedConductor {
        &self.conductor
    }

    pub fn send_orders(&self, links: &mut impl Links) {
        let orders = self.conductor.lock().take_orders();
        for (id, order) in orders {
            links.send(id, order);
        }
    }

    /// The orders that follow from this step go out with the next, or with [`Self::send_orders`]. It may be dropped while it waits.
    pub async fn step(&mut self, links: &mut impl Links) {
        self.send_orders(links);
        let next_tick = self.conductor.lock().next_tick();
        tokio::select! {
            event = links.next() => links.handle(event, &mut self.conductor.lock(), Time::now()),
            Some(Ok((check, answer))) = self.queries.join_next() => {
                self.conductor.lock().record_reading(&check, answer, Time::now());
            }
            () = sleep(next_tick.remaining()) => {}
        }
        // Before the tick, or a sidecar would seem silent whose batch has only been waiting for this thread.
        self.take_waiting_events(links);
        self.tick_if_due(Time::now());
    }

    fn take_waiting_events(&self, links: &mut impl Links) {
        for _ in 0..MAX_EVENTS_EACH_STEP {
            let Some(event) = links.next().now_or_never() else { return };
            links.handle(event, &mut self.conductor.lock(), Time::now());
        }
    }

    fn tick_if_due(&mut self, now: Time) {
        let mut conductor = self.conductor.lock();
        if now < conductor.next_tick() {
            return;
        }
        conductor.tick(now);
        for (check, query) in conductor.take_queries(now) {
            let prometheus = self.prometheus.clone();
            self.queries.spawn(async move {
                let answer = prometheus.query(&query).await;
                (check, answer.map_err(|error| format!("{error:#}")))
            });
        }
    }
}
