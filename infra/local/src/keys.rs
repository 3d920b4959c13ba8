//! The master key. It is in a separate file, so that a copy of the database contains no usable secret.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use aws_lc_rs::hmac;
use beckon_engine::ports::{DataKey, KeyContext, KeyService};
use beckon_engine::{generate_token_secret, random_bytes};

/// Reads the secret in `path`. If the file does not exist, generates a secret and stores it with mode 0600.
pub fn read_or_create_secret(path: &Path) -> Result<String> {
    let create = || {
        // Written to a temporary file and renamed, so that a crash cannot leave a partial key.
        let temporary_path = path.with_extension("new");
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&temporary_path)?;
        writeln!(file, "{}", generate_token_secret())?;
        file.sync_all()?;
        fs::rename(&temporary_path, path)?;
        File::open(path.parent().unwrap_or(path))?.sync_all()
    };
    if !path.exists() {
        create().with_context(|| format!("cannot create {}", path.display()))?;
    }
    let secret = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(secret.trim().len() >= 16, "{} is damaged; restore it from a backup", path.display());
    Ok(secret.trim().to_owned())
}

/// Derives each data key from the master key and a random salt. The salt is the key's wrapped form.
pub struct KeyFile(hmac::Key);

impl KeyFile {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, read_or_create_secret(path)?.as_bytes())))
    }
}

#[async_trait]
impl KeyService for KeyFile {
    async fn generate_data_key(&self, context: KeyContext<'_>) -> Result<DataKey> {
        let salt = random_bytes::<32>().to_vec();
        Ok(DataKey { plaintext: self.unwrap_data_key(context, &salt).await?, wrapped: salt })
    }

    async fn unwrap_data_key(&self, context: KeyContext<'_>, salt: &[u8]) -> Result<[u8; 32]> {
        let input = [context.owner.as_bytes(), context.purpose.as_bytes(), salt].join(&0);
        Ok(hmac::sign(&self.0, &input).as_ref().try_into()?)
    }
}
