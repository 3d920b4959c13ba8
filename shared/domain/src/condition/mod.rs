//! A trigger's `when` condition: a CEL expression over an event or a scheduled time.

mod budget;
mod functions;
mod json_value;
mod program;
mod variables;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use cel::common::ast::Expr;
use cel::common::types::{CelBool, CelList, CelMap, CelMapKey, CelNull, CelString};
use cel::common::value::Val;
use cel::{ExecutionError, IdedExpr};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::json_value::{convert_json, convert_number};
use self::program::{ENVIRONMENT, EvaluationError, Program, is_type_name, parse_expression};
pub(crate) use self::variables::get_event_variable;
use self::variables::list_variable_names;
use crate::event::{Event, payload};
use crate::providers::ConditionVariable;
use crate::ticket::Field;
use crate::util::json::RawJson;
use crate::util::text;
use crate::util::validation::find_closest_name;

/// Enough to read 256 MiB or to allocate 32 MiB.
const EVENT_BUDGET: usize = 256 << 20;
/// For variables of a few bytes, such as a schedule's `slot`, which a backtest evaluates thousands of times.
const SMALL_BUDGET: usize = 256 << 10;

/// A CEL expression that evaluates to a boolean.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Condition {
    text: String,
    program: OnceLock<Result<Arc<Program>, String>>,
}

impl From<String> for Condition {
    fn from(text: String) -> Self {
        Self { text, program: OnceLock::new() }
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.text
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Condition {
    /// Compiles on first use, so a stored condition that exceeds a limit still loads, and fails each evaluation.
    fn get_program(&self) -> Result<&Program, String> {
        self.program.get_or_init(|| Program::compile(&self.text).map(Arc::new)).as_deref().map_err(String::clone)
    }

    /// Whether the source text contains `field`. It can give false positives.
    pub fn may_read_field(&self, field: &str) -> bool {
        self.text.contains(field)
    }

    /// Whether the source text accesses a ticket's `field`. It can give false positives, but a name that is only
    /// compared as text, as in `'priority' in ticket.labels`, does not count.
    pub fn may_read_ticket_field(&self, field: Field) -> bool {
        let is_access = |(index, _): (usize, &str)| {
            let preceding = self.text[..index].trim_end_matches(|c: char| c.is_whitespace() || "`'\"".contains(c));
            // `code` is a variable of its own, and an index into `ticket` may be computed.
            field == Field::Code || preceding.ends_with(['.', '[']) || self.text.contains("ticket[")
        };
        list_variable_names(field).iter().any(|name| self.text.match_indices(name).any(is_access))
    }

    /// Validates names and types against `sample`, which has every variable. An object in it lists all of its fields;
    /// null stands for any value.
    pub fn validate(&self, sample: &Value) -> Result<(), String> {
        validate_names(&parse_expression(&self.text)?, sample, &mut Vec::new())?;
        let mut budget = if sample.get("slot").is_some() { SMALL_BUDGET } else { EVENT_BUDGET };
        let initial_budget = budget;
        // Not cached: a plan checks thousands of conditions that it never evaluates again.
        match Program::compile(&self.text)?.evaluate(&mut budget, |name| convert_value(sample[name].clone())) {
            Err(EvaluationError::NotBoolean) => Err("must give true or false".to_owned()),
            Err(EvaluationError::BudgetExceeded) => Err(describe_exceeded_budget(initial_budget)),
            // The sample is empty, so an execution error may not occur with a real event.
            Ok(_) | Err(EvaluationError::Execution(_)) => Ok(()),
        }
    }

    /// Evaluates with small variables, such as a schedule's `slot`. The error says why there is no result.
    pub fn evaluate_with(&self, variable: impl Fn(&str) -> Value) -> Result<bool, String> {
        self.evaluate(&mut { SMALL_BUDGET }, |name| convert_value(variable(name)))
    }

    /// Evaluates with the variables of `event`. The error says why there is no result.
    pub fn matches_event(&self, event: &Event) -> Result<bool, String> {
        let convert_record =
            |record| convert_json(if RawJson::is_null(record) { RawJson::EMPTY_OBJECT } else { record });
        self.evaluate(&mut { EVENT_BUDGET }, |name| match name.parse() {
            Ok(ConditionVariable::Payload) => convert_json(payload::get_payload(event)),
            Ok(ConditionVariable::Record) => convert_record(payload::get_record(event)),
            Ok(ConditionVariable::OldRecord) => convert_record(payload::get_payload(event).get_field("old_record")),
            Ok(variable) => convert_value(get_event_variable(event, variable)),
            Err(_) => convert_value(Value::Null),
        })
    }

    /// Whether it is false with each of `values` as its only variable. They share one budget; exceeding it gives false.
    pub fn is_false_for_all(&self, mut values: impl Iterator<Item = Value>) -> bool {
        let mut budget = EVENT_BUDGET;
        values.all(|value| self.evaluate(&mut budget, |_| convert_value(value.clone())) == Ok(false))
    }

    fn evaluate<'a>(
        &self,
        budget: &mut usize,
        get_variable: impl Fn(&str) -> Box<dyn Val + 'a>,
    ) -> Result<bool, String> {
        let initial_budget = *budget;
        let cause = match self.get_program().map(|program| program.evaluate(budget, get_variable)) {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(EvaluationError::NotBoolean)) => "it did not give true or false".to_owned(),
            Ok(Err(EvaluationError::BudgetExceeded)) => format!("it {}", describe_exceeded_budget(initial_budget)),
            Ok(Err(EvaluationError::Execution(ExecutionError::NoSuchKey(key)))) => {
                format!("there is no field `{key}`; test for it with has()")
            }
            Ok(Err(EvaluationError::Execution(error))) => error.to_string(),
            Err(compile_error) => compile_error,
        };
        Err(format!("`when` could not be evaluated: {}.", text::to_single_line(&cause, 300)))
    }
}

