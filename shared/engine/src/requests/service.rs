//! Reading and listing requests.

use std::sync::Arc;

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::requests::RequestView;
use beckon_domain::id::RequestId;
use beckon_domain::report::Subject;
use beckon_domain::request::Request;
use beckon_domain::util::validation::require;

use crate::Result;
use crate::reporting::ReportService;
use crate::storage::pagination::QueryPlan;
use crate::storage::{Db, Partition, keys};

pub struct RequestService {
    pub(crate) db: Db,
    pub(crate) reports: Arc<ReportService>,
}

impl RequestService {
    pub async fn get_request(&self, id: RequestId) -> Result<RequestView> {
        let request: Request = self.db.require_record(Partition::Request, "request", &keys::format_id(id)).await?;
        let reports = self.reports.list_report_views(Subject::Request(id)).await?;
        Ok(RequestView { reports: Some(reports), ..request.into() })
    }

    pub async fn list_requests(&self, query: &ListQuery) -> Result<Page<RequestView>> {
        require(query.state.is_none(), "state", "does not apply to this list")?;
        let plan = QueryPlan::from_query(Partition::Request, query);
        self.db.read_page(&plan, query, |request: Request| Some(request.into())).await
    }
}
