//! Inherent accessors for an enum that derives strum's `VariantArray` and `IntoStaticStr`.

/// Defines `ALL` and `as_str`, which callers can use without importing a trait or naming a conversion's type.
macro_rules! impl_string_enum {
    ($name:ident) => {
        impl $name {
            pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

            pub fn as_str(self) -> &'static str {
                self.into()
            }
        }
    };
}

pub(crate) use impl_string_enum;
