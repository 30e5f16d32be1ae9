//! In a pod: stands in the middle of a client's TLS, with the server's own key.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mcpfault_protocol::pin::{Pin, provider};
use rustls::{
    ClientConfig, ServerConfig, SignatureScheme,
    client::{ResolvesClientCert, Resumption},
    server::Acceptor,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{
    Http,
    route::Route,
    stream::Stream,
    tls::{Client, alpn},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

/// Both halves of a TLS connection that we can stand in the middle of.
pub struct Bridge {
    pub acceptor: TlsAcceptor,
    pub http: Http,
    pub route: Arc<Route>,
    pub server: Stream,
}

impl Bridge {
    /// Tries everything that could fail before a byte goes to the client, so that on None its connection can still pass
    /// through to `server` untouched: a server with another certificate or one that wants the client's, a protocol that
    /// is not HTTP, or a client that rustls cannot serve.
    pub async fn prepare(route: &Route, hello: &[u8], server: &TcpStream) -> Option<Bridge> {
        let identity = route.identity.as_ref()?.load().ok()?;
        let mut acceptor = Acceptor::default();
        let mut unread = hello;
        while !unread.is_empty() && acceptor.read_tls(&mut unread).ok()? > 0 {}
        let accepted = acceptor.accept().ok()??;
        let hello = accepted.client_hello();
        let name = match hello.server_name() {
            Some(name) => name.to_owned().try_into().ok()?,
            None => server.peer_addr().ok()?.ip().into(),
        };
        let asked_for_certificate = Arc::new(NoCertificate::default());
        let pin = Pin::to(identity.cert.first()?.clone());
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .ok()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(pin))
            .with_client_cert_resolver(asked_for_certificate.clone());
        config.resumption = Resumption::disabled();
        let client = Client { config, name };
        let offered = hello.alpn().into_iter().flatten().map(Vec::from).collect();
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, client.offering(offered, route.dial().await.ok()?))
            .await
            .ok()?
            .ok()?;
        let agreed = stream.get_ref().1.alpn_protocol().map(Vec::from);
        let http = [Http::One, Http::Two]
            .into_iter()
            .find(|http| agreed.as_deref().is_none_or(|agreed| agreed == alpn(*http)))?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .ok()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols.extend(agreed);
        let config = Arc::new(config);
        accepted.into_connection(config.clone()).ok().filter(|_| !asked_for_certificate.0.load(Relaxed))?;
        let mut route = route.clone();
        route.tls = Some(client);
        Some(Bridge {
            acceptor: config.into(),
            http,
            route: Arc::new(route),
            server: Stream::Tls(Box::new(stream.into())),
        })
    }
}

/// Has no client certificate, and notes whether the server asked for one.
#[derive(Debug, Default)]
struct NoCertificate(AtomicBool);

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.store(true, Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}
