//! Whether the API server serves an optional kind, and where.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use serde::de::DeserializeOwned;

use super::api::{Api, Failure};
use crate::{
    model::Kind,
    wire::{Collection, Endpoint},
};

const LIMIT: Duration = Duration::from_secs(10);

async fn read<T: DeserializeOwned>(api: &Api, path: &str) -> Result<Option<T>, Failure> {
    let request = http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
    match api.call(request, LIMIT).await {
        Err(Failure { code: Some(404), .. }) => Ok(None),
        body => serde_json::from_slice(&body?).map_err(Failure::unanswered),
    }
}

pub(super) async fn discover(api: &Api, kind: Kind) -> Result<Option<Endpoint>, Failure> {
    let collection = Collection::of(kind);
    let mut paths = vec![collection.api.to_owned()];
    if kind.has_many_versions() {
        // The most stable version comes first.
        let group: Option<APIGroup> = read(api, &format!("/apis/{}", collection.group())).await?;
        paths = group
            .into_iter()
            .flat_map(|group| group.versions)
            .map(|version| format!("/apis/{}", version.group_version))
            .collect();
    }
    for path in paths {
        let served = read::<APIResourceList>(api, &path).await?.map(|list| list.resources).unwrap_or_default();
        let serves = |name: &str| served.iter().any(|resource| resource.name == name);
        if serves(collection.plural) {
            return Ok(Some(Endpoint { has_status: serves(&format!("{}/status", collection.plural)), api: path }));
        }
    }
    Ok(None)
}
