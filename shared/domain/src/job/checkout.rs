//! The repositories that a job checks out, their directories, and how its prompt describes them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Job;
use crate::config::Config;
use crate::config::resources::{CheckoutMode, RepositoryLink};
use crate::util::text;

const MAX_DIRECTORY_BYTES: usize = 100;

/// A repository of an [`super::ExecutionPlan`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PlannedRepository {
    pub name: String,
    /// Its subdirectory of the job's working directory, if the job has several repositories.
    pub directory: String,
    /// If null, the repository's default branch.
    pub base_branch: Option<String>,
    /// A shell command to run in a new checkout.
    pub setup: Option<String>,
}

impl PlannedRepository {
    fn new(name: &str, base_branch: Option<&str>, link: Option<&RepositoryLink>) -> Self {
        Self {
            name: name.to_owned(),
            directory: String::new(),
            base_branch: base_branch.map(str::to_owned),
            setup: link.and_then(|link| link.setup.as_ref()).map(|command| command.0.clone()),
        }
    }

    /// A ref in the checkout. The runner points `origin/HEAD` at the default branch.
    fn format_base_ref(&self) -> String {
        format!("`origin/{}`", text::to_single_line(self.base_branch.as_deref().unwrap_or("HEAD"), 250))
    }
}

impl Job {
    /// The job's repositories that have a code host connection. If its first has none, the runner works in its own
    /// clone, and these are the repositories that it may be a clone of.
    pub(super) fn plan_repositories(&self, config: &Config) -> Vec<PlannedRepository> {
        let links = self.spec.repositories.iter();
        let plan_connected = |link: &RepositoryLink| {
            let repository = self.find_repository(config, Some(&link.name))?;
            Some(PlannedRepository::new(&link.name, repository.base_branch, Some(link)))
        };
        let candidates: Vec<_> = match self.find_repository(config, None) {
            None => links.map(|link| PlannedRepository::new(&link.name, link.get_base_branch(), Some(link))).collect(),
            Some(first) if links.len() == 0 => vec![PlannedRepository::new(first.name, first.base_branch, None)],
            Some(_) => links.filter_map(plan_connected).collect(),
        };
        let mut repositories: Vec<PlannedRepository> = Vec::new();
        for candidate in candidates {
            if !repositories.iter().any(|earlier| text::eq_ignore_case(&earlier.name, &candidate.name)) {
                let directory = choose_directory(&candidate.name, &repositories);
                repositories.push(PlannedRepository { directory, ..candidate });
            }
        }
        repositories
    }

    /// The part of the prompt that names the checkout's layout and base refs.
    pub fn describe_checkout(&self, config: &Config) -> Option<String> {
        let repositories = self.plan_repositories(config);
        let first = repositories.first()?;
        let has_connection = self.find_repository(config, None).is_some();
        let is_in_place = self.resolve_session(config).checkout == Some(CheckoutMode::InPlace);
        if is_in_place || !has_connection {
            let names = Vec::from_iter(repositories.iter().map(|repository| repository.name.as_str()));
            let mut description = format!("The code is in {}.", names.join(", "));
            if repositories.len() == 1 && !is_in_place {
                description += &format!(" If the checkout has an origin, {} is its base.", first.format_base_ref());
            }
            return Some(description);
        }
        if repositories.len() == 1 {
            return Some(format!(
                "The working directory is a checkout of {}, and {} is its up-to-date base branch.",
                first.name,
                first.format_base_ref()
            ));
        }
        let format_line = |repository: &PlannedRepository| {
            format!("\n- `{}/` is {}, based on {}", repository.directory, repository.name, repository.format_base_ref())
        };
        Some(format!(
            "The working directory contains one checkout for each repository. Change only those that need it; each \
             changed one gets its own pull request.{}",
            String::from_iter(repositories.iter().map(format_line))
        ))
    }
}

/// The last segment of `name`, with a number if one of `earlier` has that directory, whatever its letter case.
fn choose_directory(name: &str, earlier: &[PlannedRepository]) -> String {
    let segment = name.rsplit('/').next().unwrap_or_default().trim_start_matches(['.', '-']);
    let to_safe_character = |c: char| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' };
    let mut stem = String::from_iter(segment.chars().take(MAX_DIRECTORY_BYTES).map(to_safe_character));
    if stem.is_empty() {
        stem.push_str("repository");
    }
    let is_free = |directory: &String| !earlier.iter().any(|other| other.directory.eq_ignore_ascii_case(directory));
    let numbered = (2..=earlier.len() + 1).map(|number| format!("{stem}-{number}"));
    std::iter::once(stem.clone()).chain(numbered).find(is_free).expect("there are more candidates than directories")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::{Component, Path};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::test_support::seeded_config())]

        #[test]
        fn directories_are_distinct_visible_path_components(
            names in prop::collection::vec("(a/)?(\\.git|\\.\\.|[aA]|a-2|é|/|)", 1..8),
        ) {
            let mut repositories = Vec::new();
            for name in &names {
                let directory = choose_directory(name, &repositories);
                let components = Vec::from_iter(Path::new(&directory).components());
                prop_assert!(matches!(components[..], [Component::Normal(_)]) && !directory.starts_with('.'));
                repositories.push(PlannedRepository { directory, ..PlannedRepository::default() });
            }
            let distinct = BTreeSet::from_iter(repositories.iter().map(|planned| planned.directory.to_lowercase()));
            prop_assert_eq!(distinct.len(), names.len());
        }
    }
}
