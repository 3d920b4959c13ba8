//! Natural-language requests, and the LLM providers that decide them.

pub mod conversations;
pub mod llm;
