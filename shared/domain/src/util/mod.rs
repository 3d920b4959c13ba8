//! Helpers that know nothing of Beckon's concepts: text, time, untyped JSON and validation errors.

pub mod config_values;
pub mod glob;
pub mod json;
pub mod payload_path;
pub mod secret_detection;
pub(crate) mod string_enum;
pub mod text;
pub mod time;
pub(crate) mod tuple_conversions;
pub mod validation;
