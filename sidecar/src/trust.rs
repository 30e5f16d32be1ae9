//! Whose orders the admin port takes.

use std::{io, path::Path, sync::Arc};

use mcpfault_protocol::{
    link::{GATEWAY_TRUST_DIRECTORY, SIDECAR_NAME},
    pin::provider,
};
use mcpfault_proxy::BoxError;
use rcgen::{CertifiedKey, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

const FILE: &str = "authorities.pem";

pub struct Trust {
    /// It is made here, and never leaves the process.
    own: CertifiedKey<KeyPair>,
    /// None in a gateway, which trusts nobody until the operator has introduced itself.
    fixed: Option<TlsAcceptor>,
}

impl Trust {
    /// `authorities` are those of the operator, as PEM.
    pub fn new(authorities: Option<String>) -> Result<Trust, BoxError> {
        let mut trust = Trust { own: rcgen::generate_simple_self_signed([SIDECAR_NAME.to_owned()])?, fixed: None };
        trust.fixed = authorities.map(|authorities| trust.trusting(authorities.as_bytes())).transpose()?;
        Ok(trust)
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor, BoxError> {
        match &self.fixed {
            Some(acceptor) => Ok(acceptor.clone()),
            None => self.trusting(&std::fs::read(Path::new(GATEWAY_TRUST_DIRECTORY).join(FILE))?),
        }
    }

    fn trusting(&self, authorities: &[u8]) -> Result<TlsAcceptor, BoxError> {
        let mut roots = RootCertStore::empty();
        for authority in CertificateDer::pem_slice_iter(authorities) {
            roots.add(authority?)?;
        }
        let key = PrivatePkcs8KeyDer::from(self.own.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider()).build()?,
            )
            .with_single_cert(vec![self.own.cert.der().clone()], key.into())?;
        Ok(Arc::new(config).into())
    }
}

/// Run by a container that the operator adds to a gateway's pod, which shares this directory with it.
pub fn introduce(authorities: &str) -> io::Result<()> {
    std::fs::write(Path::new(GATEWAY_TRUST_DIRECTORY).join(FILE), authorities)
}
