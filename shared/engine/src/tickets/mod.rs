//! Tickets: the state that Beckon stores for each, and resolving a key or URL to a ticket.

mod resolver;
pub mod state;

pub use resolver::TicketResolver;
