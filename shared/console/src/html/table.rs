//! Builders for tables of typed rows, and for the list of properties on a detail page.

use maud::{Html, html};

use super::widgets::render_empty_state;

pub struct Table<'a, T> {
    rows: &'a [T],
    columns: Vec<Column>,
    /// One for each row, or none.
    action_cells: Vec<Html>,
}

struct Column {
    heading: &'static str,
    cells: Vec<Html>,
}

impl<'a, T> Table<'a, T> {
    pub fn new(rows: &'a [T]) -> Self {
        Self { rows, columns: Vec::new(), action_cells: Vec::new() }
    }

    /// `render_cell` returns `Html`, or `Option<Html>` where the cell can be empty.
    pub fn with_column<C: Into<Option<Html>>>(
        mut self,
        heading: &'static str,
        render_cell: impl Fn(&'a T) -> C,
    ) -> Self {
        let cells = self.rows.iter().map(|row| render_cell(row).into().unwrap_or_default()).collect();
        self.columns.push(Column { heading, cells });
        self
    }

    /// Sets the buttons at the end of each row.
    pub fn with_actions(mut self, render_actions: impl Fn(&'a T) -> Html) -> Self {
        self.action_cells = self.rows.iter().map(render_actions).collect();
        self
    }

    /// Renders `empty_message` instead if there are no rows.
    pub fn render(self, empty_message: &str) -> Html {
        if self.rows.is_empty() {
            return render_empty_state(empty_message);
        }
        html! {
            div.scroll tabindex="0" {
                table {
                    thead {
                        tr {
                            @for column in &self.columns { th scope="col" { (column.heading) } }
                            td {}
                        }
                    }
                    tbody {
                        @for index in 0..self.rows.len() {
                            tr {
                                @for column in &self.columns { td { (column.cells[index]) } }
                                td.row-actions {
                                    @if let Some(actions) = self.action_cells.get(index) { div.row { (actions) } }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

#[derive(Default)]
pub struct Properties {
    items: Vec<Html>,
}

impl Properties {
    /// A `value` that is `None` or empty is omitted.
    pub fn with(mut self, label: &str, value: impl Into<Option<Html>>) -> Self {
        if let Some(value) = value.into().filter(|value| !value.clone().into_string().is_empty()) {
            self.items.push(html! { div { dt { (label) } dd { (value) } } });
        }
        self
    }

    pub fn render(self) -> Html {
        html! { dl.properties { @for item in &self.items { (item) } } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::html::widgets::render_text;

    #[test]
    fn a_table_escapes_its_cells_and_keeps_empty_ones() {
        let table = Table::new(&[Some("<b>"), None]).with_column("Name", |name| name.map(render_text));
        let html = table.render("No rows.").into_string();
        assert!(html.contains("<tr><td>&lt;b&gt;</td>") && html.contains("<tr><td></td>"), "{html}");
        assert_eq!(Table::<()>::new(&[]).render("No rows.").into_string(), r#"<p class="empty">No rows.</p>"#);
    }

    #[test]
    fn properties_without_a_value_are_omitted() {
        let properties =
            Properties::default().with("Rule", None).with("Note", render_text("")).with("Run", render_text(1));
        assert_eq!(
            properties.render().into_string(),
            r#"<dl class="properties"><div><dt>Run</dt><dd>1</dd></div></dl>"#
        );
    }
}
