//! Compiles and renders MiniJinja templates with bounded stack, memory and time.
//!
//! MiniJinja's fuel covers instructions and flat allocations. It does not cover long operator chains, which its
//! compiler recurses over, or nested containers that share their items, which are cheap to build and exponential to
//! compare or print.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use minijinja::machinery::{self, Instruction, Instructions, Token};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Template, UndefinedBehavior, Value};

pub const MAX_FUEL: u64 = 20_000;
const MAX_OPERATORS_PER_TAG: usize = 100;
/// Each `elif` is a level, since it nests in the syntax tree.
const MAX_BLOCK_DEPTH: usize = 100;
const MAX_VALUE_DEPTH: usize = 16;
const BYTES_PER_FUEL: usize = 64;
/// The names of internal filters. A template cannot spell them.
const CHARGE_CONTAINER: &str = "@charge_container";
const REJECT_NAMESPACE: &str = "@reject_namespace";

pub static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_fuel(Some(MAX_FUEL));
    environment
        .add_filter(CHARGE_CONTAINER, |state: &State, value: Value| charge_items(state, &value, 0).map(|()| value));
    environment.add_filter(REJECT_NAMESPACE, |value: Value| reject_namespace(&value).map(|()| value));
    environment
});

pub fn compile_template(source: &str) -> Result<Template<'_, '_>, Error> {
    check_syntax_depth(source)?;
    TEMPLATES.template_from_str(source)
}

pub fn render_template(source: &str, context: Value) -> Result<String, Error> {
    let template = compile_template(source)?;
    let Some(instructions) = insert_checks(&machinery::get_compiled_template(&template).instructions) else {
        return template.render(context);
    };
    let mut rendered = String::new();
    let blocks = BTreeMap::new();
    let mut output = machinery::make_string_output(&mut rendered);
    machinery::eval(&TEMPLATES, &instructions, context, &blocks, &mut output, AutoEscape::None)?;
    drop(output);
    Ok(rendered)
}

/// Bounds the depth of the syntax tree from the tokens alone. Lexical errors are left for the parser to report.
fn check_syntax_depth(source: &str) -> Result<(), Error> {
    if source.len() <= MAX_OPERATORS_PER_TAG {
        return Ok(());
    }
    let mut operator_count = 0;
    let mut block_depth = 0;
    let mut outer_depths = Vec::new();
    let mut is_keyword = false;
    for (token, span) in machinery::tokenize(source, false, Default::default()).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart => operator_count = 0,
            Token::Ident("if" | "for" | "with" | "filter" | "autoescape") if is_keyword => {
                outer_depths.push(block_depth);
                block_depth += 1;
            }
            Token::Ident("elif") if is_keyword => block_depth += 1,
            Token::Ident("endif" | "endfor" | "endwith" | "endfilter" | "endautoescape") if is_keyword => {
                block_depth = outer_depths.pop().unwrap_or(0);
            }
            Token::Ident(name) => operator_count += usize::from(["not", "and", "or", "in", "is", "if"].contains(&name)),
            Token::TemplateData(_) | Token::VariableEnd | Token::BlockEnd => {}
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Int128(_) | Token::Float(_) => {}
            Token::Comma | Token::Colon | Token::ParenClose | Token::BracketClose | Token::BraceClose => {}
            _ => operator_count += 1,
        }
        is_keyword = matches!(token, Token::BlockStart);
        let exceeded_limit = if operator_count > MAX_OPERATORS_PER_TAG {
            format!("{MAX_OPERATORS_PER_TAG} operators, filters and brackets in one tag")
        } else if block_depth > MAX_BLOCK_DEPTH {
            format!("{MAX_BLOCK_DEPTH} nested blocks and `elif` branches")
        } else {
            continue;
        };
        let message = format!("line {} exceeds the limit of {exceeded_limit}", span.start_line);
        return Err(Error::new(ErrorKind::SyntaxError, message));
    }
    Ok(())
}

