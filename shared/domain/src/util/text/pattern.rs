//! Regular expressions that users write, with bounded size and a known worst-case cost.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use regex_automata::meta::{Config, Regex};
use regex_syntax::hir::{Hir, HirKind};

const MAX_PATTERN_BYTES: usize = 2000;
/// Each `\w` takes about 50 KiB, because it covers all of Unicode.
const MAX_AUTOMATON_BYTES: usize = 10 << 20;
/// For a pattern that is compiled during an evaluation.
const MAX_COMPUTED_AUTOMATON_BYTES: usize = 1 << 20;
const MAX_SEARCH_CACHE_BYTES: usize = 256 << 10;
/// The limit for all automata in the process. A pattern compiled beyond it is compiled again for each search.
const MAX_RETAINED_BYTES: usize = 96 << 20;

static RETAINED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A valid regular expression. Clones share the automaton.
#[derive(Clone, Debug)]
pub struct CompiledPattern(Arc<Compilation>);

#[derive(Debug)]
struct Compilation {
    source: String,
    position_count: usize,
    /// The automaton, and its share of [`RETAINED_BYTES`].
    retained: Option<(Regex, usize)>,
}

impl CompiledPattern {
    pub fn compile(source: &str) -> Result<Self, String> {
        Self::compile_within(source, MAX_AUTOMATON_BYTES)
    }

    pub fn compile_computed(source: &str) -> Result<Self, String> {
        Self::compile_within(source, MAX_COMPUTED_AUTOMATON_BYTES)
    }

    fn compile_within(source: &str, max_bytes: usize) -> Result<Self, String> {
        let (regex, syntax) =
            build_regex(source, max_bytes).map_err(|cause| format!("is not a usable pattern: {cause}"))?;
        let size = regex.memory_usage();
        let reserve = |total: usize| Some(total + size).filter(|total| *total <= MAX_RETAINED_BYTES);
        let retained = RETAINED_BYTES.try_update(Ordering::Relaxed, Ordering::Relaxed, reserve).ok();
        Ok(Self(Arc::new(Compilation {
            source: source.to_owned(),
            position_count: count_positions(&syntax),
            retained: retained.map(|_| (regex, size)),
        })))
    }

    pub fn as_str(&self) -> &str {
        &self.0.source
    }

    /// Approximately the most automaton states that one byte of text can advance.
    pub fn get_position_count(&self) -> usize {
        self.0.position_count
    }

    pub fn is_match(&self, text: &str) -> bool {
        match &self.0.retained {
            Some((regex, _)) => regex.is_match(text),
            None => build_regex(self.as_str(), MAX_AUTOMATON_BYTES).is_ok_and(|(regex, _)| regex.is_match(text)),
        }
    }
}

impl Drop for Compilation {
    fn drop(&mut self) {
        if let Some((_, size)) = self.retained {
            RETAINED_BYTES.fetch_sub(size, Ordering::Relaxed);
        }
    }
}

fn build_regex(source: &str, max_bytes: usize) -> Result<(Regex, Hir), String> {
    if source.len() > MAX_PATTERN_BYTES {
        return Err(format!("it has {} bytes; the limit is {MAX_PATTERN_BYTES}", source.len()));
    }
    let syntax = regex_syntax::parse(source).map_err(|error| super::to_single_line(&error.to_string(), 300))?;
    let config = Config::new().nfa_size_limit(Some(max_bytes)).hybrid_cache_capacity(MAX_SEARCH_CACHE_BYTES);
    match Regex::builder().configure(config).build_from_hir(&syntax) {
        Ok(regex) => Ok((regex, syntax)),
        Err(error) if error.size_limit().is_some() => Err(format!(
            "it compiles to more than the limit of {} MiB; `[A-Za-z0-9_]` is far smaller than `\\w`",
            max_bytes >> 20
        )),
        Err(error) => Err(error.to_string()),
    }
}

/// Counts literals and classes, with counted repetitions expanded.
fn count_positions(syntax: &Hir) -> usize {
    match syntax.kind() {
        HirKind::Repetition(repetition) => {
            count_positions(&repetition.sub).saturating_mul(repetition.max.unwrap_or(repetition.min).max(1) as usize)
        }
        kind => kind.subs().iter().map(count_positions).fold(0, usize::saturating_add).max(1),
    }
}

#[cfg(test)]
mod tests {
    use super::CompiledPattern;

    #[test]
    fn oversized_and_deeply_nested_patterns_are_rejected() {
        for (source, expected) in [
            (r"\w{1000}".to_owned(), "limit of 10 MiB"),
            ("((a{1000}){1000}){1000}".to_owned(), "limit of 10 MiB"),
            ("a".repeat(2001), "the limit is 2000"),
            (format!("{}a{}", "(".repeat(900), ")".repeat(900)), "not a usable pattern"),
        ] {
            let error = CompiledPattern::compile(&source).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn an_ordinary_pattern_with_counted_unicode_classes_compiles() {
        let pattern = CompiledPattern::compile(r"[\w.+-]{1,64}@[\w-]{1,63}\.example").unwrap();
        assert!(pattern.is_match("Reported by dev@acme.example") && !pattern.is_match("dev at acme"));
    }

    #[test]
    fn the_most_deeply_nested_valid_patterns_compile_and_match() {
        for source in
            [format!("{}a{}", "(".repeat(249), ")".repeat(249)), format!("{}a{}", "(".repeat(120), ")+".repeat(120))]
        {
            assert!(CompiledPattern::compile(&source).unwrap().is_match("a"));
        }
    }
}
