//! Leniently deserialised configuration values: scalars, one-or-many lists, durations and regular expressions.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::schema::{ArrayBuilder, OneOfBuilder, Schema};
use utoipa::openapi::{ObjectBuilder, RefOr, Type};
use utoipa::{PartialSchema, ToSchema};

use super::text::CompiledPattern;
use super::time::days;
use super::validation::ValidationError;
use crate::util::validation::require_value;

/// A string. An integer or a boolean is converted to its text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Scalar(pub String);

pub type Inputs = BTreeMap<String, Scalar>;

struct ScalarVisitor;

impl Visitor<'_> for ScalarVisitor {
    type Value = Scalar;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, true or false")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Scalar, E> {
        Ok(Scalar(text.to_owned()))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Scalar, E> {
        Ok(Scalar(value.to_string()))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Scalar, E> {
        Ok(Scalar(value.to_string()))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Scalar, E> {
        Ok(Scalar(value.to_string()))
    }

    // The parser has already turned `1.10` into 1.1, so the original text is lost.
    fn visit_f64<E: Error>(self, value: f64) -> Result<Scalar, E> {
        Err(E::custom(format!("write {value} in quotes, so that it is kept exactly as you typed it")))
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

/// A filter's accepted values, written as one value or as a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AnyOf<T>(pub Vec<T>);

impl AnyOf<Scalar> {
    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|value| value.0.trim())
    }
}

impl<T: Serialize> Serialize for AnyOf<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [value] => value.serialize(serializer),
            values => values.serialize(serializer),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AnyOf<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::IntoDeserializer;

        struct OneOrMany<T>(std::marker::PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a name or a list of names")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(text.into_deserializer())?])
            }

            fn visit_unit<E: Error>(self) -> Result<Vec<T>, E> {
                Err(E::custom("has no value; give one, or leave the field out"))
            }

            fn visit_u64<E: Error>(self, id: u64) -> Result<Vec<T>, E> {
                self.visit_str(&id.to_string())
            }

            fn visit_i64<E: Error>(self, number: i64) -> Result<Vec<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_bool<E: Error>(self, value: bool) -> Result<Vec<T>, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(serde::de::value::MapAccessDeserializer::new(map))?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(list))
            }
        }

        deserializer.deserialize_any(OneOrMany(std::marker::PhantomData)).map(Self)
    }
}

impl PartialSchema for AnyOf<Scalar> {
    fn schema() -> RefOr<Schema> {
        let text = || ObjectBuilder::new().schema_type(Type::String);
        OneOfBuilder::new().item(text()).item(ArrayBuilder::new().items(text())).into()
    }
}

impl ToSchema for AnyOf<Scalar> {}

/// A duration as it was written, such as `90s`, `15m`, `6 hours`, `1d` or `1w`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Scalar", into = "String")]
pub struct DurationSpec {
    text: String,
    duration: Duration,
}

impl DurationSpec {
    pub fn as_duration(&self) -> Duration {
        self.duration
    }

    /// Requires 1 second to 1 week.
    pub fn validate_timeout(&self, field: &str) -> Result<(), ValidationError> {
        require_value((Duration::from_secs(1)..=days(7)).contains(&self.duration), field, self, "use 1s to 1w")
    }
}

impl std::fmt::Display for DurationSpec {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl TryFrom<Scalar> for DurationSpec {
    type Error = ValidationError;

    fn try_from(Scalar(text): Scalar) -> Result<Self, Self::Error> {
        let span = text.trim().to_lowercase().parse::<jiff::Span>();
        let duration = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours())?.try_into());
        let hint = "write a duration with a unit, such as 30s, 15m, 6h, 1d or 1w";
        let duration = duration.map_err(|_| ValidationError::rejected_value("", &text, hint))?;
        Ok(Self { text, duration })
    }
}

impl From<DurationSpec> for String {
    fn from(span: DurationSpec) -> Self {
        span.text
    }
}

/// A regular expression, which may match anywhere in a text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(pub CompiledPattern);

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.len() {
            1..=1000 => CompiledPattern::compile(&text).map(Self),
            _ => Err("give a pattern of 1 to 1,000 bytes".to_owned()),
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

/// Reads one value or a list into a list. For `#[serde(deserialize_with)]`.
pub fn deserialize_one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Some(AnyOf::deserialize(deserializer)?.0))
}

/// Distinguishes `null` from an omitted field. For `#[serde(deserialize_with)]`.
pub fn deserialize_present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// For `#[serde(deserialize_with)]`.
pub fn deserialize_string_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Scalar>::deserialize(deserializer)?.map(|text| text.0))
}
