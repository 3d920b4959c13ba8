//! The composition root: constructs every service and exposes those that other crates call.

use std::sync::Arc;

use beckon_domain::Time;

use crate::auth::{AuditLogService, SessionService, TokenService};
use crate::authoring::{BacktestService, DraftService, SimulationService};
use crate::config::ConfigService;
use crate::connections::{ConnectionHealthService, ConnectionService, EndpointService};
use crate::core_services::CoreServices;
use crate::dead_letters::DeadLetterService;
use crate::deliveries::DeliveryStore;
use crate::diagnostics::{DeliveryAuditService, DiagnosticsService, ExplainService};
use crate::feature_services::FeatureServices;
use crate::ingress::IngressService;
use crate::jobs::{ArtifactService, JobService, LeaseService, ReviewService, RunnerApiService};
use crate::llm::ModelService;
use crate::maintenance::{BackupService, ErasureService};
use crate::manual_start::ManualStartService;
use crate::matching::{HeldEventService, ReplayService};
use crate::options::RuntimeOptions;
use crate::playbooks::{RunService, TaskScheduler, TaskService};
use crate::ports::Ports;
use crate::pull_requests::{PublishService, PullRequestService, PullRequestSync};
use crate::reporting::{LifecyclePublisher, ReportSender, ReportService};
use crate::requests::RequestService;
use crate::resources::ResourceService;
use crate::rules::{ControlService, RuleHistoryService, RuleStateService};
use crate::spend::SpendService;
use crate::stats::{DailyStatsService, RuleStatsService};
use crate::storage::Retention;
use crate::worker::{ClockCorrector, EffectExecutor, QueueConsumer, Ticker};

pub struct Engine {
    core: CoreServices,
    features: FeatureServices,
    artifacts: ArtifactService,
    reviews: ReviewService,
    runner_api: RunnerApiService,
    publisher: PublishService,
    manual_start: ManualStartService,
    ticker: Ticker,
    consumer: QueueConsumer,
}

impl Engine {
    pub fn new(ports: Ports, options: RuntimeOptions, retention: Retention) -> Arc<Self> {
        let core = CoreServices::new(ports, options, retention);
        let features = FeatureServices::new(&core);
        Arc::new(Self {
            artifacts: ArtifactService { db: core.db.clone(), jobs: core.jobs.clone() },
            reviews: ReviewService { jobs: core.jobs.clone() },
            runner_api: RunnerApiService {
                db: core.db.clone(),
                queue: core.queue.clone(),
                clients: core.clients.clone(),
                call_limiter: core.call_limiter.clone(),
                ticket_resolver: core.ticket_resolver.clone(),
            },
            publisher: PublishService {
                db: core.db.clone(),
                clients: core.clients.clone(),
                call_limiter: core.call_limiter.clone(),
            },
            manual_start: ManualStartService {
                db: core.db.clone(),
                ticket_resolver: core.ticket_resolver.clone(),
                jobs: core.jobs.clone(),
                runs: core.runs.clone(),
                tasks: core.tasks.clone(),
            },
            ticker: Ticker::new(core.db.clone(), core.queue.clone(), core.dead_letters.clone(), options.tick_interval),
            consumer: build_consumer(&core, &features),
            core,
            features,
        })
    }

    pub fn ports(&self) -> &Ports {
        &self.core.ports
    }

    pub fn options(&self) -> RuntimeOptions {
        self.core.options
    }

    pub fn now(&self) -> Time {
        self.core.db.now()
    }

    pub fn consumer(&self) -> &QueueConsumer {
        &self.consumer
    }

    pub fn config(&self) -> &ConfigService {
        &self.core.config
    }

    pub fn deliveries(&self) -> &DeliveryStore {
        &self.core.deliveries
    }

    pub fn reports(&self) -> &ReportService {
        &self.core.reports
    }

    pub fn rule_stats(&self) -> &RuleStatsService {
        &self.core.rule_stats
    }

    pub fn daily_stats(&self) -> &DailyStatsService {
        &self.core.daily_stats
    }

    pub fn spend(&self) -> &SpendService {
        &self.core.spend
    }

    pub fn jobs(&self) -> &JobService {
        &self.core.jobs
    }

    pub fn leases(&self) -> &LeaseService {
        &self.core.leases
    }

    pub fn runs(&self) -> &RunService {
        &self.core.runs
    }

    pub fn tasks(&self) -> &TaskService {
        &self.core.tasks
    }

    pub fn dead_letters(&self) -> &DeadLetterService {
        &self.core.dead_letters
    }

    pub fn artifacts(&self) -> &ArtifactService {
        &self.artifacts
    }

