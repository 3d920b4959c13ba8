//! Event sources: the values of a trigger's `source`.

use super::spec::{Capabilities, SourceCategory, SourceSpec};
use super::{Provider, builtin_sources};
use crate::util::string_enum::impl_string_enum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    #[default]
    Jira,
    Linear,
    Notion,
    GitHub,
    GitLab,
    Figma,
    Slack,
    Teams,
    /// Beckon's own jobs.
    Beckon,
    /// A schedule.
    Cron,
    /// Any application's webhook.
    Generic,
    /// An application's inserts, updates and deletes.
    Records,
    EventBridge,
    /// Repository activity that a runner observes on its machine.
    Runner,
    /// No event source: the rule is only triggered manually.
    Manual,
}

/// Indexed by [`Source`]. It is collected at compile time, so a source without a specification does not compile.
static SOURCE_SPECS: [&SourceSpec; Source::ALL.len()] = {
    let mut specs = [&builtin_sources::SPECS[0]; Source::ALL.len()];
    let mut index = 0;
    while index < specs.len() {
        specs[index] = find_spec(Source::ALL[index]);
        index += 1;
    }
    specs
};

const fn find_spec(source: Source) -> &'static SourceSpec {
    let mut providers = Provider::ALL;
    while let [provider, remaining @ ..] = providers {
        match provider.spec().source {
            Some(spec) if spec.source as usize == source as usize => return spec,
            Some(_) | None => providers = remaining,
        }
    }
    let mut builtin_specs = builtin_sources::SPECS;
    while let [spec, remaining @ ..] = builtin_specs {
        if spec.source as usize == source as usize {
            return spec;
        }
        builtin_specs = remaining;
    }
    panic!("a `Source` variant has no `SourceSpec`; set `source` in its provider's `ProviderSpec`");
}

impl_string_enum!(Source);

impl Source {
    pub fn spec(self) -> &'static SourceSpec {
        SOURCE_SPECS[self as usize]
    }

    pub fn category(self) -> SourceCategory {
        self.spec().category
    }

    pub fn capabilities(self) -> &'static Capabilities {
        &self.spec().capabilities
    }

    /// Whether each of its events is about a ticket.
    pub fn has_tickets(self) -> bool {
        matches!(self.category(), SourceCategory::IssueTracker | SourceCategory::CodeHost | SourceCategory::DesignTool)
    }

    /// Whether its tickets have workflow statuses.
    pub fn has_statuses(self) -> bool {
        self.category() == SourceCategory::IssueTracker
    }

    pub fn is_code_host(self) -> bool {
        self.category() == SourceCategory::CodeHost
    }

    pub fn is_chat(self) -> bool {
        self.category() == SourceCategory::Chat
    }

    /// Whether its events are JSON that filters read by path.
    pub fn has_payload(self) -> bool {
        matches!(self.category(), SourceCategory::Endpoint | SourceCategory::Runner)
    }

    /// Whether the team's own applications send its events, to a secret URL.
    pub fn is_endpoint(self) -> bool {
        self.category() == SourceCategory::Endpoint
    }

    /// Whether its triggers fire on deliveries, as opposed to a schedule or a manual start.
    pub fn has_deliveries(self) -> bool {
        !matches!(self.category(), SourceCategory::Schedule | SourceCategory::Manual)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn provider_and_source_specs_agree() {
        for &provider in Provider::ALL {
            let source = provider.source();
            assert!(source.is_none_or(|source| source.as_str() == provider.as_str()), "{provider}");
            assert_eq!(provider.is_tracker(), source.is_some_and(Source::has_tickets), "{provider}");
            assert_eq!(provider.is_chat(), source.is_some_and(Source::is_chat), "{provider}");
            assert_eq!(provider.is_endpoint(), source.is_some_and(Source::is_endpoint), "{provider}");
        }
        for spec in Source::ALL.iter().map(|source| source.spec()) {
            let constrained_fields = spec.value_constraints.iter().map(|constraint| constraint.field);
            for field in constrained_fields.chain(spec.project_field) {
                assert!(spec.trigger_fields.contains(&field), "{}: {field}", spec.source);
            }
        }
    }
}
