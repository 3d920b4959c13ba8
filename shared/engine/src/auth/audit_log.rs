//! Listing the audit log. `Txn::append_audit_entry` commits each entry with the change that it describes.

use beckon_api_types::audit::AuditQuery;
use beckon_api_types::common::{ListQuery, Page};
use beckon_domain::config::revision::AuditLogRow;
use beckon_domain::util::validation::require;

use crate::Result;
use crate::ports::Index;
use crate::storage::pagination::QueryPlan;
use crate::storage::{Db, Partition};

const MAX_FILTER_BYTES: usize = 400;

pub struct AuditLogService {
    pub(crate) db: Db,
}

impl AuditLogService {
    pub async fn list_audit_entries(&self, query: AuditQuery) -> Result<Page<AuditLogRow>> {
        let AuditQuery { who, target, limit, cursor } = query;
        for (field, value) in [("who", &who), ("target", &target)] {
            let is_valid = value.as_ref().is_none_or(|value| value.len() <= MAX_FILTER_BYTES);
            require(is_valid, field, format!("is too long; the limit is {MAX_FILTER_BYTES} bytes"))?;
        }
        let plan = QueryPlan::from_partition(Partition::Audit)
            .with_filter(Index::State, who.as_deref())
            .with_filter(Index::Rule, target.as_deref());
        self.db.read_page(&plan, &ListQuery { limit, cursor, ..ListQuery::default() }, Some).await
    }
}
