//! Finding the records that an erasure deletes, and the items and blobs that depend on each.

use beckon_domain::config::Config;
use beckon_domain::delivery::outcome::Reason;
use beckon_domain::delivery::{Delivery, DeliveryState};
use beckon_domain::id::RunId;
use beckon_domain::job::Job;
use beckon_domain::maintenance::erasure::ErasureSubject;
use beckon_domain::origin::JobOrigin;
use beckon_domain::playbook::assignment::Assignment;
use beckon_domain::playbook::run::Run;
use beckon_domain::playbook::task::Task;
use beckon_domain::pull_request::{Owner, PullRequest};
use beckon_domain::report::Subject;
use beckon_domain::request::{Request, UserRequest};

use crate::Result;
use crate::deliveries::claims::load_all_outcomes;
use crate::ports::{Index, Key, Range};
use crate::storage::pagination::{QueryPlan, RecordBatch};
use crate::storage::records::{DeadLetter, RuleLogRecord};
use crate::storage::{Db, Partition, Record, keys};

const PAGE_SIZE: usize = 200;

/// One record, and everything that is deleted with it.
pub struct DeletionPlan {
    /// Deleted last, so that an interrupted erasure can find the rest again.
    pub key: Key,
    /// An unfinished record is not deleted.
    pub is_finished: bool,
    pub item_keys: Vec<Key>,
    pub partitions: Vec<String>,
    pub blob_prefixes: Vec<String>,
    pub report_subject: Option<Subject>,
}

impl DeletionPlan {
    fn new(record: &impl Record) -> Self {
        Self {
            key: record.key(),
            is_finished: true,
            item_keys: Vec::new(),
            partitions: Vec::new(),
            blob_prefixes: Vec::new(),
            report_subject: None,
        }
    }
}

/// Each `plan_*_page` method reads one page of records past `after`, and plans the deletion of those about `subject`.
pub struct DeletionPlanner<'a> {
    pub db: &'a Db,
    pub config: &'a Config,
    pub subject: &'a ErasureSubject,
}

