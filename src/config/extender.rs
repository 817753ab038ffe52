//! `extenders`.

use std::{fmt, time::Duration};

use super::{Field, Result};
use crate::model::{Requirement, ResourceName, Resources};

/// A verb is `None` if the extender has no such call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Extender {
    pub url_prefix: String,
    pub filter: Option<String>,
    pub prioritize: Option<String>,
    pub preempt: Option<String>,
    pub bind: Option<String>,
    pub weight: i64,
    pub timeout: Duration,
    /// It is sent names and UIDs in place of nodes and victims.
    pub caches_nodes: bool,
    pub ignorable: bool,
    pub tls: Tls,
    /// If this is empty, the extender is called for every pod.
    managed: Vec<ResourceName>,
    /// The managed resources that NodeResourcesFit must not check.
    pub ignored: Vec<ResourceName>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Tls {
    pub insecure: bool,
    pub server_name: Option<String>,
    /// The client certificate, its key and the CA. Each is a file path, and inline PEM that takes precedence over the
    /// file.
    pub files: [(Option<String>, Vec<u8>); 3],
}

/// The settings are not printed, because they may hold a private key.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// The address without any password, because it is quoted in pod conditions.
impl fmt::Display for Extender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "extender {}", self.url_prefix.rsplit('@').next().unwrap_or_default())
    }
}

fn optional(field: &Field) -> Result<Option<String>> {
    Ok(Some(field.text()?.to_owned()).filter(|text| !text.is_empty()))
}

impl Tls {
    pub(super) fn read(field: &Field) -> Result<Self> {
        let [insecure, server_name, cert_file, key_file, ca_file, cert, key, ca] = field.fields([
            "insecure",
            "serverName",
            "certFile",
            "keyFile",
            "caFile",
            "certData",
            "keyData",
            "caData",
        ])?;
        let file = |path, data: &Field| Ok((optional(path)?, data.base64()?));
        let tls = Self {
            insecure: insecure.flag()?.unwrap_or(false),
            server_name: optional(&server_name)?,
            files: [file(&cert_file, &cert)?, file(&key_file, &key)?, file(&ca_file, &ca)?],
        };
        insecure.require(!tls.insecure || tls.files[2] == (None, Vec::new()), "may not be set beside a CA")?;
        Ok(tls)
    }
}

impl Extender {
    pub fn manages(&self, requests: &Resources) -> bool {
        self.managed.is_empty() || self.managed.iter().any(|name| requests.get(name) > 0)
    }
}

pub(super) fn read_all(field: &Field) -> Result<Vec<Extender>> {
    let mut has_binder = false;
    let mut all_managed = Vec::new();
    field.list(|item| {
        let [url, filter, preempt, prioritize, bind, weight, https, tls, timeout, caches, managed, ignorable] = item
            .fields([
                "urlPrefix",
                "filterVerb",
                "preemptVerb",
                "prioritizeVerb",
                "bindVerb",
                "weight",
                "enableHTTPS",
                "tlsConfig",
                "httpTimeout",
                "nodeCacheCapable",
                "managedResources",
                "ignorable",
            ])?;
        let tls = Tls::read(&tls)?;
        if https.flag()? == Some(true) && !tls.insecure && tls.files[2] == (None, Vec::new()) {
            https.warn("berth verifies the certificate, unlike kube-scheduler; set tlsConfig.caFile or .insecure");
        }
        let address = url.text()?.parse::<http::Uri>().ok();
        if !address.is_some_and(|address| matches!(address.scheme_str(), Some("http" | "https"))) {
            url.warn("is not an http:// or https:// URL, so every call will fail");
        }
        let seconds = timeout.seconds()?.filter(|seconds| *seconds > 0.0).unwrap_or(5.0);
        let factor = weight.int(i64::MIN..=i64::MAX)?.unwrap_or(0);
        weight.require(factor > 0 || prioritize.text()?.is_empty(), "must be positive when prioritizeVerb is set")?;
        let binds = !bind.text()?.is_empty();
        bind.require(!(binds && has_binder), "only one extender may bind")?;
        has_binder |= binds;

        let mut extender = Extender {
            url_prefix: url.text()?.into(),
            filter: optional(&filter)?,
            prioritize: optional(&prioritize)?,
            preempt: optional(&preempt)?,
            bind: optional(&bind)?,
            weight: factor,
            timeout: Duration::from_secs_f64(seconds),
            caches_nodes: caches.flag()?.unwrap_or(false),
            ignorable: ignorable.flag()?.unwrap_or(false),
            tls,
            managed: Vec::new(),
            ignored: Vec::new(),
        };
        for resource in managed.items()? {
            let [name, ignored] = resource.fields(["name", "ignoredByScheduler"])?;
            let text = name.required_text()?;
            let Some(parsed) = ResourceName::parse(text).filter(|n| n.is_extended() && Requirement::is_key(text))
            else {
                return name.fail(format_args!("{text:?} is not an extended resource such as example.com/fpga"));
            };
            name.require(!all_managed.contains(&parsed), format_args!("{text:?} is managed twice"))?;
            all_managed.push(parsed.clone());
            extender.ignored.extend(ignored.flag()?.unwrap_or(false).then(|| parsed.clone()));
            extender.managed.push(parsed);
        }
        Ok(extender)
    })
}
