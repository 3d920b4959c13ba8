//! Sends a typed API call and prints its response as text, a table or JSON. Also paginates lists.

use anyhow::Result;
use beckon_api_types::client::{Call, HttpClient, TypedAndJson};
use beckon_api_types::common::{ListQuery, Page};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::common_args::Pagination;
use crate::global_options::GlobalOptions;
use crate::output::table::{Column, contains_words, render_table};
use crate::output::{self, OutputFormat};

pub const MAX_PAGE_SIZE: usize = 1000;

pub struct ApiContext {
    pub client: HttpClient,
    pub format: OutputFormat,
}

impl ApiContext {
    pub fn new(options: &GlobalOptions) -> Result<Self> {
        Ok(Self { client: options.create_client()?, format: options.get_output_format() })
    }

    pub fn for_current_job(options: &GlobalOptions) -> Result<Self> {
        Ok(Self { client: options.create_job_client()?, format: options.get_output_format() })
    }

    /// Prints `format_text(response)`, or with `--json` the response as the server sent it.
    pub async fn send_and_print<R: DeserializeOwned>(
        &self,
        call: Call<'_, R>,
        format_text: impl FnOnce(&R) -> String,
    ) -> Result<()> {
        match self.format {
            OutputFormat::Json => output::print_json(&call.send_json().await?),
            OutputFormat::Text => output::print_line(&format_text(&call.send().await?)),
        }
    }

    /// Prints the whole response as YAML, including null fields.
    pub async fn print_yaml<R>(&self, call: Call<'_, R>) -> Result<()> {
        self.send_and_print(call.with_response_type(), output::format_yaml).await
    }

    /// Prints the whole response as YAML, without null fields.
    pub async fn print_details<R>(&self, call: Call<'_, R>) -> Result<()> {
        self.send_and_print(call.with_response_type(), output::format_details).await
    }

    /// Requests pages until `pagination.limit` items match, and prints them. `call` has no `limit` or `cursor`.
    pub async fn print_list<T: DeserializeOwned>(
        &self,
        call: Call<'_, Page<T>>,
        columns: &[Column<T>],
        pagination: Pagination,
    ) -> Result<()> {
        let Page { items, next } = fetch_matching_items(call, columns, pagination).await?;
        if self.format.is_json() {
            return output::print_json(&Page { items: items.into_iter().map(|item| item.json).collect(), next });
        }
        if items.is_empty() {
            output::print_line("No results.")?;
        } else {
            output::print_line(&render_table(columns, items.iter().map(|item| &item.typed)))?;
        }
        if let Some(cursor) = next {
            output::print_to_stderr(&format!("There are more results: raise --limit, or add --cursor {cursor}"));
        }
        Ok(())
    }
}

async fn fetch_matching_items<T: DeserializeOwned>(
    call: Call<'_, Page<T>>,
    columns: &[Column<T>],
    Pagination { limit, mut cursor, words }: Pagination,
) -> Result<Page<TypedAndJson<T>>> {
    let limit = limit as usize;
    let mut items = Vec::new();
    loop {
        let page_size = if words.is_empty() { (limit - items.len()).min(MAX_PAGE_SIZE) } else { MAX_PAGE_SIZE };
        let query = ListQuery { limit: Some(page_size), cursor, ..ListQuery::default() };
        let response = call.clone().with_query(&query).send_typed_and_json().await?;
        let json_page: Page<Value> = serde_json::from_value(response.json)?;
        for (typed, json) in response.typed.items.into_iter().zip(json_page.items) {
            if contains_words(columns, &typed, &words) {
                items.push(TypedAndJson { typed, json });
            }
        }
        cursor = response.typed.next;
        if cursor.is_none() || items.len() >= limit {
            break;
        }
        output::print_progress(&format!("{} so far", items.len()));
    }
    if items.len() > limit {
        // The cursor points past the items that are dropped here, so it cannot be used to continue.
        output::print_to_stderr("There are more results: raise --limit");
        items.truncate(limit);
        cursor = None;
    }
    Ok(Page { items, next: cursor })
}
