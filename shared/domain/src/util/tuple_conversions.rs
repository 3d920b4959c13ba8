//! Structs with named fields that are stored as JSON arrays.

/// Implements both conversions that `#[serde(from = "(A, B)", into = "(A, B)")]` needs. The order of the fields here is
/// their stored order.
macro_rules! impl_tuple_conversions {
    ($name:ident { $($field:ident: $field_type:ty),+ }) => {
        impl From<($($field_type),+)> for $name {
            fn from(($($field),+): ($($field_type),+)) -> Self {
                Self { $($field),+ }
            }
        }

        impl From<$name> for ($($field_type),+) {
            fn from(value: $name) -> Self {
                ($(value.$field),+)
            }
        }
    };
}

pub(crate) use impl_tuple_conversions;