impl DeletionPlanner<'_> {
    /// Reads one rule's log after another. `after` is `{rule}/{entry id}`.
    pub async fn plan_rule_log_page(&self, after: Option<String>) -> Result<RecordBatch<DeletionPlan>> {
        let (cursor_rule, cursor_id) = after.as_deref().and_then(|after| after.split_once('/')).unwrap_or_default();
        let mut rules = self.config.rules.range(cursor_rule.to_owned()..);
        let (Some((name, rule)), ErasureSubject::Ticket(_)) = (rules.next(), self.subject) else {
            return Ok(RecordBatch { records: Vec::new(), next: None });
        };
        let after = (name == cursor_rule && !cursor_id.is_empty()).then(|| cursor_id.to_owned());
        let page = self.read_page::<RuleLogRecord>(keys::rule_log_partition(rule), after).await?;
        let names_subject = |record: &&RuleLogRecord| {
            record.entry.ticket.as_ref().is_some_and(|ticket| self.subject.is_key(&ticket.key))
        };
        let next = match page.next {
            Some(entry_id) => Some(format!("{name}/{entry_id}")),
            None => rules.next().map(|(next_rule, _)| format!("{next_rule}/")),
        };
        Ok(RecordBatch { records: page.records.iter().filter(names_subject).map(DeletionPlan::new).collect(), next })
    }

    pub async fn plan_delivery_page(&self, after: Option<String>) -> Result<RecordBatch<DeletionPlan>> {
        let page = self.read_page::<Delivery>(Partition::Delivery, after).await?;
        let mut plans = Vec::new();
        for delivery in page.records {
            if self.is_in_delivery(&delivery).await? {
                plans.push(self.plan_delivery_deletion(delivery).await?);
            }
        }
        Ok(RecordBatch { records: plans, next: page.next })
    }

    pub async fn plan_dead_letter_page(&self, after: Option<String>) -> Result<RecordBatch<DeletionPlan>> {
        let page = self.read_page::<DeadLetter>(Partition::DeadLetter, after).await?;
        let mut plans = Vec::new();
        for dead_letter in &page.records {
            let blob_name = keys::dead_letter_blob_name(&dead_letter.id);
            if self.is_in_blob(&blob_name).await? {
                plans.push(DeletionPlan { blob_prefixes: vec![blob_name], ..DeletionPlan::new(dead_letter) });
            }
        }
        Ok(RecordBatch { records: plans, next: page.next })
    }

    pub async fn plan_request_page(&self, after: Option<String>) -> Result<RecordBatch<DeletionPlan>> {
        let page = self.read_page::<Request>(Partition::Request, after).await?;
        let mut plans = Vec::new();
        for request in &page.records {
            if self.subject.is_in_request(request) {
                plans.push(self.plan_request_deletion(request).await?);
            }
        }
        Ok(RecordBatch { records: plans, next: page.next })
    }

    pub async fn plan_job_page(&self, after: Option<String>) -> Result<RecordBatch<DeletionPlan>> {
        let page = self.read_page::<Job>(Partition::Job, after).await?;
        let mut plans = Vec::new();
        for job in &page.records {
            if self.subject.is_in_job(job) {
                plans.push(self.plan_job_deletion(job).await?);
            }
        }
        Ok(RecordBatch { records: plans, next: page.next })
    }

    pub async fn plan_run_page(&self, after: Option<String>) -> Result<RecordBatch<DeletionPlan>> {
        let page = self.read_page::<Run>(Partition::Run, after).await?;
        let runs = page.records.iter().filter(|run| self.is_in_assignment(&run.assignment));
        let plans = runs.map(|run| DeletionPlan {
            is_finished: run.finished_at.is_some(),
            ..self.plan_work_deletion(run, Subject::Run(run.id), &run.assignment.origin)
        });
        Ok(RecordBatch { records: plans.collect(), next: page.next })
    }

    pub async fn plan_task_page(&self, after: Option<String>) -> Result<RecordBatch<DeletionPlan>> {
        let page = self.read_page::<Task>(Partition::Task, after).await?;
        let tasks = page.records.iter().filter(|task| self.is_in_assignment(&task.assignment));
        let plans = tasks.map(|task| DeletionPlan {
            is_finished: task.finished_at.is_some(),
            blob_prefixes: vec![keys::payload_blob_name(&keys::task_payload_id(task.id))],
            ..self.plan_work_deletion(task, Subject::Task(task.id), &task.assignment.origin)
        });
        Ok(RecordBatch { records: plans.collect(), next: page.next })
    }

    async fn read_page<T: Record>(
        &self,
        partition: impl Into<String>,
        after: Option<String>,
    ) -> Result<RecordBatch<T>> {
        self.db.read_batch(&QueryPlan::from_partition(partition), after, PAGE_SIZE).await
    }

    async fn is_in_delivery(&self, delivery: &Delivery) -> Result<bool> {
        if delivery.event.as_ref().is_some_and(|event| self.subject.is_in_event(event)) {
            return Ok(true);
        }
        // An unreadable body, or the full text of an application's long one, is only in the payload.
        let needs_payload = delivery.has_payload && (delivery.event.is_none() || delivery.source.has_payload());
        Ok(needs_payload && self.is_in_blob(&keys::payload_blob_name(&delivery.id)).await?)
    }

    async fn is_in_blob(&self, blob_name: &str) -> Result<bool> {
        Ok(self.db.blobs().get(blob_name).await?.is_some_and(|body| self.subject.is_in_bytes(&body)))
    }

    fn is_in_assignment(&self, assignment: &Assignment) -> bool {
        self.subject.is_in_work(Some(&assignment.ticket), &assignment.origin)
    }

    async fn plan_delivery_deletion(&self, mut delivery: Delivery) -> Result<DeletionPlan> {
        load_all_outcomes(self.db, &mut delivery).await?;
        let mut plan =
            DeletionPlan { is_finished: delivery.state != DeliveryState::Pending, ..DeletionPlan::new(&delivery) };
        for outcome in &delivery.outcomes {
            plan.item_keys.extend(self.find_rule_log_key(&outcome.rule, &delivery.id));
            plan.item_keys.push(keys::held_event_key(&delivery.connection, &delivery.id, &outcome.rule));
            if let Some(event) = delivery.event.as_ref().filter(|_| outcome.reason == Reason::Debounced) {
                let window_key = keys::debounce_window_key(&event.get_subject(), &outcome.rule);
                plan.is_finished &= self.db.get_item(window_key).await?.is_none();
            }
        }
        if delivery.has_payload {
            plan.blob_prefixes.push(keys::payload_blob_name(&delivery.id));
        }
        Ok(plan)
    }

    async fn plan_request_deletion(&self, request: &Request) -> Result<DeletionPlan> {
        let UserRequest { request: id, conversation, person, .. } = &request.user_request;
        let mut plan = self.plan_work_deletion(request, Subject::Request(*id), &request.origin);
        if let Some(rule) = &request.origin.rule {
            plan.item_keys.extend(self.find_rule_log_key(rule, &request.log_entry_id));
        }
        plan.item_keys.extend([keys::conversation_key(conversation, &person.id), keys::last_reply_key(conversation)]);
        // The audit log quotes the request.
        let audit_partition = keys::index_partition(Partition::Audit, Index::Rule, &format!("requests/{id}"));
        let audit_entries = self.db.store().index_range(Index::Rule, Range::new(audit_partition, PAGE_SIZE)).await?;
        plan.item_keys.extend(audit_entries.into_iter().map(|entry| entry.item_key));

        // Work that the request started needs it for the reply.
        plan.is_finished = request.decided.is_some();
        for &job_id in &request.started.jobs {
            let job = self.db.get::<Job>(keys::job_key(job_id)).await?;
            plan.is_finished &= job.is_none_or(|job| job.state.is_terminal());
        }
        plan.is_finished &= self.is_run_finished(request.started.run).await?;
        Ok(plan)
    }

    async fn plan_job_deletion(&self, job: &Job) -> Result<DeletionPlan> {
        let run_id = job.spec.run_step.as_ref().map(|step| step.run);
        let mut plan = DeletionPlan {
            is_finished: job.state.is_terminal() && job.lease_until.is_none() && self.is_run_finished(run_id).await?,
            partitions: vec![keys::transcript_partition(job.id)],
            blob_prefixes: Vec::from_iter((job.epoch > 0).then(|| keys::job_blob_prefix(job.id))),
            ..self.plan_work_deletion(job, Subject::Job(job.id), &job.spec.origin)
        };
        // A pull request's record has the key and the summary of its owner's ticket.
        let keys = job.pull_requests.iter().copied().map(keys::pull_request_key).collect();
        let pull_requests = self.db.get_existing::<PullRequest>(keys).await?;
        let is_owned =
            |pull_request: &&PullRequest| pull_request.owner == Owner::from_job(job) && job.spec.pull_request.is_none();
        plan.item_keys.extend(pull_requests.iter().filter(is_owned).map(Record::key));
        Ok(plan)
    }

    /// Includes the record's reports, its rule log entry, and the last reply in the conversation that requested it.
    fn plan_work_deletion(&self, record: &impl Record, subject: Subject, origin: &JobOrigin) -> DeletionPlan {
        let mut plan = DeletionPlan { report_subject: Some(subject), ..DeletionPlan::new(record) };
        if let Some(user_request) = &origin.user_request {
            plan.item_keys.push(keys::last_reply_key(&user_request.conversation));
        }
        if let (Some(rule), Some(delivery_id)) = (&origin.rule, &origin.delivery) {
            plan.item_keys.extend(self.find_rule_log_key(rule, delivery_id));
        }
        plan
    }

    fn find_rule_log_key(&self, rule: &str, entry_id: &str) -> Option<Key> {
        self.config.get_rule(rule).map(|rule| keys::rule_log_key(&rule, entry_id))
    }

    /// Also true if there is no such run.
    async fn is_run_finished(&self, run_id: Option<RunId>) -> Result<bool> {
        let Some(run_id) = run_id else { return Ok(true) };
        Ok(self.db.get::<Run>(keys::run_key(run_id)).await?.is_none_or(|run| run.finished_at.is_some()))
    }
}
