//! The contract's types as they cross the boundary.

pub(super) use generated::penstock::plugin::types::*;
pub(super) use generated::penstock::plugin::{
    destination, handler, input, locations, metadata, queue, source, state, tls, transform,
};
use penstock_core as model;
use wasmtime::component::{ComponentType, Lower};

/// Every interface is named as an import, which yields its types once and no call stubs. The
/// adapters look up the exports themselves, so that they can pass borrowed arguments.
mod generated {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "
            package penstock:host;

            world host {
                import penstock:plugin/metadata@0.1.0;
                import penstock:plugin/queue@0.1.0;
                import penstock:plugin/state@0.1.0;
                import penstock:plugin/tls@0.1.0;
                import penstock:plugin/destination@0.1.0;
                import penstock:plugin/input@0.1.0;
                import penstock:plugin/locations@0.1.0;
                import penstock:plugin/source@0.1.0;
                import penstock:plugin/transform@0.1.0;
                import penstock:plugin/handler@0.1.0;
            }
        ",
        world: "penstock:host/host",
        imports: { default: trappable },
        with: { "penstock:plugin/tls.session": crate::tls::Session },
    });
}

/// A [`Batch`] that is copied into the guest straight from the host's columns.
#[derive(ComponentType, Lower)]
#[component(record)]
pub(super) struct BatchRef<'a> {
    topic: &'a str,
    ids: ColumnRef<'a>,
    keys: ColumnRef<'a>,
    values: ColumnRef<'a>,
    headers: HeadersRef<'a>,
    timestamps: &'a [i64],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(super) struct HeadersRef<'a> {
    ends: &'a [u32],
    names: ColumnRef<'a>,
    values: ColumnRef<'a>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(super) struct ColumnRef<'a> {
    data: &'a [u8],
    ends: &'a [u32],
    nulls: &'a [u32],
}

impl<'a> From<&'a model::Batch> for BatchRef<'a> {
    fn from(batch: &'a model::Batch) -> Self {
        let body = batch.body();
        Self {
            topic: batch.topic(),
            ids: batch.ids().as_ref().into(),
            keys: (&body.keys).into(),
            values: (&body.values).into(),
            headers: HeadersRef {
                ends: &body.headers.ends,
                names: (&body.headers.names).into(),
                values: (&body.headers.values).into(),
            },
            timestamps: &body.timestamps,
        }
    }
}

impl<'a> From<&'a model::Column> for ColumnRef<'a> {
    fn from(column: &'a model::Column) -> Self {
        Self {
            data: &column.data,
            ends: &column.ends,
            nulls: &column.nulls,
        }
    }
}

/// A [`handler::Failure`] that is copied into the guest straight from the host's own.
#[derive(ComponentType, Lower)]
#[component(record)]
pub(super) struct FailureRef<'a> {
    pub stage: handler::Stage,
    pub step: &'a str,
    pub plugin: &'a str,
    pub error: ErrorRef<'a>,
    pub message: Option<MessageRef<'a>>,
    pub part: u32,
    pub attempt: u32,
    #[component(name = "elapsed-ms")]
    pub elapsed_ms: u64,
    #[component(name = "records-read")]
    pub records_read: u64,
    #[component(name = "records-skipped")]
    pub records_skipped: u64,
    pub details: &'a [(String, String)],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(super) struct ErrorRef<'a> {
    pub cause: Cause,
    pub code: &'a str,
    pub message: &'a str,
    #[component(name = "retry-after-ms")]
    pub retry_after_ms: Option<u32>,
    pub details: &'a [(String, String)],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(super) struct MessageRef<'a> {
    pub topic: &'a str,
    pub id: &'a [u8],
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(String, Option<Vec<u8>>)],
    pub timestamp: Option<i64>,
}
