//! Polls Notion's data sources for edited pages, and reads the page or comment that a webhook refers to.

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::event::Event;
use beckon_domain::ticket::Named;
use beckon_domain::util::time::{HOUR, MINUTE};
use beckon_net::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::{Client, DatabasePage};
use super::pages::{parse_comment_event, parse_observation, to_plain_text};
use super::webhook::COMMENT_SIGNAL_PREFIX;
use crate::common::json::JsonExt;
use crate::common::rest::ignore_not_found;
use crate::error::CallResult;
use crate::traits::{PollPage, PollRequest, Poller};

/// The data sources that are shared with the integration. Stored as the poll's `provider_state`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct DataSourceCache {
    listed_at: Time,
    #[serde(rename = "all")]
    data_sources: Vec<Named>,
    #[serde(rename = "new")]
    added: AddedDataSources,
}

/// The data sources that were not in the previous list.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "(Vec<String>, Time)", into = "(Vec<String>, Time)")]
struct AddedDataSources {
    ids: Vec<String>,
    /// The time of the previous list, from which their pages are read.
    since: Time,
}

impl From<(Vec<String>, Time)> for AddedDataSources {
    fn from((ids, since): (Vec<String>, Time)) -> Self {
        Self { ids, since }
    }
}

impl From<AddedDataSources> for (Vec<String>, Time) {
    fn from(added: AddedDataSources) -> Self {
        (added.ids, added.since)
    }
}

impl DataSourceCache {
    fn with_listing(&self, data_sources: Vec<Named>, listed_at: Time) -> Self {
        let is_added = |data_source: &&Named| self.data_sources.iter().all(|known| known.id != data_source.id);
        let ids = data_sources.iter().filter(is_added).map(|data_source| data_source.id.clone()).collect();
        let added = AddedDataSources { ids, since: self.listed_at.max(listed_at - 2 * HOUR) };
        Self { listed_at, data_sources, added }
    }

    /// The earliest edit time to read in `data_source`.
    fn get_window_start(&self, data_source: &Named, request: &PollRequest<'_>) -> Time {
        let is_added = self.listed_at == request.started_at && self.added.ids.contains(&data_source.id);
        let since = if is_added { request.since.min(self.added.since) } else { request.since };
        // Notion rounds edit times down to the minute.
        since - MINUTE
    }
}

#[async_trait]
impl Poller for Client<'_> {
    /// The cursor is `{data source index} {Notion's cursor}`. A data source with no changes costs one request.
    async fn poll_changes(&self, request: &PollRequest<'_>) -> CallResult<PollPage> {
        let mut cache = DataSourceCache::deserialize(request.provider_state).unwrap_or_default();
        if request.cursor.is_none() && cache.listed_at + HOUR <= request.started_at {
            cache = cache.with_listing(self.list_data_sources().await?, request.started_at);
        }
        let (index, start_cursor) = request.cursor.and_then(|cursor| cursor.split_once(' ')).unwrap_or(("0", ""));
        let index = index.parse().unwrap_or(0);
        let mut page = PollPage { provider_state: Some(json!(cache)), ..PollPage::default() };
        let Some(data_source) = cache.data_sources.get(index) else { return Ok(page) };

        let since = cache.get_window_start(data_source, request);
        let response = self.query_edited_pages(&data_source.id, since, start_cursor).await?;
        for result in response["results"].array_or_empty().iter().filter(|result| result["object"] == "page") {
            page.observations.push(parse_observation(self.context.source, result, &data_source.name)?);
        }
        page.partial_failure = (response["request_status"]["type"] == "incomplete").then(|| {
            format!("{}: over 10,000 cards changed at once, and Notion returned only the newest", data_source.name)
        });
        page.next_cursor = match response["next_cursor"].as_str() {
            Some(cursor) => Some(format!("{index} {cursor}")),
            None => (index + 1 < cache.data_sources.len()).then(|| format!("{} ", index + 1)),
        };
        Ok(page)
    }

    async fn resolve_signal(&self, signal: &Event) -> CallResult<PollPage> {
        let page_id = signal.ticket.as_ref().map_or("", |ticket| &ticket.id);
        let Some(DatabasePage { page, data_source }) = ignore_not_found(self.get_page_with_data_source(page_id).await)?
        else {
            return Ok(PollPage::default());
        };
        let observation = parse_observation(self.context.source, &page, &to_plain_text(&data_source["title"]))?;
        let Some(comment_id) = signal.key.strip_prefix(COMMENT_SIGNAL_PREFIX) else {
            return Ok(PollPage { observations: vec![observation], ..PollPage::default() });
        };
        let Some(comment) = ignore_not_found(self.get("comments", comment_id).await)? else {
            return Ok(PollPage::default());
        };
        let event = Event { at: signal.at, ..parse_comment_event(observation.ticket, &comment)? };
        Ok(PollPage { events: vec![event], ..PollPage::default() })
    }
}

impl Client<'_> {
    /// Null if the data source is no longer shared with the integration.
    async fn query_edited_pages(&self, data_source_id: &str, since: Time, start_cursor: &str) -> CallResult<Value> {
        let mut query = json!({
            "filter": {"timestamp": "last_edited_time", "last_edited_time": {"on_or_after": since}},
            "sorts": [{"timestamp": "created_time", "direction": "descending"}],
        });
        if !start_cursor.is_empty() {
            query["start_cursor"] = start_cursor.into();
        }
        let result = self.call(Method::POST, &format!("data_sources/{data_source_id}/query"), Some(query)).await;
        Ok(ignore_not_found(result)?.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn provider_state_keeps_its_stored_format() {
        let stored = json!({
            "listed_at": "2027-01-01T01:00:00.000Z",
            "all": [{"id": "a", "name": "Bugs", "aliases": ["b"]}],
            "new": [["a"], "2027-01-01T00:00:00.000Z"],
        });
        assert_eq!(json!(DataSourceCache::deserialize(&stored).unwrap()), stored);
    }
}
