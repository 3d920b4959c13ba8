//! Queue messages: their encoding, and sending them. The consumer is in `worker`.

pub mod message;
mod sender;

pub use sender::{QueueSender, RoutedMessage};