fn describe_exceeded_budget(budget: usize) -> String {
    let format_size =
        |bytes: usize| if bytes >= 1 << 20 { format!("{} MiB", bytes >> 20) } else { format!("{} KiB", bytes >> 10) };
    let (read_limit, allocation_limit) = (format_size(budget), format_size(budget / budget::COPY_COST));
    format!("exceeds the cost limit of one evaluation, which is {read_limit} read or {allocation_limit} allocated")
}

fn convert_value(json: Value) -> Box<dyn Val> {
    match json {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(value)),
        Value::Number(number) => convert_number(&number),
        Value::String(text) => Box::new(CelString::from(text)),
        Value::Array(items) => Box::new(CelList::from(items.into_iter().map(convert_value).collect::<Vec<_>>())),
        Value::Object(fields) => {
            let entries =
                fields.into_iter().map(|(name, value)| (CelMapKey::String(name.into()), convert_value(value)));
            Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
        }
    }
}

/// Rejects unknown names in every branch. Returns the part of `sample` that `expression` evaluates to.
fn validate_names<'a>(expression: &IdedExpr, sample: &'a Value, bound: &mut Vec<String>) -> Result<&'a Value, String> {
    let field = |parent: &'a Value, name: &str| match parent {
        Value::Object(fields) => fields.get(name).ok_or_else(|| {
            let known = || fields.keys().map(String::as_str);
            let list_all = || format!("use {}", known().collect::<Vec<_>>().join(", "));
            format!(
                "there is no `{name}` here; {}",
                find_closest_name(name, known())
                    .map_or_else(list_all, |suggestion| format!("did you mean `{suggestion}`?"))
            )
        }),
        _ => Ok(&Value::Null),
    };
    let mut children = Vec::new();
    let outer_scope_len = bound.len();
    match &expression.expr {
        Expr::Ident(name) if !bound.contains(name) && !is_type_name(name) => return field(sample, name),
        Expr::Select(select) => return field(validate_names(&select.operand, sample, bound)?, &select.field),
        Expr::Call(call) => {
            let name = call.func_name.as_str();
            let exists = !name.starts_with(char::is_alphabetic) || ENVIRONMENT.function(name).is_some();
            if !exists {
                return Err(format!("there is no function `{name}`"));
            }
            children.extend(call.target.as_deref().into_iter().chain(&call.args));
        }
        Expr::Comprehension(comprehension) => {
            validate_names(&comprehension.iter_range, sample, bound)?;
            bound.extend(
                [&comprehension.iter_var, &comprehension.accu_var].into_iter().chain(&comprehension.iter_var2).cloned(),
            );
            children.push(&comprehension.loop_step);
        }
        Expr::List(list) => children.extend(&list.elements),
        _ => {}
    }
    children.into_iter().try_for_each(|child| validate_names(child, sample, bound).map(drop))?;
    bound.truncate(outer_scope_len);
    Ok(&Value::Null)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn validate_source(text: &str) -> Result<(), String> {
        let sample =
            json!({"ticket": get_event_variable(&Event::default(), ConditionVariable::Ticket), "payload": null});
        Condition::from(text.to_owned()).validate(&sample)
    }

    fn evaluate_on_payload(payload: Value, text: &str) -> Result<bool, String> {
        Condition::from(text.to_owned()).matches_event(&Event { payload: Some(payload.into()), ..Event::default() })
    }

    #[test]
    fn validation_reports_errors_in_every_branch() {
        for (text, expected_message) in [
            ("false && 'x' in ticket.lables", "did you mean `labels`?"),
            ("tiket.key == ''", "did you mean `ticket`?"),
            ("ticket.key.startswith('E')", "no function `startswith`"),
            ("ticket.key.matches('(')", "pattern"),
            ("ticket.key = 'a'", "not valid CEL at column"),
            ("ticket.key", "true or false"),
            (&format!("{}true{}", "[".repeat(500), "]".repeat(500)), "not valid CEL"),
            (&format!("['a']{}.size() > 0", ".map(a, a + a)".repeat(40)), "cost limit"),
            (&format!("[1]{}.size() > 0", ".map(a, [a, a])".repeat(40)), "cost limit"),
            (&format!("ticket.key == '' || 1{} > 0", "+1".repeat(985)), "more than 48"),
            ("{'a': 'b'.replace('b', 'c')}.a == 'c'", "no function `replace`"),
            (&"1".repeat(2001), "longer than"),
        ] {
            let error = validate_source(text).expect_err(text);
            assert!(error.contains(expected_message), "{text}: {error}");
        }
        assert_eq!(
            validate_source("ticket.labels.exists(l, l.lowerAscii().startsWith('p')) || size(payload.any.thing) > 1"),
            Ok(())
        );
        assert_eq!(validate_source("has(payload.a) && type(payload.a) == string && int(payload.a) > 1"), Ok(()));
    }

    #[test]
    fn mixed_numbers_compare_and_missing_field_is_named() {
        assert_eq!(
            evaluate_on_payload(json!({"n": 3, "x": 2.5}), "payload.n + 1 == 4 && payload.x > 2 && payload.n < 3.5"),
            Ok(true)
        );
        assert!(evaluate_on_payload(json!({}), "payload.level == 'high'").unwrap_err().contains("`level`"));
    }

    #[test]
    fn iteration_limit_stops_nested_loops() {
        let payload = json!({"all": (0..200).collect::<Vec<_>>()});
        assert!(
            evaluate_on_payload(payload, "payload.all.all(a, payload.all.all(b, payload.all.all(c, true)))").is_err()
        );
    }

    /// Each is `(prefix, core, suffix)`. The prefix and the suffix are repeated.
    const RECURSIVE_FORMS: [(&str, &str, &str); 13] = [
        ("", "1", "+1"),
        ("", "payload", ".a"),
        ("", "payload", "[0]"),
        ("", "'a'", ".trim()"),
        ("", "true", "!=true"),
        ("", "[1]", ".map(a,a)"),
        ("!(", "true", ")"),
        ("-", "1", ""),
        ("[", "1", "]"),
        ("{1:", "1", "}"),
        ("dyn(", "1", ")"),
        ("true?true:", "true", ""),
        ("[1].all(a,", "true", ")"),
    ];

    #[test]
    fn every_depth_is_evaluated_or_rejected_within_a_worker_threads_stack() {
        let evaluate_all = || {
            let mut evaluated_count = 0;
            for (prefix, core, suffix) in RECURSIVE_FORMS {
                for depth in [1, 7, 11, 15, 22, 31, 46, 47]
                    .into_iter()
                    .chain([(1980 - core.len()) / (prefix.len() + suffix.len())])
                {
                    let source = format!("{}{core}{} == null", prefix.repeat(depth), suffix.repeat(depth));
                    evaluated_count +=
                        usize::from(validate_source(&source).is_ok() & evaluate_on_payload(json!({}), &source).is_ok());
                }
            }
            evaluated_count
        };
        // A worker has 2 MiB, part of which the caller uses.
        let thread = std::thread::Builder::new().stack_size(1536 << 10).spawn(evaluate_all).unwrap();
        assert!(thread.join().unwrap() > 50);
    }

    #[test]
    fn work_on_a_large_payload_is_bounded() {
        let payload = json!({"text": "a".repeat(1 << 20) + "\n", "items": vec![0; 5000]});
        for source in [
            "payload.items.map(item, payload.text).size() > 0",
            "payload.text.split('').size() > 0",
            "payload.text.indexOf(payload.text.substring(500000) + 'b') > 0",
            "payload.text.matches('[ab]*a[ab]{1000}c') || true",
            "payload.items.all(item, {'key': payload.text}.size() == 1)",
        ] {
            assert!(evaluate_on_payload(payload.clone(), source).unwrap_err().contains("cost limit"), "{source}");
        }
        let ordinary = "payload.text.upperAscii().contains('A') && payload.items.all(item, item < size(payload.items))";
        assert_eq!(evaluate_on_payload(payload, ordinary), Ok(true));
    }

    #[test]
    fn patterns_match_as_literals_and_as_values() {
        let payload = json!({"title": "[Team-1] crash", "pattern": "cr.sh$"});
        let source = r"payload.title.matches('(?i)^\\[team-1\\]') && matches(payload.title, payload.pattern)";
        assert_eq!(evaluate_on_payload(payload.clone(), source), Ok(true));
        assert_eq!(evaluate_on_payload(payload, "payload.title.matches('^crash')"), Ok(false));
    }

    const CONTAINER_EXPRESSIONS: &[&str] = &[
        "payload.a == payload.b",
        "payload.a != payload.copy",
        "[payload.a] == [payload.copy]",
        "[] == payload.a",
        "{} != payload.a",
        "payload.a in payload.b",
        "payload.a in [payload.b, payload.copy]",
        "'a' in payload.a",
        "size(payload.a) == 2",
        "payload.a.size() > 0",
        "has(payload.a.b)",
        "payload.a[1] == payload.b",
        "payload.a['a'] == 1",
        "payload.a.exists(x, x == 'a' || x == 1)",
        "payload.a.all(x, x in payload.copy)",
        "payload.a.filter(x, x != null).size() == 1",
        "size(payload.a + payload.b) == 3",
        "size([1] + payload.a) == 2",
        "type(payload.a) == list",
        "type(payload.a) == map",
        "payload.a < payload.b",
        "payload.a.matches('^a')",
        "payload.a.split('').size() == 2",
        "payload.a.split(',', 2).size() == 2",
        "payload.a.split('', 2)[1] == 'a'",
        "payload.a.split(' ', 0) == []",
        "payload.a.indexOf('a') == 1",
    ];

    /// A regular expression for short sequences of CEL tokens.
    const TOKEN_SEQUENCE: &str =
        r"(payload|ticket|\.key|size|[()\[\]{}.,:?!&|<>=+*/% -]|'a'|1|0|9223372036854775807|\\|é){0,14}";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 96, ..crate::test_support::seeded_config() })]

        #[test]
        fn results_equal_those_of_the_plain_interpreter_on_a_parsed_payload(
            a in crate::test_support::generate_json(),
            b in crate::test_support::generate_json(),
        ) {
            let payload = json!({"a": a, "b": b, "copy": a});
            let mut context = cel::Context::with_env(ENVIRONMENT.clone());
            context.add_variable_as_val("payload", convert_value(payload.clone()));
            for source in CONTAINER_EXPRESSIONS {
                let expected = context.resolve(&parse_expression(source).unwrap()).ok();
                let actual = evaluate_on_payload(payload.clone(), source).ok().map(cel::Value::Bool);
                prop_assert_eq!(actual, expected, "{}", source);
            }
        }
    }

    proptest! {
        #![proptest_config(crate::test_support::seeded_config())]

        #[test]
        fn no_text_panics(text in TOKEN_SEQUENCE) {
            let _ = validate_source(&text);
        }
    }
}
