//! Notion REST client: pagination, data sources and page properties.

use beckon_domain::ticket::{Field, Named};
use beckon_net::Method;
use serde_json::{Value, json};

use super::pages::{find_property, get_data_source_id, get_property_value, to_plain_text};
use crate::common::json::JsonExt;
use crate::common::rest::{self, percent_encode, with_json_body};
use crate::context::ClientContext;
use crate::error::{CallError, CallResult};
use crate::traits::TicketRef;

pub struct Client<'a> {
    pub context: ClientContext<'a>,
}

/// A page, and the data source that contains it.
pub struct DatabasePage {
    pub page: Value,
    pub data_source: Value,
}

impl Client<'_> {
    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> CallResult<Value> {
        let request = self
            .context
            .build_request(method, &format!("v1/{path}"))?
            .bearer_auth(&self.context.token)
            .header("notion-version", "2025-09-03");
        rest::send(self.context.net, "Notion", with_json_body(request, body)).await
    }

    pub async fn get(&self, kind: &str, id: &str) -> CallResult<Value> {
        self.call(Method::GET, &format!("{kind}/{}", percent_encode(id)), None)
            .await
            .map_err(CallError::for_read_only_call)
    }

    /// Lists all pages of results of a GET, or of a POST if `query` is given.
    pub async fn list_results(&self, path: &str, mut query: Option<Value>) -> CallResult<Vec<Value>> {
        let mut results = Vec::new();
        let mut cursor_parameter = String::new();
        for _ in 0..100 {
            let method = if query.is_some() { Method::POST } else { Method::GET };
            let page = self
                .call(method, &format!("{path}{cursor_parameter}"), query.clone())
                .await
                .map_err(CallError::for_read_only_call)?;
            results.extend_from_slice(page["results"].array_or_empty());
            match (page["next_cursor"].as_str(), &mut query) {
                (None, _) => return Ok(results),
                (Some(next), Some(query)) => query["start_cursor"] = next.into(),
                (Some(next), None) => cursor_parameter = format!("&start_cursor={}", percent_encode(next)),
            }
        }
        Err(CallError::Rejected("the list exceeds the limit of 10,000 items".to_owned()))
    }

    pub async fn search_data_sources(&self) -> CallResult<Vec<Value>> {
        self.list_results("search", Some(json!({"filter": {"property": "object", "value": "data_source"}}))).await
    }

    pub async fn list_data_sources(&self) -> CallResult<Vec<Named>> {
        let to_named = |data_source: &Value| {
            Some(Named {
                id: data_source["id"].to_valid_id()?,
                name: to_plain_text(&data_source["title"]),
                aliases: Vec::new(),
            })
        };
        Ok(self.search_data_sources().await?.iter().filter_map(to_named).collect())
    }

    /// A page outside a data source is not a ticket, so it is reported as not found.
    pub async fn get_page_with_data_source(&self, id: &str) -> CallResult<DatabasePage> {
        let page = self.get("pages", id).await?;
        let data_source_id = get_data_source_id(&page)
            .ok_or_else(|| CallError::NotFound("the page is not in a data source".to_owned()))?;
        Ok(DatabasePage { page, data_source: self.get("data_sources", &data_source_id).await? })
    }

    pub async fn set_properties(&self, ticket: TicketRef<'_>, properties: Value) -> CallResult<()> {
        self.call(Method::PATCH, &format!("pages/{}", ticket.id), Some(json!({"properties": properties})))
            .await
            .map(drop)
    }

    /// Appends `item` to the list property for `field`, which must have the type `property_type`.
    pub async fn append_to_property(
        &self,
        ticket: TicketRef<'_>,
        field: Field,
        property_type: &str,
        item: Value,
    ) -> CallResult<()> {
        let page = self.get("pages", ticket.id).await?;
        let list_property = Some(find_property(self.context.source, &page, field))
            .filter(|list_property| list_property["type"] == property_type);
        let list_property = list_property
            .ok_or_else(|| CallError::Rejected(format!("the page has no {property_type} property for its {field}")))?;
        let items = get_property_value(list_property)
            .array_or_empty()
            .iter()
            .map(|existing| json!({"id": existing["id"]}))
            .chain([item]);
        self.set_properties(
            ticket,
            json!({list_property["id"].str_or_empty(): {property_type: items.collect::<Value>()}}),
        )
        .await
    }
}
