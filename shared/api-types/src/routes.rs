//! Every route of the API: its method, path, parameters, request type and response type.
//!
//! Each entry becomes a method of [`Client`] and an element of [`list_routes`]. Its name is also its handler's name in
//! `beckon-api` and its OpenAPI `operationId`. A test there checks this table against the OpenAPI document.

use std::collections::BTreeMap;

use beckon_domain::config::resources::{
    Agent, Budget, Person, Playbook, ResourceKind, Rule, Settings, Workflow, Workspace,
};
use beckon_domain::delivery::outcome::Outcome;
use beckon_domain::id::{JobId, PullRequestId, RequestId, RunId, TaskId};
use beckon_domain::providers::ConnectionBody;
use beckon_domain::ticket::{Named, Ticket};
use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;

use crate::audit::*;
use crate::authoring::*;
use crate::client::{Binary, Call, Client, Method, Transport};
use crate::common::*;
use crate::connections::*;
use crate::deliveries::*;
use crate::diagnostics::*;
use crate::held_events::*;
use crate::jobs::*;
use crate::maintenance::*;
use crate::playbooks::*;
use crate::pull_requests::*;
use crate::queues::*;
use crate::reports::*;
use crate::requests::*;
use crate::resources::*;
use crate::rules::*;
use crate::runner::*;
use crate::spend::*;
use crate::tokens::*;

/// A route's entry in the table. The types are given as they are written there.
#[derive(Clone, Debug)]
pub struct Route {
    pub operation_id: &'static str,
    pub method: Method,
    /// With `{name}` for each path parameter.
    pub path: &'static str,
    pub path_parameters: &'static [&'static str],
    pub request_type: Option<&'static str>,
    pub response_type: &'static str,
}

/// Any JSON that is meant to be a `T`, such as a resource from a user's file. The server validates it.
pub trait Document<T>: Serialize {}

impl<T, D: Serialize> Document<T> for D {}

/// After the path parameters, an entry can have a `query`, and one of a typed `body`, a [`Document`] or raw `bytes`.
macro_rules! define_routes {
    ($(
        $method:ident $path:literal $name:ident($($parameter:ident: $parameter_type:ty),*)
        $(query($query:ty))? $(body($body:ty))? $(document($document:ty))? $(bytes($bytes:ty))? -> $response:ty;
    )+) => {
        pub fn list_routes() -> Vec<Route> {
            vec![$(Route {
                operation_id: stringify!($name),
                method: Method::$method,
                path: $path,
                path_parameters: &[$(stringify!($parameter)),*],
                request_type: None$(.or(Some(stringify!($body))))?$(.or(Some(stringify!($document))))?,
                response_type: stringify!($response),
            }),+]
        }

        impl<T: Transport> Client<T> {$(
            #[doc = concat!("`", stringify!($method), " ", $path, "`")]
            pub fn $name(
                &self,
                $($parameter: $parameter_type,)*
                $(query: &$query,)?
                $(body: &$body,)?
                $(document: &impl Document<$document>,)?
                $(bytes: $bytes,)?
            ) -> Call<'_, $response> {
                Call::new(self.get_transport(), Method::$method, $path.to_owned())
                    $(.with_path_parameter(stringify!($parameter), &$parameter.to_string()))*
                    $(.with_query(query as &$query))?
                    $(.with_body(body as &$body))?
                    $(.with_document::<$document>(document))?
                    $(.with_bytes(bytes as $bytes))?
            }
        )+}
    };
}

impl<R> Call<'_, R> {
    fn with_document<T>(self, document: &impl Document<T>) -> Self {
        self.with_body(document)
    }
}

