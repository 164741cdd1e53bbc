//! Generated bindings. Each exported interface has a world of its own, so that a component
//! exports and imports only what its kind of plugin needs.
#![allow(unsafe_code, missing_docs, clippy::all)]

macro_rules! generate {
    ($($options:tt)*) => {
        wit_bindgen::generate!({ path: "../../wit", $($options)* });
    };
}

/// wit-bindgen refuses `with` for an interface that uses none of the shared types.
macro_rules! exported {
    ($module:ident, $export:tt, $world:tt) => {
        exported!($module, $export, $world, {
            "penstock:plugin/types@0.1.0": crate::bindings::types
        });
    };
    ($module:ident, $export:tt, $world:tt, $with:tt) => {
        pub mod $module {
            generate! {
                inline: $world,
                pub_export_macro: true,
                export_macro_name: $export,
                generate_all,
                with: $with,
            }
        }
    };
}

mod imports {
    generate! {
        inline: "package penstock:sdk; world imports { import penstock:plugin/queue@0.1.0; }",
        generate_all,
        generate_unused_types: true,
    }
}

pub use imports::penstock::plugin::{queue, types};

#[cfg(target_os = "wasi")]
mod state_import {
    generate! {
        inline: "package penstock:sdk; world sdk-state { import penstock:plugin/state@0.1.0; }",
        generate_all,
        with: { "penstock:plugin/types@0.1.0": crate::bindings::types },
    }
}

#[cfg(target_os = "wasi")]
pub use state_import::penstock::plugin::state;

#[cfg(target_os = "wasi")]
mod tls_import {
    generate! {
        inline: "package penstock:sdk; world sdk-tls { import penstock:plugin/tls@0.1.0; }",
        generate_all,
    }
}

#[cfg(target_os = "wasi")]
pub use tls_import::penstock::plugin::tls;

exported!(
    metadata,
    "__export_metadata",
    "package penstock:sdk; world sdk-metadata { export penstock:plugin/metadata@0.1.0; }",
    {}
);
exported!(
    source,
    "__export_source",
    "package penstock:sdk; world sdk-source { export penstock:plugin/source@0.1.0; }"
);
exported!(
    transform,
    "__export_transform",
    "package penstock:sdk; world sdk-transform { export penstock:plugin/transform@0.1.0; }"
);
exported!(
    sink,
    "__export_sink",
    "package penstock:sdk; world sdk-sink { export penstock:plugin/sink@0.1.0; }"
);
exported!(
    transaction,
    "__export_transaction",
    "package penstock:sdk; world sdk-transaction { export penstock:plugin/transaction@0.1.0; }"
);
exported!(
    destination,
    "__export_destination",
    "package penstock:sdk; world sdk-destination { export penstock:plugin/destination@0.1.0; }"
);
exported!(
    input,
    "__export_input",
    "package penstock:sdk; world sdk-input { export penstock:plugin/input@0.1.0; }",
    {}
);
exported!(
    locations,
    "__export_locations",
    "package penstock:sdk; world sdk-locations { export penstock:plugin/locations@0.1.0; }",
    {}
);
exported!(
    handler,
    "__export_handler",
    "package penstock:sdk; world sdk-handler { export penstock:plugin/handler@0.1.0; }"
);
