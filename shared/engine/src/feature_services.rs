//! Constructs the services for ingress, matching and administration.

use std::sync::Arc;

use crate::auth::{AuditLogService, SessionService, TokenService};
use crate::authoring::{BacktestService, DraftService, SimulationService};
use crate::connections::{ConnectionHealthService, ConnectionService, EndpointService};
use crate::core_services::CoreServices;
use crate::diagnostics::{DeliveryAuditService, DiagnosticsService, ExplainService, ProgressDescriber};
use crate::ingress::{IngressService, PollingService, RejectionLog, WebhookAuthenticator};
use crate::llm::ModelService;
use crate::maintenance::{BackupService, ErasureService, GarbageCollector};
use crate::matching::{EnrichmentService, HeldEventService, Matcher, ReplayService};
use crate::requests::{Decider, RequestService};
use crate::resources::ResourceService;
use crate::rules::{ControlService, RuleHistoryService, RuleStateService};
use crate::scheduler::CronScheduler;

pub(crate) struct FeatureServices {
    pub sessions: Arc<SessionService>,
    pub tokens: Arc<TokenService>,
    pub models: Arc<ModelService>,
    pub requests: Arc<RequestService>,
    pub held_events: Arc<HeldEventService>,
    pub resources: Arc<ResourceService>,
    pub connection_health: Arc<ConnectionHealthService>,
    pub simulations: Arc<SimulationService>,
    pub audit_log: AuditLogService,
    pub decider: Arc<Decider>,
    pub ingress: IngressService,
    pub polling: Arc<PollingService>,
    pub matcher: Arc<Matcher>,
    pub enrichment: Arc<EnrichmentService>,
    pub replay: ReplayService,
    pub cron: Arc<CronScheduler>,
    pub erasure: ErasureService,
    pub garbage_collector: Arc<GarbageCollector>,
    pub backups: BackupService,
    pub controls: Arc<ControlService>,
    pub history: RuleHistoryService,
    pub rule_state: RuleStateService,
    pub connections: ConnectionService,
    pub endpoints: EndpointService,
    pub backtests: BacktestService,
    pub drafts: DraftService,
    pub delivery_audit: DeliveryAuditService,
    pub diagnostics: DiagnosticsService,
    pub explainer: ExplainService,
}

