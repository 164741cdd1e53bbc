//! Every interface is named as an import, which yields its types once and no call stubs. The
//! adapters look up the exports themselves, so that they can pass borrowed arguments.

wasmtime::component::bindgen!({
    path: "../../wit",
    inline: "
        package penstock:host;

        world host {
            import penstock:plugin/metadata@0.1.0;
            import penstock:plugin/queue@0.1.0;
            import penstock:plugin/state@0.1.0;
            import penstock:plugin/reporting@0.1.0;
            import penstock:plugin/schemas@0.1.0;
            import penstock:plugin/commands@0.1.0;
            import penstock:plugin/parsing@0.1.0;
            import penstock:plugin/destination@0.1.0;
            import penstock:plugin/input@0.1.0;
            import penstock:plugin/locations@0.1.0;
            import penstock:plugin/source@0.1.0;
            import penstock:plugin/transform@0.1.0;
            import penstock:plugin/handler@0.1.0;
            import penstock:plugin/handler-batch@0.1.0;
            import penstock:plugin/shared-errors@0.1.0;
            import penstock:plugin/processing@0.1.0;
            import penstock:plugin/store@0.1.0;
            import penstock:plugin/watching@0.1.0;
        }
    ",
    world: "penstock:host/host",
    imports: { default: trappable },
});

pub use self::penstock::plugin::types::*;
pub use self::penstock::plugin::*;
