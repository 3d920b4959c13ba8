//! Generating and deriving secrets, and finding the token that a secret's hash belongs to.

use beckon_sources::signature;

use crate::Result;
use crate::storage::records::{Token, TokenByHash};
use crate::storage::{Db, keys};
use crate::util::random_bytes;

pub fn generate_secret(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(random_bytes::<24>()))
}

/// Derives a secret for `purpose` with HMAC, so `secret` cannot be recovered from it.
pub fn derive_secret(secret: &str, purpose: &str) -> String {
    hex::encode(signature::sign(secret.as_bytes(), purpose.as_bytes()))
}

/// Also finds a replaced secret, until the end of its overlap.
pub async fn find_token_by_hash(db: &Db, hash: &str) -> Result<Option<Token>> {
    let record = db.get::<TokenByHash>(keys::token_hash_key(hash)).await?;
    Ok(record.filter(|record| db.is_retained(record)).map(|TokenByHash(token)| token))
}
