//! Reading the server's uptime. A deadline expires only by time during which the server was running.

use std::time::Duration;

use beckon_domain::uptime::Uptime;

use crate::Result;
use crate::storage::{Txn, keys};

/// The uptime at `txn.now`. A worker can run before the first tick after an outage, so the outage may not be stored.
pub async fn load_uptime(txn: &mut Txn<'_>, tick_interval: Duration) -> Result<Uptime> {
    let stored: Option<Uptime> = txn.get(keys::uptime_key()).await?;
    Ok(stored.unwrap_or_else(|| Uptime::from_startup(None, txn.now)).advance(txn.now, tick_interval))
}
