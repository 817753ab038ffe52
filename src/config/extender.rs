//! `extenders`.

use super::{Field, Result};
use crate::model::{Requirement, ResourceName, Resources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Extender {
    pub url_prefix: String,
    /// It filters or binds, and its absence may not be ignored.
    pub essential: bool,
    /// Empty stands for every pod.
    managed: Vec<ResourceName>,
    /// The managed resources that NodeResourcesFit must not check.
    pub ignored: Vec<ResourceName>,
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
        preempt.text()?;
        https.flag()?;
        caches.flag()?;
        timeout.seconds()?;
        let [insecure, texts @ .., cert, key, authority] =
            tls.fields(["insecure", "serverName", "certFile", "keyFile", "caFile", "certData", "keyData", "caData"])?;
        insecure.flag()?;
        texts.iter().try_for_each(|field| field.text().map(drop))?;
        [cert, key, authority].iter().try_for_each(|field| field.base64().map(drop))?;
        let weighted = weight.int(i64::MIN..=i64::MAX)?.is_some_and(|weight| weight > 0);
        weight.require(weighted || prioritize.text()?.is_empty(), "must be positive when prioritizeVerb is set")?;
        let binds = !bind.text()?.is_empty();
        bind.require(!(binds && has_binder), "only one extender may bind")?;
        has_binder |= binds;

        let mut extender = Extender {
            url_prefix: url.text()?.into(),
            essential: binds || (!filter.text()?.is_empty() && ignorable.flag()? != Some(true)),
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
        item.warn(if extender.essential {
            "berth does not call extenders, so the pods that this one manages will wait"
        } else {
            "has no effect: berth does not call extenders"
        });
        Ok(extender)
    })
}
