//! Model providers: one request with structured output, in each vendor's wire format.

mod anthropic;
mod bedrock;
mod completion;
mod openai;
mod vendor;

pub(crate) use anthropic::Anthropic;
pub(crate) use bedrock::Bedrock;
pub use completion::{Completion, CompletionFailure};
pub(crate) use openai::OpenAi;
pub use vendor::{Header, LlmVendor, PreparedRequest, REQUEST_TIMEOUT};
