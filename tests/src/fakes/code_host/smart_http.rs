//! Git's smart HTTP protocol, served by `git http-backend`.

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use beckon_domain::Time;

use super::commits::{build_git_command, run_with_input};
use super::{Repository, User};

pub struct GitRequest<'a> {
    pub repository_name: &'a str,
    /// The rest of the path, such as `info/refs`.
    endpoint: &'a str,
    method: &'a Method,
    uri: &'a Uri,
    headers: &'a HeaderMap,
}

impl<'a> GitRequest<'a> {
    pub fn parse(method: &'a Method, uri: &'a Uri, headers: &'a HeaderMap) -> Option<Self> {
        let (repository_name, endpoint) = uri.path().strip_prefix('/')?.split_once(".git/")?;
        Some(Self { repository_name, endpoint, method, uri, headers })
    }

    fn get_header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn get_password(&self) -> Option<String> {
        let credentials = BASE64_STANDARD.decode(self.get_header("authorization").strip_prefix("Basic ")?).ok()?;
        Some(String::from_utf8(credentials).ok()?.split_once(':')?.1.to_owned())
    }

    pub fn is_push(&self) -> bool {
        self.uri.to_string().contains("git-receive-pack")
    }

    /// A request without credentials gets a challenge, after which git asks its credential helper.
    pub fn build_rejection(&self) -> Response {
        match self.get_password() {
            Some(_) => StatusCode::FORBIDDEN.into_response(),
            None => (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"git\"")]).into_response(),
        }
    }

    /// Serves an authorized request, and attributes the branches that it changes to `user`.
    pub fn serve(&self, repositories: &mut [Repository], body: &Bytes, user: User, now: Time) -> Response {
        let repository = repositories.iter_mut().find(|repository| repository.name == self.repository_name);
        let Some(repository) = repository.filter(|repository| repository.git_directory.is_some()) else {
            return StatusCode::NOT_FOUND.into_response();
        };
        let mut command = build_git_command();
        command.arg("http-backend").env("GIT_PROJECT_ROOT", repository.git_directory.as_ref().unwrap()).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", user.login),
            ("REQUEST_METHOD", self.method.as_str()),
            ("PATH_INFO", &format!("/{}", self.endpoint)),
            ("QUERY_STRING", self.uri.query().unwrap_or_default()),
            ("CONTENT_TYPE", self.get_header("content-type")),
            ("HTTP_CONTENT_ENCODING", self.get_header("content-encoding")),
            ("GIT_PROTOCOL", self.get_header("git-protocol")),
        ]);
        let output = run_with_input(&mut command, body).stdout;
        if self.endpoint == "git-receive-pack" {
            repository.now = now;
            repository.detect_pushes(user);
        }
        let header_length = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
        let cgi_headers = String::from_utf8_lossy(&output[..header_length]);
        match cgi_headers.lines().find_map(|line| line.strip_prefix("Content-Type: ")) {
            Some(content_type) => {
                ([("content-type", content_type)], output[header_length + 4..].to_vec()).into_response()
            }
            None => StatusCode::NOT_FOUND.into_response(),
        }
    }
}
