//! In-memory cache of providers' short-lived access tokens, public signing keys and reviewers' permissions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::event::Actor;
use serde::Deserialize;
use serde_json::Value;

use super::json::JsonExt;
use crate::error::{CallError, CallResult};

const ACTOR_TTL: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct ProviderCache {
    tokens: Mutex<HashMap<String, CachedToken>>,
    /// By the base URL that they were fetched from.
    signing_keys: Mutex<HashMap<String, Arc<SigningKeys>>>,
    /// Each with the time at which it expires.
    actors: Mutex<HashMap<String, (Actor, Time)>>,
}

#[derive(Clone)]
pub(crate) struct CachedToken {
    pub value: String,
    /// When the cache stops returning it, which is before the provider expires it.
    pub refresh_at: Time,
}

pub(crate) struct SigningKeys {
    pub keys: Vec<Jwk>,
    pub fetched_at: Time,
}

/// An RSA JSON Web Key.
#[derive(Deserialize)]
pub(crate) struct Jwk {
    pub kid: String,
    pub n: String,
    pub e: String,
    /// The Bot Framework channels that the key may sign for.
    pub endorsements: Option<Vec<String>>,
}

impl SigningKeys {
    /// Parses a JSON Web Key Set, and skips keys that are not RSA keys.
    pub fn from_key_set(key_set: &Value, fetched_at: Time) -> Self {
        let keys = key_set["keys"].array_or_empty().iter().filter_map(|key| Jwk::deserialize(key).ok()).collect();
        Self { keys, fetched_at }
    }

    pub fn find(&self, key_id: &str) -> Option<&Jwk> {
        self.keys.iter().find(|key| key.kid == key_id)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ProviderCache {
    /// Returns the token cached under `key`. Awaits `create` only if there is none, or it is due for a refresh.
    pub(crate) async fn get_or_create_token(
        &self,
        key: &str,
        now: Time,
        create: impl Future<Output = CallResult<CachedToken>>,
    ) -> CallResult<String> {
        if let Some(token) = lock(&self.tokens).get(key).filter(|token| now < token.refresh_at) {
            return Ok(token.value.clone());
        }
        let token = create.await?;
        lock(&self.tokens).insert(key.to_owned(), token.clone());
        Ok(token.value)
    }

    /// If `error` rejects a token that was cached under `key`, evicts the token and makes the error retryable.
    pub(crate) fn invalidate_if_unauthorized(&self, key: &str, error: CallError) -> CallError {
        match error {
            CallError::Unauthorized(message) if lock(&self.tokens).remove(key).is_some() => {
                CallError::Retryable { message, retry_after: None }
            }
            error => error,
        }
    }

    /// Returns the actor cached under `key`. Awaits `lookup` only if there is none from the last [`ACTOR_TTL`].
    pub(crate) async fn get_or_look_up_actor(
        &self,
        key: &str,
        now: Time,
        lookup: impl Future<Output = CallResult<Actor>>,
    ) -> CallResult<Actor> {
        if let Some((actor, _)) = lock(&self.actors).get(key).filter(|(_, expires_at)| now < *expires_at) {
            return Ok(actor.clone());
        }
        let actor = lookup.await?;
        let mut actors = lock(&self.actors);
        actors.retain(|_, (_, expires_at)| now < *expires_at);
        actors.insert(key.to_owned(), (actor.clone(), now + ACTOR_TTL));
        Ok(actor)
    }

    pub(crate) fn get_signing_keys(&self, base_url: &str) -> Option<Arc<SigningKeys>> {
        lock(&self.signing_keys).get(base_url).cloned()
    }

    /// Caches `key_set` as if it had been fetched from `base_url`, so that tokens can be verified without a network.
    pub fn preload_signing_keys(&self, base_url: &str, key_set: &Value, fetched_at: Time) {
        self.insert_signing_keys(base_url, Arc::new(SigningKeys::from_key_set(key_set, fetched_at)));
    }

    pub(crate) fn insert_signing_keys(&self, base_url: &str, keys: Arc<SigningKeys>) {
        lock(&self.signing_keys).insert(base_url.to_owned(), keys);
    }
}
