//! TLS: to a local run's `https://` upstream, and in a pod, between a client and the server whose key we were given.

use std::{io, path::Path, sync::Arc};

use mcpfault_protocol::pin::provider;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::CertifiedKey,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    BoxError, HttpVersion,
    stream::{MaybeTlsStream, Socket},
};

/// How to speak TLS to the server.
#[derive(Clone)]
pub struct TlsClient {
    pub(super) config: ClientConfig,
    pub(super) name: ServerName<'static>,
}

impl TlsClient {
    /// Trusts the system's authorities, or those in `SSL_CERT_FILE` or `SSL_CERT_DIR`. Our image has none, and gets Mozilla's.
    pub fn verifying(host: &str) -> Result<TlsClient, BoxError> {
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 {
            roots.add_parsable_certificates(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned());
        }
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(TlsClient { config, name: host.to_owned().try_into()? })
    }

    pub async fn connect(&self, tcp: TcpStream, http: HttpVersion) -> io::Result<MaybeTlsStream> {
        let connected = self.offering(vec![alpn(http).into()], tcp).await;
        let tls = connected.inspect_err(|error| tracing::warn!(%error, "TLS to the server failed"))?;
        Ok(MaybeTlsStream::Tls(Box::new(tls.into())))
    }

    pub async fn offering(&self, protocols: Vec<Vec<u8>>, tcp: TcpStream) -> io::Result<TlsStream<Socket>> {
        let mut config = self.config.clone();
        config.alpn_protocols = protocols;
        TlsConnector::from(Arc::new(config)).connect(self.name.clone(), Socket::new(tcp)).await
    }
}

pub fn alpn(http: HttpVersion) -> &'static [u8] {
    if http == HttpVersion::Two { b"h2" } else { b"http/1.1" }
}

/// The server's certificate and key. The files are read for each connection, since they rotate.
pub struct TlsIdentity(pub mcpfault_crds::spec::Tls);

impl TlsIdentity {
    pub fn load(&self) -> Result<CertifiedKey, BoxError> {
        let chain = CertificateDer::pem_file_iter(Path::new(&self.0.cert_file))?.collect::<Result<Vec<_>, _>>()?;
        let key = PrivateKeyDer::from_pem_file(&self.0.key_file)?;
        Ok(CertifiedKey::from_der(chain, key, &provider())?)
    }
}
