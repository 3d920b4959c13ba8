//! The names that providers use for emoji reactions.

use crate::error::{CallError, CallResult};

pub struct Reaction {
    emoji: &'static str,
    /// The `content` of a GitHub reaction.
    pub github_name: &'static str,
    /// The shortcode that GitLab and Figma use.
    pub shortcode: &'static str,
}

static REACTIONS: [Reaction; 6] = [
    Reaction { emoji: "👀", github_name: "eyes", shortcode: "eyes" },
    Reaction { emoji: "👍", github_name: "+1", shortcode: "thumbsup" },
    Reaction { emoji: "👎", github_name: "-1", shortcode: "thumbsdown" },
    Reaction { emoji: "🚀", github_name: "rocket", shortcode: "rocket" },
    Reaction { emoji: "🎉", github_name: "hooray", shortcode: "tada" },
    Reaction { emoji: "❤", github_name: "heart", shortcode: "heart" },
];

pub fn find_reaction(emoji: &str) -> CallResult<&'static Reaction> {
    let reaction = REACTIONS.iter().find(|reaction| emoji.starts_with(reaction.emoji));
    reaction
        .ok_or_else(|| CallError::Rejected(format!("{emoji} is not a supported reaction; use one of 👀 👍 👎 🚀 🎉 ❤")))
}
