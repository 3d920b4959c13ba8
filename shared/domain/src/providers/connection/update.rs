//! Applies a submitted connection to the stored one: normalises its URLs, and keeps, replaces or removes its secrets.

use url::Url;

use super::secret::{SecretChange, StoredSecret, parse_secret_change};
use super::{Connection, ConnectionBody, ConnectionField};
use crate::providers::spec::{DefaultUrl, ProviderCategory};
use crate::util::validation::{ValidationError, require};

const MAX_URL_BYTES: usize = 300;
const URL_FORMAT_HINT: &str = "give an absolute URL, starting with https://";

impl ConnectionBody {
    /// The validated connection that results from saving `self` over `stored`.
    pub fn merge_over(mut self, stored: Option<&Connection>) -> Result<Connection<SecretChange>, ValidationError> {
        require(
            stored.is_none_or(|stored| stored.kind == self.kind),
            "kind",
            "cannot change; save it under a new name",
        )?;
        self.validate_ids()?;
        self.normalize_urls()?;
        let credential_field = self.get_credential_field();
        let is_app = credential_field == ConnectionField::PrivateKey;
        require(is_app || self.private_key.is_none(), "private_key", "only applies to GitHub with an `app_id`")?;
        require(!is_app || self.token.is_none(), "token", "an App authenticates with its `private_key`")?;
        if let Some(stored) = stored {
            self.inherit_env_references(stored);
        }

        // Otherwise anyone who can edit a connection could have its secrets sent to a host that they control.
        let url_changed = stored.is_some_and(|stored| stored.list_urls() != self.list_urls());
        let app_changed = stored.is_some_and(|stored| stored.app_id != self.app_id);
        let stored_token = StoredSecret {
            secret: stored.and_then(|stored| stored.token.as_ref()),
            must_be_resent: url_changed || app_changed,
        };
        let stored_webhook_secret = StoredSecret {
            secret: stored.and_then(|stored| stored.webhook_secret.as_ref()),
            must_be_resent: url_changed,
        };
        let credential = self.private_key.take().or(self.token.take());
        let connection = Connection {
            token: parse_secret_change(credential_field.as_str(), credential, stored_token)?,
            webhook_secret: parse_secret_change("webhook_secret", self.webhook_secret.take(), stored_webhook_secret)?,
            url_key: stored.and_then(|stored| stored.url_key.clone()),
            previous_secrets: stored.map(|stored| stored.previous_secrets.clone()).unwrap_or_default(),
            body: self,
        };
        connection.with_placeholder_secrets().validate_fields()?;
        Ok(connection)
    }

    /// These values are inserted into URLs and host names.
    fn validate_ids(&self) -> Result<(), ValidationError> {
        // An identity provider chooses its own client ids, and they are percent-encoded wherever they are sent.
        let is_oidc = self.kind.spec().category == ProviderCategory::Oidc;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c) || (is_oidc && c.is_ascii_graphic());
        let alphabet = if is_oidc { "printable ASCII characters" } else { "letters, digits, `-` and `.`" };
        for (field, id) in [("region", &self.region), ("app_id", &self.app_id), ("tenant_id", &self.tenant_id)] {
            let is_valid = id.as_ref().is_none_or(|id| (1..=100).contains(&id.len()) && id.chars().all(is_allowed));
            require(is_valid, field, format!("is not an id; use 1 to 100 {alphabet}"))?;
        }
        Ok(())
    }

    fn normalize_urls(&mut self) -> Result<(), ValidationError> {
        if self.kind.is_endpoint() {
            let problem = "Beckon generates an endpoint's URL; `beckon connections reveal` shows it";
            require(self.url.is_empty(), "url", problem)?;
        } else {
            if self.url.is_empty() {
                self.url = self.get_default_url()?;
            }
            self.url = if self.kind.spec().category == ProviderCategory::OutboundWebhook {
                // It is called exactly as written, so it keeps its query and any trailing slash.
                parse_http_url("url", &self.url)?.into()
            } else {
                normalize_base_url("url", &self.url)?
            };
        }
        for (field, url) in [("api_url", &mut self.api_url), ("login_url", &mut self.login_url)] {
            if let Some(url) = url {
                *url = normalize_base_url(field, url)?;
            }
        }
        Ok(())
    }

    fn get_default_url(&self) -> Result<String, ValidationError> {
        match self.kind.spec().default_url {
            DefaultUrl::None => Err(ValidationError::new("url", "is required")),
            DefaultUrl::Fixed(url) => Ok(url.to_owned()),
            DefaultUrl::Computed(compute_url) => compute_url(self),
        }
    }

    /// A secret that is omitted, and so kept, also keeps the name of its environment variable.
    fn inherit_env_references(&mut self, stored: &Connection) {
        let secrets =
            [("private_key", &self.private_key), ("token", &self.token), ("webhook_secret", &self.webhook_secret)];
        for (field, submitted) in secrets {
            if submitted.is_none()
                && let Some(variable) = stored.from_env.get(field)
            {
                self.from_env.entry(field.to_owned()).or_insert_with(|| variable.clone());
            }
        }
    }
}

/// Validates a URL that paths will be appended to, and removes its trailing slash.
pub fn normalize_base_url(field: &str, text: &str) -> Result<String, ValidationError> {
    let url = parse_http_url(field, text)?;
    require(url.query().is_none(), field, "leave out the `?` or `#` part")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn parse_http_url(field: &str, text: &str) -> Result<Url, ValidationError> {
    let url =
        Url::parse(text.trim()).map_err(|error| ValidationError::new(field, format!("{error}; {URL_FORMAT_HINT}")))?;
    require(matches!(url.scheme(), "http" | "https") && url.as_str().len() <= MAX_URL_BYTES, field, URL_FORMAT_HINT)?;
    require(url.username().is_empty() && url.password().is_none(), field, "leave out the user name and password")?;
    require(url.fragment().is_none(), field, "leave out the `?` or `#` part")?;
    Ok(url)
}
