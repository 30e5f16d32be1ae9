//! Trusts one exact TLS certificate. The operator does so with each sidecar's, and a sidecar with its server's.

use std::sync::{Arc, OnceLock};

use rustls::{
    CertificateError, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

/// The cryptography behind all of our TLS.
pub fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::aws_lc_rs::default_provider())
}

#[derive(Debug)]
pub struct CertificatePin {
    certificate: OnceLock<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl CertificatePin {
    pub fn to(certificate: CertificateDer<'static>) -> CertificatePin {
        CertificatePin { certificate: certificate.into(), ..CertificatePin::to_first_seen() }
    }

    /// Trusts whichever certificate is shown first, and from then on only that one.
    pub fn to_first_seen() -> CertificatePin {
        CertificatePin { certificate: OnceLock::new(), algorithms: provider().signature_verification_algorithms }
    }
}

impl ServerCertVerifier for CertificatePin {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let pinned = self.certificate.get_or_init(|| shown.clone().into_owned());
        if pinned != shown {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
