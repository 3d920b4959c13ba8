//! Selecting and calling the account's model, and evaluating it for admins.

use std::sync::Arc;

use beckon_api_types::requests::{ModelEvaluation, ModelEvaluationResult};
use beckon_domain::config::Config;
use beckon_domain::config::resources::Saved;
use beckon_domain::origin::JobOrigin;
use beckon_domain::providers::Connection;
use beckon_domain::request::llm::{LlmRequest, Proposal, build_decide_request};
use beckon_domain::request::{Confirmation, MAX_TEXT_BYTES, MenuReason, decide_from_proposal, decide_without_model};
use beckon_domain::spend::{Charge, CostAttribution, CostCategory, Usage};
use beckon_domain::util::validation::require;
use beckon_sources::llm::Completion;
use beckon_sources::{CallError, get_llm_vendor};

use crate::ports::{KeyContext, RequestSigner};
use crate::providers::{CallLimiter, ProviderClients};
use crate::spend::budgets::find_exhausted_budget;
use crate::spend::ledger::enqueue_charge;
use crate::storage::Db;
use crate::storage::encryption::{Encryptor, TOKEN_PURPOSE};
use crate::{Error, Result};

const MAX_EVALUATION_ACTIONS: usize = 200;

pub enum ModelAvailability<'a> {
    Available(&'a Saved<Connection>),
    /// The settings have no `provider`.
    NotConfigured,
    BudgetExhausted,
}

pub struct ModelService {
    pub(crate) db: Db,
    pub(crate) encryptor: Arc<Encryptor>,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) call_limiter: Arc<CallLimiter>,
    /// Signs requests with the function's AWS credentials. `None` outside AWS.
    pub(crate) signer: Option<Arc<dyn RequestSigner>>,
}

impl ModelService {
    /// Decides a request as the decider would, without starting anything.
    pub async fn evaluate_model(&self, evaluation: ModelEvaluation) -> Result<ModelEvaluationResult> {
        let ModelEvaluation { request, actions, .. } = &evaluation;
        require(request.len() <= MAX_TEXT_BYTES, "request", format!("use at most {MAX_TEXT_BYTES} bytes"))?;
        let has_valid_count = (1..=MAX_EVALUATION_ACTIONS).contains(&actions.len());
        require(has_valid_count, "actions", format!("give 1 to {MAX_EVALUATION_ACTIONS}"))?;
        if let Some(decision) = decide_without_model(request, actions, Confirmation::NotRequired) {
            return Ok(ModelEvaluationResult { decision, problem: None, usage: None, cost: None });
        }
        let config = self.db.load_config().await?;
        let connection = self.require_admin_model(&config).await?;
        self.evaluate_model_connection(&config, connection, evaluation).await
    }

    pub(crate) async fn evaluate_model_connection(
        &self,
        config: &Config,
        connection: &Saved<Connection>,
        evaluation: ModelEvaluation,
    ) -> Result<ModelEvaluationResult> {
        let ModelEvaluation { request, actions, ticket, last_reply } = evaluation;
        let llm_request = build_decide_request(&request, "An admin", ticket, last_reply.as_deref(), &actions);
        let completion = self.call_model(connection, &llm_request).await;
        let proposal = completion.parse::<Proposal>();
        let decision =
            decide_from_proposal(proposal.as_ref().map_err(|reason| *reason), &actions, Confirmation::NotRequired);
        let cost = self.record_admin_charge(config, CostCategory::Trials, "trial", completion.usage.clone()).await?;
        Ok(ModelEvaluationResult { decision, problem: completion.error_detail(), usage: completion.usage, cost })
    }

