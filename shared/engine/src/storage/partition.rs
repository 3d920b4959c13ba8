//! Every partition of the table. The IAM roles in `template.yaml` grant access by these names.

use std::fmt;

use beckon_domain::config::resources::ResourceKind;

use crate::ports::Key;

/// The first segment of a partition key. A variant whose comment has a `/` is a family of partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Partition {
    /// The configuration's version and settings, and the progress of garbage collection.
    Config,
    Connections,
    Agents,
    Workflows,
    Playbooks,
    Workspaces,
    People,
    Rules,
    /// The result of each connection's last credential check.
    Verification,
    /// Pauses and budget overrides.
    Control,
    /// `revision/{kind}/{name}/{created_at}`.
    Revision,
    /// Id counters, and the daily cap's counter.
    Counter,
    Delivery,
    /// `ticket/{identity}`: claims, ticket state, conversations, and the semaphore of any concurrency scope.
    Ticket,
    Job,
    Task,
    Run,
    PullRequest,
    Request,
    /// `report/{subject}/{id}`.
    Report,
    /// `log/{rule}/{created_at}`.
    #[strum(serialize = "log")]
    RuleLog,
    /// `rule/{rule}/{created_at}`: statistics, state and active work.
    #[strum(serialize = "rule")]
    RuleData,
    Effect,
    #[strum(serialize = "dead")]
    DeadLetter,
    Timer,
    #[strum(serialize = "watch")]
    PollState,
    /// `held/{connection}`.
    Held,
    /// Each endpoint's backlog. Its sequence counter is in `intake/count`.
    #[strum(serialize = "intake")]
    EndpointBacklog,
    #[strum(serialize = "pulse")]
    LastEvent,
    Rejection,
    /// Circuit breakers.
    Destination,
    #[strum(serialize = "activity")]
    DailyStats,
    Audit,
    /// Tokens and console sessions.
    Token,
    #[strum(serialize = "receipt")]
    Idempotency,
    /// The blocker edit counter. `pool/{workspace}` has a workspace's run permits and wait queue.
    Pool,
    /// `spend/charge` and `spend/{month}/{dimension}`.
    Spend,
    /// `transcript/{job}`.
    Transcript,
    /// The time of the last tick.
    Tick,
}

impl Partition {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The partition key `{self}/{suffix}`.
    pub fn join(self, suffix: impl fmt::Display) -> String {
        format!("{self}/{suffix}")
    }

    /// The partition that the first segment of `key.partition` names.
    pub fn from_key(key: &Key) -> Option<Self> {
        key.partition.split('/').next()?.parse().ok()
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl From<Partition> for String {
    fn from(partition: Partition) -> Self {
        partition.as_str().to_owned()
    }
}

impl From<ResourceKind> for Partition {
    fn from(kind: ResourceKind) -> Self {
        match kind {
            ResourceKind::Connections => Self::Connections,
            ResourceKind::Agents => Self::Agents,
            ResourceKind::Workflows => Self::Workflows,
            ResourceKind::Playbooks => Self::Playbooks,
            ResourceKind::Workspaces => Self::Workspaces,
            ResourceKind::People => Self::People,
            ResourceKind::Rules => Self::Rules,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_key_reads_the_first_segment() {
        for &partition in Partition::ALL {
            assert_eq!(Partition::from_key(&Key::new(partition, "sort")), Some(partition));
            assert_eq!(Partition::from_key(&Key::new(partition.join("a/b"), "sort")), Some(partition));
        }
        assert_eq!(Partition::from_key(&Key::new("unknown", "sort")), None);
    }

    #[test]
    fn each_resource_kind_is_stored_under_its_name() {
        for &kind in ResourceKind::ALL {
            assert_eq!(Partition::from(kind).as_str(), kind.as_str());
        }
    }
}