define_routes! {
    // Routes that need no token.
    GET "/healthz" check_health() -> Readiness;
    GET "/schema.json" get_file_schema() -> Value;
    POST "/hooks/{source}/{connection}" receive_webhook(source: &str, connection: &str)
        document(Value) -> AcceptedDeliveries;
    POST "/hooks/{source}/{connection}/{key}" receive_endpoint_event(source: &str, connection: &str, key: &str)
        document(Value) -> AcceptedDeliveries;

    // Settings and resources.
    GET "/v1/settings" get_settings() -> Settings;
    PATCH "/v1/settings" patch_settings() document(Settings) -> Settings;
    GET "/v1/agents" list_agents() query(ListQuery) -> Page<ResourceView<Agent>>;
    GET "/v1/agents/{name}" get_agent(name: &str) -> ResourceView<Agent>;
    PUT "/v1/agents/{name}" save_agent(name: &str) document(Agent) -> ResourceView<Agent>;
    DELETE "/v1/agents/{name}" delete_agent(name: &str) -> ();
    GET "/v1/connections" list_connections() query(ListQuery) -> Page<ResourceView<ConnectionView>>;
    GET "/v1/connections/{name}" get_connection(name: &str) -> ResourceView<ConnectionView>;
    PUT "/v1/connections/{name}" save_connection(name: &str) document(ConnectionBody) -> ResourceView<ConnectionView>;
    DELETE "/v1/connections/{name}" delete_connection(name: &str) -> ();
    GET "/v1/people" list_people() query(ListQuery) -> Page<ResourceView<Person>>;
    GET "/v1/people/{name}" get_person(name: &str) -> ResourceView<Person>;
    PUT "/v1/people/{name}" save_person(name: &str) document(Person) -> ResourceView<Person>;
    DELETE "/v1/people/{name}" delete_person(name: &str) -> ();
    GET "/v1/playbooks" list_playbooks() query(ListQuery) -> Page<ResourceView<Playbook>>;
    GET "/v1/playbooks/{name}" get_playbook(name: &str) -> ResourceView<Playbook>;
    PUT "/v1/playbooks/{name}" save_playbook(name: &str) document(Playbook) -> ResourceView<Playbook>;
    DELETE "/v1/playbooks/{name}" delete_playbook(name: &str) -> ();
    GET "/v1/rules" list_rules() query(ListQuery) -> Page<ResourceView<RuleView>>;
    GET "/v1/rules/{name}" get_rule(name: &str) -> ResourceView<RuleView>;
    PUT "/v1/rules/{name}" save_rule(name: &str) document(Rule) -> ResourceView<RuleView>;
    DELETE "/v1/rules/{name}" delete_rule(name: &str) -> ();
    GET "/v1/workflows" list_workflows() query(ListQuery) -> Page<ResourceView<Workflow>>;
    GET "/v1/workflows/{name}" get_workflow(name: &str) -> ResourceView<Workflow>;
    PUT "/v1/workflows/{name}" save_workflow(name: &str) document(Workflow) -> ResourceView<Workflow>;
    DELETE "/v1/workflows/{name}" delete_workflow(name: &str) -> ();
    GET "/v1/workspaces" list_workspaces() query(ListQuery) -> Page<ResourceView<Workspace>>;
    GET "/v1/workspaces/{name}" get_workspace(name: &str) -> ResourceView<Workspace>;
    PUT "/v1/workspaces/{name}" save_workspace(name: &str) document(Workspace) -> ResourceView<Workspace>;
    DELETE "/v1/workspaces/{name}" delete_workspace(name: &str) -> ();

    // Revisions and the audit log.
    GET "/v1/{kind}/{name}/revisions" list_revisions(kind: ResourceKind, name: &str)
        query(ListQuery) -> Page<RevisionView>;
    POST "/v1/{kind}/{name}/rollback" roll_back_resource(kind: ResourceKind, name: &str)
        body(RollbackRequest) -> AnyResourceView;
    POST "/v1/{kind}/{name}/adopt" adopt_resource(kind: ResourceKind, name: &str) -> AnyResourceView;
    GET "/v1/audit" list_audit_entries() query(AuditQuery) -> Page<AuditEntryView>;

    // Connections.
    POST "/v1/connections/{name}/test" test_connection(name: &str) -> ConnectionStatus;
    POST "/v1/connections/{name}/webhook" register_webhook(name: &str) body(WebhookRegistration) -> WebhookRegistration;
    GET "/v1/connections/{name}/lookup/{what}" look_up_names(name: &str, what: &str) query(LookupQuery) -> Page<Named>;
    POST "/v1/connections/{name}/pause" pause_connection(name: &str) body(PauseRequest) -> ResourceView<ConnectionView>;
    POST "/v1/connections/{name}/resume" resume_connection(name: &str) -> ResourceView<ConnectionView>;
    POST "/v1/connections/{name}/reveal" reveal_endpoint_url(name: &str) -> EndpointUrl;
    POST "/v1/connections/{name}/rotate" rotate_endpoint_url(name: &str) -> EndpointUrl;
    POST "/v1/connections/{name}/revoke" revoke_endpoint_url(name: &str) -> EndpointUrl;

    // Rules.
    POST "/v1/rules/{name}/trigger" trigger_rule(name: &str) body(TriggerRequest) -> Outcome;
    POST "/v1/rules/{name}/pause" pause_rule(name: &str) body(PauseRequest) -> ResourceView<RuleView>;
    POST "/v1/rules/{name}/resume" resume_rule(name: &str) -> ResourceView<RuleView>;
    POST "/v1/rules/{name}/budget" set_rule_budget(name: &str) document(Budget) -> ResourceView<RuleView>;
    GET "/v1/rules/{name}/logs" list_rule_logs(name: &str) query(ListQuery) -> Page<LogEntryView>;
    GET "/v1/rules/{name}/history" list_rule_executions(name: &str) query(ListQuery) -> Page<RuleExecution>;
    GET "/v1/rules/{name}/state" list_rule_state(name: &str) -> Page<StateEntryView>;
    GET "/v1/rules/{name}/state/{key}" get_rule_state(name: &str, key: &str) -> StateEntryView;
    PUT "/v1/rules/{name}/state/{key}" set_rule_state(name: &str, key: &str) body(SetStateRequest) -> StateEntryView;
    DELETE "/v1/rules/{name}/state/{key}" delete_rule_state(name: &str, key: &str) -> ();
    POST "/v1/schedules/preview" preview_schedule() document(SchedulePreview) -> ScheduledTimes;

    // Deliveries and held events.
    GET "/v1/deliveries" list_deliveries() query(ListQuery) -> Page<DeliveryView>;
    GET "/v1/deliveries/{id}" get_delivery(id: &str) -> DeliveryView;
    GET "/v1/deliveries/{id}/payload" get_delivery_payload(id: &str) -> Binary;
    GET "/v1/held" list_held_events() query(HeldQuery) -> Page<HeldEventView>;
    POST "/v1/held/replay" replay_held_events() body(HeldSelection) -> ReleaseResult;
    POST "/v1/held/discard" discard_held_events() body(HeldSelection) -> ReleaseResult;

    // Jobs and reviews.
    GET "/v1/jobs" list_jobs() query(ListQuery) -> Page<JobView>;
    POST "/v1/jobs" create_job() body(JobRequest) -> JobView;
    GET "/v1/jobs/{id}" get_job(id: JobId) -> JobView;
    POST "/v1/jobs/{id}/cancel" cancel_job(id: JobId) -> JobView;
    POST "/v1/jobs/{id}/retry" retry_job(id: JobId) -> JobView;
    POST "/v1/jobs/{id}/answer" answer_job(id: JobId) body(AnswerRequest) -> JobView;
    GET "/v1/jobs/{id}/logs" get_job_transcript(id: JobId) query(TranscriptQuery) -> Transcript;
    GET "/v1/jobs/{id}/diff" get_job_diff(id: JobId) -> JobDiff;
    GET "/v1/reviews" list_reviews() query(ListQuery) -> Page<JobView>;
    POST "/v1/jobs/{id}/approve" approve_job(id: JobId) -> JobView;
    POST "/v1/jobs/{id}/reject" reject_job(id: JobId) body(RejectJobRequest) -> JobView;

    // Tasks and runs.
    GET "/v1/tasks" list_tasks() query(ListQuery) -> Page<TaskView>;
    POST "/v1/tasks" create_task() body(PlaybookRequest) -> TaskView;
    POST "/v1/tasks/cancel" cancel_tasks() body(TaskSelection) -> CancelTasksResult;
    GET "/v1/tasks/{id}" get_task(id: TaskId) -> TaskView;
    POST "/v1/tasks/{id}/approve" approve_task(id: TaskId) -> TaskView;
    POST "/v1/tasks/{id}/reject" reject_task(id: TaskId) -> TaskView;
    POST "/v1/tasks/{id}/reopen" reopen_task(id: TaskId) -> TaskView;
    POST "/v1/tasks/{id}/cancel" cancel_task(id: TaskId) -> TaskView;
    POST "/v1/tasks/{id}/assign" assign_playbook(id: TaskId) body(AssignPlaybookRequest) -> TaskView;
    POST "/v1/tasks/{id}/priority" set_task_priority(id: TaskId) body(PriorityRequest) -> TaskView;
    POST "/v1/tasks/{id}/block" block_task(id: TaskId) body(BlockerRequest) -> TaskView;
    POST "/v1/tasks/{id}/unblock" unblock_task(id: TaskId) body(BlockerRequest) -> TaskView;
    GET "/v1/runs" list_runs() query(ListQuery) -> Page<RunView>;
    POST "/v1/runs" create_run() body(PlaybookRequest) -> RunView;
    GET "/v1/runs/{id}" get_run(id: RunId) -> RunView;
    POST "/v1/runs/{id}/pause" pause_run(id: RunId) -> RunView;
    POST "/v1/runs/{id}/resume" resume_run(id: RunId) body(ResumeRunRequest) -> RunView;
    POST "/v1/runs/{id}/cancel" cancel_run(id: RunId) -> RunView;
    POST "/v1/runs/{id}/rerun" rerun_step(id: RunId) body(RerunRequest) -> RunView;

    // Pull requests.
    GET "/v1/pull-requests" list_pull_requests() query(ListQuery) -> Page<PullRequestView>;
    GET "/v1/pull-requests/{id}" get_pull_request(id: PullRequestId) -> PullRequestView;
    POST "/v1/pull-requests/{id}/retry" retry_pull_request(id: PullRequestId) -> PullRequestView;

    // Reports, requests and spend.
    GET "/v1/reports" list_reports() query(ListQuery) -> Page<ReportView>;
    POST "/v1/reports/retry" retry_reports() body(RetryReportsRequest) -> RetryReportsResult;
    GET "/v1/requests" list_requests() query(ListQuery) -> Page<RequestView>;
    GET "/v1/requests/{id}" get_request(id: RequestId) -> RequestView;
    POST "/v1/trials" evaluate_model() body(ModelEvaluation) -> ModelEvaluationResult;
    GET "/v1/spend" list_spend_totals() query(SpendQuery) -> Page<SpendTotalView>;
    GET "/v1/spend/charges" list_charges() query(ListQuery) -> Page<ChargeView>;

    // Authoring and diagnostics.
    POST "/v1/simulate" simulate_event() body(SimulationRequest) -> Simulation;
    POST "/v1/backtest" run_backtest() body(BacktestRequest) -> Backtest;
    GET "/v1/export" export_config() -> Value;
    POST "/v1/plan" plan_config() body(PlanRequest) -> PlanResponse;
    POST "/v1/drafts" draft_from_brief() body(BriefRequest) -> RuleDraft;
    GET "/v1/blueprints" list_blueprints() -> Page<Blueprint>;
    GET "/v1/blueprints/{blueprint}" draft_from_blueprint(blueprint: &str) query(BlueprintParams) -> RuleDraft;
    GET "/v1/why" explain_ticket() query(ExplainQuery) -> TicketExplanation;
    GET "/v1/doctor" run_diagnostics() -> Page<Diagnostic>;
    POST "/v1/deliveries/audit" audit_deliveries() body(DeliveryAuditRequest) -> DeliveryAudit;

    // Tokens.
    GET "/v1/tokens" list_tokens() query(ListQuery) -> Page<TokenView>;
    POST "/v1/tokens" create_token() body(TokenRequest) -> TokenView;
    DELETE "/v1/tokens/{name}" revoke_token(name: &str) -> ();
    POST "/v1/tokens/{name}/rotate" rotate_token(name: &str) body(RotateTokenRequest) -> TokenView;
    POST "/v1/agents/{name}/token" create_agent_token(name: &str) -> TokenView;

    // Queues and maintenance.
    GET "/v1/queues" get_queue_depths() -> BTreeMap<QueueName, QueueDepth>;
    GET "/v1/dead-letters" list_dead_letters() query(ListQuery) -> Page<DeadLetterView>;
    POST "/v1/dead-letters/{id}/retry" retry_dead_letter(id: &str) -> ();
    DELETE "/v1/dead-letters/{id}" discard_dead_letter(id: &str) -> ();
    POST "/v1/erase" erase_records() body(ErasureRequest) -> ErasureResult;
    POST "/v1/restore" restore_backup() document(RestoreRequest) -> ();

    // The runner protocol, with an agent's token.
    POST "/v1/agent/lease" lease_job() body(LeaseRequest) -> LeaseResponse;
    GET "/v1/agent/jobs/{id}" get_leased_job(id: JobId) -> JobView;
    POST "/v1/agent/jobs/{id}/start" start_job(id: JobId) body(LeaseRef) -> Renewal;
    POST "/v1/agent/jobs/{id}/heartbeat" renew_lease(id: JobId) body(Progress) -> Renewal;
    POST "/v1/agent/jobs/{id}/complete" complete_job(id: JobId) body(Completion) -> JobView;
    POST "/v1/agent/jobs/{id}/release" release_job(id: JobId) body(Progress) -> ();
    POST "/v1/agent/jobs/{id}/transcript" append_transcript(id: JobId) body(TranscriptChunk) -> ();
    POST "/v1/agent/jobs/{id}/checkout" get_remote(id: JobId) body(RepositoryRef) -> Remote;
    PUT "/v1/agent/jobs/{id}/commits/{part}" upload_commits(id: JobId, part: &str) query(LeaseRef) bytes(Bytes) -> ();
    GET "/v1/agent/jobs/{id}/commits/{part}" download_commits(id: JobId, part: &str) -> Binary;
    POST "/v1/agent/jobs/{id}/push" prepare_push(id: JobId) body(PushRequest) -> PushPermission;
    POST "/v1/agent/jobs/{id}/pull-request" open_pull_request(id: JobId) body(RepositoryRef) -> OpenedPullRequest;
    POST "/v1/agent/events" submit_runner_event() body(RunnerEvent) -> AcceptedRunnerEvent;

    // What a running job may call with its job token.
    GET "/v1/agent/tickets" search_tickets() query(TicketSearchQuery) -> TicketSearchResult;
    GET "/v1/agent/ticket" get_ticket() query(TicketQuery) -> Ticket;
    GET "/v1/agent/state" list_job_rule_state() -> Page<StateEntryView>;
    GET "/v1/agent/state/{key}" get_job_rule_state(key: &str) -> StateEntryView;
    PUT "/v1/agent/state/{key}" set_job_rule_state(key: &str) body(SetStateRequest) -> StateEntryView;
    DELETE "/v1/agent/state/{key}" delete_job_rule_state(key: &str) -> ();
}

/// The resource routes above, for a `kind` that is known only at run time.
impl<T: Transport> Client<T> {
    pub fn list_resources(&self, kind: ResourceKind, query: &ListQuery) -> Call<'_, Page<AnyResourceView>> {
        self.call_path(Method::GET, kind.as_str()).with_query(query)
    }

    pub fn get_resource(&self, kind: ResourceKind, name: &str) -> Call<'_, AnyResourceView> {
        self.call_resource(Method::GET, kind, name)
    }

    pub fn save_resource(&self, kind: ResourceKind, name: &str, body: &impl Serialize) -> Call<'_, AnyResourceView> {
        self.call_resource(Method::PUT, kind, name).with_body(body)
    }

    pub fn delete_resource(&self, kind: ResourceKind, name: &str) -> Call<'_, ()> {
        self.call_resource(Method::DELETE, kind, name)
    }

    fn call_resource<R>(&self, method: Method, kind: ResourceKind, name: &str) -> Call<'_, R> {
        self.call_path(method, &format!("{kind}/{{name}}")).with_path_parameter("name", name)
    }
}
