//! TLS: to a local run's `https://` upstream, and in a pod, between a client and the server whose key we were given.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mcpfault_protocol::pin::{Pin, provider};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, SignatureScheme,
    client::{ResolvesClientCert, Resumption},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::Acceptor,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use super::upstream::{Fresh, Http, Route};
use crate::BoxError;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(2);

/// How to speak TLS to the server.
#[derive(Clone)]
pub struct Client {
    config: ClientConfig,
    name: ServerName<'static>,
}

impl Client {
    /// Trusts the system's authorities, or those in `SSL_CERT_FILE` or `SSL_CERT_DIR`.
    pub fn verifying(host: &str) -> Result<Client, BoxError> {
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 {
            return Err("found no trusted certificates; set SSL_CERT_FILE".into());
        }
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Client { config, name: host.to_owned().try_into()? })
    }

    pub async fn connect(&self, stream: TcpStream, http: Http) -> std::io::Result<TlsStream<TcpStream>> {
        self.offering(vec![alpn(http).into()], stream)
            .await
            .inspect_err(|error| tracing::warn!(%error, "TLS to the server failed"))
    }

    async fn offering(&self, protocols: Vec<Vec<u8>>, stream: TcpStream) -> std::io::Result<TlsStream<TcpStream>> {
        let mut config = self.config.clone();
        config.alpn_protocols = protocols;
        TlsConnector::from(Arc::new(config)).connect(self.name.clone(), stream).await
    }
}

impl Route {
    /// Connects once, to tell a person early that the server is down or its certificate is not trusted.
    pub async fn probe(&self) -> std::io::Result<()> {
        let stream = self.dial().await?;
        match &self.tls {
            Some(tls) => tls.offering(Vec::new(), stream).await.map(drop),
            None => Ok(()),
        }
    }
}

fn alpn(http: Http) -> &'static [u8] {
    if http == Http::Two { b"h2" } else { b"http/1.1" }
}

/// The server's certificate and key. The files are read for each connection, since they rotate.
pub struct Identity(pub mcpfault_crds::spec::Tls);

impl Identity {
    pub fn load(&self) -> Result<CertifiedKey, BoxError> {
        let chain = CertificateDer::pem_file_iter(Path::new(&self.0.cert_file))?.collect::<Result<Vec<_>, _>>()?;
        let key = PrivateKeyDer::from_pem_file(&self.0.key_file)?;
        Ok(CertifiedKey::from_der(chain, key, &provider())?)
    }
}

/// Both halves of a TLS connection that we can stand in the middle of.
pub struct Bridge {
    pub acceptor: TlsAcceptor,
    pub http: Http,
    pub route: Arc<Route>,
    pub server: Fresh,
}

impl Bridge {
    /// Tries everything that could fail before a byte goes to the client, so that on None its connection can still pass
    /// through to `server` untouched: a server with another certificate or one that wants the client's, a protocol that
    /// is not HTTP, or a client that rustls cannot serve.
    pub async fn prepare(route: &Route, hello: &[u8], server: &mut TcpStream) -> Option<Bridge> {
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
        let stream = tokio::time::timeout(HANDSHAKE_PATIENCE, client.offering(offered, route.dial().await.ok()?))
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
        Some(Bridge { acceptor: config.into(), http, route: Arc::new(route), server: Fresh::Tls(Box::new(stream)) })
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
