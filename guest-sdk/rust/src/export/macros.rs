/// Exports a [`Source`](crate::Source) as this crate's plugin.
#[macro_export]
macro_rules! export_source {
    ($plugin:ty) => {
        $crate::__export!($plugin: Source, SourceBase,
            $crate::__private::SourceExport<$plugin, $crate::__private::Pull>,
            source_world::__export_source, locations_world::__export_locations);
    };
}

/// Exports a [`PushSource`](crate::PushSource) as this crate's plugin.
#[macro_export]
macro_rules! export_push_source {
    ($plugin:ty) => {
        $crate::__export!($plugin: PushSource, SourceBase,
            $crate::__private::SourceExport<$plugin, $crate::__private::Push>,
            source_world::__export_source, locations_world::__export_locations);
    };
}

/// Exports a [`BatchPushSource`](crate::BatchPushSource) as this crate's plugin.
#[macro_export]
macro_rules! export_batch_push_source {
    ($plugin:ty) => {
        $crate::__export!($plugin: BatchPushSource, SourceBase,
            $crate::__private::SourceExport<$plugin, $crate::__private::Tasks<$plugin>>,
            source_world::__export_source, locations_world::__export_locations);
    };
}

/// Exports a [`Transform`](crate::Transform) as this crate's plugin.
#[macro_export]
macro_rules! export_transform {
    ($plugin:ty) => {
        $crate::__export!($plugin: Transform, Transform,
            $crate::__private::TransformExport<$plugin>,
            transform_world::__export_transform);
    };
}

/// Exports a [`Sink`](crate::Sink) as this crate's plugin.
#[macro_export]
macro_rules! export_sink {
    ($plugin:ty) => {
        $crate::__export!($plugin: Sink, Sink,
            $crate::__private::SinkExport<$plugin>,
            sink_world::__export_sink, locations_world::__export_locations);
    };
}

/// Exports a [`TransactionalSink`](crate::TransactionalSink) as this crate's plugin.
#[macro_export]
macro_rules! export_transactional_sink {
    ($plugin:ty) => {
        $crate::__export!($plugin: TransactionalSink, Sink,
            $crate::__private::SinkExport<$plugin, $crate::__private::Transactions>,
            sink_world::__export_sink, locations_world::__export_locations,
            transaction_world::__export_transaction);
    };
}

/// Exports a [`Handler`](crate::Handler) as this crate's plugin.
#[macro_export]
macro_rules! export_handler {
    ($plugin:ty) => {
        $crate::__export!($plugin: Handler, Handler,
            $crate::__private::HandlerExport<$plugin>,
            handler_world::__export_handler);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($plugin:ty: $kind:ident, $base:ident, $export:ty, $($module:ident :: $macro:ident),+) => {
        // Native builds export nothing, but still check the type and count it as used.
        const _: () = {
            const fn implements<T: $crate::$kind>() {}
            implements::<$plugin>();
        };

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            struct PenstockMetadata;

            impl $crate::__private::metadata::Guest for PenstockMetadata {
                fn describe() -> $crate::__private::metadata::Description {
                    $crate::__private::describe::<<$plugin as $crate::$base>::Settings>(
                        env!("CARGO_PKG_VERSION"),
                        env!("CARGO_PKG_DESCRIPTION"),
                    )
                }
            }

            type PenstockExport = $export;

            $crate::__private::metadata_world::__export_metadata!(
                PenstockMetadata with_types_in $crate::__private::metadata_world
            );
            $($crate::__private::$module::$macro!(
                PenstockExport with_types_in $crate::__private::$module
            );)+
        };
    };
}
