//! JSON bodies. Field names are the wire's; a missing field takes its default, as it does in Java.

/// Declares structs that travel as JSON, with camelCase names and public fields.
macro_rules! bodies {
    ($($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl $crate::typed::JsonBody for $name {}
    )*};
}

mod catalog;
mod clients;
mod progress;
mod routes;

pub use catalog::*;
pub use clients::*;
pub use progress::*;
pub use routes::*;
