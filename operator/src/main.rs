//! The operator: runs each McpFaultExperiment by attaching sidecars to its pods and leasing them its plan.

mod admissions;
mod authority;
mod context;
mod experiment_api;
#[cfg(test)]
mod fixtures;
mod fleet;
mod halt;
mod leader_election;
mod link;
mod notify;
mod pod_claims;
mod prometheus;
mod publish;
mod report_store;
mod run_registry;
mod runner;
mod schedules;
mod spans;
mod supervisor;
mod sweep_grid;
mod uninstall;
mod watching;
mod web;
mod webhook;
mod workloads;

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context as _, bail};
use clap::Parser;
use kube::{Api, Client};
use mcpfault_cluster::attach::InstallSettings;
use mcpfault_crds::duration::GoDuration;
use mcpfault_ingest::otlp::SpanReceiver;
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::{
    authority::Authorities,
    context::{Context, apis},
};

/// How often each replica looks for a rotation.
const REFRESH_EVERY: Duration = Duration::from_secs(3);

/// The mcpfault operator.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    install: InstallSettings,
    /// What this install's Lease is called. Its Secret adds `-authority`, and its webhook's Service `-webhook`.
    #[arg(long, default_value = "mcpfault")]
    name: String,
    /// This replica's pod.
    #[arg(long, env = "POD_NAME")]
    pod: String,
    /// Where to serve the webhook. A private GKE cluster reaches only 443 and 10250.
    #[arg(long, default_value_t = 10250)]
    webhook_port: u16,
    /// How often to make a new certificate authority.
    #[arg(long, default_value = "2160h")]
    rotate_every: GoDuration,
    /// Where to serve /metrics, /healthz and /readyz.
    #[arg(long, default_value = "[::]:8080")]
    listen: SocketAddr,
    #[command(flatten)]
    prometheus: prometheus::PrometheusFlags,
    #[command(flatten)]
    notifier: notify::Notifier,
    #[command(flatten)]
    spans: spans::OtlpFlags,
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    init_logging()?;
    if std::env::args().nth(1).as_deref() == Some(uninstall::COMMAND) {
        uninstall::end_every_run(uninstall::Arguments::parse_from(std::env::args().skip(1))).await;
        return Ok(());
    }
    let arguments = Arguments::parse();
    let mut terminate = signal(SignalKind::terminate())?;
    let client = Client::try_default().await.context("cannot reach Kubernetes")?;
    let secrets = Api::default_namespaced(client.clone());
    let secret = format!("{}-authority", arguments.name);
    let load = async || Authorities::load(&secrets, &secret, arguments.rotate_every.0).await;
    let authorities = match load().await {
        Ok(authorities) => authorities,
        // The other replica may have made it just now.
        Err(_) => load().await.with_context(|| format!("cannot use the Secret {secret}"))?,
    };
    let context = Arc::new(Context {
        authorities: Mutex::new(Arc::new(authorities)),
        leadership: leader_election::Leadership::new(&client, &arguments.name, &arguments.pod),
        halted: watch::Sender::new(None),
        prometheus: arguments.prometheus.client()?,
        notifier: arguments.notifier,
        accepts_spans: arguments.spans.is_enabled,
        claims: Default::default(),
        admissions: Default::default(),
        workloads: workloads::WorkloadNames::new(apis(&client, &arguments.install.namespaces)),
        install: arguments.install,
        runs: Default::default(),
        sweep_grid: Default::default(),
        is_ready: Default::default(),
        stopping: CancellationToken::new(),
        client,
    });
    tokio::spawn(web::serve(listen(arguments.listen).await?, context.clone()));
    let preflight_listener = listen((Ipv4Addr::LOCALHOST, mcpfault_cluster::attach::QUERY_PORT).into()).await?;
    tokio::spawn(web::serve_queries(preflight_listener, context.clone()));
    if context.install.webhook.is_some() {
        let listener = listen((arguments.listen.ip(), arguments.webhook_port).into()).await?;
        let host = |suffix| format!("{}{suffix}.{}.svc", arguments.name, context.client.default_namespace());
        tokio::spawn(webhook::serve(listener, vec![host("-webhook"), host("")], context.clone()));
    }
    // It is kept until the process ends.
    let _span_receiver = if context.accepts_spans {
        let listener = listen((arguments.listen.ip(), mcpfault_ingest::otlp::PORT).into()).await?;
        let router = spans::SpanRouter::new(context.clone(), arguments.spans.trusted);
        Some(SpanReceiver::start(listener.into_std()?, router)?)
    } else {
        None
    };
    let stopping = context.stopping.clone();
    tokio::spawn(async move {
        terminate.recv().await;
        stopping.cancel();
    });
    tokio::select! {
        () = run_as_leader(context.clone()) => drop(timeout(REFRESH_EVERY, context.leadership.resign()).await),
        Err(leader_election::LeadershipLost) = context.leadership.campaign() => {
            bail!("another replica has taken the lead; starting again as its standby")
        }
        () = keep_certificates_current(&context, load) => {}
    }
    Ok(())
}

fn init_logging() -> anyhow::Result<()> {
    let mut filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    // At lower levels these name the hosts that they reach, such as that of the notifications' webhook.
    for library in ["reqwest", "hyper_util", "rustls"] {
        filter = filter.add_directive(format!("{library}=warn").parse()?);
    }
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).init();
    Ok(())
}

/// Follows the rotations of the authority, and has the API server trust the webhook. It never returns.
async fn keep_certificates_current(context: &Context, load: impl AsyncFn() -> anyhow::Result<Authorities>) {
    loop {
        let refresh = async {
            let authorities = load().await?;
            *context.authorities.lock() = Arc::new(authorities);
            if let Some(name) = &context.install.webhook {
                webhook::register(context, name).await?;
            }
            anyhow::Ok(())
        };
        match timeout(REFRESH_EVERY * 2, refresh).await.context("no answer").flatten() {
            Ok(()) => context.is_ready.store(true, Relaxed),
            Err(error) => tracing::warn!("cannot keep the certificates current: {error:#}"),
        }
        sleep(REFRESH_EVERY).await;
    }
}

/// Waits for the lead, and then runs experiments and schedules until the operator is told to stop.
async fn run_as_leader(context: Arc<Context>) {
    let ready = async {
        context.leadership.until_held().await;
        halt::watch(context.clone()).await;
    };
    if context.stopping.run_until_cancelled(ready).await.is_some() {
        schedules::start_controllers(&context);
        supervisor::supervise(context).await;
    }
}

async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = match TcpListener::bind(address).await {
        // A node may have no IPv6.
        Err(_) if address.ip().is_unspecified() => TcpListener::bind(("0.0.0.0", address.port())).await,
        listener => listener,
    };
    listener.with_context(|| format!("cannot listen on {address}"))
}
