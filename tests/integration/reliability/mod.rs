//! Crashes, outages, overload and redelivery.

pub mod crash_recovery;
pub mod outages;
pub mod overload;
pub mod randomized;
pub mod redelivery;
