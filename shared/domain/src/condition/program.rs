//! Compiles a condition: parses it, bounds its depth, precompiles its patterns and inserts cost accounting.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::common::value::Val;
use cel::parser::PrattParser;
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions};

use super::budget::{charge_cost, run_with_budget};
use super::functions::{self, CHARGE_COPY, CHARGE_HAYSTACK, CHARGE_NEEDLE, CHARGE_READ};
use crate::util::text;
use crate::util::text::CompiledPattern;

const MAX_SOURCE_BYTES: usize = 2000;
/// Limits the parser's recursion, which brackets cause.
const MAX_BRACKET_DEPTH: u16 = 32;
/// Limits the interpreter's recursion. A chain such as `a + b + c` or `a.b.c` deepens the tree without brackets.
const MAX_TREE_DEPTH: usize = 48;
/// A deeper instrumented tree is evaluated on its own thread. Unoptimised, the interpreter takes 35 KiB of stack a
/// level.
const MAX_INLINE_DEPTH: usize = 24;
const DEEP_STACK_BYTES: usize = 16 << 20;
const MAX_ITERATIONS: u64 = 10_000;
/// The cost of one node of the tree in one loop iteration.
const NODE_COST: usize = 16;
/// Functions whose result can be far larger than their arguments.
const DISABLED_FUNCTIONS: [&str; 3] = ["replace", "format", "join"];

pub static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.add_extension(cel::extensions::strings).expect("the extension is added once");
    functions::register_functions(&mut environment);
    environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(environment)
});

#[derive(Debug, Default)]
pub struct Program {
    expression: IdedExpr,
    variable_names: Vec<String>,
    /// Literal patterns, by the name of the variable that replaces each.
    patterns: Vec<(String, CompiledPattern)>,
    node_count: usize,
    depth: usize,
}

pub enum EvaluationError {
    BudgetExceeded,
    NotBoolean,
    Execution(ExecutionError),
}

/// Returns a tree of at most [`MAX_TREE_DEPTH`] levels, which is safe to traverse recursively.
pub fn parse_expression(source: &str) -> Result<IdedExpr, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("is longer than {MAX_SOURCE_BYTES} bytes"));
    }
    let mut expression = PrattParser::new().max_recursion_depth(MAX_BRACKET_DEPTH).parse(source).map_err(|errors| {
        let first = errors.errors.first().map(|error| format!(" at column {}: {}", error.pos.1, error.msg));
        text::to_single_line(&format!("is not valid CEL{}", first.unwrap_or_default()), 300)
    })?;
    if measure_depth(&mut expression) > MAX_TREE_DEPTH {
        return Err(format!("chains or nests more than {MAX_TREE_DEPTH} operators, calls and field accesses"));
    }
    Ok(expression)
}

fn measure_depth(root: &mut IdedExpr) -> usize {
    let mut pending = vec![(root, 1)];
    let mut max_depth = 0;
    while let Some((node, depth)) = pending.pop() {
        max_depth = max_depth.max(depth);
        pending.extend(list_children(node).into_iter().map(|child| (child, depth + 1)));
    }
    max_depth
}

