//! Compiles a workflow's TypeScript step to JavaScript. Types are stripped, not checked.

use std::collections::HashMap;
use std::path::Path;

use oxc::allocator::Allocator;
use oxc::ast::ast::{Expression, TSEnumMember};
use oxc::ast_visit::{Visit, walk};
use oxc::codegen::Codegen;
use oxc::diagnostics::OxcDiagnostic;
use oxc::parser::{ParseOptions, Parser};
use oxc::semantic::SemanticBuilder;
use oxc::span::{GetSpan, SourceType};
use oxc::transformer::{TransformOptions, Transformer};

/// The parser recurses as deeply as a script within the workflow size limit can nest. Untouched stack pages use no
/// memory.
const COMPILER_STACK_BYTES: usize = 512 << 20;
const MAX_BACKTRACKED_BYTES: usize = 4_000_000;
const MAX_ENUM_STRING_BYTES: usize = 1 << 20;

/// Returns the JavaScript for `source`, a TypeScript module with a default export and only type imports.
pub fn compile(source: &str) -> Result<String, String> {
    if estimate_backtracking(source) > MAX_BACKTRACKED_BYTES {
        return Err(format!(
            "has too many `<` and `?` for its length: the text after each adds up to more than the limit of \
             {MAX_BACKTRACKED_BYTES} bytes; split it into several steps"
        ));
    }
    std::thread::scope(|scope| {
        let compiler =
            std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, || strip_types(source));
        compiler.map_err(|error| error.to_string())?.join().map_err(|_| "could not be compiled".to_owned())?
    })
}

/// At worst the parser reads the rest of `source` again at each `<` and `?`, and keeps the discarded syntax trees.
fn estimate_backtracking(source: &str) -> usize {
    let is_ambiguous = |suffix: &&str| !["<=", "</", "?.", "??"].iter().any(|token| suffix.starts_with(token));
    source.match_indices(['<', '?']).map(|(index, _)| &source[index..]).filter(is_ambiguous).map(str::len).sum()
}

fn strip_types(source: &str) -> Result<String, String> {
    let reject_diagnostic = |first: Option<&OxcDiagnostic>| {
        first.map_or(Ok(()), |diagnostic| {
            let offset = diagnostic.labels.iter().next().map_or(0, |label| label.offset() as usize);
            Err(format!(
                "line {}: {}",
                source[..source.floor_char_boundary(offset)].matches('\n').count() + 1,
                diagnostic.message
            ))
        })
    };
    let arena = Allocator::default();
    let options = ParseOptions { build_module_record: true, ..ParseOptions::default() };
    let mut parsed = Parser::new(&arena, source, SourceType::ts().with_module(true)).with_options(options).parse();
    reject_diagnostic(parsed.diagnostics.first())?;
    let mut enum_sizes = EnumSizes::default();
    enum_sizes.visit_program(&parsed.program);
    if enum_sizes.total_bytes > MAX_ENUM_STRING_BYTES {
        return Err(format!("its enum members expand to more than the limit of {MAX_ENUM_STRING_BYTES} bytes"));
    }
    let built = SemanticBuilder::new().with_check_syntax_error(true).with_enum_eval(true).build(&parsed.program);
    reject_diagnostic(built.diagnostics.first())?;
    let scoping = built.semantic.into_scoping();
    if !parsed
        .program
        .body
        .iter()
        .any(|statement| matches!(statement, oxc::ast::ast::Statement::ExportDefaultDeclaration(_)))
    {
        return Err("must `export default` a function".to_owned());
    }
    let mut imports = parsed.module_record.iter().flat_map(|record| record.requested_modules.iter());
    if let Some((name, _)) = imports.find(|(_, uses)| uses.iter().any(|import| !import.is_type)) {
        return Err(format!("cannot import `{name}`; a step has only its argument, and `import type`"));
    }
    let stripped = Transformer::new(&arena, Path::new("step.ts"), &TransformOptions::default())
        .build_with_scoping(scoping, &mut parsed.program);
    reject_diagnostic(stripped.diagnostics.first())?;
    Ok(Codegen::new().build(&parsed.program).code)
}

/// An upper bound on the strings that constant folding builds for enum members. `B = A + A` doubles the length.
#[derive(Default)]
struct EnumSizes {
    /// The largest size among the members with each name, in any enum.
    member_bytes: HashMap<String, usize>,
    total_bytes: usize,
}

impl EnumSizes {
    fn measure_string(&self, expression: &Expression<'_>) -> usize {
        let get_member_size = |name: &str| self.member_bytes.get(name).copied().unwrap_or(0);
        let source_bytes = expression.span().size() as usize;
        match expression.without_parentheses() {
            Expression::StringLiteral(_) => source_bytes,
            Expression::TemplateLiteral(template) => template
                .expressions
                .iter()
                .map(|part| self.measure_string(part))
                .fold(source_bytes, usize::saturating_add),
            Expression::BinaryExpression(binary) => {
                self.measure_string(&binary.left).saturating_add(self.measure_string(&binary.right))
            }
            Expression::UnaryExpression(unary) => self.measure_string(&unary.argument),
            Expression::Identifier(identifier) => get_member_size(&identifier.name),
            other => other
                .as_member_expression()
                .and_then(|member| member.static_property_name())
                .map_or(0, |name| get_member_size(name.as_str().unwrap_or_default())),
        }
    }
}

impl<'a> Visit<'a> for EnumSizes {
    fn visit_ts_enum_member(&mut self, member: &TSEnumMember<'a>) {
        walk::walk_ts_enum_member(self, member);
        let size = member.initializer.as_ref().map_or(0, |initializer| self.measure_string(initializer));
        let largest =
            self.member_bytes.entry(member.id.static_name().as_str().unwrap_or_default().to_owned()).or_default();
        *largest = size.max(*largest);
        self.total_bytes = self.total_bytes.saturating_add(size);
    }
}

#[cfg(test)]
mod tests {
    use super::compile;

    #[test]
    fn types_are_stripped_and_errors_report_the_line_number() {
        assert!(
            !compile("import type { Beckon } from './beckon';\nexport default (b: Beckon): number => 1")
                .unwrap()
                .contains("Beckon")
        );
        assert!(compile("export default () => {\nlet a;\nlet a; }").unwrap_err().contains("already been declared"));
        assert!(compile("const a = 1;\nexport default (;").unwrap_err().starts_with("line 2"));
        assert!(compile("import fs from 'fs'; export default () => fs").unwrap_err().contains("cannot import"));
        assert!(compile(&format!("export default {}", "(".repeat(30_000))).is_err());
    }

    #[test]
    fn nesting_that_makes_the_parser_backtrack_is_rejected() {
        for prefix in ["<T>(a=", "a?(b):c=>"] {
            assert!(
                compile(&format!("export default {}1", prefix.repeat(3000))).unwrap_err().contains("limit of 4000000")
            );
        }
    }

    #[test]
    fn enum_strings_that_double_are_rejected() {
        let build_script = |member_count: usize| {
            let members: String =
                (1..member_count).map(|index| format!("M{index} = M{0} + E.M{0},", index - 1)).collect();
            format!("enum E {{ M0 = 'text', {members} }} export default () => E.M1")
        };
        assert!(compile(&build_script(3)).unwrap().contains("texttext"));
        assert!(compile(&build_script(60)).unwrap_err().contains("limit of 1048576 bytes"));
    }
}
