//! Whether the data that a delivery's event lacks can be looked up at the provider.

use super::Delivery;
use crate::config::Config;

impl Delivery {
    /// True if the connection has a token, and either no lookup has been made or a retry is scheduled.
    pub fn can_look_up(&self, config: &Config) -> bool {
        self.lookup.as_ref().is_none_or(|lookup| lookup.retry_at.is_some())
            && config.connections.get(&self.connection).is_some_and(|saved| saved.spec.token.is_some())
    }
}