    pub fn reviews(&self) -> &ReviewService {
        &self.reviews
    }

    pub fn runner_api(&self) -> &RunnerApiService {
        &self.runner_api
    }

    pub fn publisher(&self) -> &PublishService {
        &self.publisher
    }

    pub fn pull_requests(&self) -> &PullRequestService {
        &self.core.pull_requests
    }

    pub fn manual_start(&self) -> &ManualStartService {
        &self.manual_start
    }

    pub fn ticker(&self) -> &Ticker {
        &self.ticker
    }

    pub fn audit_log(&self) -> &AuditLogService {
        &self.features.audit_log
    }

    pub fn backtests(&self) -> &BacktestService {
        &self.features.backtests
    }

    pub fn backups(&self) -> &BackupService {
        &self.features.backups
    }

    pub fn connection_health(&self) -> &ConnectionHealthService {
        &self.features.connection_health
    }

    pub fn connections(&self) -> &ConnectionService {
        &self.features.connections
    }

    pub fn controls(&self) -> &ControlService {
        &self.features.controls
    }

    pub fn delivery_audit(&self) -> &DeliveryAuditService {
        &self.features.delivery_audit
    }

    pub fn diagnostics(&self) -> &DiagnosticsService {
        &self.features.diagnostics
    }

    pub fn drafts(&self) -> &DraftService {
        &self.features.drafts
    }

    pub fn endpoints(&self) -> &EndpointService {
        &self.features.endpoints
    }

    pub fn erasure(&self) -> &ErasureService {
        &self.features.erasure
    }

    pub fn explainer(&self) -> &ExplainService {
        &self.features.explainer
    }

    pub fn held_events(&self) -> &HeldEventService {
        &self.features.held_events
    }

    pub fn history(&self) -> &RuleHistoryService {
        &self.features.history
    }

    pub fn ingress(&self) -> &IngressService {
        &self.features.ingress
    }

    pub fn models(&self) -> &ModelService {
        &self.features.models
    }

    pub fn replay(&self) -> &ReplayService {
        &self.features.replay
    }

    pub fn requests(&self) -> &RequestService {
        &self.features.requests
    }

    pub fn resources(&self) -> &ResourceService {
        &self.features.resources
    }

    pub fn rule_state(&self) -> &RuleStateService {
        &self.features.rule_state
    }

    pub fn sessions(&self) -> &SessionService {
        &self.features.sessions
    }

    pub fn simulations(&self) -> &SimulationService {
        &self.features.simulations
    }

    pub fn tokens(&self) -> &TokenService {
        &self.features.tokens
    }
}

fn build_consumer(core: &CoreServices, features: &FeatureServices) -> QueueConsumer {
    let pull_request_sync = Arc::new(PullRequestSync {
        db: core.db.clone(),
        clients: core.clients.clone(),
        call_limiter: core.call_limiter.clone(),
    });
    let executor = EffectExecutor {
        pull_request_sync: pull_request_sync.clone(),
        db: core.db.clone(),
        call_limiter: core.call_limiter.clone(),
        identities: core.identities.clone(),
        rule_stats: core.rule_stats.clone(),
        spend: core.spend.clone(),
        jobs: core.jobs.clone(),
        ticket_refresher: core.ticket_refresher.clone(),
        dead_letters: core.dead_letters.clone(),
        decider: features.decider.clone(),
        polling: features.polling.clone(),
        enrichment: features.enrichment.clone(),
        held_events: features.held_events.clone(),
        garbage_collector: features.garbage_collector.clone(),
        controls: features.controls.clone(),
        report_sender: ReportSender {
            db: core.db.clone(),
            reports: core.reports.clone(),
            clients: core.clients.clone(),
            call_limiter: core.call_limiter.clone(),
            identities: core.identities.clone(),
            mailer: core.ports.mailer.clone(),
        },
        lifecycle: LifecyclePublisher {
            db: core.db.clone(),
            queue: core.queue.clone(),
            clients: core.clients.clone(),
            bus: core.ports.bus.clone(),
        },
        task_scheduler: TaskScheduler { db: core.db.clone(), ticket_refresher: core.ticket_refresher.clone() },
        clock_corrector: ClockCorrector { db: core.db.clone(), config: core.config.clone() },
    };
    QueueConsumer {
        db: core.db.clone(),
        dead_letters: core.dead_letters.clone(),
        leases: core.leases.clone(),
        runs: core.runs.clone(),
        queues: core.ports.queues.clone(),
        matcher: features.matcher.clone(),
        cron: features.cron.clone(),
        polling: features.polling.clone(),
        pull_request_sync,
        executor,
    }
}
