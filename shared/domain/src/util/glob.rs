//! Glob patterns over repository paths.

use globset::{GlobBuilder, GlobSet};

/// The glob compiler recurses once for each nested `{`.
const MAX_BRACES: usize = 100;

/// Compiles globs over paths relative to the repository root. `*` does not match `/`, `**` does, and a directory
/// matches everything under it.
pub fn compile_globs<'a>(patterns: impl Iterator<Item = &'a str>) -> Result<GlobSet, String> {
    let mut set = GlobSet::builder();
    for pattern in patterns.map(|pattern| pattern.trim_start_matches("./").trim_matches('/')) {
        if pattern.matches('{').count() > MAX_BRACES {
            return Err(format!("a pattern has more than the limit of {MAX_BRACES} braces"));
        }
        for glob in [pattern, &format!("{pattern}/**")] {
            set.add(GlobBuilder::new(glob).literal_separator(true).build().map_err(|error| error.to_string())?);
        }
    }
    set.build().map_err(|error| error.to_string())
}
