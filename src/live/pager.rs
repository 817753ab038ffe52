//! A list, a page at a time. With no resource version in the request, it is a consistent read.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::{api::ListParams, client::Body, core::Request};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::api::{Api, Failure};
use crate::wire::protobuf::{ListPart, ListReader, schema::Schema};

/// A JSON page is buffered whole, while a protobuf page is streamed.
const JSON_PAGE: u32 = 500;
const PROTOBUF_PAGE: u32 = 5000;
const PAGE_LIMIT: Duration = Duration::from_secs(70);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Position {
    pub resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
pub(super) struct Page<'a> {
    pub metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

pub(super) struct Pager {
    collection: Request,
    params: ListParams,
    schema: Option<Schema>,
    /// How long the server may take to begin a page.
    pub answer_limit: Duration,
}

impl Pager {
    /// With a `schema`, the pager asks for protobuf and passes on only the schema's fields.
    pub fn new(path: &str, params: ListParams, schema: Option<Schema>) -> Self {
        let params = params.limit(if schema.is_some() { PROTOBUF_PAGE } else { JSON_PAGE });
        Self { collection: Request::new(path), params, schema, answer_limit: PAGE_LIMIT }
    }

    /// Gives `take` the items of the next page, as JSON. After the last, returns the list's resource version.
    pub async fn next(
        &mut self,
        api: &Api,
        take: impl FnMut(&str) -> serde_json::Result<()>,
    ) -> Result<Option<String>, Failure> {
        let page = async {
            let (body, schema) = api.open(self.collection.list(&self.params), self.schema, self.answer_limit).await?;
            read(body, schema, take).await.map_err(Failure::unanswered)
        };
        let position = api.within(PAGE_LIMIT, page).await?;
        self.params.continue_token = Some(position.r#continue).filter(|token| !token.is_empty());
        Ok(self.params.continue_token.is_none().then_some(position.resource_version))
    }
}

async fn read(
    mut body: Body,
    schema: Option<Schema>,
    mut take: impl FnMut(&str) -> serde_json::Result<()>,
) -> anyhow::Result<Position> {
    let Some(schema) = schema else {
        let bytes = body.collect_bytes().await?;
        let Page { metadata, items } = serde_json::from_slice(&bytes)?;
        items.into_iter().flatten().try_for_each(|item| take(item.get()))?;
        return Ok(metadata);
    };
    let (mut reader, mut position) = (ListReader::new(schema), Position::default());
    while let Some(frame) = body.frame().await {
        reader.read(&frame?.into_data().unwrap_or_default(), |part| {
            match part {
                ListPart::Metadata(json) => position = serde_json::from_str(json)?,
                ListPart::Item(json) => take(json)?,
            }
            Ok(())
        })?;
    }
    reader.finish()?;
    Ok(position)
}
