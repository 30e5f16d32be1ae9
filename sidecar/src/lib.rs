//! The proxy as it runs in a pod: its three ports, and how it ends.
#![cfg(target_os = "linux")]

mod admin;
mod admin_tls;
mod bypass;
mod closed_port;
mod drain;
mod gateway;
mod guard_wait;
mod heartbeat;
mod listen;
mod live;
mod memory;
mod netlink;
mod nftables;
mod order_parsing;
mod pod_metrics;
mod probe;
mod redirect;
mod resident;
mod runs;
mod sockets;
mod test_connection;

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use mcpfault_protocol::link::{ADMIN_PORT, METRICS_PORT, Order, PROXY_PORT};
use mcpfault_proxy::{
    BoxError, Proxy, ProxyLimits,
    scrapes::{self, Health},
};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Handle},
    sync::mpsc,
    time::sleep,
};

use self::{
    admin_tls::AdminTls, guard_wait::GuardWait, heartbeat::Heartbeat, listen::listen, pod_metrics::PodMetrics,
    runs::RunReceiver,
};
pub use self::{admin_tls::write_gateway_authorities, probe::probe};

/// Time for the last records to go out.
const FINAL_FLUSH_TIME: Duration = Duration::from_millis(400);

pub struct SidecarConfig {
    /// The operator's certificate authorities, as PEM. A gateway is told them later.
    pub authorities: Option<String>,
    pub pod_uid: String,
    pub limits: ProxyLimits,
    pub placement: Placement,
    /// A run was guarding writes when this pod was made.
    pub awaits_guard: bool,
}

/// How connections come to the proxy.
pub enum Placement {
    /// With how much of the pod's memory it may use, if the pod has a limit.
    Live {
        memory_mib: Option<u64>,
    },
    /// With the server's port.
    Resident {
        port: u16,
    },
    Gateway {
        upstream: String,
    },
}

/// The proxy has this thread to itself. The admin port and metrics share another.
pub fn run(config: SidecarConfig) -> Result<(), BoxError> {
    mcpfault_proxy::raise_file_limit();
    let SidecarConfig { authorities, pod_uid, limits, placement, awaits_guard } = config;
    // A live sidecar cannot keep calls from its server. The webhook holds such a pod up in another way.
    let is_in_the_path = !matches!(placement, Placement::Live { .. });
    let wait = if is_in_the_path {
        Some(Arc::new(GuardWait::new(guard_wait::STATE_FILE.as_ref(), awaits_guard)))
    } else {
        None
    };
    let admin_tls =
        AdminTls::new(authorities).map_err(|error| format!("cannot use the operator's certificate: {error}"))?;
    let [traffic, admin_listener, metrics_listener] = [PROXY_PORT, ADMIN_PORT, METRICS_PORT].map(listen);
    let (traffic, admin_listener, metrics_listener) = (traffic?, admin_listener?, metrics_listener?);
    let admin_runtime = Builder::new_multi_thread().worker_threads(1).thread_name("admin").enable_all().build()?;
    let proxy_runtime = Builder::new_current_thread().max_blocking_threads(2).enable_all().build()?;
    proxy_runtime.block_on(async {
        let pod_metrics = Arc::new(PodMetrics::default());
        let (proxy, runs) = start_proxy(limits, pod_metrics.clone());
        let heartbeat = Heartbeat::start(&Handle::current());
        let pod_address = Arc::new(OnceLock::new());
        let metered_proxy = proxy.clone();
        let link =
            admin::OperatorLink { proxy: proxy.clone(), pod_uid, reached_at: pod_address.clone(), wait: wait.clone() };
        let probed_wait = wait.clone();
        let health = move || health_of(&heartbeat, probed_wait.as_deref());
        admin_runtime.spawn(proxy.retiring.clone().run_until_cancelled_owned(async move {
            let admin = admin::serve(Arc::new(link), TcpListener::from_std(admin_listener)?, admin_tls);
            let metrics = scrapes::serve(
                TcpListener::from_std(metrics_listener)?,
                move || pod_metrics.render(&metered_proxy),
                health,
            );
            io::Result::Ok(tokio::join!(admin, metrics))
        }));
        let traffic = TcpListener::from_std(traffic)?;
        let guard_ready = async {
            if let Some(wait) = &wait {
                wait.until_over().await;
            }
        };
        match placement {
            Placement::Live { memory_mib } => live::serve(&proxy, traffic, runs, pod_address, memory_mib).await?,
            Placement::Resident { port } => resident::serve(&proxy, traffic, runs, port, guard_ready).await?,
            Placement::Gateway { upstream } => gateway::serve(&proxy, traffic, runs, &upstream, guard_ready).await?,
        }
        finish(&proxy).await;
        Ok(())
    })
}

fn health_of(heartbeat: &Heartbeat, wait: Option<&GuardWait>) -> Health {
    if !heartbeat.is_alive() {
        Health::Stalled
    } else if wait.is_some_and(|wait| !wait.is_over()) {
        Health::AwaitingGuard
    } else {
        Health::Ready
    }
}

fn start_proxy(limits: ProxyLimits, pod_metrics: Arc<PodMetrics>) -> (Arc<Proxy>, RunReceiver) {
    let (started, runs) = mpsc::unbounded_channel();
    let proxy = Proxy::observed(
        limits,
        Box::new(move |run| {
            _ = started.send(run.clone());
            Some(pod_metrics.start_run(run.plan(), &limits))
        }),
    );
    (proxy, runs)
}

/// Lets the calls that are under way end, and then the run.
async fn finish(proxy: &Arc<Proxy>) {
    proxy.until_unused().await;
    if proxy.latest_run().is_some() {
        proxy.obey(Order::Release);
        // Writes that were kept back go to the server now.
        proxy.until_unused().await;
        sleep(FINAL_FLUSH_TIME).await;
    }
}
