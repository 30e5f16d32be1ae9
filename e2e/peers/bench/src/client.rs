//! Calls the server, at a steady rate or flat out. Each call has another id and other arguments.
//!
//! wrk and h2load cannot stand in: neither can begin each connection with a request of its own, and h2load repeats one body.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use http_body_util::BodyExt;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use mcpfault_protocol::pin::{CertificatePin, provider};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use crate::model;

const STREAMS_PER_CONNECTION: usize = 16;

static NEXT_ID: AtomicU64 = AtomicU64::new(1_000_000);

#[derive(clap::Args)]
pub struct LoadClient {
    port: u16,
    /// Which reply to ask for.
    path: String,
    #[arg(long)]
    http2: bool,
    #[arg(long)]
    tls: bool,
    /// Begin each connection with a GET, as the SDKs do.
    #[arg(long)]
    first_get: bool,
    /// Begin each connection with a call of this tool.
    #[arg(long, value_name = "TOOL")]
    first_call: Option<String>,
    /// In place of each call, send a model a prompt of this size.
    #[arg(long = "prompt", value_name = "BYTES", value_parser = |bytes: &str| bytes.parse().map(model::earlier_turns))]
    earlier_turns: Option<String>,
}

enum RequestSender {
    Http1(http1::SendRequest<String>),
    Http2(http2::SendRequest<String>),
}

impl RequestSender {
    async fn send(&mut self, request: Request<String>) -> hyper::Result<Response<Incoming>> {
        match self {
            RequestSender::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await
            }
            RequestSender::Http2(sender) => sender.send_request(request).await,
        }
    }

    /// Reads the reply, and keeps none of it. It gives when the first of its body came.
    async fn call(&mut self, request: Request<String>) -> anyhow::Result<Instant> {
        let mut response = self.send(request).await?;
        anyhow::ensure!(response.status().is_success(), "{}", response.status());
        response.frame().await.transpose()?;
        let began = Instant::now();
        while let Some(frame) = response.frame().await {
            frame?;
        }
        Ok(began)
    }
}

impl LoadClient {
    /// Prints each call's microseconds.
    pub async fn paced(&self, per_second: u32, calls: u32) -> anyhow::Result<()> {
        let (mut sender, _) = self.open().await?;
        let start = Instant::now();
        let mut answered = Instant::now();
        let mut latencies = Vec::new();
        for index in 0..calls {
            let request = self.tool_call("search_flights")?;
            let due = start + Duration::from_secs(index.into()) / per_second;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            // A call that a slow one held up counts from when it was due.
            let began = if answered > due { due } else { Instant::now() };
            let first_bytes = sender.call(request).await?;
            answered = Instant::now();
            let waited_until = if self.earlier_turns.is_some() { first_bytes } else { answered };
            latencies.push((waited_until - began).as_secs_f64() * 1e6);
        }
        println!("{latencies:?}");
        Ok(())
    }

    /// Prints a line once the connections are open. Then, for each line of input, calls for that many seconds,
    /// waits for the last replies, and prints the number of calls.
    pub async fn flat_out(&self, at_once: usize) -> anyhow::Result<()> {
        let mut senders = Vec::new();
        let mut connections = 0;
        let mut tool_errors = 0;
        while senders.len() < at_once {
            if let Some(RequestSender::Http2(shared)) = senders.last()
                && senders.len() % STREAMS_PER_CONNECTION != 0
            {
                senders.push(RequestSender::Http2(shared.clone()));
                continue;
            }
            let (sender, got_tool_error) = self.open().await?;
            senders.push(sender);
            connections += 1;
            if got_tool_error {
                tool_errors += 1;
            }
        }
        println!(r#"{{"connections": {connections}, "toolErrors": {tool_errors}}}"#);

        while let Some(line) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await? {
            let end = Instant::now() + Duration::try_from_secs_f64(line?.parse()?)?;
            let calls = try_join_all(senders.iter_mut().map(|sender| self.call_until(end, sender))).await?;
            println!("{}", calls.iter().sum::<u64>());
        }
        Ok(())
    }

    /// Calls at least once, and says how often.
    async fn call_until(&self, end: Instant, sender: &mut RequestSender) -> anyhow::Result<u64> {
        let mut calls = 0;
        while calls == 0 || Instant::now() < end {
            sender.call(self.tool_call("search_flights")?).await?;
            calls += 1;
        }
        Ok(calls)
    }

    /// A connection that has carried its first request, and whether the answer to that was a tool error.
    async fn open(&self) -> anyhow::Result<(RequestSender, bool)> {
        let mut sender = self.connect().await?;
        if self.first_get {
            let response = sender.send(self.request(Method::GET).body(String::new())?).await?;
            anyhow::ensure!(response.status() == StatusCode::METHOD_NOT_ALLOWED, "{}", response.status());
            response.collect().await?;
        }
        let Some(tool) = &self.first_call else { return Ok((sender, false)) };
        let reply = sender.send(self.tool_call(tool)?).await?.collect().await?.to_bytes();
        Ok((sender, String::from_utf8_lossy(&reply).contains(r#""isError":true"#)))
    }

    async fn connect(&self) -> anyhow::Result<RequestSender> {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
        stream.set_nodelay(true)?;
        let stream = if self.tls {
            Either::Left(self.connector()?.connect("localhost".try_into()?, stream).await?)
        } else {
            Either::Right(stream)
        };
        let stream = TokioIo::new(stream);
        if self.http2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            return Ok(RequestSender::Http2(sender));
        }
        let (sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection);
        Ok(RequestSender::Http1(sender))
    }

    fn connector(&self) -> anyhow::Result<TlsConnector> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(CertificatePin::to_first_seen()))
            .with_no_client_auth();
        config.alpn_protocols = vec![if self.http2 { "h2" } else { "http/1.1" }.into()];
        Ok(Arc::new(config).into())
    }

    fn request(&self, method: Method) -> hyper::http::request::Builder {
        let host = format!("127.0.0.1:{}", self.port);
        let scheme = if self.tls { "https" } else { "http" };
        let request = if self.http2 {
            Request::builder().uri(format!("{scheme}://{host}{}", self.path))
        } else {
            Request::builder().uri(&self.path).header("host", host)
        };
        request
            .method(method)
            .header("user-agent", "bench")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", "2025-11-25")
            .header("mcp-session-id", "0f8fad5bd9cb469fa16570867728950e")
    }

    fn tool_call(&self, tool: &str) -> hyper::http::Result<Request<String>> {
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let request = self.request(Method::POST).header("content-type", "application/json");
        if let Some(earlier_turns) = &self.earlier_turns {
            return request.body(model::prompt(id, earlier_turns));
        }
        let arguments = format!(r#"{{"booking_id":"BK-{id}","from":"Oslo","passengers":{}}}"#, id % 5 + 1);
        let params = format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#);
        request.body(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#))
    }
}
