//! The admin port's TLS, which lets in only clients with a certificate from the operator's authorities.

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

const AUTHORITIES_FILE: &str = "authorities.pem";

pub struct AdminTls {
    /// It is made here, and never leaves the process.
    certificate: CertifiedKey<KeyPair>,
    /// None in a gateway, which trusts nobody until the operator has introduced itself.
    fixed_acceptor: Option<TlsAcceptor>,
}

impl AdminTls {
    /// `authorities` are those of the operator, as PEM.
    pub fn new(authorities: Option<String>) -> Result<AdminTls, BoxError> {
        let mut admin_tls = AdminTls {
            certificate: rcgen::generate_simple_self_signed([SIDECAR_NAME.to_owned()])?,
            fixed_acceptor: None,
        };
        admin_tls.fixed_acceptor =
            authorities.map(|authorities| admin_tls.acceptor_trusting(authorities.as_bytes())).transpose()?;
        Ok(admin_tls)
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor, BoxError> {
        match &self.fixed_acceptor {
            Some(acceptor) => Ok(acceptor.clone()),
            None => self.acceptor_trusting(&std::fs::read(Path::new(GATEWAY_TRUST_DIRECTORY).join(AUTHORITIES_FILE))?),
        }
    }

    fn acceptor_trusting(&self, authorities: &[u8]) -> Result<TlsAcceptor, BoxError> {
        let mut roots = RootCertStore::empty();
        for authority in CertificateDer::pem_slice_iter(authorities) {
            roots.add(authority?)?;
        }
        let key = PrivatePkcs8KeyDer::from(self.certificate.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider()).build()?,
            )
            .with_single_cert(vec![self.certificate.cert.der().clone()], key.into())?;
        Ok(Arc::new(config).into())
    }
}

/// Run by a container that the operator adds to a gateway's pod, which shares this directory with it.
pub fn write_gateway_authorities(authorities: &str) -> io::Result<()> {
    std::fs::write(Path::new(GATEWAY_TRUST_DIRECTORY).join(AUTHORITIES_FILE), authorities)
}
