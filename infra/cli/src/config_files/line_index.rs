//! Maps field paths such as `rules.bugs.triggers[0]` to line numbers in a YAML document.

use beckon_domain::util::json::from_yaml;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

#[derive(Default)]
pub struct LineIndex {
    entries: Vec<IndexEntry>,
}

struct IndexEntry {
    /// Each key is preceded by `.`, including the first.
    path: String,
    line: u64,
}

impl LineIndex {
    /// The index of an invalid document is empty.
    pub fn parse(yaml: &str) -> Self {
        from_yaml(yaml).unwrap_or_default()
    }

    /// The path and line of each key and array item.
    pub fn list_lines(&self) -> impl Iterator<Item = (&str, u64)> {
        self.entries.iter().map(|entry| (entry.path.strip_prefix('.').unwrap_or(&entry.path), entry.line))
    }

    fn add_child(&mut self, segment: String, line: u64, child: Self) {
        for entry in child.entries {
            self.entries.push(IndexEntry { path: format!("{segment}{}", entry.path), ..entry });
        }
        self.entries.push(IndexEntry { path: segment, line });
    }
}

impl<'de> Deserialize<'de> for LineIndex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! ignore_scalars {
    ($($method:ident($($scalar:ty)?)),+) => {$(
        fn $method<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        }
    )+};
}

impl<'de> Visitor<'de> for LineIndex {
    type Value = Self;

    ignore_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("any YAML value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            self.add_child(format!(".{}", key.value), key.referenced.line(), map.next_value()?);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut sequence: A) -> Result<Self, A::Error> {
        let mut index = 0;
        while let Some(item) = sequence.next_element::<Spanned<Self>>()? {
            self.add_child(format!("[{index}]"), item.referenced.line(), item.value);
            index += 1;
        }
        Ok(self)
    }
}
