//! `/rules` and `/rules/{name}`. The rule editor is in `editor/`.

mod detail;
mod list;
mod summary;
mod tabs;

pub use detail::show_rule;
pub use list::list_rules;
