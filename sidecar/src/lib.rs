//! The proxy as it runs in a pod: its three ports, and how it ends.
#![cfg(target_os = "linux")]

mod admin;
mod bypass;
mod closed_port;
mod drain;
mod gateway;
mod guard_wait;
mod live;
mod memory;
mod netlink;
mod nftables;
mod pulse;
mod redirect;
mod resident;
mod sockets;
mod trial;
mod trust;
mod view;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use mcpfault_protocol::link::{ADMIN_PORT, METRICS_PORT, Order, PROXY_PORT};
use mcpfault_proxy::{
    BoxError, Proxy, ProxyLimits,
    scrapes::{self, Health},
};
use socket2::{Domain, Socket, Type};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Handle},
    sync::mpsc,
    time::sleep,
};

use self::{guard_wait::GuardWait, pulse::Pulse, redirect::Runs, trust::Trust, view::View};
pub use self::{pulse::probe, trust::introduce};

/// A sidecar that this one replaces may need a moment to give up the ports.
const BIND_TIMEOUT: Duration = Duration::from_secs(5);
const BIND_AGAIN_AFTER: Duration = Duration::from_millis(200);
/// Time for the last records to go out.
const LAST_WORDS: Duration = Duration::from_millis(400);

pub struct Settings {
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
pub fn run(settings: Settings) -> Result<(), BoxError> {
    mcpfault_proxy::raise_file_limit();
    let Settings { authorities, pod_uid, limits, placement, awaits_guard } = settings;
    // A live sidecar cannot keep calls from its server. The webhook holds such a pod up in another way.
    let is_in_the_path = !matches!(placement, Placement::Live { .. });
    let wait = is_in_the_path.then(|| Arc::new(GuardWait::new(guard_wait::NOTE_FILE.as_ref(), awaits_guard)));
    let trust = Trust::new(authorities).map_err(|error| format!("cannot use the operator's certificate: {error}"))?;
    let [traffic, orders, scrapers] = [PROXY_PORT, ADMIN_PORT, METRICS_PORT].map(listen);
    let (traffic, orders, scrapers) = (traffic?, orders?, scrapers?);
    let side = Builder::new_multi_thread().worker_threads(1).thread_name("admin").enable_all().build()?;
    Builder::new_current_thread().max_blocking_threads(2).enable_all().build()?.block_on(async {
        let view = Arc::new(View::default());
        let (proxy, runs) = start_proxy(limits, view.clone());
        let pulse = Pulse::start(&Handle::current());
        let pod_address = Arc::new(OnceLock::new());
        let own = proxy.clone();
        let link = admin::Link { proxy: proxy.clone(), pod_uid, reached_at: pod_address.clone(), wait: wait.clone() };
        let probed = wait.clone();
        let health = move || health_of(&pulse, probed.as_deref());
        side.spawn(proxy.retiring.clone().run_until_cancelled_owned(async move {
            let admin = admin::serve(Arc::new(link), TcpListener::from_std(orders)?, trust);
            let metrics = scrapes::serve(TcpListener::from_std(scrapers)?, move || view.metrics(&own), health);
            io::Result::Ok(tokio::join!(admin, metrics))
        }));
        let traffic = TcpListener::from_std(traffic)?;
        let guarded = async {
            if let Some(wait) = &wait {
                wait.until_over().await;
            }
        };
        match placement {
            Placement::Live { memory_mib } => live::serve(&proxy, traffic, runs, pod_address, memory_mib).await?,
            Placement::Resident { port } => resident::serve(&proxy, traffic, runs, port, guarded).await?,
            Placement::Gateway { upstream } => gateway::serve(&proxy, traffic, runs, &upstream, guarded).await?,
        }
        finish(&proxy).await;
        Ok(())
    })
}

fn health_of(pulse: &Pulse, wait: Option<&GuardWait>) -> Health {
    if !pulse.is_alive() {
        Health::Stalled
    } else if wait.is_some_and(|wait| !wait.is_over()) {
        Health::AwaitingGuard
    } else {
        Health::Ready
    }
}

fn start_proxy(limits: ProxyLimits, view: Arc<View>) -> (Arc<Proxy>, Runs) {
    let (started, runs) = mpsc::unbounded_channel();
    let proxy = Proxy::observed(
        limits,
        Box::new(move |run| {
            _ = started.send(run.clone());
            Some(view.follow(run.plan(), &limits))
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
        sleep(LAST_WORDS).await;
    }
}

fn listen(port: u16) -> Result<std::net::TcpListener, BoxError> {
    let bind = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(4096).map(|()| socket.into())
    };
    let began = Instant::now();
    loop {
        let bound = bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error: io::Error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => bind((Ipv4Addr::UNSPECIFIED, port).into()),
        });
        match bound {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && began.elapsed() < BIND_TIMEOUT => {
                std::thread::sleep(BIND_AGAIN_AFTER)
            }
            bound => return bound.map_err(|error| format!("cannot listen on port {port}: {error}").into()),
        }
    }
}
