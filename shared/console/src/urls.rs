//! Building and checking the console's URLs.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, Uri, header};

use crate::form_data::FormData;

pub fn encode_component(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Returns `target` if it is a path on this site, and otherwise `/`. This prevents open redirects.
pub fn sanitize_redirect(target: &str) -> &str {
    let is_local_path = target.starts_with('/')
        && !target.starts_with("//")
        && target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_local_path { target } else { "/" }
}

/// The origin that the browser requested. Every host but a loopback address is assumed to use TLS.
pub fn get_request_origin(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let hostname =
        host.trim_end_matches(|character: char| character.is_ascii_digit()).strip_suffix(':').unwrap_or(host);
    let scheme = if ["localhost", "127.0.0.1", "[::1]"].contains(&hostname) { "http" } else { "https" };
    format!("{scheme}://{host}")
}

/// The URL of the page that is being rendered.
pub struct PageUrl {
    pub path: String,
    pub path_and_query: String,
    parameters: BTreeMap<String, String>,
}

impl PageUrl {
    pub fn new(uri: &Uri) -> Self {
        let path = uri.path().to_owned();
        let query = uri.query().unwrap_or_default();
        let fields = FormData::parse(query.as_bytes());
        Self {
            path_and_query: if query.is_empty() { path.clone() } else { format!("{path}?{query}") },
            parameters: fields.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            path,
        }
    }

    /// The trimmed value of a query parameter. Empty if it is absent.
    pub fn get_parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", |value| value.trim())
    }

    /// `None` if the parameter is absent or empty.
    pub fn find_parameter(&self, name: &str) -> Option<String> {
        Some(self.get_parameter(name)).filter(|value| !value.is_empty()).map(str::to_owned)
    }

    /// This URL with `name` set to `value`. Any other `cursor` is removed, since it belongs to the old query.
    pub fn with_parameter(&self, name: &str, value: &str) -> String {
        let retained = self.parameters.iter().filter(|(other, _)| *other != name && *other != "cursor");
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        format!("{}?{}", self.path, query.extend_pairs(retained).append_pair(name, value).finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_cannot_leave_the_site() {
        assert_eq!(sanitize_redirect("/jobs?state=failed"), "/jobs?state=failed");
        for target in ["", "https://other.example", "//other.example", "/\\other.example", "/\t/other.example"] {
            assert_eq!(sanitize_redirect(target), "/", "{target}");
        }
    }

    #[test]
    fn only_loopback_hosts_have_an_http_origin() {
        for (host, expected_scheme) in [
            ("127.0.0.1:8700", "http"),
            ("127.0.0.1", "http"),
            ("[::1]:8700", "http"),
            ("localhost", "http"),
            ("localhost.example", "https"),
            ("127.0.0.10", "https"),
        ] {
            let headers = HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]);
            assert_eq!(get_request_origin(&headers), format!("{expected_scheme}://{host}"));
        }
    }

    #[test]
    fn changing_a_parameter_keeps_other_filters_and_drops_the_cursor() {
        let url = PageUrl::new(&Uri::from_static("/jobs?ticket=A%26B&state=queued&cursor=7"));
        assert_eq!(url.with_parameter("state", "failed"), "/jobs?ticket=A%26B&state=failed");
        assert_eq!(url.with_parameter("cursor", "9"), "/jobs?state=queued&ticket=A%26B&cursor=9");
    }
}
