//! Choices that flags and arguments make by name.

/// Gives an enum `ALL`, `name`, `Display` and `FromStr`.
macro_rules! named {
    ($type:ty { $($variant:ident: $name:literal),+ $(,)? }) => {
        impl $type {
            /// Every one, in the order that help texts list them.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name that it is parsed from:
            $(#[doc = concat!("- `", $name, "`")])+
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                match name {
                    $($name => Ok(Self::$variant),)+
                    _ => {
                        let [others @ .., last] = [$($name),+];
                        let others = others.join(", ");
                        Err($crate::Error::Input(format!("`{name}` is not {others} or {last}")))
                    }
                }
            }
        }
    };
}
pub(crate) use named;
