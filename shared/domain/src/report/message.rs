//! The content of a report, independent of any provider's markup. It is plain text, which each renderer must escape.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::report_footer::REFERENCE_PREFIX;
use crate::ticket::Named;
use crate::util::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Message {
    /// The user that the message replies to. Nobody else is mentioned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Named>,
    /// The URL of the comment that it replies to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answers: Option<String>,
    pub headline: String,
    pub blocks: Vec<Block>,
    /// The URL or command that shows the full record of the work.
    pub source: String,
    /// The message was truncated.
    pub shortened: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Text {
        title: Option<String>,
        text: String,
    },
    /// An agent's summary of its step.
    Summary {
        title: Option<String>,
        text: String,
    },
    List {
        title: String,
        items: Vec<String>,
    },
    /// A CLI command.
    Command {
        text: String,
    },
}

impl Message {
    pub fn new(headline: String, blocks: Vec<Block>, details_link: String) -> Self {
        Self { headline, blocks, source: details_link, ..Self::default() }
    }

    /// The message truncated to about `max_bytes`. Short blocks stay intact, and long ones share the remainder equally.
    pub fn truncate_to(&self, max_bytes: usize) -> Self {
        let mut sizes: Vec<_> = self.blocks.iter().map(Block::stored_len).collect();
        sizes.sort_unstable();
        let mut remaining_bytes = max_bytes;
        let max_block_bytes = sizes.iter().enumerate().find_map(|(index, size)| {
            let equal_share = remaining_bytes / (sizes.len() - index);
            remaining_bytes = remaining_bytes.saturating_sub(*size);
            (*size > equal_share).then_some(equal_share.max(40))
        });
        let mut message = self.clone();
        if let Some(max_block_bytes) = max_block_bytes {
            message.blocks.iter_mut().for_each(|block| block.truncate(max_block_bytes));
        }
        Self { shortened: self.shortened || message != *self, ..message }
    }

    /// The last line of a comment. It identifies the comment on a retry, and marks it as Beckon's on a personal
    /// account.
    pub fn format_footer(&self, reference: &str) -> String {
        let label = if self.shortened { "Shortened. Full text:" } else { "Details:" };
        let request_link = self.answers.as_ref().map(|link| format!("Asked at {link} · ")).unwrap_or_default();
        format!("{request_link}{label} {} · {REFERENCE_PREFIX}{reference}", self.source)
    }

    pub fn to_plain_text(&self, reference: &str) -> String {
        let format_block = |block: &Block| match block {
            Block::Text { title: Some(title), text } | Block::Summary { title: Some(title), text } => {
                format!("{title}\n{text}")
            }
            Block::Text { text, .. } | Block::Summary { text, .. } => text.clone(),
            Block::List { title, items } => format!("{title}\n- {}", items.join("\n- ")),
            Block::Command { text } => format!("    {text}"),
        };
        let parts = std::iter::once(self.headline.clone()).chain(self.blocks.iter().map(format_block));
        parts.chain([self.format_footer(reference)]).collect::<Vec<_>>().join("\n\n")
    }
}

impl Block {
    pub fn paragraph(text: &str) -> Self {
        Self::Text { title: None, text: text.to_owned() }
    }

    fn stored_len(&self) -> usize {
        match self {
            Self::Text { text, .. } | Self::Summary { text, .. } | Self::Command { text } => text::stored_len(text),
            Self::List { items, .. } => items.iter().map(|item| text::stored_len(item) + 3).sum(),
        }
    }

    fn truncate(&mut self, max_bytes: usize) {
        match self {
            _ if self.stored_len() <= max_bytes => {}
            Self::Text { text, .. } | Self::Summary { text, .. } => _ = text::truncate(text, max_bytes),
            Self::List { items, .. } => text::truncate_list(items, max_bytes),
            Self::Command { .. } => {}
        }
    }
}
