//! The operator's certificate authorities, which it makes, keeps in a Secret and rotates.
//!
//! A sidecar trusts the one that was newest when it started, for as long as it lives. So the last few are kept.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, ResourceExt, api::ObjectMeta};
use mcpfault_protocol::{
    digest::HashKey,
    pin::{CertificatePin, provider},
    time::Time,
};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{
    ClientConfig, ServerConfig,
    client::Resumption,
    pki_types::{CertificateDer, PrivateKeyDer},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// On the Secret, asks for a rotation now.
const ROTATE_ANNOTATION: &str = "mcpfault.dev/rotate";
const ROTATED_AT_ANNOTATION: &str = "mcpfault.dev/rotated-at";
const HASH_KEY_ENTRY: &str = "hash.key";
const AUTHORITIES_KEPT: usize = 8;
/// A new authority is first used once every replica, and the API server, has had time to learn of it.
const FIRST_USE_DELAY: Duration = Duration::from_secs(10);
const DAY: Duration = Duration::from_secs(86_400);

pub struct Authorities {
    /// Oldest first.
    all: Vec<Authority>,
    rotated_at: Time,
    hash_key: HashKey,
}

struct Authority {
    /// As PEM.
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authorities {
    /// Reads the Secret, having made or rotated it if need be. It fails if another replica does so at the same moment.
    pub async fn load(secrets: &Api<Secret>, name: &str, rotate_every: Duration) -> anyhow::Result<Authorities> {
        let empty = || Secret {
            metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
            ..Secret::default()
        };
        let secret = match secrets.get_opt(name).await? {
            None => secrets.create(&Default::default(), &rotated(empty())?).await?,
            Some(secret) if is_due_for_rotation(&secret, rotate_every) => {
                tracing::info!("rotating the certificate authority");
                secrets.replace(name, &Default::default(), &rotated(secret)?).await?
            }
            Some(secret) => secret,
        };
        Authorities::read(&secret).with_context(|| format!("the Secret {name} is damaged; delete it"))
    }

    fn read(secret: &Secret) -> anyhow::Result<Authorities> {
        let bytes =
            |key: &str| secret.data.as_ref().and_then(|data| data.get(key)).with_context(|| format!("it has no {key}"));
        let text = |key: String| anyhow::Ok(String::from_utf8(bytes(&key)?.0.clone())?);
        let mut all = Vec::new();
        for number in generations(secret) {
            let key = KeyPair::from_pem(&text(format!("ca-{number}.key"))?)?;
            let certificate = text(format!("ca-{number}.crt"))?;
            all.push(Authority { certificate, issuer: Issuer::new(parameters(number), key) });
        }
        anyhow::ensure!(!all.is_empty(), "it has no authority");
        let hash_key = HashKey(bytes(HASH_KEY_ENTRY)?.0[..].try_into()?);
        Ok(Authorities { all, rotated_at: rotated_at(secret), hash_key })
    }

    pub fn certificates(&self) -> Vec<String> {
        self.all.iter().map(|authority| authority.certificate.clone()).collect()
    }

    /// The certificate that a new sidecar is to trust.
    pub fn current(&self) -> &str {
        let newest = self.all.len() - 1;
        let is_newest_too_new = Time::now() - self.rotated_at < FIRST_USE_DELAY;
        let index = if is_newest_too_new { newest.saturating_sub(1) } else { newest };
        &self.all[index].certificate
    }

    /// A run's hash key. Only someone who can read the Secret can test a guess against the run's stored hashes.
    pub fn hash_key(&self, experiment_uid: &str) -> HashKey {
        let half = |half: &[u8]| u128::from(self.hash_key.digest(&[half, experiment_uid.as_bytes()]).0);
        HashKey((half(b"high") << 64 | half(b"low")).to_le_bytes())
    }

    /// For one sidecar: a new client certificate from the authority that it trusts, and trust in the one certificate `pin`.
    pub fn connector(&self, authority: &str, pin: Arc<CertificatePin>) -> anyhow::Result<TlsConnector> {
        let (chain, key) =
            self.issue(authority, &["operator.mcpfault.dev".into()], ExtendedKeyUsagePurpose::ClientAuth)?;
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(pin)
            .with_client_auth_cert(chain, key)?;
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config).into())
    }

    /// For one connection to the webhook.
    pub fn acceptor(&self, hosts: &[String]) -> anyhow::Result<TlsAcceptor> {
        let (chain, key) = self.issue(self.current(), hosts, ExtendedKeyUsagePurpose::ServerAuth)?;
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?).into())
    }

    /// A certificate that is good for a day either way.
    fn issue(
        &self,
        authority: &str,
        names: &[String],
        purpose: ExtendedKeyUsagePurpose,
    ) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let Authority { issuer, .. } =
            self.all.iter().find(|kept| kept.certificate == authority).context("its authority is no longer kept")?;
        let key = KeyPair::generate()?;
        let mut leaf = CertificateParams::new(names)?;
        let now = SystemTime::now();
        leaf.distinguished_name.push(DnType::CommonName, "mcpfault operator");
        leaf.extended_key_usages = vec![purpose];
        leaf.not_before = (now - DAY).into();
        leaf.not_after = (now + DAY).into();
        Ok((vec![leaf.signed_by(&key, issuer)?.into()], key.into()))
    }
}

