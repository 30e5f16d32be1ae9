//! Speaks to a pod through a port-forward.

use std::{convert::Infallible, net::Ipv4Addr, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use mcpfault_ingest::tools::{self, Listing};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

/// How to speak to a server in a pod.
pub struct McpEndpoint {
    pub path: String,
    /// Each is written `Name: value`.
    pub headers: Vec<String>,
}

pub async fn list_tools(api: &Api<Pod>, pod: &str, port: u16, endpoint: &McpEndpoint) -> anyhow::Result<Listing> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}/{}", listener.local_addr()?, endpoint.path.trim_start_matches('/'));
    tokio::select! {
        tools = tools::list(&url, &endpoint.headers, true) => tools,
        Err(error) = forward(listener, api, pod, port) => Err(error),
    }
}

pub struct PodResponse {
    pub status: u16,
    pub body: String,
}

/// Sends one request to a pod.
pub async fn post(api: &Api<Pod>, pod: &str, port: u16, path: &str, body: &str) -> anyhow::Result<PodResponse> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}{path}", listener.local_addr()?);
    let exchange = async {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(ANSWER_TIMEOUT).build()?;
        let response = http.post(url).body(body.to_owned()).send().await.map_err(reqwest::Error::without_url)?;
        Ok(PodResponse { status: response.status().as_u16(), body: response.text().await? })
    };
    tokio::select! {
        answer = exchange => answer,
        Err(error) = forward(listener, api, pod, port) => Err(error),
    }
}

/// Whether the kubelet says that a connection to this port is refused.
pub async fn is_refused(api: &Api<Pod>, pod: &str, port: u16) -> bool {
    let Ok(mut forwarder) = api.portforward(pod, &[port]).await else { return false };
    let Some(error) = forwarder.take_error(port) else { return false };
    let error = timeout(REFUSAL_TIMEOUT, error).await.ok().flatten();
    forwarder.abort();
    error.is_some_and(|error| error.contains("connection refused"))
}

/// Whether any request to this port gets any response. None if the port cannot be forwarded.
pub async fn is_answered(api: &Api<Pod>, pod: &str, port: u16) -> Option<bool> {
    let mut forwarder = api.portforward(pod, &[port]).await.ok()?;
    let mut stream = forwarder.take_stream(port)?;
    stream.write_all(b"OPTIONS / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").await.ok()?;
    let first_byte = timeout(ANSWER_TIMEOUT, stream.read_u8()).await;
    forwarder.abort();
    Some(matches!(first_byte, Ok(Ok(_))))
}

/// Relays each connection that the listener accepts to the pod, until it is dropped.
async fn forward(listener: TcpListener, api: &Api<Pod>, pod: &str, port: u16) -> anyhow::Result<Infallible> {
    let mut connections = Vec::new();
    loop {
        let (mut client, _) = listener.accept().await?;
        let mut forwarder =
            api.portforward(pod, &[port]).await.with_context(|| format!("cannot forward a port to pod {pod}"))?;
        let mut server = forwarder.take_stream(port).context("the port was not forwarded")?;
        connections.push(AbortOnDropHandle::new(tokio::spawn(async move {
            drop(tokio::io::copy_bidirectional(&mut client, &mut server).await);
            forwarder.abort();
        })));
    }
}
