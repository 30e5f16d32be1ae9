//! The sidecar's entry point. The operator starts it, and gives it these settings.

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The mcpfault sidecar. The operator adds it to pods; it is not meant to be started by hand.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The certificate authorities whose clients may give orders, as PEM.
    #[arg(long, env = "MCPFAULT_AUTHORITIES", hide_env_values = true, required_unless_present = "gateway")]
    authorities: Option<String>,
    /// This pod's UID.
    #[arg(long, env = "MCPFAULT_POD_UID")]
    pod_uid: String,
    /// Buffer less and estimate tokens, to fit a pod with little memory.
    #[arg(long)]
    small: bool,
    /// Hold fewer calls than usual, to fit a memory limit.
    #[arg(long, value_name = "COUNT")]
    held_calls: Option<usize>,
    /// How much of its pod's memory a live sidecar may use.
    #[arg(long, value_name = "MIB")]
    memory: Option<u64>,
    /// Be a resident sidecar in front of the server on this port, where otherwise connections are redirected.
    #[arg(long, value_name = "PORT")]
    resident: Option<u16>,
    /// Stand alone, in front of the server at this URL.
    #[arg(long, value_name = "URL", conflicts_with = "resident")]
    gateway: Option<String>,
    /// Only leave the authorities where the gateway in this pod finds them.
    #[arg(long, requires = "authorities")]
    introduce: bool,
    /// Only ask the sidecar in this pod for this path, as a probe would.
    #[arg(long, value_name = "PATH")]
    probe: Option<String>,
    /// Take no call until the guard's writes have come, or a few seconds have passed.
    #[arg(long, env = "MCPFAULT_AWAIT_GUARD")]
    await_guard: bool,
}

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<()> {
    use mcpfault_proxy::ProxyLimits;
    use mcpfault_sidecar::{Placement, SidecarConfig};

    let Arguments { authorities, pod_uid, small, held_calls, memory, resident, gateway, introduce, probe, await_guard } =
        Arguments::parse();
    if let Some(path) = probe {
        return Ok(mcpfault_sidecar::probe(&path)?);
    }
    if introduce {
        return Ok(mcpfault_sidecar::write_gateway_authorities(&authorities.unwrap_or_default())?);
    }
    tracing_subscriber::fmt().with_ansi(false).init();
    let mut limits = if small { ProxyLimits::SMALL } else { ProxyLimits::USUAL };
    if let Some(held_calls) = held_calls {
        limits.held_calls = limits.held_calls.min(held_calls);
    }
    let placement = if let Some(port) = resident {
        Placement::Resident { port }
    } else if let Some(upstream) = gateway {
        Placement::Gateway { upstream }
    } else {
        Placement::Live { memory_mib: memory }
    };
    mcpfault_sidecar::run(SidecarConfig { authorities, pod_uid, limits, placement, awaits_guard: await_guard })
        .map_err(anyhow::Error::from_boxed)
}

#[cfg(not(target_os = "linux"))]
fn main() -> anyhow::Result<()> {
    anyhow::bail!("the sidecar of pod {} needs Linux", Arguments::parse().pod_uid)
}
