//! Unsaved configuration: planning a configuration file, and drafting a rule from a blueprint or a written brief.

use std::sync::Arc;

use beckon_api_types::authoring::{BriefRequest, PlanRequest, PlanResponse, RuleDraft, SimulationRequest};
use beckon_domain::ValidationError;
use beckon_domain::authoring::apply_plan::{ApplyPlan, UnlistedResources};
use beckon_domain::authoring::blueprints::{BlueprintParams, find_blueprint};
use beckon_domain::authoring::llm_draft;
use beckon_domain::config::Config;
use beckon_domain::providers::Source;
use beckon_domain::rule::schedule::RuleSchedule;
use beckon_domain::spend::CostCategory;
use beckon_domain::util::text;
use beckon_domain::util::validation::require;
use beckon_sources::CallError;
use serde_json::{Value, json};

use super::SimulationService;
use crate::llm::ModelService;
use crate::storage::Db;
use crate::{Error, Result};

const MAX_PLAN_ERRORS: usize = 100;
const NEXT_RUN_COUNT: usize = 5;

enum DraftAttempt {
    Valid(Box<RuleDraft>),
    /// `feedback` has the model's draft and its error, for another attempt.
    Invalid {
        error: ValidationError,
        feedback: Value,
    },
}

pub struct DraftService {
    pub(crate) db: Db,
    pub(crate) models: Arc<ModelService>,
    pub(crate) simulations: Arc<SimulationService>,
}

impl DraftService {
    pub async fn plan_file(&self, request: PlanRequest) -> Result<PlanResponse> {
        let unlisted = if request.prune { UnlistedResources::Prune } else { UnlistedResources::Keep };
        let ApplyPlan { steps, mut errors, .. } =
            ApplyPlan::build(&*self.db.load_config().await?, &request.file, unlisted);
        errors.truncate(MAX_PLAN_ERRORS);
        Ok(PlanResponse { steps: if errors.is_empty() { steps } else { Vec::new() }, errors })
    }

    pub async fn draft_from_blueprint(&self, blueprint_name: &str, params: BlueprintParams) -> Result<RuleDraft> {
        let blueprint = find_blueprint(blueprint_name).map_err(|error| Error::NotFound(error.problem))?;
        let config = self.db.load_config().await?;
        let rule_name = llm_draft::find_unused_name(&config, params.name.as_deref().unwrap_or(blueprint_name));
        let file = blueprint.to_config_file(&rule_name, &params);
        self.validate_draft(&config, rule_name, file).await
    }

    /// An invalid draft is returned to the model once, with its validation error.
    pub async fn draft_from_brief(&self, BriefRequest { brief }: BriefRequest) -> Result<RuleDraft> {
        let is_valid = !brief.trim().is_empty() && brief.len() <= llm_draft::MAX_BRIEF_LENGTH;
        require(is_valid, "brief", format!("use 1 to {} bytes", llm_draft::MAX_BRIEF_LENGTH))?;
        let config = self.db.load_config().await?;
        let mut attempt = self.request_draft(&config, &brief, None).await?;
        if let DraftAttempt::Invalid { feedback, .. } = attempt {
            attempt = self.request_draft(&config, &brief, Some(feedback)).await?;
        }
        match attempt {
            DraftAttempt::Valid(draft) => Ok(*draft),
            DraftAttempt::Invalid { error, .. } => Err(build_unusable_draft_error(&error.to_string())),
        }
    }

    async fn request_draft(&self, config: &Config, brief: &str, feedback: Option<Value>) -> Result<DraftAttempt> {
        let connection = self.models.require_admin_model(config).await?;
        let request = llm_draft::build_model_request(config, brief, feedback);
        let completion = self.models.call_model(connection, &request).await;
        self.models.record_admin_charge(config, CostCategory::Drafts, "draft", completion.usage.clone()).await?;
        let drafted = completion
            .parse::<llm_draft::RuleDraft>()
            .map_err(|reason| build_unusable_draft_error(&completion.error_detail().unwrap_or(reason.to_string())))?;
        if let Some(question) = drafted.question.as_ref().filter(|question| !question.trim().is_empty()) {
            let problem = format!("say more. {}", text::to_single_line(question, 500));
            return Err(ValidationError::new("brief", problem).into());
        }
        let result = match drafted.to_config_file(config) {
            Ok((rule_name, file)) => self.validate_draft(config, rule_name, file).await,
            Err(error) => Err(error.into()),
        };
        match result {
            Ok(draft) => Ok(DraftAttempt::Valid(Box::new(draft))),
            Err(Error::Invalid(error)) => {
                let feedback = json!({"rule": drafted.rule, "prompt": drafted.prompt, "fault": error.to_string()});
                Ok(DraftAttempt::Invalid { error, feedback })
            }
            Err(error) => Err(error),
        }
    }

    /// Validates `file` against `config`, and simulates its rule unless that has only a manual trigger.
    async fn validate_draft(&self, config: &Config, rule_name: String, file: Value) -> Result<RuleDraft> {
        let staged = ApplyPlan::build(config, &file, UnlistedResources::Keep).into_config()?;
        let rule = &staged.rules[&rule_name].spec;
        let next_runs = RuleSchedule::from_rule(rule).list_times_after(self.db.now()).take(NEXT_RUN_COUNT).collect();
        let simulation = if rule.triggers[0].source == Source::Manual {
            None
        } else {
            let request = SimulationRequest { file: Some(file.clone()), ..SimulationRequest::default() };
            Some(self.simulations.simulate(request).await?)
        };
        Ok(RuleDraft { rule: rule_name, file, next_runs, simulation })
    }
}

fn build_unusable_draft_error(cause: &str) -> Error {
    CallError::Rejected(format!("the model gave no usable draft: {cause}")).into()
}
