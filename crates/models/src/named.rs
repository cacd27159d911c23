//! Choices that flags and arguments make by name.

/// Gives an enum that derives strum's `VariantArray` and `IntoStaticStr` its own `ALL` and `name`, so
/// that callers need none of strum's traits, and a `FromStr` whose error lists the names.
macro_rules! named {
    ($type:ty) => {
        impl $type {
            /// Every variant, in the order that help texts list them.
            pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

            /// The name that the variant is displayed as and parsed from.
            pub fn name(self) -> &'static str {
                self.into()
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                $crate::named::parse(name, Self::ALL)
            }
        }
    };
}
pub(crate) use named;

pub fn parse<T: Copy + Into<&'static str>>(name: &str, all: &[T]) -> crate::Result<T> {
    all.iter().copied().find(|&one| one.into() == name).ok_or_else(|| {
        let names: Vec<&str> = all.iter().map(|&one| one.into()).collect();
        let (last, others) = names.split_last().expect("an enum has a variant");
        crate::Error::Input(format!("`{name}` is not {} or {last}", others.join(", ")))
    })
}
