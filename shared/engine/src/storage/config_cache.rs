//! The in-memory copy of the configuration.
//!
//! Every change commits a new version of [`ConfigHead`]. Each load reads that item and then only the items that have
//! changed, so a rule is in effect as soon as its save returns and the cache needs no TTL.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::anyhow;
use beckon_domain::config::Config;
use beckon_domain::config::pause::ResourceControl;
use beckon_domain::config::resources::{CredentialCheck, Resource, ResourceKind, ResourceVisitor, Saved};

use super::records::ConfigHead;
use super::{Db, Partition, Record, decode, keys};
use crate::Result;
use crate::ports::{Item, Key};
use crate::util::lock;

const MAX_RELOAD_ATTEMPTS: usize = 20;

#[derive(Default)]
pub struct ConfigCache {
    latest: Mutex<Arc<Config>>,
    update_lock: tokio::sync::Mutex<()>,
}

impl ConfigCache {
    fn get_latest(&self) -> Arc<Config> {
        lock(&self.latest).clone()
    }
}

impl Db {
    /// Returns the configuration as of this call or later.
    pub async fn load_config(&self) -> Result<Arc<Config>> {
        let head = self.get_config_head().await?;
        head.require_not_restoring()?;
        let cached = self.config_cache.get_latest();
        if cached.version == head.version {
            return Ok(cached);
        }
        let _guard = self.lock_config().await;
        Box::pin(self.reload_config(self.get_config_head().await?)).await
    }

    pub async fn get_config_version(&self) -> Result<u64> {
        Ok(self.get_config_head().await?.version)
    }

    pub async fn is_restoring(&self) -> Result<bool> {
        Ok(self.get_config_head().await?.restoring.is_some())
    }

    /// Serialises this process's reloads and changes, so that they do not conflict with each other.
    pub async fn lock_config(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.config_cache.update_lock.lock().await
    }

    /// Updates the cache to the version of `head` or a later one. The caller holds [`Db::lock_config`].
    pub async fn reload_config(&self, mut head: ConfigHead) -> Result<Arc<Config>> {
        head.require_not_restoring()?;
        let cached = self.config_cache.get_latest();
        if cached.version == head.version {
            return Ok(cached);
        }
        let mut config = Config::clone(&cached);
        for _ in 0..MAX_RELOAD_ATTEMPTS {
            match head.list_changes_since(config.version) {
                Some(changed_keys) => {
                    let items = self.store().get(changed_keys.clone()).await?;
                    for (key, item) in changed_keys.iter().zip(items) {
                        apply_item(&mut config, key, item.as_ref())?;
                    }
                }
                None => config = self.load_full_config().await?,
            }
            config.version = head.version;
            config.settings = head.settings;
            config.pauses = head.pauses;
            // A concurrent change could have left `config` inconsistent, such as a rule without its workflow.
            head = self.get_config_head().await?;
            if head.version == config.version {
                let config = Arc::new(config);
                *lock(&self.config_cache.latest) = config.clone();
                return Ok(config);
            }
        }
        Err(anyhow!("the configuration changed during each of {MAX_RELOAD_ATTEMPTS} attempts to load it").into())
    }

    pub async fn get_config_head(&self) -> Result<ConfigHead> {
        Ok(self.get(keys::config_head_key()).await?.unwrap_or_default())
    }

    async fn load_full_config(&self) -> Result<Config> {
        let mut partitions: Vec<_> = ResourceKind::ALL.iter().copied().map(Partition::from).collect();
        partitions.extend([Partition::Verification, Partition::Control]);
        let mut config = Config::default();
        for partition in partitions {
            for item in self.list_all_items(partition, "").await? {
                apply_item(&mut config, &item.key, Some(&item))?;
            }
        }
        Ok(config)
    }
}

/// Sets the entry of `config` that is stored under `key`, or removes it if `item` is `None`.
fn apply_item(config: &mut Config, key: &Key, item: Option<&Item>) -> Result<()> {
    let name = &key.sort;
    let partition = Partition::from_key(key);
    match ResourceKind::ALL.iter().find(|&&kind| partition == Some(kind.into())) {
        Some(kind) => kind.dispatch(ApplyResource { config, name, item }),
        None if partition == Some(Partition::Control) => {
            apply_record::<ResourceControl, _>(&mut config.controls, name, item)
        }
        None => apply_record::<CredentialCheck, _>(&mut config.verifications, name, item),
    }
}

struct ApplyResource<'a> {
    config: &'a mut Config,
    name: &'a str,
    item: Option<&'a Item>,
}

impl ResourceVisitor for ApplyResource<'_> {
    type Output = Result<()>;

    fn visit<T: Resource>(self) -> Result<()> {
        apply_record::<Saved<T>, _>(T::get_map_mut(self.config), self.name, self.item)
    }
}

fn apply_record<T: Record, V: From<T>>(map: &mut BTreeMap<String, V>, name: &str, item: Option<&Item>) -> Result<()> {
    match item {
        Some(item) => map.insert(name.to_owned(), decode::<T>(item)?.into()),
        None => map.remove(name),
    };
    Ok(())
}
