//! Deserializes JSON while ignoring unknown fields, even for types with `deny_unknown_fields`.
//!
//! Configuration types reject unknown fields, so that a misspelt filter cannot widen a rule. They also occur in
//! responses, where a client must accept the fields that a newer server has added.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Error, Value};

/// Parses `json`, and builds a `Value` tree only if the direct parse fails.
pub fn parse_leniently<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).or_else(|_| T::deserialize(LenientValue(serde_json::from_slice(json)?)))
}

/// For `#[serde(flatten)]` fields, which serde buffers and so takes out of the reach of [`parse_leniently`].
pub fn deserialize_leniently<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    T::deserialize(LenientValue(Value::deserialize(deserializer)?)).map_err(D::Error::custom)
}

struct LenientValue(Value);

impl IntoDeserializer<'_, Error> for LenientValue {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for LenientValue {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(Self))),
            Value::Object(fields) => {
                let entries = fields.into_iter().map(|(name, value)| (Self(name.into()), Self(value)));
                visitor.visit_map(MapDeserializer::new(entries))
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &'static str,
        known_fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if let Value::Object(fields) = &mut self.0 {
            fields.retain(|name, _| known_fields.contains(&name.as_str()));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        // `RawValue` identifies itself to serde_json by such a name.
        if name.starts_with('$') {
            self.0.deserialize_newtype_struct(name, visitor)
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_enum(name, variants, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use beckon_domain::config::resources::Rule;
    use serde_json::json;

    use super::*;
    use crate::common::Page;
    use crate::resources::ResourceView;

    #[test]
    fn unknown_fields_are_ignored_at_every_depth_of_a_strict_type() {
        let mut rule = json!({
            "triggers": [{"source": "jira", "project": "ENG"}],
            "action": {"kind": "workflow", "workflow": "fix"},
        });
        let expected: Rule = serde_json::from_value(rule.clone()).unwrap();
        rule["added"] = json!(1);
        rule["triggers"][0]["added"] = json!(2);
        rule["action"]["added"] = json!(3);
        assert!(serde_json::from_value::<Rule>(rule.clone()).is_err());
        assert_eq!(parse_leniently::<Rule>(rule.to_string().as_bytes()).unwrap(), expected);

        rule["name"] = json!("bugs");
        rule["version"] = json!(1);
        rule["created_at"] = json!("2027-01-01T00:00:00Z");
        rule["updated_at"] = json!("2027-01-01T00:00:00Z");
        let page = json!({"items": [rule], "next": null}).to_string();
        let page: Page<ResourceView<Rule>> = parse_leniently(page.as_bytes()).unwrap();
        assert_eq!(page.items[0].spec, expected);
    }

    #[test]
    fn a_known_field_of_the_wrong_type_is_still_an_error() {
        assert!(parse_leniently::<Page<u32>>(br#"{"items": ["one"]}"#).is_err());
    }
}
