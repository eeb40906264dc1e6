//! Enumerations that may gain values in a later release.

/// Defines an open enumeration: a newtype, a constant for each known value, and `name`.
macro_rules! codes {
    ($(#[$doc:meta])* $type:ident($integer:ty) { $($(#[$value_doc:meta])* $constant:ident = $value:literal $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $type(pub $integer);

        impl $type {
            $($(#[$value_doc])* pub const $constant: Self = Self($value);)*

            /// What reports call this value.
            pub const fn name(self) -> &'static str {
                match self.0 {
                    $($value => $name,)*
                    _ => "unknown",
                }
            }
        }
    };
}
pub(crate) use codes;
