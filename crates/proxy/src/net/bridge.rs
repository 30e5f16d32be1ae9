//! In a pod, terminates a client's TLS with the server's own key, and opens another TLS connection to the server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mcpfault_protocol::pin::{CertificatePin, provider};
use rustls::{
    ClientConfig, ServerConfig, SignatureScheme,
    client::{ResolvesClientCert, Resumption},
    server::{Accepted, Acceptor},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsAcceptor;

use super::{
    HttpVersion,
    route::Route,
    stream::MaybeTlsStream,
    tls::{TlsClient, alpn},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

/// What it takes to accept the client's TLS, and our own TLS connection to the server.
pub struct TlsBridge {
    pub acceptor: TlsAcceptor,
    pub http: HttpVersion,
    pub route: Arc<Route>,
    pub server: MaybeTlsStream,
}

impl TlsBridge {
    /// Tries everything that could fail before a byte goes to the client, so that on None its connection can still pass
    /// through to `server` untouched: a server with another certificate or one that wants the client's, a protocol that
    /// is not HTTP, or a client that rustls cannot serve.
    pub async fn prepare(route: &Route, hello: &[u8], server: &TcpStream) -> Option<TlsBridge> {
        let identity = route.identity.as_ref()?.load().ok()?;
        let accepted = read_client_hello(hello)?;
        let hello = accepted.client_hello();
        let name = match hello.server_name() {
            Some(name) => name.to_owned().try_into().ok()?,
            None => server.peer_addr().ok()?.ip().into(),
        };
        let certificate_request = Arc::new(NoCertificate::default());
        let client = TlsClient { config: pinned_client_config(&identity, certificate_request.clone())?, name };
        let offered = hello.alpn().into_iter().flatten().map(Vec::from).collect();
        let tcp = route.dial().await.ok()?;
        let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, client.offering(offered, tcp)).await else { return None };

        let agreed = stream.get_ref().1.alpn_protocol().map(Vec::from);
        let http = match &agreed {
            Some(agreed) => [HttpVersion::One, HttpVersion::Two].into_iter().find(|http| agreed == alpn(*http))?,
            None => HttpVersion::One,
        };
        let config = server_config(identity, agreed)?;
        // This only checks that rustls can serve the client. The real handshake comes later.
        accepted.into_connection(config.clone()).ok()?;
        if certificate_request.was_asked.load(Relaxed) {
            return None;
        }

        let mut route = route.clone();
        route.tls = Some(client);
        Some(TlsBridge {
            acceptor: config.into(),
            http,
            route: Arc::new(route),
            server: MaybeTlsStream::Tls(Box::new(stream.into())),
        })
    }
}

fn read_client_hello(mut bytes: &[u8]) -> Option<Accepted> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        if acceptor.read_tls(&mut bytes).ok()? == 0 {
            break;
        }
    }
    acceptor.accept().ok()?
}

/// Trusts only a server that has the certificate which we were given.
fn pinned_client_config(identity: &CertifiedKey, resolver: Arc<NoCertificate>) -> Option<ClientConfig> {
    let pin = CertificatePin::to(identity.cert.first()?.clone());
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .ok()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pin))
        .with_client_cert_resolver(resolver);
    config.resumption = Resumption::disabled();
    Some(config)
}

/// Offers the client only the protocol that the server has agreed to.
fn server_config(identity: CertifiedKey, protocol: Option<Vec<u8>>) -> Option<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .ok()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.alpn_protocols.extend(protocol);
    Some(Arc::new(config))
}

/// Has no client certificate, and notes whether the server asked for one.
#[derive(Debug, Default)]
struct NoCertificate {
    was_asked: AtomicBool,
}

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked.store(true, Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}