/// Copies `original` with a check beside each instruction that can build a container. `None` if there is none.
fn insert_checks<'source>(original: &Instructions<'source>) -> Option<Instructions<'source>> {
    use Instruction::*;
    let iter_original = || (0..).map_while(|index| Some((index, original.get(index)?)));
    let builds_container = |instruction: &Instruction<'_>| {
        matches!(
            instruction,
            BuildList(_) | BuildTuple(_) | BuildMap(_) | Add | Mul | Slice | ApplyFilter(..) | CallFunction(..)
        )
    };
    if !iter_original().any(|(_, instruction)| builds_container(instruction)) {
        return None;
    }
    let apply_filter = |name| ApplyFilter(name, Some(1), !0);
    let mut checked = Instructions::new(original.name(), original.source());
    let mut new_indexes = Vec::new();
    let mut instruction_count = 0;
    for (index, instruction) in iter_original() {
        let replacement = match instruction {
            // The assigned value is below the namespace on the stack.
            SetAttr(_) => vec![Swap, apply_filter(REJECT_NAMESPACE), Swap, instruction.clone()],
            _ if builds_container(instruction) => vec![instruction.clone(), apply_filter(CHARGE_CONTAINER)],
            _ => vec![instruction.clone()],
        };
        new_indexes.push(instruction_count);
        let line = original.get_line(index).and_then(|line| u16::try_from(line).ok()).unwrap_or(1);
        for instruction in replacement {
            instruction_count = checked.add_with_line(instruction, line) + 1;
        }
    }
    new_indexes.push(instruction_count);
    for index in 0..instruction_count {
        if let Some(
            Jump(target) | JumpIfFalse(target) | JumpIfFalseOrPop(target) | JumpIfTrueOrPop(target) | Iterate(target),
        ) = checked.get_mut(index)
        {
            *target = new_indexes[*target as usize];
        }
    }
    Some(checked)
}

/// Consumes fuel for everything inside `value`, counting a shared item each time that it occurs.
fn charge_items(state: &State, value: &Value, depth: usize) -> Result<(), Error> {
    let Some(object) = value.as_object() else { return Ok(()) };
    if depth == MAX_VALUE_DEPTH {
        let message = format!("lists and maps nest deeper than the limit of {MAX_VALUE_DEPTH} levels");
        return Err(Error::new(ErrorKind::InvalidOperation, message));
    }
    let charge_item = |item: Value| {
        reject_namespace(&item)?;
        state.consume_fuel(1 + (item.as_str().map_or(0, str::len) / BYTES_PER_FUEL) as u64)?;
        charge_items(state, &item, depth + 1)
    };
    match value.kind() {
        minijinja::value::ValueKind::Map => {
            object.try_iter_pairs().into_iter().flatten().flat_map(<[Value; 2]>::from).try_for_each(charge_item)
        }
        _ => object.try_iter().into_iter().flatten().try_for_each(charge_item),
    }
}

