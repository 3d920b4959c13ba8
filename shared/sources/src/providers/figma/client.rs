//! Figma REST client.

use beckon_domain::ticket::Named;
use beckon_net::Method;
use serde_json::Value;

use crate::common::json::JsonExt;
use crate::common::rest::{self, ignore_not_found, percent_encode, with_json_body};
use crate::context::ClientContext;
use crate::error::{CallError, CallResult};

pub struct Client<'a> {
    pub context: ClientContext<'a>,
}

impl Client<'_> {
    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> CallResult<Value> {
        let request = self.context.build_request(method, path)?.header("x-figma-token", &self.context.token);
        let response = self.context.net.send(with_json_body(request, body)).await?;
        // Figma responds to an expired token with 403.
        let is_invalid_token = response.status == 403
            && rest::get_error_detail(&response).is_some_and(|detail| detail.to_lowercase().contains("token"));
        match rest::parse_response("Figma", &response) {
            Err(CallError::Rejected(message)) if is_invalid_token => Err(CallError::Unauthorized(message)),
            result => result,
        }
    }

    pub async fn list(&self, path: &str, field: &str) -> CallResult<Vec<Value>> {
        let response =
            ignore_not_found(self.call(Method::GET, path, None).await).map_err(CallError::for_read_only_call)?;
        Ok(response.unwrap_or_default()[field].array_or_empty().to_vec())
    }

    /// Lists the projects of a `team:` binding or the files of a `project:` binding, each as a binding.
    pub async fn list_children(&self, binding: &str) -> CallResult<Vec<Named>> {
        let to_binding = |child: &Value, prefix: &str, id_field: &str| Named {
            id: format!("{prefix}:{}", child[id_field].scalar_to_string()),
            name: child["name"].scalar_to_string(),
            aliases: Vec::new(),
        };
        Ok(match binding.split_once(':') {
            Some(("team", id)) => {
                let projects = self.list(&format!("v1/teams/{}/projects", percent_encode(id)), "projects").await?;
                projects.iter().map(|project| to_binding(project, "project", "id")).collect()
            }
            Some(("project", id)) => {
                let files = self.list(&format!("v1/projects/{}/files", percent_encode(id)), "files").await?;
                files.iter().map(|file| to_binding(file, "file", "key")).collect()
            }
            _ => Vec::new(),
        })
    }
}
