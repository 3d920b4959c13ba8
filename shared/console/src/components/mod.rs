//! Page components that depend on the current user or URL, or that several pages share.

pub mod button;
pub mod explanations;
pub mod layout;
pub mod navigation;
