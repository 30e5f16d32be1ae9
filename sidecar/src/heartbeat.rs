//! What the kubelet's probes ask of a resident sidecar or a gateway.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpStream},
    sync::Arc,
    time::{Duration, Instant},
};

use mcpfault_protocol::link::METRICS_PORT;
use parking_lot::Mutex;
use tokio::runtime::Handle;

const BEAT_EVERY: Duration = Duration::from_secs(1);
const STALLED_AFTER: Duration = Duration::from_secs(5);

/// Shows whether the proxy's thread still runs.
pub struct Heartbeat(Arc<Mutex<Instant>>);

impl Heartbeat {
    pub fn start(proxy: &Handle) -> Heartbeat {
        let last_beat = Arc::new(Mutex::new(Instant::now()));
        let beat = last_beat.clone();
        proxy.spawn(async move {
            loop {
                tokio::time::sleep(BEAT_EVERY).await;
                *beat.lock() = Instant::now();
            }
        });
        Heartbeat(last_beat)
    }

    pub fn is_alive(&self) -> bool {
        self.0.lock().elapsed() < STALLED_AFTER
    }
}

/// Asks for a probe's path from inside the pod, for where a mesh would turn the kubelet away.
pub fn probe(path: &str) -> io::Result<()> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, METRICS_PORT))?;
    stream.set_read_timeout(Some(STALLED_AFTER))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut status = String::new();
    BufReader::new(stream).read_line(&mut status)?;
    if status.contains(" 200 ") { Ok(()) } else { Err(io::Error::other(status)) }
}
