//! Logic that GitHub and GitLab share: repositories, ticket keys, trust levels, events, pagination and pull requests.

mod actor;
mod checks;
mod description;
mod events;
mod job_log;
mod pagination;
mod pull_request;
mod repository;
mod reviews;
mod template;
mod ticket_key;

pub use actor::{apply_trust_level, build_user_actor, parse_account};
pub use checks::{add_parent_check, build_check};
pub use description::{add_related_links, render_description};
pub use events::{CheckResult, IssueAction, build_activity_event, find_unreported_update};
pub use job_log::{download_log, take_log_tail};
pub use pagination::{ListPage, PageLimit, fetch_pages, poll_next_repository};
pub use pull_request::{add_validation_errors, build_snapshot, find_or_create_pull_request, select_pull_request};
pub use repository::{DETAIL_FIELDS, Repository, set_status, validate_repository_name};
pub use reviews::{confirm_authors, shorten_hunk};
pub use ticket_key::{TicketKey, parse_key, parse_ticket_reference};
