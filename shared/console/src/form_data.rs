//! The fields of a URL-encoded form or query string.

#[derive(Default)]
pub struct FormData {
    /// Names and values, in order. A name can repeat.
    fields: Vec<(String, String)>,
}

impl FormData {
    pub fn parse(encoded: &[u8]) -> Self {
        Self { fields: url::form_urlencoded::parse(encoded).into_owned().collect() }
    }

    /// The last value of `name`, so that a later hidden input overrides an earlier one. Empty if there is none.
    pub fn get(&self, name: &str) -> &str {
        self.iter().rfind(|(field_name, _)| *field_name == name).map_or("", |(_, value)| value)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.fields.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}