fn parameters(generation: u32) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, format!("mcpfault authority {generation}"));
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

fn generations(secret: &Secret) -> Vec<u32> {
    let keys = secret.data.iter().flat_map(BTreeMap::keys);
    let mut numbers: Vec<u32> =
        keys.filter_map(|key| key.strip_prefix("ca-")?.strip_suffix(".crt")?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

fn is_due_for_rotation(secret: &Secret, rotate_every: Duration) -> bool {
    let is_requested = secret.annotations().contains_key(ROTATE_ANNOTATION);
    is_requested || Time::now() - rotated_at(secret) > rotate_every
}

fn rotated_at(secret: &Secret) -> Time {
    secret
        .annotations()
        .get(ROTATED_AT_ANNOTATION)
        .and_then(|at| at.parse::<Timestamp>().ok())
        .map(Into::into)
        .unwrap_or_default()
}

/// With one more authority, and without those that are too old to keep.
fn rotated(mut secret: Secret) -> anyhow::Result<Secret> {
    let earlier = generations(&secret);
    let key = KeyPair::generate()?;
    let number = earlier.last().map_or(1, |last| last + 1);
    let data = secret.data.get_or_insert_default();
    for old in earlier.iter().rev().skip(AUTHORITIES_KEPT - 1) {
        data.retain(|key, _| !key.starts_with(&format!("ca-{old}.")));
    }
    data.insert(format!("ca-{number}.crt"), ByteString(parameters(number).self_signed(&key)?.pem().into()));
    data.insert(format!("ca-{number}.key"), ByteString(key.serialize_pem().into()));
    let mut hash_key = vec![0; 16];
    getrandom::fill(&mut hash_key)?;
    data.entry(HASH_KEY_ENTRY.into()).or_insert(ByteString(hash_key));
    secret.annotations_mut().remove(ROTATE_ANNOTATION);
    secret.annotations_mut().insert(ROTATED_AT_ANNOTATION.into(), format!("{:.0}", Timestamp::from(Time::now())));
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sidecars_authority_and_a_runs_key_last_through_seven_rotations() {
        let mut secret = rotated(Secret::default()).unwrap();
        let first = Authorities::read(&secret).unwrap();
        for rotations in 1..=8 {
            secret = rotated(secret).unwrap();
            let now = Authorities::read(&secret).unwrap();
            assert_eq!(
                now.connector(first.current(), Arc::new(CertificatePin::to_first_seen())).is_ok(),
                rotations < 8
            );
            assert_eq!(now.current(), now.certificates()[now.all.len() - 2], "the newest is not used at once");
            assert!(now.hash_key("a") == first.hash_key("a") && now.hash_key("a") != now.hash_key("b"));
        }
    }
}
