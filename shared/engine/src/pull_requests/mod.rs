//! The pull requests that Beckon owns: opening them for a runner, syncing them with the code host, and listing them.

mod links;
mod observation;
mod publishing;
mod replies;
mod service;
mod sync;

pub use publishing::PublishService;
pub use replies::enqueue_review_replies;
pub use service::PullRequestService;
pub use sync::PullRequestSync;
