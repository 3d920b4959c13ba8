//! Exporting a backup's records, and restoring them into an unused account in batches.
//!
//! The configuration cannot be loaded until the last batch is written, so nothing acts on a partial restore.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use beckon_api_types::maintenance::RestoreRequest;
use beckon_domain::Time;
use beckon_domain::config::defaults::{build_default_playbooks, build_default_workflows};
use beckon_domain::config::resources::{ResourceKind, Saved};
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::providers::{Connection, EncryptedSecret};
use beckon_domain::util::validation::{has_identifier_length, require};
use serde::{Deserialize, Serialize};

use crate::auth::TokenService;
use crate::auth::tokens::{FIRST_ADMIN_NAME, is_deployment_specific};
use crate::caller::Caller;
use crate::format::{FORMAT, to_json};
use crate::ports::{CounterResult, CounterUpdate, Item, Key, KeyContext, OutgoingMessage, Queue, Range};
use crate::queue::QueueSender;
use crate::storage::encryption::{Encryptor, list_secrets_mut};
use crate::storage::records::ConfigHead;
use crate::storage::{CommitOutcome, Db, Partition, Txn, decode, keys};
use crate::{Error, Result};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackupRecord {
    /// A connection's item has its secrets in plaintext, since the two accounts share no key.
    Item(Item),
    Counter {
        key: Key,
        total: i64,
        expires: Option<Time>,
    },
    Blob {
        name: String,
        base64: String,
    },
    /// A message of the events queue.
    Event(String),
}

impl BackupRecord {
    /// The total weight of one request, unless a single record exceeds it. Such a request is within Lambda's payload
    /// limit after escaping, and within its timeout.
    pub const MAX_BATCH_WEIGHT: usize = 1_000_000;

    pub fn from_blob(name: String, bytes: &[u8]) -> Self {
        Self::Blob { name, base64: BASE64_STANDARD.encode(bytes) }
    }

    /// The record's size in bytes, plus an allowance for the calls that write it.
    pub fn estimate_weight(&self) -> usize {
        match self {
            Self::Item(item) if is_connection(item) => 20_000,
            Self::Item(item) => item.size() + 1000,
            Self::Counter { .. } => 10_000,
            Self::Blob { base64, .. } => base64.len() + 20_000,
            Self::Event(body) => body.len() + 2000,
        }
    }
}

#[derive(Clone, Copy)]
enum SecretConversion {
    Encrypt,
    Decrypt,
}

pub struct BackupService {
    pub(crate) db: Db,
    pub(crate) queue: QueueSender,
    pub(crate) encryptor: Arc<Encryptor>,
    pub(crate) tokens: Arc<TokenService>,
}

impl BackupService {
    /// Decrypts any secrets in a record of this account, so that another account can restore it.
    pub async fn export_backup_record(&self, record: BackupRecord) -> Result<BackupRecord> {
        match record {
            BackupRecord::Item(item) => {
                self.convert_secrets(item, SecretConversion::Decrypt).await.map(BackupRecord::Item)
            }
            other => Ok(other),
        }
    }

    /// Writes one batch. Each batch is idempotent, and the entire restore can be repeated until it has finished.
    pub async fn restore_backup(&self, caller: &Caller, request: RestoreRequest<BackupRecord>) -> Result<()> {
        require(has_identifier_length(&request.backup), "backup", "give a name of 1 to 200 bytes")?;
        self.begin_restore(&request.backup).await?;
        let mut items = Vec::new();
        let mut events = Vec::new();
        for record in request.records {
            match record {
                BackupRecord::Item(item) => items.extend(self.prepare_item(item).await?),
                BackupRecord::Counter { key, total, expires } => self.set_counter(key, total, expires).await?,
                BackupRecord::Blob { name, base64 } => {
                    let bytes = BASE64_STANDARD
                        .decode(base64)
                        .map_err(|error| Error::Malformed(format!("blob {name} is not valid base64: {error}")))?;
                    self.db.blobs().put(&name, bytes).await?
                }
                BackupRecord::Event(body) => events.push(OutgoingMessage { body, ..OutgoingMessage::default() }),
            }
        }
        self.db.store().put_all(items).await?;
        self.queue.queues().send(Queue::Events, events).await?;
        if request.last {
            self.finish_restore(caller).await?;
        }
        Ok(())
    }

