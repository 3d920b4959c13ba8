//! The types of the transactional outbox. `worker::executor` executes them.
//!
//! An effect is an item that commits with the change that causes it. Its queue message only wakes a worker, and the
//! tick sends another if the item still exists at `resend_at`. Each handler is either idempotent, or commits together
//! with the deletion of the item.

pub mod effect;
mod kind;

pub use effect::Effect;
pub use kind::{EffectKind, ReevaluationRequest, TicketJobCancellation};
