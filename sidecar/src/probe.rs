//! The `--probe` command, which the kubelet runs where a mesh would turn its HTTP probes away.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpStream},
};

use mcpfault_protocol::link::METRICS_PORT;

use super::heartbeat::STALLED_AFTER;

/// Asks the sidecar in this pod for a probe's path.
pub fn probe(path: &str) -> io::Result<()> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, METRICS_PORT))?;
    stream.set_read_timeout(Some(STALLED_AFTER))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut status = String::new();
    BufReader::new(stream).read_line(&mut status)?;
    if status.contains(" 200 ") { Ok(()) } else { Err(io::Error::other(status)) }
}