fn list_children(node: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut node.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(fold) => {
            vec![&mut fold.iter_range, &mut fold.accu_init, &mut fold.loop_cond, &mut fold.loop_step, &mut fold.result]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Map(cel::common::ast::MapExpr { entries })
        | Expr::Struct(cel::common::ast::StructExpr { entries, .. }) => {
            let children = entries.iter_mut().flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            });
            children.collect()
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

pub fn is_type_name(name: &str) -> bool {
    ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"].contains(&name)
}

/// Replaces `node` with `function(node)`.
fn wrap_in_call(node: &mut IdedExpr, function: &str) {
    let args = vec![std::mem::take(node)];
    node.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
}

fn insert_charge(operand: &mut IdedExpr, charge_function: &str) {
    match &operand.expr {
        // A literal's own elements are charged. The interpreter appends in place only to a bare `@result + [...]`.
        Expr::List(_) | Expr::Map(_) => {}
        Expr::Ident(name) if name.starts_with('@') => {}
        Expr::Literal(literal) if !matches!(literal, LiteralValue::String(_) | LiteralValue::Bytes(_)) => {}
        _ => wrap_in_call(operand, charge_function),
    }
}

impl Program {
    pub fn compile(source: &str) -> Result<Self, String> {
        let mut program = Self::default();
        let mut expression = parse_expression(source)?;
        program.instrument_node(&mut expression)?;
        Ok(Self { depth: measure_depth(&mut expression), expression, ..program })
    }

    /// Makes each operation charge for its operands before it runs.
    fn instrument_node(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        self.node_count += 1;
        list_children(node).into_iter().try_for_each(|child| self.instrument_node(child))?;
        match &mut node.expr {
            Expr::Ident(name)
                if !name.starts_with('@') && !is_type_name(name) && !self.variable_names.contains(name) =>
            {
                self.variable_names.push(name.clone());
            }
            Expr::Call(call) => {
                let is_negated = call.func_name == operators::NOT_EQUALS;
                self.instrument_call(call)?;
                if is_negated {
                    wrap_in_call(node, operators::LOGICAL_NOT);
                }
            }
            Expr::Comprehension(fold) => insert_charge(&mut fold.iter_range, CHARGE_COPY),
            Expr::List(_) | Expr::Map(_) => {
                list_children(node).into_iter().for_each(|element| insert_charge(element, CHARGE_COPY));
            }
            _ => {}
        }
        Ok(())
    }

    fn instrument_call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let name = call.func_name.trim_start_matches('.');
        if DISABLED_FUNCTIONS.contains(&name) {
            return Err(format!("there is no function `{name}`"));
        }
        let replacement = match name {
            operators::EQUALS | operators::NOT_EQUALS => Some(functions::EQUALS),
            operators::IN => Some(functions::IS_MEMBER),
            "matches" => Some(functions::MATCHES),
            "split" => Some(functions::SPLIT),
            _ => None,
        };
        let (target_charge, argument_charge) = match name {
            operators::LOGICAL_AND
            | operators::LOGICAL_OR
            | operators::LOGICAL_NOT
            | operators::CONDITIONAL
            | operators::NOT_STRICTLY_FALSE => return Ok(()),
            "indexOf" | "lastIndexOf" => (CHARGE_HAYSTACK, CHARGE_NEEDLE),
            "contains" | "startsWith" | "endsWith" | "size" | "type" | operators::INDEX => (CHARGE_READ, CHARGE_READ),
            _ if replacement.is_some() => (CHARGE_READ, CHARGE_READ),
            _ => (CHARGE_COPY, CHARGE_COPY),
        };
        if name == "matches"
            && let Some(last) = call.args.last_mut()
            && let Expr::Literal(LiteralValue::String(source)) = &last.expr
        {
            let variable_name = format!("@pattern{}", self.patterns.len());
            self.patterns.push((variable_name.clone(), CompiledPattern::compile(source)?));
            last.expr = Expr::Ident(variable_name);
        }
        if let Some(target) = &mut call.target {
            insert_charge(target, target_charge);
        }
        for argument in &mut call.args {
            insert_charge(argument, argument_charge);
        }
        if let Some(function) = replacement {
            call.func_name = function.to_owned();
            call.args.splice(..0, call.target.take().map(|target| *target));
        }
        Ok(())
    }

    /// Deducts the evaluation's cost from `budget`.
    pub fn evaluate<'a>(
        &self,
        budget: &mut usize,
        get_variable: impl Fn(&str) -> Box<dyn Val + 'a>,
    ) -> Result<bool, EvaluationError> {
        let variables: Vec<_> = self.variable_names.iter().map(|name| get_variable(name)).collect();
        if self.depth <= MAX_INLINE_DEPTH {
            return self.run_interpreter(budget, variables);
        }
        std::thread::scope(|scope| {
            let builder = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES);
            let thread = builder.spawn_scoped(scope, || self.run_interpreter(budget, variables));
            let thread =
                thread.map_err(|error| EvaluationError::Execution(ExecutionError::InternalError(error.to_string())))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// `variables` are in the order of `variable_names`.
    fn run_interpreter(&self, budget: &mut usize, variables: Vec<Box<dyn Val + '_>>) -> Result<bool, EvaluationError> {
        let charge_iteration = || charge_cost(self.node_count * NODE_COST).is_err();
        let mut context = Context::with_env(ENVIRONMENT.clone());
        context.set_interrupt(&charge_iteration);
        for (name, value) in self.variable_names.iter().zip(variables) {
            context.add_variable_as_val(name, value);
        }
        for (name, pattern) in &self.patterns {
            context.add_variable_as_val(name, Box::new(pattern.clone()));
        }
        let result = run_with_budget(budget, || context.resolve(&self.expression));
        match result.ok_or(EvaluationError::BudgetExceeded)?.map_err(EvaluationError::Execution)? {
            cel::Value::Bool(value) => Ok(value),
            _ => Err(EvaluationError::NotBoolean),
        }
    }
}