    /// Marks the account as restoring `backup`. Fails unless it is unused or is already restoring that backup.
    async fn begin_restore(&self, backup: &str) -> Result<()> {
        let mut txn = self.db.begin();
        let mut head = read_head(&mut txn).await?;
        match &head.restoring {
            Some(current) if current == backup => return Ok(()),
            Some(current) => {
                let message = format!("the account holds part of another backup, `{current}`; restore into a new one");
                return Err(Error::Conflict(message));
            }
            None => {}
        }
        let default_keys = list_default_resource_keys();
        if let Some(existing) = self.find_existing_data(&default_keys).await? {
            let message = format!("it already has {existing}; restore into a new stack or data directory");
            return Err(Error::Conflict(message));
        }
        // The backup has its own copies of the defaults, unless its admins have deleted them.
        for key in default_keys {
            txn.delete(key);
        }
        head.restoring = Some(backup.to_owned());
        txn.put(&head);
        match txn.try_commit().await? {
            CommitOutcome::Committed => Ok(()),
            CommitOutcome::Conflict => {
                Err(Error::NotReady("the configuration changed as the restore began; try again"))
            }
        }
    }

    /// Names a token, resource, job, task or run that a new account does not have.
    async fn find_existing_data(&self, default_keys: &[Key]) -> Result<Option<String>> {
        if self.tokens.list_tokens().await?.iter().any(|token| token.name != FIRST_ADMIN_NAME) {
            return Ok(Some("tokens".to_owned()));
        }
        let mut partitions: Vec<_> = ResourceKind::ALL.iter().copied().map(Partition::from).collect();
        partitions.extend([Partition::Job, Partition::Task, Partition::Run]);
        for partition in partitions {
            let items = self.db.store().range(Range::new(partition, default_keys.len() + 1)).await?;
            if let Some(item) = items.iter().find(|item| !default_keys.contains(&item.key)) {
                return Ok(Some(format!("{partition}/{}", item.key.sort.trim_start_matches('0'))));
            }
        }
        Ok(None)
    }

    /// Returns the item to write. `None` if it is omitted or has been merged into the existing item.
    async fn prepare_item(&self, item: Item) -> Result<Option<Item>> {
        if item.format > FORMAT {
            return Err(Error::Conflict("the backup is from a newer Beckon; upgrade this one first".to_owned()));
        }
        if item.key == keys::config_head_key() {
            self.merge_head(&item).await?;
            return Ok(None);
        }
        match Partition::from_key(&item.key) {
            Some(Partition::Token) if is_deployment_specific(&item) => Ok(None),
            // It may contain a verification token that is encrypted under the other account's key.
            Some(Partition::Rejection) => Ok(None),
            _ => self.convert_secrets(item, SecretConversion::Encrypt).await.map(Some),
        }
    }

    async fn merge_head(&self, restored_head: &Item) -> Result<()> {
        self.db
            .transact(async |txn| {
                let mut head = read_head(txn).await?;
                head.merge_restored(decode(restored_head)?);
                txn.put(&head);
                Ok(())
            })
            .await
    }

    async fn set_counter(&self, key: Key, total: i64, expires_at: Option<Time>) -> Result<()> {
        let add = |amount| {
            self.db.store().update_counter(CounterUpdate { key: key.clone(), amount, max_value: None, expires_at })
        };
        let (CounterResult::Applied(current) | CounterResult::Rejected(current)) = add(0).await?;
        add(total.saturating_sub(current)).await?;
        Ok(())
    }

    async fn finish_restore(&self, caller: &Caller) -> Result<()> {
        self.db
            .transact(async |txn| {
                let mut head = read_head(txn).await?;
                head.restoring = None;
                txn.put(&head);
                txn.append_audit_entry(AuditEntry::new(&caller.name, "restore", "account"));
                Ok(())
            })
            .await
    }

    /// Encrypts or decrypts a connection's secrets with this account's key. Other items are returned unchanged.
    async fn convert_secrets(&self, item: Item, conversion: SecretConversion) -> Result<Item> {
        if !is_connection(&item) {
            return Ok(item);
        }
        let mut saved: Saved<Connection> = decode(&item)?;
        for (purpose, secret) in list_secrets_mut(&mut saved.spec) {
            let context = KeyContext { owner: &saved.name, purpose };
            *secret = match conversion {
                SecretConversion::Encrypt => self.encryptor.encrypt(context, &secret.data).await?,
                SecretConversion::Decrypt => {
                    EncryptedSecret { key: String::new(), data: self.encryptor.decrypt(context, secret).await? }
                }
            };
        }
        Ok(Item { body: to_json(&saved), ..item })
    }
}

fn is_connection(item: &Item) -> bool {
    item.key.partition == Partition::Connections.as_str()
}

fn list_default_resource_keys() -> Vec<Key> {
    let workflows =
        build_default_workflows().into_iter().map(|(name, _)| keys::resource_key(ResourceKind::Workflows, name));
    let playbooks =
        build_default_playbooks().into_iter().map(|(name, _)| keys::resource_key(ResourceKind::Playbooks, name));
    workflows.chain(playbooks).collect()
}

async fn read_head(txn: &mut Txn<'_>) -> Result<ConfigHead> {
    Ok(txn.get(keys::config_head_key()).await?.unwrap_or_default())
}
