//! Types that many routes share: pagination, the empty request and the error document.

use beckon_domain::util::validation::{ValidationError, require, require_value};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

const DEFAULT_PAGE_SIZE: usize = 20;
pub const MAX_PAGE_SIZE: usize = 1000;
pub const MAX_PARAMETER_BYTES: usize = 200;

/// The pagination and filter parameters of a list. A list rejects the filters that do not apply to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// The page size: 20 by default, up to 1,000.
    pub limit: Option<usize>,
    /// The `next` value of the previous page.
    pub cursor: Option<String>,
    /// Only items of the rule with this name.
    pub rule: Option<String>,
    /// Only items in this state.
    pub state: Option<String>,
    /// Only items of the ticket with this key.
    pub ticket: Option<String>,
}

impl ListQuery {
    /// Validates `limit` and the lengths of the other parameters, and returns the page size.
    pub fn validate_limit(&self) -> Result<usize, ValidationError> {
        for (field, value) in [("cursor", &self.cursor), ("rule", &self.rule), ("ticket", &self.ticket)] {
            let length = value.as_ref().map_or(0, String::len);
            if length > MAX_PARAMETER_BYTES {
                let problem = format!("is too long: {length} bytes, and the limit is {MAX_PARAMETER_BYTES}");
                return Err(ValidationError::new(field, problem));
            }
        }
        let limit = self.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        require_value((1..=MAX_PAGE_SIZE).contains(&limit), "limit", limit, "use 1 to 1000")?;
        Ok(limit)
    }

    /// An empty `cursor` means the first page.
    pub fn get_cursor(&self) -> Option<String> {
        self.cursor.clone().filter(|cursor| !cursor.is_empty())
    }

    /// Parses the `state` filter as one of `states`.
    pub fn parse_state<T: Copy + std::fmt::Display>(&self, states: &[T]) -> Result<Option<T>, ValidationError> {
        let Some(requested) = &self.state else { return Ok(None) };
        let names: Vec<_> = states.iter().map(T::to_string).collect();
        let state = names.iter().position(|name| name == requested).map(|index| states[index]);
        require_value(state.is_some(), "state", requested, &format!("use one of {}", names.join(", ")))?;
        Ok(state)
    }

    pub fn require_no_filters(&self) -> Result<(), ValidationError> {
        for (field, value) in [("rule", &self.rule), ("state", &self.state), ("ticket", &self.ticket)] {
            require(value.is_none(), field, "does not apply to this list")?;
        }
        Ok(())
    }

    /// Takes one page from `named_items`, which must be sorted by name.
    pub fn paginate_by_name<'a, T: 'a>(
        &self,
        named_items: impl Iterator<Item = (&'a str, T)>,
    ) -> Result<Page<T>, ValidationError> {
        self.require_no_filters()?;
        let limit = self.validate_limit()?;
        let cursor = self.cursor.as_deref().unwrap_or_default();
        let mut items: Vec<_> = named_items.skip_while(|(name, _)| *name <= cursor).take(limit + 1).collect();
        let next = (items.len() > limit).then(|| items[limit - 1].0.to_owned());
        items.truncate(limit);
        Ok(Page { items: items.into_iter().map(|(_, item)| item).collect(), next })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page. Null on the last page.
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// A list that is not paginated.
    pub fn from_all(items: Vec<T>) -> Self {
        Self { items, next: None }
    }

    /// Converts each item, as from a stored record to its view.
    pub fn convert_items<U: From<T>>(self) -> Page<U> {
        Page { items: self.items.into_iter().map(U::from).collect(), next: self.next }
    }
}

/// The body of an action that has no parameters.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EmptyRequest {}

/// An error, as an RFC 9457 problem document.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Problem)]
pub struct ProblemDocument {
    pub title: String,
    pub status: u16,
    /// The cause, and the fix if there is one.
    pub detail: String,
    /// The path of the invalid field, such as `triggers[0].project`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Readiness {
    /// Always `ready`.
    pub status: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paginate(query: &ListQuery) -> Result<Page<&'static str>, ValidationError> {
        query.paginate_by_name(["a", "b", "c", "d"].into_iter().map(|name| (name, name)))
    }

    #[test]
    fn pagination_by_name_resumes_after_the_cursor_and_ends_on_a_full_last_page() {
        let first = paginate(&ListQuery { limit: Some(2), ..ListQuery::default() }).unwrap();
        assert_eq!(first.items, ["a", "b"]);
        let last = paginate(&ListQuery { limit: Some(2), cursor: first.next, ..ListQuery::default() }).unwrap();
        assert_eq!(last.items, ["c", "d"]);
        assert_eq!(last.next, None);
    }

    #[test]
    fn an_invalid_parameter_is_named_in_the_error() {
        for (field, query) in [
            ("limit", ListQuery { limit: Some(0), ..ListQuery::default() }),
            ("limit", ListQuery { limit: Some(MAX_PAGE_SIZE + 1), ..ListQuery::default() }),
            ("cursor", ListQuery { cursor: Some("x".repeat(MAX_PARAMETER_BYTES + 1)), ..ListQuery::default() }),
            ("state", ListQuery { state: Some("queued".to_owned()), ..ListQuery::default() }),
        ] {
            assert_eq!(paginate(&query).unwrap_err().field, field);
        }
    }
}
