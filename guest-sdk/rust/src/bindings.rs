//! Generated bindings. What is exported together has a world of its own, so that a component
//! exports only what its kind of plugin needs. The linker drops the imports that it never calls.
#![allow(unsafe_code, missing_docs, clippy::all)]

macro_rules! generate {
    ($($options:tt)*) => {
        wit_bindgen::generate!({ path: "../../wit", generate_all, $($options)* });
    };
}

/// wit-bindgen refuses `with` for a world that uses none of the shared types.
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
                with: $with,
            }
        }
        pub use $module::exports::penstock::plugin::*;
    };
}

mod imports {
    generate! {
        inline: "package penstock:sdk; world imports {
            import penstock:plugin/queue@0.1.0;
            import penstock:plugin/reporting@0.1.0;
            import penstock:plugin/schemas@0.1.0;
            import penstock:plugin/state@0.1.0;
            import penstock:plugin/store@0.1.0;
            import penstock:plugin/tls@0.1.0;
            import penstock:plugin/watching@0.1.0;
        }",
        generate_unused_types: true,
    }
}

pub use imports::penstock::plugin::{
    queue, reporting, schemas, state, store, tls, types, watching,
};

exported!(
    metadata_world,
    "__export_metadata",
    "package penstock:sdk; world sdk-metadata { export penstock:plugin/metadata@0.1.0; }",
    {}
);
exported!(
    locations_world,
    "__export_locations",
    "package penstock:sdk; world sdk-locations { export penstock:plugin/locations@0.1.0; }",
    {}
);
exported!(
    source_world,
    "__export_source",
    "package penstock:sdk; world sdk-source {
        export penstock:plugin/source@0.1.0;
        export penstock:plugin/input@0.1.0;
        export penstock:plugin/commands@0.1.0;
        export penstock:plugin/parsing@0.1.0;
        export penstock:plugin/id-names@0.1.0;
    }"
);
exported!(
    transform_world,
    "__export_transform",
    "package penstock:sdk; world sdk-transform {
        export penstock:plugin/transform@0.1.0;
        export penstock:plugin/shared-errors@0.1.0;
        export penstock:plugin/processing@0.1.0;
    }"
);
exported!(
    sink_world,
    "__export_sink",
    "package penstock:sdk; world sdk-sink {
        export penstock:plugin/sink@0.1.0;
        export penstock:plugin/destination@0.1.0;
        export penstock:plugin/long-commits@0.1.0;
    }"
);
exported!(
    transaction_world,
    "__export_transaction",
    "package penstock:sdk; world sdk-transaction { export penstock:plugin/transaction@0.1.0; }"
);
exported!(
    handler_world,
    "__export_handler",
    "package penstock:sdk; world sdk-handler {
        export penstock:plugin/handler@0.1.0;
        export penstock:plugin/handler-batch@0.1.0;
    }"
);
