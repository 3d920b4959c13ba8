//! Trying rules before they are saved: simulations, backtests, drafts and configuration file plans.

pub mod backtest;
mod draft_config;
mod drafts;
mod simulate;

pub use backtest::BacktestService;
pub use drafts::DraftService;
pub use simulate::SimulationService;
