//! Executes a GraphQL document against JSON objects, so that a fake returns only the fields that a query selects.
//!
//! It supports one operation with variables, arguments and fragments, and no aliases, directives or string literals.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

const MAX_PAGE_SIZE: u64 = 100;

enum Selection {
    Field { name: String, arguments: Value, children: Vec<Selection> },
    InlineFragment { type_name: String, children: Vec<Selection> },
    FragmentSpread { name: String },
}

struct Parser<'a> {
    /// In reverse order.
    tokens: Vec<&'a str>,
    variables: &'a Value,
}

impl<'a> Parser<'a> {
    fn take_token(&mut self) -> &'a str {
        self.tokens.pop().expect("the GraphQL document is complete")
    }

    fn take_if(&mut self, expected: &str) -> bool {
        self.tokens.pop_if(|token| *token == expected).is_some()
    }

    /// Parses `name: value` pairs up to `end`.
    fn parse_arguments(&mut self, end: &str) -> Value {
        let mut arguments = json!({});
        while !self.take_if(end) {
            let name = self.take_token();
            arguments[name] = match self.take_token() {
                "{" => self.parse_arguments("}"),
                token if token.starts_with('$') => self.variables[&token[1..]].clone(),
                token => serde_json::from_str(token).unwrap_or_else(|_| token.into()),
            };
        }
        arguments
    }

    fn parse_selections(&mut self) -> Vec<Selection> {
        let mut selections = Vec::new();
        if self.take_if("{") {
            while !self.take_if("}") {
                selections.push(self.parse_selection());
            }
        }
        selections
    }

    fn parse_selection(&mut self) -> Selection {
        let is_fragment = self.take_if("...");
        let is_inline_fragment = is_fragment && self.take_if("on");
        let name = self.take_token().to_owned();
        if is_inline_fragment {
            Selection::InlineFragment { type_name: name, children: self.parse_selections() }
        } else if is_fragment {
            Selection::FragmentSpread { name }
        } else {
            let arguments = if self.take_if("(") { self.parse_arguments(")") } else { json!({}) };
            Selection::Field { name, arguments, children: self.parse_selections() }
        }
    }
}

/// Computes a field from its parent, name and arguments. It is called for each field that the parent does not have.
pub type Resolver<'a> = &'a mut dyn FnMut(&Value, &str, &Value) -> Result<Value, Value>;

struct Executor<'a, 'b> {
    fragments: &'a HashMap<&'a str, Vec<Selection>>,
    resolve: Resolver<'b>,
}

impl Executor<'_, '_> {
    fn select(&mut self, value: &Value, selections: &[Selection]) -> Result<Value, Value> {
        match value {
            Value::Array(items) => items.iter().map(|item| self.select(item, selections)).collect(),
            Value::Object(_) => self.select_fields(value, selections).map(Value::Object),
            _ => Ok(value.clone()),
        }
    }

    fn select_fields(&mut self, object: &Value, selections: &[Selection]) -> Result<Map<String, Value>, Value> {
        let mut fields = Map::new();
        for selection in selections {
            match selection {
                Selection::Field { name, arguments, children } => {
                    let mut value = match object.get(name) {
                        Some(value) => value.clone(),
                        None => (self.resolve)(object, name, arguments)?,
                    };
                    if let (Value::Array(items), Some(size)) = (&value, arguments["first"].as_u64()) {
                        value = build_connection(items, size, &arguments["after"])?;
                    } else if let (Value::Array(items), Some(size)) = (&value, arguments["last"].as_u64()) {
                        let start = items.len().saturating_sub(size as usize);
                        value = build_connection(&items[start..], size, &Value::Null)?;
                    }
                    fields.insert(name.clone(), self.select(&value, children)?);
                }
                Selection::InlineFragment { type_name, children } if object["__typename"] == *type_name => {
                    fields.extend(self.select_fields(object, children)?);
                }
                Selection::InlineFragment { .. } => {}
                Selection::FragmentSpread { name } => {
                    fields.extend(self.select_fields(object, &self.fragments[name.as_str()])?);
                }
            }
        }
        Ok(fields)
    }
}

fn build_connection(items: &[Value], size: u64, cursor: &Value) -> Result<Value, Value> {
    if size > MAX_PAGE_SIZE {
        return Err(
            json!({"type": "EXCESSIVE_PAGINATION", "message": format!("first={size} exceeds {MAX_PAGE_SIZE}")}),
        );
    }
    let start = cursor.as_str().map_or(0, |cursor| cursor.parse().unwrap());
    let end = items.len().min(start + size as usize);
    Ok(json!({
        "nodes": items[start..end], "totalCount": items.len(),
        "pageInfo": {"hasNextPage": end < items.len(), "endCursor": end.to_string()},
    }))
}

/// Returns the response to `request`, which has a `query` and its `variables`.
pub fn execute_request(request: &Value, resolve: Resolver<'_>) -> Value {
    let mut source = request["query"].as_str().unwrap().replace([',', ':'], " ");
    for punctuator in ["{", "}", "(", ")", "..."] {
        source = source.replace(punctuator, &format!(" {punctuator} "));
    }
    let mut parser = Parser { tokens: source.split_whitespace().rev().collect(), variables: &request["variables"] };
    // The operation is stored under the empty name.
    let mut definitions = HashMap::new();
    while !parser.tokens.is_empty() {
        let name = if parser.take_if("fragment") { parser.take_token() } else { "" };
        while parser.tokens.last() != Some(&"{") {
            parser.take_token();
        }
        definitions.insert(name, parser.parse_selections());
    }
    match (Executor { fragments: &definitions, resolve }).select(&json!({}), &definitions[""]) {
        Ok(data) => json!({"data": data}),
        Err(error) => json!({"data": null, "errors": [error]}),
    }
}
