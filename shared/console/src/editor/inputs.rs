//! Generates a form control for each property of a JSON Schema.

use std::cell::Cell;

use beckon_domain::util::json::get_items;
use maud::{Html, html};
use serde_json::{Value, json};

use super::form_state::{FormState, InputEncoding};
use super::schema::{find_field_description, has_type, list_property_names, resolve_schema};
use crate::html::text::{capitalize, format_inline, format_label, strip_backticks};

/// String fields that always get a text area.
const MULTILINE_FIELDS: [&str; 4] = ["prompt", "instructions", "description", "hint"];
/// Drop-down lists that have no "Default" option.
const REQUIRED_CHOICE_FIELDS: [&str; 3] = ["source", "kind", "enabled"];
/// Fields for which `[]` or `{}` differs from no value, so that it cannot be shown as an empty input.
const SIGNIFICANT_EMPTY_FIELDS: [&str; 3] = ["allowed_tools", "paths", "mcp_servers"];
/// Field names and example values, for text areas.
const PLACEHOLDERS: [(&str, &str); 13] = [
    ("projects", "- {connection: jira, key: ENG}"),
    ("repositories", "- {connection: github, name: acme/shop}"),
    ("mcp_servers", "NAME: {command: PROGRAM, args: []}"),
    ("steps", "A list, in YAML"),
    ("accounts", "jira: ACCOUNT_ID"),
    ("where", "level: error"),
    ("changed_to", "priority: P0"),
    ("prices", "MODEL: {input: 3, output: 15}"),
    ("acknowledged", "nowhere"),
    ("started", "comment"),
    ("needs_you", "comment"),
    ("halted", "comment"),
    ("done", "[comment, {label: fixed}]"),
];

/// What an input needs beyond its schema.
#[derive(Default)]
pub struct InputOptions {
    /// Replaces the schema's `enum`.
    pub choices: Vec<String>,
    /// Offered for autocompletion. Other values are allowed.
    pub suggestions: Vec<String>,
    /// The URL from which `console.js` loads suggestions, without the value of its last parameter.
    pub suggestions_url: Option<String>,
    /// Other inputs depend on this one, so `console.js` reloads the form when it changes.
    pub refreshes_form: bool,
    /// A trigger's filter that takes one value or several.
    pub is_list_filter: bool,
}

pub struct FormRenderer<'a> {
    pub state: &'a FormState,
    has_rendered_error: Cell<bool>,
}

impl<'a> FormRenderer<'a> {
    pub fn new(state: &'a FormState) -> Self {
        Self { state, has_rendered_error: Cell::new(false) }
    }

    /// Whether an error has been rendered beside its input so far.
    pub fn has_rendered_error(&self) -> bool {
        self.has_rendered_error.get()
    }

    /// Returns the error at exactly `path`, which the caller must display.
    pub fn claim_error(&self, path: &str) -> Option<&'a str> {
        self.state.errors.get(path).map(String::as_str).inspect(|_| self.has_rendered_error.set(true))
    }

    /// Like [`Self::claim_error`], but also matches paths below `path`, which have no input of their own.
    fn claim_nested_error(&self, path: &str) -> Option<&'a str> {
        let is_within = |error_path: &&String| {
            error_path.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.claim_error(self.state.errors.keys().find(is_within)?)
    }

    /// Renders the properties `names` of the object at `path`, whose schema is `object_schema`.
    pub fn render_inputs(
        &self,
        object_schema: &Value,
        path: &str,
        names: &[&str],
        get_options: &dyn Fn(&str) -> InputOptions,
    ) -> Html {
        html! {
            div.grid {
                @for name in names {
                    @let property = &object_schema["properties"][name];
                    (self.render_input(property, &format!("{path}.{name}"), get_options(name)))
                }
            }
        }
    }

    pub fn render_input(&self, property: &Value, path: &str, options: InputOptions) -> Html {
        let schema = resolve_schema(property);
        if schema["properties"].is_object() {
            return self.render_nested_object(schema, path);
        }
        Input::new(self.state, property, path, options, self.claim_nested_error(path)).render()
    }

    /// Collapsed, unless the object has a value or an error.
    fn render_nested_object(&self, schema: &Value, path: &str) -> Html {
        let has_value = self.state.get_value(path).as_object().is_some_and(|fields| !fields.is_empty());
        let has_error = self.state.errors.keys().any(|error_path| error_path.starts_with(path));
        html! {
            details.wide open[has_value || has_error] {
                summary { (format_label(get_field_name(path))) }
                (self.render_inputs(schema, path, &list_property_names(schema), &|_| InputOptions::default()))
            }
        }
    }
}

fn get_field_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or_default()
}

/// One form control with its label and help text.
struct Input<'a> {
    state: &'a FormState,
    /// The property's schema as declared. `schema` is its resolved form.
    property: &'a Value,
    schema: &'a Value,
    path: &'a str,
    name: &'a str,
    value: &'a Value,
    error: Option<&'a str>,
    options: InputOptions,
    encoding: InputEncoding,
}