impl FeatureServices {
    pub fn new(core: &CoreServices) -> Self {
        let rejections = Arc::new(RejectionLog::new(core.db.clone(), core.encryptor.clone()));
        let authenticator = Arc::new(WebhookAuthenticator::new(
            core.db.clone(),
            core.encryptor.clone(),
            core.clients.clone(),
            rejections.clone(),
        ));
        let sessions = Arc::new(SessionService {
            db: core.db.clone(),
            encryptor: core.encryptor.clone(),
            clients: core.clients.clone(),
        });
        let tokens = Arc::new(TokenService { db: core.db.clone(), sessions: sessions.clone() });
        let models = Arc::new(ModelService {
            db: core.db.clone(),
            encryptor: core.encryptor.clone(),
            clients: core.clients.clone(),
            call_limiter: core.call_limiter.clone(),
            signer: core.ports.signer.clone(),
        });
        let requests = Arc::new(RequestService { db: core.db.clone(), reports: core.reports.clone() });
        let held_events = Arc::new(HeldEventService {
            db: core.db.clone(),
            queue: core.queue.clone(),
            deliveries: core.deliveries.clone(),
        });
        let resources = Arc::new(ResourceService {
            db: core.db.clone(),
            config: core.config.clone(),
            jobs: core.jobs.clone(),
            authenticator: authenticator.clone(),
        });
        let connection_health = Arc::new(ConnectionHealthService { db: core.db.clone() });
        let simulations = Arc::new(SimulationService { db: core.db.clone(), deliveries: core.deliveries.clone() });
        Self {
            audit_log: AuditLogService { db: core.db.clone() },
            decider: Arc::new(Decider {
                db: core.db.clone(),
                models: models.clone(),
                clients: core.clients.clone(),
                call_limiter: core.call_limiter.clone(),
                ticket_resolver: core.ticket_resolver.clone(),
            }),
            ingress: IngressService {
                db: core.db.clone(),
                queue: core.queue.clone(),
                deliveries: core.deliveries.clone(),
                authenticator: authenticator.clone(),
                rejections: rejections.clone(),
            },
            polling: Arc::new(PollingService {
                db: core.db.clone(),
                queue: core.queue.clone(),
                deliveries: core.deliveries.clone(),
                clients: core.clients.clone(),
                identities: core.identities.clone(),
                call_limiter: core.call_limiter.clone(),
            }),
            matcher: Arc::new(Matcher::new(
                core.db.clone(),
                core.deliveries.clone(),
                core.rule_stats.clone(),
                core.daily_stats.clone(),
            )),
            enrichment: Arc::new(EnrichmentService {
                db: core.db.clone(),
                queue: core.queue.clone(),
                deliveries: core.deliveries.clone(),
                clients: core.clients.clone(),
                identities: core.identities.clone(),
                call_limiter: core.call_limiter.clone(),
                ticket_resolver: core.ticket_resolver.clone(),
            }),
            replay: ReplayService { db: core.db.clone(), deliveries: core.deliveries.clone() },
            cron: Arc::new(CronScheduler { db: core.db.clone(), daily_stats: core.daily_stats.clone() }),
            erasure: ErasureService {
                db: core.db.clone(),
                queue: core.queue.clone(),
                deliveries: core.deliveries.clone(),
                reports: core.reports.clone(),
            },
            garbage_collector: Arc::new(GarbageCollector { db: core.db.clone() }),
            backups: BackupService {
                db: core.db.clone(),
                queue: core.queue.clone(),
                encryptor: core.encryptor.clone(),
                tokens: tokens.clone(),
            },
            controls: Arc::new(ControlService { db: core.db.clone(), config: core.config.clone() }),
            history: RuleHistoryService { db: core.db.clone() },
            rule_state: RuleStateService { db: core.db.clone() },
            connections: ConnectionService {
                db: core.db.clone(),
                config: core.config.clone(),
                encryptor: core.encryptor.clone(),
                clients: core.clients.clone(),
                identities: core.identities.clone(),
                models: models.clone(),
                health: connection_health.clone(),
                authenticator: authenticator.clone(),
            },
            endpoints: EndpointService {
                db: core.db.clone(),
                config: core.config.clone(),
                encryptor: core.encryptor.clone(),
            },
            backtests: BacktestService {
                db: core.db.clone(),
                deliveries: core.deliveries.clone(),
                jobs: core.jobs.clone(),
                runs: core.runs.clone(),
            },
            drafts: DraftService { db: core.db.clone(), models: models.clone(), simulations: simulations.clone() },
            delivery_audit: DeliveryAuditService {
                db: core.db.clone(),
                queue: core.queue.clone(),
                dead_letters: core.dead_letters.clone(),
            },
            diagnostics: DiagnosticsService {
                db: core.db.clone(),
                queue: core.queue.clone(),
                encryptor: core.encryptor.clone(),
                connection_health: connection_health.clone(),
                dead_letters: core.dead_letters.clone(),
                reports: core.reports.clone(),
                tasks: core.tasks.clone(),
                jobs: core.jobs.clone(),
                held_events: held_events.clone(),
                last_probe: Default::default(),
            },
            explainer: ExplainService {
                db: core.db.clone(),
                deliveries: core.deliveries.clone(),
                resources: resources.clone(),
                connection_health: connection_health.clone(),
                pull_requests: core.pull_requests.clone(),
                progress: ProgressDescriber {
                    requests: requests.clone(),
                    tasks: core.tasks.clone(),
                    runs: core.runs.clone(),
                    jobs: core.jobs.clone(),
                },
            },
            sessions,
            tokens,
            models,
            requests,
            held_events,
            resources,
            connection_health,
            simulations,
        }
    }
}
