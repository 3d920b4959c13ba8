//! HTML fragments that do not depend on the user. maud escapes all interpolated text; nothing here bypasses that.

pub mod charts;
pub mod document;
pub mod links;
pub mod table;
pub mod text;
pub mod widgets;

use maud::Html;

pub const EMPTY: Html = Html::from_already_escaped_const("");
