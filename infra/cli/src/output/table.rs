//! Text tables with typed columns, and the word search over their rows.

use beckon_domain::Time;
use beckon_domain::util::text::to_single_line;
use comfy_table::{Table, presets};

const MAX_CELL_WIDTH: usize = 70;
const MAX_WIDE_CELL_WIDTH: usize = 200;

/// A column of a table whose rows have the type `T`.
pub struct Column<T> {
    /// `None` for a column that is searched but not displayed.
    heading: Option<&'static str>,
    content: CellContent<T>,
}

enum CellContent<T> {
    Text { format: fn(&T) -> String, max_width: usize },
    Time(fn(&T) -> Option<Time>),
}

impl<T> Column<T> {
    pub const fn text(heading: &'static str, format: fn(&T) -> String) -> Self {
        Self { heading: Some(heading), content: CellContent::Text { format, max_width: MAX_CELL_WIDTH } }
    }

    /// For sentences, such as error messages.
    pub const fn wide_text(heading: &'static str, format: fn(&T) -> String) -> Self {
        Self { heading: Some(heading), content: CellContent::Text { format, max_width: MAX_WIDE_CELL_WIDTH } }
    }

    /// Displayed in UTC, to the second.
    pub const fn time(heading: &'static str, get_time: fn(&T) -> Option<Time>) -> Self {
        Self { heading: Some(heading), content: CellContent::Time(get_time) }
    }

    pub const fn search_only(format: fn(&T) -> String) -> Self {
        Self { heading: None, content: CellContent::Text { format, max_width: MAX_CELL_WIDTH } }
    }

    fn format_heading(&self) -> Option<String> {
        self.heading.map(|heading| match self.content {
            CellContent::Text { .. } => heading.to_owned(),
            CellContent::Time(_) => format!("{heading} (UTC)"),
        })
    }

    fn format_untruncated(&self, row: &T) -> String {
        match self.content {
            CellContent::Text { format, .. } => format(row),
            CellContent::Time(get_time) => get_time(row).map(|time| time.to_string()).unwrap_or_default(),
        }
    }

    fn format_cell(&self, row: &T) -> String {
        let text = self.format_untruncated(row);
        match self.content {
            CellContent::Text { max_width, .. } => to_single_line(&text, max_width),
            CellContent::Time(_) => text.split_once('.').map_or("", |(to_second, _)| to_second).replace('T', " "),
        }
    }
}

pub fn render_table<'a, T: 'a>(columns: &[Column<T>], rows: impl IntoIterator<Item = &'a T>) -> String {
    let visible_columns = || columns.iter().filter(|column| column.heading.is_some());
    render_grid(
        visible_columns().filter_map(Column::format_heading).collect(),
        rows.into_iter().map(|row| visible_columns().map(|column| column.format_cell(row)).collect()),
    )
}

/// A table of two columns, with one row for each name and its count.
pub fn render_counts(headings: [&str; 2], counts: impl IntoIterator<Item = (impl ToString, u64)>) -> String {
    let rows = counts.into_iter().map(|(name, count)| vec![name.to_string(), count.to_string()]);
    render_grid(headings.map(str::to_owned).into(), rows)
}

fn render_grid(headings: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Whether each of `words` occurs in some cell of `row`, ignoring case.
pub fn contains_words<T>(columns: &[Column<T>], row: &T, words: &[String]) -> bool {
    if words.is_empty() {
        return true;
    }
    let cells: Vec<_> = columns.iter().map(|column| column.format_untruncated(row).to_lowercase()).collect();
    words.iter().map(|word| word.to_lowercase()).all(|word| cells.iter().any(|cell| cell.contains(&word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Row {
        name: String,
        created_at: Option<Time>,
    }

    const COLUMNS: &[Column<Row>] = &[
        Column::time("CREATED", |row| row.created_at),
        Column::text("NAME", |row| row.name.clone()),
        Column::search_only(|_| "Checkout fails".to_owned()),
    ];

    #[test]
    fn times_are_shown_to_the_second_and_search_only_columns_are_hidden() {
        let rows = [
            Row { name: "two\nlines".to_owned(), created_at: "2027-01-08T09:30:15.250Z".parse().ok() },
            Row { name: "bugs".to_owned(), created_at: None },
        ];
        let expected = ["CREATED (UTC)        NAME", "2027-01-08 09:30:15  two lines", "                     bugs"];
        assert_eq!(render_table(COLUMNS, &rows), expected.join("\n"));
    }

    #[test]
    fn the_search_covers_truncated_text_and_search_only_columns() {
        let row = Row { name: format!("{}suffix", "x".repeat(MAX_CELL_WIDTH)), created_at: None };
        assert!(!render_table(COLUMNS, [&row]).contains("suffix"));
        assert!(contains_words(COLUMNS, &row, &["SUFFIX".to_owned(), "checkout".to_owned()]));
        assert!(!contains_words(COLUMNS, &row, &["suffix".to_owned(), "receipt".to_owned()]));
    }
}