impl<'a> Input<'a> {
    fn new(
        state: &'a FormState,
        property: &'a Value,
        path: &'a str,
        mut options: InputOptions,
        error: Option<&'a str>,
    ) -> Self {
        let schema = resolve_schema(property);
        let name = get_field_name(path);
        let value = state.get_value(path);
        if has_type(schema, "boolean") {
            options.choices = vec!["true".to_owned(), "false".to_owned()];
        } else if options.choices.is_empty() {
            options.choices = get_items(&schema["enum"]).iter().map(format_inline).collect();
        }
        let encoding = choose_encoding(schema, name, value, &options);
        Self { state, property, schema, path, name, value, error, options, encoding }
    }

    fn render(&self) -> Html {
        if self.encoding == InputEncoding::ArrayItem {
            return self.render_checkboxes();
        }
        let text = self.format_value();
        let needs_text_area = self.encoding == InputEncoding::Prose
            || self.name == "private_key"
            || (self.encoding == InputEncoding::Yaml && !self.is_numeric());
        html! {
            div.field.wide[self.encoding == InputEncoding::Prose || text.contains('\n')] {
                label for=(self.path) { (format_label(self.name)) }
                @if !self.options.choices.is_empty() {
                    (self.render_select(&text))
                } @else if needs_text_area {
                    (self.render_text_area(&text))
                } @else {
                    (self.render_text_input(&text))
                }
                (self.render_help())
            }
        }
    }

    fn is_numeric(&self) -> bool {
        !has_type(self.schema, "string") && (has_type(self.schema, "number") || has_type(self.schema, "integer"))
    }

    fn is_secret(&self) -> bool {
        self.property["writeOnly"] == true
    }

    fn format_input_name(&self) -> String {
        format!("{}:{}", self.path, self.encoding)
    }

    fn format_help_id(&self) -> String {
        format!("{}-help", self.path)
    }

    fn get_aria_invalid(&self) -> Option<&'static str> {
        self.error.map(|_| "true")
    }

    /// The control's initial text. A secret is never sent back to the browser.
    fn format_value(&self) -> String {
        if let Some(text) = self.state.unparsed_inputs.get(self.path) {
            return text.clone();
        }
        let is_yaml = self.encoding == InputEncoding::Yaml;
        let shows_placeholder = self.value.is_null()
            || (is_yaml && *self.value == json!({}) && !SIGNIFICANT_EMPTY_FIELDS.contains(&self.name))
            || (*self.value == json!([]) && ["projects", "repositories"].contains(&self.name));
        if self.is_secret() || shows_placeholder {
            String::new()
        } else if is_yaml {
            serde_saphyr::to_string(self.value).unwrap_or_default().trim_end().to_owned()
        } else {
            format_inline(self.value)
        }
    }

    fn render_help(&self) -> Html {
        let description = find_field_description(self.property);
        let is_new_resource = self.state.get_value("version").is_null();
        html! {
            small id=(self.format_help_id()) {
                @if let Some(error) = self.error {
                    span.field-error { (strip_backticks(&capitalize(error))) }
                } @else if self.is_secret() && is_new_resource {
                    "It is stored encrypted, and never shown."
                } @else if self.is_secret() {
                    "Leave it empty to keep the stored value."
                } @else if let Some(description) = description {
                    (capitalize(&strip_backticks(description).replace("null for", "empty for")))
                } @else if self.encoding == InputEncoding::List && !self.options.is_list_filter {
                    "Separate values with commas."
                }
            }
        }
    }

    fn render_checkboxes(&self) -> Html {
        html! {
            fieldset.wide.checkbox-group aria-describedby=(self.format_help_id()) {
                legend { (format_label(self.name)) }
                @for choice in &self.options.choices {
                    @let is_checked = get_items(self.value).contains(&json!(choice));
                    label {
                        input type="checkbox" name=(self.format_input_name()) value=(choice) checked[is_checked];
                        (format_label(choice))
                    }
                }
                (self.render_help())
            }
        }
    }

    /// A `selected_text` that is not among the choices is added to them, so that saving does not change it.
    fn render_select(&self, selected_text: &str) -> Html {
        let mut choices: Vec<_> = self.options.choices.iter().map(String::as_str).collect();
        if !selected_text.is_empty() && !choices.contains(&selected_text) {
            choices.push(selected_text);
        }
        html! {
            select id=(self.path) name=(self.format_input_name()) data-refresh[self.options.refreshes_form]
                aria-invalid=[self.get_aria_invalid()] aria-describedby=(self.format_help_id())
            {
                @if !REQUIRED_CHOICE_FIELDS.contains(&self.name) { option value="" { "Default" } }
                @for choice in choices {
                    option value=(choice) selected[choice == selected_text] {
                        @match choice {
                            "true" => { "Yes" }
                            "false" => { "No" }
                            other => { (format_label(other)) }
                        }
                    }
                }
            }
        }
    }

    fn render_text_area(&self, text: &str) -> Html {
        const CHARACTERS_PER_ROW: usize = 90;
        const MAX_ROW_COUNT: usize = 18;
        let min_row_count = if self.name == "prompt" { 6 } else { 1 };
        let row_count = text.lines().count().max(text.len() / CHARACTERS_PER_ROW).clamp(min_row_count, MAX_ROW_COUNT);
        let placeholder = match PLACEHOLDERS.iter().find(|(name, _)| *name == self.name) {
            Some((_, example)) => example,
            None if self.encoding == InputEncoding::Yaml => "YAML",
            None => "",
        };
        html! {
            textarea.code[self.encoding != InputEncoding::Prose] id=(self.path) name=(self.format_input_name())
                rows=(row_count) placeholder=(placeholder)
                aria-invalid=[self.get_aria_invalid()] aria-describedby=(self.format_help_id())
            {
                // Browsers drop the first newline of a text area, which must not be one of `text`.
                "\n" (text)
            }
        }
    }

    fn render_text_input(&self, text: &str) -> Html {
        let options = &self.options;
        let list_id = format!("{}-list", self.path);
        let has_suggestions = options.suggestions_url.is_some() || !options.suggestions.is_empty();
        html! {
            input id=(self.path) name=(self.format_input_name()) value=(text)
                type=(if self.is_secret() { "password" } else { "text" })
                autocomplete=(if self.is_secret() { "new-password" } else { "off" })
                placeholder=[options.is_list_filter.then_some("Any")]
                inputmode=[self.is_numeric().then_some("decimal")]
                aria-invalid=[self.get_aria_invalid()] aria-describedby=(self.format_help_id())
                data-refresh[options.refreshes_form]
                list=[has_suggestions.then_some(&list_id)] data-suggest=[&options.suggestions_url];
            datalist id=(list_id) {
                @for suggestion in &options.suggestions { option value=(suggestion) {} }
            }
        }
    }
}

