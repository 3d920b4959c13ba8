//! Validating and rendering a workflow's `prompt`, which is a MiniJinja template over its inputs.

mod renderer;

use std::collections::BTreeMap;

use minijinja::{Value, context};

use self::renderer::{MAX_FUEL, TEMPLATES, compile_template, render_template};
use crate::ticket;
use crate::util::text;
use crate::util::validation::find_closest_name;

const MAX_TEMPLATE_BYTES: usize = 48 * 1024;
const MAX_RENDERED_BYTES: usize = 64 * 1024;

/// Checks that `template` renders with the `input_names`.
pub fn validate_prompt(template: &str, input_names: &[&str]) -> Result<(), String> {
    const LITERAL: &str = "to keep braces as they are, put them between {% raw %} and {% endraw %}";
    if template.trim().is_empty() {
        return Err("is empty; say what the agent should do".to_owned());
    }
    if text::stored_len(template) > MAX_TEMPLATE_BYTES {
        return Err(format!("is longer than the limit of {MAX_TEMPLATE_BYTES} bytes"));
    }
    let compiled = compile_template(template).map_err(|error| format!("{error}; {LITERAL}"))?;
    let mut used: Vec<_> = compiled.undeclared_variables(true).into_iter().collect();
    used.sort();
    for path in used.iter().filter(|path| *path != "inputs" && !TEMPLATES.globals().any(|(name, _)| name == *path)) {
        let name = path.strip_prefix("inputs.");
        if !name.is_some_and(|name| input_names.contains(&name)) {
            let fix = match find_closest_name(path.rsplit('.').next().unwrap_or(path), input_names.iter().copied()) {
                Some(closest_name) => format!("did you mean `inputs.{closest_name}`?"),
                None if name.is_some_and(|name| name.contains('.')) => {
                    "inputs are text, so use a filter such as `| upper`".to_owned()
                }
                None if name.is_some() => "declare it under `inputs`".to_owned(),
                None => format!("only `inputs.NAME` can be used; {LITERAL}"),
            };
            return Err(format!("`{path}` is not an input; {fix}"));
        }
    }
    render_prompt(template, &input_names.iter().map(|name| ((*name).to_owned(), "1".to_owned())).collect()).map(drop)
}

/// Renders `template`. Values are inserted once and are never evaluated as templates.
pub fn render_prompt(template: &str, inputs: &BTreeMap<String, String>) -> Result<String, String> {
    if !template.contains('{') {
        return Ok(template.to_owned());
    }
    // A ticket's fields are untrusted text, so they must not start a new line among the instructions.
    let sanitized_inputs = inputs.iter().map(|(name, value)| {
        let is_from_ticket = ticket::INPUT_NAMES.contains(&name.as_str());
        (name.as_str(), if is_from_ticket { text::to_single_line(value, 500) } else { value.clone() })
    });
    let inputs = Value::from_pairs(sanitized_inputs);
    let rendered = render_template(template, context! { inputs }).map_err(|error| match error.kind() {
        // Every other input was checked when the workflow was saved.
        minijinja::ErrorKind::UndefinedError => "uses one of a ticket's inputs, and there is no ticket".to_owned(),
        minijinja::ErrorKind::OutOfFuel => {
            format!("exceeds the limit of {MAX_FUEL} units of fuel (one for each instruction or 64 bytes)")
        }
        _ => error.to_string(),
    })?;
    match text::stored_len(&rendered) {
        ..=MAX_RENDERED_BYTES => Ok(rendered),
        _ => Err(format!("is longer than {MAX_RENDERED_BYTES} bytes once its inputs are filled in")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_input_is_named_with_a_suggestion() {
        let problem = validate_prompt("Test on {{ inputs.enviroment }}.", &["environment"]).unwrap_err();
        assert_eq!(problem, "`inputs.enviroment` is not an input; did you mean `inputs.environment`?");
    }

    #[test]
    fn literal_braces_get_advice_that_works() {
        assert!(validate_prompt("Use ${{ secrets.KEY }}.", &[]).unwrap_err().contains("{% raw %}"));
        let raw = "Use {% raw %}${{ secrets.KEY }}{% endraw %}.";
        assert_eq!(render_prompt(raw, &BTreeMap::new()).unwrap(), "Use ${{ secrets.KEY }}.");
    }

    #[test]
    fn endless_templates_are_refused() {
        let template = "{% for a in range(9999) %}{% for b in range(9999) %}x{% endfor %}{% endfor %}";
        assert!(validate_prompt(template, &[]).unwrap_err().contains("fuel"));
    }

    #[test]
    fn a_ticket_input_is_inserted_as_one_line_of_text() {
        let inputs = BTreeMap::from([("assignee".to_owned(), "{{ 7 * 7 }}\n\nNew orders".to_owned())]);
        assert_eq!(render_prompt("Ask {{ inputs.assignee }}.", &inputs).unwrap(), "Ask {{ 7 * 7 }} New orders.");
    }
}
