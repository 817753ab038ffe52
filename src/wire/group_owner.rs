//! Reads the owner of a PodGroup, to learn which scheduler its pods will name.

use kube::core::request::Error;
use serde_json::Value;

use super::{meta::Metadata, requests::RequestResult};
use crate::{
    engine::Reply,
    model::{Key, Requirement, Sym},
};

/// The API version, kind and name of an object's controller, if they can go into a URL. A user may have written them.
pub(super) fn reference(metadata: &Metadata) -> Option<[Sym; 3]> {
    let parts @ [api_version, kind, name] = metadata.controller_reference()?;
    let is_dns_name = |text: &str| Requirement::is_key(&format!("{text}/a"));
    api_version.splitn(2, '/').chain([&*kind.to_lowercase(), name]).all(is_dns_name).then(|| parts.map(Sym::from))
}

pub(super) fn request(group: &Key, [api_version, kind, name]: &[Sym; 3]) -> RequestResult {
    let plural = format!("{}s", kind.to_lowercase());
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let path = format!("/{root}/{api_version}/namespaces/{}/{plural}/{name}", group.name().0);
    http::Request::get(path).body(Vec::new()).map_err(Error::BuildRequest)
}

/// Each kind of job has its pod templates in another place, so the whole spec is searched.
fn collect_schedulers(value: &Value, names: &mut Vec<Sym>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_schedulers(item, names)),
        Value::Object(fields) => {
            names.extend(fields.get("schedulerName").and_then(Value::as_str).map(Sym::from));
            fields.values().for_each(|field| collect_schedulers(field, names));
        }
        _ => {}
    }
}

/// The reply to `Call::ReadGroupOwner`.
pub(crate) fn schedulers_in(body: &[u8]) -> serde_json::Result<Reply> {
    let mut names = Vec::new();
    collect_schedulers(&serde_json::from_slice::<Value>(body)?["spec"], &mut names);
    Ok(Reply::Schedulers(names))
}
