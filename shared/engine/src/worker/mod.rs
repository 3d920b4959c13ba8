//! Background processing: the queue consumer, the effect executor, and the periodic tick.

mod clock_correction;
mod consumer;
mod executor;
mod tick;

pub use clock_correction::ClockCorrector;
pub use consumer::QueueConsumer;
pub use executor::EffectExecutor;
pub use tick::Ticker;