    /// Checks the account's budget, and that of `workspace` if it is set.
    pub(crate) async fn find_available_model<'a>(
        &self,
        config: &'a Config,
        workspace: Option<&String>,
    ) -> Result<ModelAvailability<'a>> {
        let Some(connection) = config.settings.provider.as_ref().and_then(|name| config.connections.get(name)) else {
            return Ok(ModelAvailability::NotConfigured);
        };
        Ok(match find_exhausted_budget(&mut self.db.begin(), config, workspace).await? {
            Some(_) => ModelAvailability::BudgetExhausted,
            None => ModelAvailability::Available(connection),
        })
    }

    /// The model for a call that an admin requests, which belongs to no workspace.
    pub(crate) async fn require_admin_model<'a>(&self, config: &'a Config) -> Result<&'a Saved<Connection>> {
        let message = match self.find_available_model(config, None).await? {
            ModelAvailability::Available(connection) => return Ok(connection),
            ModelAvailability::NotConfigured => "no model is chosen; set `provider` in the settings",
            ModelAvailability::BudgetExhausted => "the account's budget for this month is used up",
        };
        Err(Error::Conflict(message.to_owned()))
    }

    /// Makes no call until the provider's last `Retry-After` has passed. It takes no concurrency permit, because the
    /// decide queue limits its own concurrency.
    pub(crate) async fn call_model_unless_suspended(
        &self,
        connection: &Saved<Connection>,
        request: &LlmRequest,
    ) -> Completion {
        let mut received = None;
        let call = async {
            let completion = received.insert(self.call_model(connection, request).await);
            match (completion.error_detail(), completion.retry_after) {
                (Some(message), retry_after @ Some(_)) => Err(CallError::Retryable { message, retry_after }),
                _ => Ok(()),
            }
        };
        let error = self.call_limiter.call_with_circuit_breaker(&connection.name, call).await.err();
        received.unwrap_or_else(|| {
            Completion::failed(MenuReason::ProviderError, error.map(|error| error.to_string()).unwrap_or_default())
        })
    }

    pub(crate) async fn call_model(&self, connection: &Saved<Connection>, request: &LlmRequest) -> Completion {
        let Saved { name, spec, .. } = connection;
        let Some(vendor) = get_llm_vendor(spec.kind) else {
            return Completion::failed(MenuReason::ProviderError, format!("connection `{name}` is not a model"));
        };
        let prepared = vendor.prepare_request(spec, request);
        let headers = if let Some(token) = &spec.token {
            let api_key = self.encryptor.decrypt(KeyContext { owner: name, purpose: TOKEN_PURPOSE }, token).await;
            api_key.map(|api_key| vec![vendor.build_auth_header(&api_key)])
        } else if let Some(region) = vendor.get_aws_signing_region(spec) {
            let Some(signer) = &self.signer else {
                let message = format!("outside AWS, {} needs an API key as `token`", spec.kind.spec().display_name);
                return Completion::failed(MenuReason::ProviderError, message);
            };
            let signed_headers = signer.sign(region, &prepared.url, prepared.body.as_bytes()).await;
            signed_headers.map(|headers| headers.into_iter().map(Into::into).collect()).map_err(Error::from)
        } else {
            Ok(Vec::new())
        };
        match headers {
            Ok(headers) => vendor.send_request(self.clients.net(), spec, prepared, headers).await,
            Err(error) => {
                tracing::warn!(connection = name, %error, "could not load the model's credentials");
                Completion::failed(MenuReason::ProviderError, "Beckon could not read its credentials")
            }
        }
    }

    /// Charges `usage` to the account, and returns its cost if that is known.
    pub(crate) async fn record_admin_charge(
        &self,
        config: &Config,
        category: CostCategory,
        description: &str,
        usage: Option<Usage>,
    ) -> Result<Option<f64>> {
        let attribution = CostAttribution { origin: &JobOrigin::default(), workspace: None, ticket: None };
        self.record_charge(config, category, description, &attribution, usage).await
    }

    /// Returns the cost of `usage`, if that is known. With no `usage` nothing is written.
    pub(crate) async fn record_charge(
        &self,
        config: &Config,
        category: CostCategory,
        description: &str,
        attribution: &CostAttribution<'_>,
        usage: Option<Usage>,
    ) -> Result<Option<f64>> {
        let Some(usage) = usage else { return Ok(None) };
        let id = self.db.new_id();
        let charge =
            Charge::new(id, self.db.now(), category, description.to_owned(), attribution, usage, &config.settings);
        self.db
            .transact(async |txn| {
                enqueue_charge(txn, charge.clone());
                Ok(charge.cost)
            })
            .await
    }
}