/// A namespace is mutable, so a container that held one could grow, or become cyclic, after it was charged.
fn reject_namespace(value: &Value) -> Result<(), Error> {
    if value.as_object().is_some_and(|object| object.type_name().ends_with("::Namespace")) {
        return Err(Error::new(
            ErrorKind::InvalidOperation,
            "a namespace cannot be stored in a list, map or namespace",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use minijinja::context;
    use proptest::prelude::*;

    use super::*;
    use crate::prompt_template::{render_prompt, validate_prompt};

    #[test]
    fn runaway_templates_are_rejected_with_the_limit() {
        let repeat_in_loop = |initial: &str, step: &str| {
            format!(
                "{{% set n = namespace(x={initial}) %}}{{% for i in range(900) %}}\
                 {{% set n.x = {step} %}}{{% endfor %}}{{{{ n.x ~ '' }}}}"
            )
        };
        for (source, expected) in [
            (format!("{{{{ 1{} }}}}", "+1".repeat(20_000)), "100 operators"),
            (format!("{{{{ 'a'{} }}}}", "|e".repeat(20_000)), "100 operators"),
            (format!("{{{{ {}1 }}}}", "not ".repeat(10_000)), "100 operators"),
            (format!("{{{{ {}1 }}}}", "-".repeat(40_000)), "100 operators"),
            (format!("{{{{ {}1 }}}}", "1 if 1 else ".repeat(3000)), "100 operators"),
            (format!("{{% if 0 %}}{}{{% endif %}}", "{%elif 0%}".repeat(4000)), "100 nested blocks"),
            (repeat_in_loop("1", "[n.x]"), "16 levels"),
            (repeat_in_loop("1", "[n.x, n.x, n.x]"), "fuel"),
            (repeat_in_loop("[1]", "n.x + n.x"), "fuel"),
            (repeat_in_loop("[1]", "n.x|chain(n.x)"), "fuel"),
            (repeat_in_loop("'a'", "n.x ~ n.x"), "fuel"),
            (repeat_in_loop("1", "n"), "namespace cannot be stored"),
            (repeat_in_loop("1", "[n]"), "namespace cannot be stored"),
            ("{{ ([[1] * 99999999] * 99999999) ~ '' }}".to_owned(), "fuel"),
            ("{{ 'a' * 99999999 }}".to_owned(), "fuel"),
            ("{{ 'a\nb'|indent(9999999999) }}".to_owned(), "fuel"),
            ("{{ '%9999999999s'|format('a') }}".to_owned(), "fuel"),
            ("{{ [1]|batch(9999999999, 0) }}".to_owned(), "fuel"),
            ("{{ [1]|slice(9999999999) }}".to_owned(), "fuel"),
            ("{% set s = 'a' * 99999 %}{{ s|replace('a', s) }}".to_owned(), "fuel"),
            ("{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}".to_owned(), "recursion limit"),
        ] {
            let error = validate_prompt(&source, &[]).expect_err(&source);
            assert!(error.contains(expected), "{source:.100}: {error}");
            assert!(render_prompt(&source, &BTreeMap::new()).is_err(), "{source:.100}");
        }
    }

    #[test]
    fn the_deepest_valid_templates_fit_a_worker_threads_stack() {
        let check_all = || {
            let expressions = [
                format!("1{}", "+1".repeat(100)),
                format!("'a'{}", "|e".repeat(100)),
                format!("{}1{}", "(".repeat(20), ")".repeat(20)),
                format!("{}1", "not ".repeat(100)),
            ];
            for expression in expressions {
                let source = format!("{}{{{{ {expression} }}}}{}", "{% if 1 %}".repeat(100), "{% endif %}".repeat(100));
                assert_eq!(validate_prompt(&source, &[]), Ok(()));
            }
            assert!(validate_prompt(&format!("{{{{ {} }}}}", "[".repeat(100)), &[]).is_err());
        };
        std::thread::Builder::new().stack_size(1536 << 10).spawn(check_all).unwrap().join().unwrap();
    }

    proptest! {
        #![proptest_config(crate::test_support::seeded_config())]

        #[test]
        fn inserted_checks_do_not_change_the_output(
            parts in prop::collection::vec(prop::sample::select(vec![
                "text\n",
                "{{ name|upper }}",
                "{{ [name, 'b']|join('-') }}",
                "{% for x in 'a,b'|split(',') if x != name %}{{ loop.index + 1 }}{{ x }}{% else %}none{% endfor %}",
                "{% if name in ['a', 'b'] and name|length > 0 %}yes{% elif name or [] %}no{% else %}?{% endif %}",
                "{% set n = namespace(count=0) %}{% for i in range(3) %}\
                 {% set n.count = n.count + i %}{% endfor %}{{ n.count }}",
                "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is sequence else x * 2 }}{% endfor %}",
                "{{ {'a': 1}[name]|default('-' * 3) }}",
                "{% filter upper %}{{ 0 < name|length < 2 }}{% endfilter %}",
            ]), 1..5),
            name in "[abc]?",
        ) {
            let source = parts.concat();
            let expected = TEMPLATES.render_str(&source, context! { name => name.clone() }).unwrap();
            prop_assert_eq!(render_template(&source, context! { name }).unwrap(), expected);
        }
    }
}
