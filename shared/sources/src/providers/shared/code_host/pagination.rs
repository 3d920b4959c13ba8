//! Reads numbered pages of a list, and polls repositories one at a time.

use beckon_domain::Time;
use beckon_domain::event::Event;
use serde_json::Value;

use super::repository::is_repository_name;
use crate::common::json::JsonExt;
use crate::error::{CallError, CallResult};
use crate::traits::{PollPage, PollRequest};

const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 30;

/// When to stop before the end of a list.
#[derive(Clone, Copy)]
pub enum PageLimit {
    Unlimited,
    /// After the page that reaches this number of items.
    Count(usize),
    /// After the page whose last item was created before this time. The list must be newest first.
    CreatedSince(Time),
}

impl PageLimit {
    fn is_reached(self, items: &[Value]) -> bool {
        match self {
            Self::Unlimited => false,
            Self::Count(count) => items.len() >= count,
            Self::CreatedSince(since) => items.last().is_some_and(|item| item["created_at"].parse_time() < Some(since)),
        }
    }
}

pub struct ListPage {
    pub body: Value,
    /// `None` if the response does not say. A page that is not full is then the last.
    pub has_next_page: Option<bool>,
}

/// Calls `fetch_page` with `path` and each page's query parameters, until the last page or until `limit` is reached.
pub async fn fetch_pages<F>(path: &str, limit: PageLimit, fetch_page: impl Fn(String) -> F) -> CallResult<Vec<Value>>
where
    F: Future<Output = CallResult<ListPage>>,
{
    let separator = if path.contains('?') { '&' } else { '?' };
    let mut items = Vec::new();
    for page_number in 1..=MAX_PAGES {
        let ListPage { body, has_next_page } =
            fetch_page(format!("{path}{separator}per_page={PAGE_SIZE}&page={page_number}")).await?;
        // Some endpoints wrap the array in an object with a count.
        let wrapped_array = body.as_object().and_then(|fields| fields.values().find(|field| field.is_array()));
        let page = wrapped_array.unwrap_or(&body).array_or_empty();
        items.extend_from_slice(page);
        if !has_next_page.unwrap_or(page.len() >= PAGE_SIZE) || limit.is_reached(&items) {
            return Ok(items);
        }
    }
    Err(CallError::Rejected(format!("the list exceeds the limit of {} items", PAGE_SIZE * MAX_PAGES)))
}

/// Reads the first watched repository after `request.cursor`. A repository that cannot be read is reported as a partial
/// failure and does not block the others.
pub async fn poll_next_repository<'a, F>(
    request: &PollRequest<'a>,
    list_events: impl FnOnce(&'a str) -> F,
) -> CallResult<PollPage>
where
    F: Future<Output = CallResult<Vec<Event>>>,
{
    let mut names: Vec<_> = request
        .watched
        .iter()
        .filter(|name| is_repository_name(name) && Some(name.as_str()) > request.cursor)
        .collect();
    names.sort();
    let Some(name) = names.first() else { return Ok(PollPage::default()) };
    let page = PollPage { next_cursor: names.get(1).map(|_| (*name).clone()), ..PollPage::default() };
    match list_events(name).await {
        Ok(events) => Ok(PollPage { events, ..page }),
        Err(error @ (CallError::NotFound(_) | CallError::Rejected(_))) => {
            Ok(PollPage { partial_failure: Some(format!("{name}: {error}")), ..page })
        }
        Err(error) => Err(error),
    }
}
