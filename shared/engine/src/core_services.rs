//! Constructs the services for storage, provider access, reporting and the execution of work.

use std::sync::Arc;

use crate::config::ConfigService;
use crate::dead_letters::DeadLetterService;
use crate::deliveries::DeliveryStore;
use crate::jobs::{JobService, LeaseService, PushPermissionChecker};
use crate::options::RuntimeOptions;
use crate::playbooks::{RunService, TaskService, TicketRefresher};
use crate::ports::Ports;
use crate::providers::{CallLimiter, IdentityService, ProviderClients};
use crate::pull_requests::PullRequestService;
use crate::queue::QueueSender;
use crate::reporting::ReportService;
use crate::spend::SpendService;
use crate::stats::{DailyStatsService, RuleStatsService};
use crate::storage::encryption::Encryptor;
use crate::storage::{Db, Retention};
use crate::tickets::TicketResolver;

pub(crate) struct CoreServices {
    pub ports: Ports,
    pub options: RuntimeOptions,
    pub db: Db,
    pub queue: QueueSender,
    pub encryptor: Arc<Encryptor>,
    pub config: Arc<ConfigService>,
    pub call_limiter: Arc<CallLimiter>,
    pub clients: Arc<ProviderClients>,
    pub identities: Arc<IdentityService>,
    pub deliveries: Arc<DeliveryStore>,
    pub ticket_resolver: Arc<TicketResolver>,
    pub reports: Arc<ReportService>,
    pub rule_stats: Arc<RuleStatsService>,
    pub daily_stats: Arc<DailyStatsService>,
    pub spend: Arc<SpendService>,
    pub jobs: Arc<JobService>,
    pub leases: Arc<LeaseService>,
    pub runs: Arc<RunService>,
    pub pull_requests: Arc<PullRequestService>,
    pub ticket_refresher: Arc<TicketRefresher>,
    pub tasks: Arc<TaskService>,
    pub dead_letters: Arc<DeadLetterService>,
}

impl CoreServices {
    pub fn new(ports: Ports, options: RuntimeOptions, retention: Retention) -> Self {
        let queue = QueueSender::new(ports.queues.clone());
        let db = Db::new(ports.store.clone(), ports.blobs.clone(), ports.clock.clone(), queue.clone(), retention)
            .with_event_bus(ports.bus.is_some());
        let encryptor = Arc::new(Encryptor::new(ports.keys.clone(), ports.clock.clone()));
        let config = Arc::new(ConfigService { db: db.clone() });
        let call_limiter = Arc::new(CallLimiter::new(db.clone()));
        let clients = Arc::new(ProviderClients::new(encryptor.clone(), ports.clock.clone()));
        let identities = Arc::new(IdentityService { config: config.clone(), clients: clients.clone() });
        let deliveries = Arc::new(DeliveryStore::new(db.clone()));
        let ticket_resolver = Arc::new(TicketResolver {
            deliveries: deliveries.clone(),
            clients: clients.clone(),
            call_limiter: call_limiter.clone(),
        });
        let reports = Arc::new(ReportService { db: db.clone() });
        let rule_stats = Arc::new(RuleStatsService::new(db.clone()));
        let daily_stats = Arc::new(DailyStatsService::new(db.clone()));
        let spend =
            Arc::new(SpendService { db: db.clone(), rule_stats: rule_stats.clone(), daily_stats: daily_stats.clone() });
        let jobs = Arc::new(JobService { db: db.clone(), deliveries: deliveries.clone(), reports: reports.clone() });
        let push_permissions =
            PushPermissionChecker { db: db.clone(), clients: clients.clone(), call_limiter: call_limiter.clone() };
        let leases = Arc::new(LeaseService::new(db.clone(), options, jobs.clone(), push_permissions));
        let pull_requests = Arc::new(PullRequestService { db: db.clone() });
        let runs =
            Arc::new(RunService { db: db.clone(), reports: reports.clone(), tick_interval: options.tick_interval });
        let ticket_refresher =
            Arc::new(TicketRefresher { db: db.clone(), clients: clients.clone(), call_limiter: call_limiter.clone() });
        let tasks = Arc::new(TaskService {
            db: db.clone(),
            runs: runs.clone(),
            ticket_resolver: ticket_resolver.clone(),
            ticket_refresher: ticket_refresher.clone(),
        });
        let dead_letters = Arc::new(DeadLetterService { db: db.clone(), queues: ports.queues.clone() });
        Self {
            ports,
            options,
            db,
            queue,
            encryptor,
            config,
            call_limiter,
            clients,
            identities,
            deliveries,
            ticket_resolver,
            reports,
            rule_stats,
            daily_stats,
            spend,
            jobs,
            leases,
            runs,
            pull_requests,
            ticket_refresher,
            tasks,
            dead_letters,
        }
    }
}
