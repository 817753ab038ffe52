//! The webhook's self-signed certificate, as it is kept in a Secret.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::ByteString;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};
use tokio_rustls::rustls::{
    RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};

use crate::live::https::{provider, server_config};

const DAY: Duration = Duration::from_hours(24);
const LIFETIME: Duration = DAY.saturating_mul(365);
/// A certificate is replaced when it has less than this left.
const RENEW_BEFORE: Duration = DAY.saturating_mul(90);

const KEYS: [&str; 3] = ["tls.crt", "tls.key", "previous.crt"];

/// Each field is PEM. Those that were read from a Secret may be empty or damaged.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Certificate {
    own: Vec<u8>,
    key: Vec<u8>,
    /// The one that this replaced. It stays trusted, since other replicas serve it for a few more seconds.
    previous: Vec<u8>,
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

impl Certificate {
    pub fn from_secret_data(mut data: BTreeMap<String, ByteString>) -> Self {
        let [own, key, previous] = KEYS.map(|key| data.remove(key).unwrap_or_default().0);
        Self { own, key, previous }
    }

    pub fn to_secret_data(&self) -> BTreeMap<&'static str, ByteString> {
        KEYS.into_iter().zip([&self.own, &self.key, &self.previous].map(|pem| ByteString(pem.clone()))).collect()
    }

    /// A new certificate for `host`, to replace this one.
    pub fn successor(&self, host: &str, now: SystemTime) -> anyhow::Result<Self> {
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, "berth adoption webhook");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let now = date_time_ymd(1970, 1, 1) + since_epoch(now);
        // The API server's clock may be behind ours.
        (params.not_before, params.not_after) = (now - DAY, now + LIFETIME);
        let key = KeyPair::generate()?;
        let previous = if CertificateDer::from_pem_slice(&self.own).is_ok() { self.own.clone() } else { Vec::new() };
        Ok(Self { own: params.self_signed(&key)?.pem().into(), key: key.serialize_pem().into(), previous })
    }

    /// Fails with the reason to replace it: it is damaged, is for another host, or expires soon.
    pub fn check(&self, host: &str, now: SystemTime) -> anyhow::Result<()> {
        anyhow::ensure!(!self.own.is_empty(), "the Secret has no certificate");
        self.server_config()?;
        let (own, mut roots) = (CertificateDer::from_pem_slice(&self.own)?, RootCertStore::empty());
        roots.add(own.clone())?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
        let later = UnixTime::since_unix_epoch(since_epoch(now) + RENEW_BEFORE);
        verifier.verify_server_cert(&own, &[], &ServerName::try_from(host)?, &[], later)?;
        Ok(())
    }

    /// What the API server has to trust.
    pub fn ca_bundle(&self) -> ByteString {
        ByteString([&*self.own, &*self.previous].concat())
    }

    pub fn server_config(&self) -> anyhow::Result<Arc<ServerConfig>> {
        server_config(&self.own, &self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "berth-adoption.berth-system.svc";

    #[test]
    fn a_certificate_is_kept_for_275_days_and_stays_trusted_beside_its_successor() {
        let start = SystemTime::now();
        let first = Certificate::default().successor(HOST, start).unwrap();
        first.check(HOST, start).unwrap();
        first.check(HOST, start + DAY * 274).unwrap();
        let due = start + DAY * 276;
        assert!(first.check(HOST, due).unwrap_err().to_string().contains("expired"));
        let second = first.successor(HOST, due).unwrap();
        second.check(HOST, due).unwrap();
        assert_eq!(second.ca_bundle().0, [second.own, first.own].concat());
    }

    #[test]
    fn a_certificate_for_another_host_or_with_another_key_or_damaged_is_replaced() {
        let now = SystemTime::now();
        let [good, other] = [HOST, "127.0.0.1"].map(|host| Certificate::default().successor(host, now).unwrap());
        other.check("127.0.0.1", now).unwrap();
        let damaged = Certificate { own: b"nonsense".into(), ..good.clone() };
        assert_eq!(damaged.successor(HOST, now).unwrap().previous, b"");
        for bad in [Certificate::default(), damaged, Certificate { key: other.key.clone(), ..good }, other] {
            assert!(bad.check(HOST, now).is_err());
        }
    }
}
