//! Operations on tasks and runs, and the effects that start waiting ones. `execution` has the transitions.

mod runs;
mod task_scheduler;
pub mod tasks;
mod ticket_refresh;

pub use runs::RunService;
pub use task_scheduler::TaskScheduler;
pub use tasks::TaskService;
pub use ticket_refresh::TicketRefresher;
