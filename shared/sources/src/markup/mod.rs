//! Comment text: finding mentions in what providers send, and rendering reports in their markup.

pub(crate) mod chat;
pub(crate) mod closing_keywords;
pub(crate) mod document;
pub mod markdown;
pub mod mentions;
pub(crate) mod sanitizer;