/// Chooses the simplest encoding in which `value` survives a round trip through the form.
fn choose_encoding(schema: &Value, name: &str, value: &Value, options: &InputOptions) -> InputEncoding {
    let is_list =
        options.is_list_filter || (has_type(schema, "array") && has_type(resolve_schema(&schema["items"]), "string"));
    let is_multiline = MULTILINE_FIELDS.contains(&name) || value.as_str().is_some_and(|text| text.contains('\n'));
    if is_list && !options.choices.is_empty() {
        InputEncoding::ArrayItem
    } else if is_list && can_join_with_commas(name, value) {
        InputEncoding::List
    } else if is_list || !has_type(schema, "string") {
        InputEncoding::Yaml
    } else if is_multiline {
        InputEncoding::Prose
    } else {
        InputEncoding::Text
    }
}

fn can_join_with_commas(name: &str, value: &Value) -> bool {
    let is_simple = |item: &Value| !item.is_object() && !item.is_array() && !format_inline(item).contains([',', '\n']);
    match value {
        Value::Array(items) if items.is_empty() => !SIGNIFICANT_EMPTY_FIELDS.contains(&name),
        Value::Array(items) => items.iter().all(is_simple),
        other => is_simple(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_a_simple_encoding_would_change_gets_a_lossless_one() {
        let string = json!({"type": ["string", "null"]});
        let list = json!({"type": "array", "items": {"type": "string"}});
        for (schema, name, value, expected) in [
            (&string, "title", json!("Bugs"), InputEncoding::Text),
            (&string, "title", json!("Two\nlines"), InputEncoding::Prose),
            (&list, "roles", json!(["a", "b"]), InputEncoding::List),
            (&list, "roles", json!([]), InputEncoding::List),
            (&list, "roles", json!(["a, b"]), InputEncoding::Yaml),
            (&list, "allowed_tools", json!([]), InputEncoding::Yaml),
        ] {
            assert_eq!(choose_encoding(schema, name, &value, &InputOptions::default()), expected, "{name}: {value}");
        }
    }

    #[test]
    fn a_secret_is_not_rendered_and_other_text_is_escaped() {
        let state = FormState::from_value(json!({"token": "hunter2", "prompt": "</textarea><b>"}));
        let render = |property: Value, path| {
            FormRenderer::new(&state).render_input(&property, path, InputOptions::default()).into_string()
        };
        let secret = render(json!({"type": "string", "writeOnly": true}), "token");
        assert!(secret.contains(r#"type="password""#) && !secret.contains("hunter2"), "{secret}");
        assert!(render(json!({"type": "string"}), "prompt").contains("&lt;/textarea&gt;&lt;b&gt;"));
    }

    #[test]
    fn an_error_below_an_input_is_shown_beside_it() {
        let mut state = FormState::default();
        state.errors.insert("body.steps.0.workflow".to_owned(), "is `unknown`".to_owned());
        let form = FormRenderer::new(&state);
        form.render_input(&json!({}), "body.step", InputOptions::default());
        assert!(!form.has_rendered_error());
        let html = form.render_input(&json!({}), "body.steps", InputOptions::default()).into_string();
        assert!(form.has_rendered_error() && html.contains("aria-invalid") && html.contains("Is unknown"), "{html}");
    }
}
