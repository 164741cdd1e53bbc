//! Joins the SDK's traits to the generated exports.
#![allow(missing_docs, reason = "public only for the export macros")]

mod convert;
mod failures;
mod macros;

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use schemars::JsonSchema;

use self::convert::{RESEND, open_with, rejections};
use crate::bindings::types::{Batch, Column, Context, Error, Rejection};
use crate::bindings::{
    commands, destination, handler, handler_batch, id_names, input, locations, long_commits,
    metadata, parsing, processing, shared_errors, sink, source, transaction, transform,
};
use crate::rejections::Rejections;
use crate::source::driver::{Driver, Style};
pub use crate::source::{Pull, Push, Tasks};
use crate::store::ORIGIN;
use crate::{Handler, Released, Sink, SourceBase, TransactionalSink, Transform, settings};

thread_local! {
    /// A component holds one plugin, from `open` to `close`.
    static INSTANCE: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

fn install<T: 'static>(plugin: T) {
    INSTANCE.set(Some(Box::new(plugin)));
}

fn with<T: 'static, R>(call: impl FnOnce(&mut T) -> R) -> R {
    INSTANCE.with_borrow_mut(|slot| {
        let plugin = slot.as_mut().and_then(|plugin| plugin.downcast_mut());
        call(plugin.expect("the host calls a plugin only while it is open"))
    })
}

fn take<T: 'static>() -> Option<T> {
    Some(*INSTANCE.take()?.downcast().ok()?)
}

pub fn describe<Settings: JsonSchema>(version: &str, summary: &str) -> metadata::Description {
    metadata::Description {
        version: version.to_owned(),
        summary: summary.to_owned(),
        config_schema: settings::schema::<Settings>().to_string(),
    }
}

pub struct SourceExport<T, S>(PhantomData<(T, S)>);

impl<T: SourceBase, S: Style<T>> source::Guest for SourceExport<T, S> {
    fn open(context: Context, resume: Vec<(String, Vec<u8>)>) -> Result<source::Abilities, Error> {
        let (config, context) = convert::context(context);
        let driver = Driver::<T>::open::<S>(&config, &context, resume.into_iter().collect())?;
        let abilities = driver.source.abilities();
        install(driver);
        Ok(abilities.into())
    }

    fn pump(room: u64) -> Result<source::Progress, Error> {
        Ok(with(|driver: &mut Driver<T>| driver.pump(room))?.into())
    }

    fn topics() -> Result<Vec<source::TopicState>, Error> {
        let topics = with(|driver: &mut Driver<T>| driver.source.topics())?;
        Ok(topics.into_iter().map(Into::into).collect())
    }

    fn seek(positions: Vec<(String, source::Position)>) -> source::Outcomes {
        each_key::<T, _>(positions, |driver, topic, position| {
            driver.seek(topic, &position.into())
        })
    }

    fn acknowledge(ids: Vec<(String, Vec<u8>)>) -> source::Outcomes {
        each_key::<T, _>(ids, |driver, topic, id| {
            driver.acknowledge(topic, &id, false)
        })
    }

    fn acknowledge_cumulative(ids: Vec<(String, Vec<u8>)>) -> source::Outcomes {
        each_key::<T, _>(ids, |driver, topic, id| {
            driver.acknowledge(topic, &id, true)
        })
    }

    fn display_id(id: Vec<u8>) -> String {
        T::display_id(&id)
    }

    fn close() {
        if let Some(driver) = take::<Driver<T>>() {
            driver.source.close();
        }
    }
}

impl<T: SourceBase, S> input::Guest for SourceExport<T, S> {
    fn declare() -> input::Declaration {
        // A source with tasks waits for each to be acknowledged.
        let (abilities, has_tasks) =
            with(|driver: &mut Driver<T>| (driver.source.abilities(), driver.queue.acks.is_some()));
        let awaited = (abilities.awaited || has_tasks).then(|| ("awaited".into(), "true".into()));
        input::Declaration {
            unordered: abilities.unordered,
            offsets: abilities.offsets,
            details: awaited.into_iter().collect(),
        }
    }
}

impl<T: SourceBase, S> id_names::Guest for SourceExport<T, S> {
    fn display_ids(ids: Column) -> Column {
        let mut names = Column::new();
        for index in 0..ids.ends.len() {
            names.push(T::display_id(ids.get(index).unwrap_or_default()).as_bytes());
        }
        names
    }
}

impl<T: SourceBase, S> commands::Guest for SourceExport<T, S> {
    fn list_commands() -> Vec<commands::Command> {
        let commands = T::COMMANDS.iter().map(|command| commands::Command {
            name: command.name.to_owned(),
            usage: command.usage.to_owned(),
            summary: command.summary.to_owned(),
            destructive: command.destructive,
        });
        commands.collect()
    }

    fn run_command(name: String, arguments: Vec<String>) -> Result<String, Error> {
        Ok(with(|driver: &mut Driver<T>| {
            driver.run_command(&name, &arguments)
        })?)
    }
}

impl<T: SourceBase, S> parsing::Guest for SourceExport<T, S> {
    fn parse(
        config: String,
        details: Vec<(String, String)>,
        raw: Vec<u8>,
    ) -> Result<Vec<u8>, Error> {
        Ok(T::parse(settings::parse(&config)?, &details, raw)?)
    }
}

impl<T: SourceBase, S> locations::Guest for SourceExport<T, S> {
    fn locate(config: String) -> Vec<locations::Location> {
        convert::locations(&config, T::reads)
    }
}

fn each_key<T: SourceBase, V>(
    request: Vec<(String, V)>,
    call: impl Fn(&mut Driver<T>, &str, V) -> crate::Result<()>,
) -> source::Outcomes {
    with(|driver| {
        request
            .into_iter()
            .map(|(topic, value)| Ok(call(driver, &topic, value)?))
            .collect()
    })
}

pub struct TransformExport<T>(PhantomData<T>);

impl<T: Transform> transform::Guest for TransformExport<T> {
    fn open(context: Context) -> Result<(), Error> {
        open_with(context, T::open).map(install)
    }

    fn apply(records: Batch) -> Result<transform::Outcome, Error> {
        let (output, all) = apply::<T>(&records)?;
        let rejections = rejections(all.each());
        Ok(transform::Outcome { output, rejections })
    }
}

impl<T: Transform> shared_errors::Guest for TransformExport<T> {
    fn apply(records: Batch) -> Result<shared_errors::Outcome, Error> {
        let (output, all) = apply::<T>(&records)?;
        Ok(shared_errors::Outcome {
            output,
            errors: all.errors.into_iter().map(Into::into).collect(),
            rejected: all.rejected,
            reasons: all.reasons,
        })
    }
}

/// Both exports share one copy of the plugin's loop.
#[inline(never)]
fn apply<T: Transform>(records: &Batch) -> crate::Result<(transform::Output, Rejections)> {
    let applied = with(|plugin: &mut T| crate::transform::apply(plugin, records))?;
    let origins = applied.origins;
    let output = match applied.rewritten {
        Some(records) => transform::Output::Rewrite(transform::Rewritten { records, origins }),
        None => transform::Output::Keep(origins),
    };
    Ok((output, applied.rejections))
}

impl<T: Transform> processing::Guest for TransformExport<T> {
    fn declare() -> processing::Declaration {
        with(|plugin: &mut T| processing::Declaration {
            stateless: plugin.is_stateless(),
            tick_ms: plugin.tick_interval().map(convert::milliseconds),
            details: Vec::new(),
        })
    }

    fn tick(is_end: bool) -> Result<processing::Released, Error> {
        let mut output = Released::new(is_end);
        ORIGIN.set(None);
        with(|plugin: &mut T| plugin.tick(&mut output))?;
        let batches = output.batches.into_iter().map(|it| it.batch).collect();
        Ok(processing::Released {
            batches,
            more: output.more,
        })
    }
}

pub struct SinkExport<T, D = NoTransactions>(PhantomData<(T, D)>);

/// What differs between a sink with transactions and one without.
pub trait Delivery<T> {
    const TRANSACTIONAL: bool = false;

    fn verify(_sink: &mut T, _token: &[u8]) -> crate::Result<()> {
        Ok(())
    }
}

pub struct NoTransactions;

impl<T> Delivery<T> for NoTransactions {}

pub struct Transactions;

impl<T: TransactionalSink> Delivery<T> for Transactions {
    const TRANSACTIONAL: bool = true;

    fn verify(sink: &mut T, token: &[u8]) -> crate::Result<()> {
        sink.verify(token)
    }
}

impl<T: Sink, D: Delivery<T>> sink::Guest for SinkExport<T, D> {
    fn open(context: Context) -> Result<(), Error> {
        open_with(context, T::open).map(install)
    }

    fn write(records: Batch) -> Result<Vec<Rejection>, Error> {
        Ok(rejections(with(|sink: &mut T| {
            crate::sink::write(sink, &records, D::TRANSACTIONAL)
        })?))
    }

    fn flush() -> Result<(), Error> {
        Ok(with(T::flush)?)
    }

    fn close() {
        if let Some(sink) = take::<T>() {
            sink.close();
        }
    }
}

impl<T: Sink, D: Delivery<T>> destination::Guest for SinkExport<T, D> {
    fn declare() -> destination::Declaration {
        with(|sink: &mut T| sink.declare()).into()
    }

    fn keys(records: Batch) -> Vec<Option<Vec<u8>>> {
        let records = (0..records.len()).map(|index| records.record(index));
        with(|sink: &mut T| records.map(|record| sink.key(record)).collect())
    }

    fn verify(token: Vec<u8>) -> Result<(), Error> {
        Ok(with(|sink: &mut T| D::verify(sink, &token))?)
    }

    fn wants_resend() -> bool {
        RESEND.get()
    }
}

impl<T: Sink, D> long_commits::Guest for SinkExport<T, D> {
    fn is_due() -> bool {
        with(|sink: &mut T| sink.is_due())
    }
}

impl<T: Sink, D> locations::Guest for SinkExport<T, D> {
    fn locate(config: String) -> Vec<locations::Location> {
        convert::locations(&config, T::writes)
    }
}

impl<T: TransactionalSink> transaction::Guest for SinkExport<T, Transactions> {
    fn prepare() -> Result<Vec<u8>, Error> {
        Ok(with(T::prepare)?)
    }

    fn commit() -> Result<(), Error> {
        Ok(with(T::commit)?)
    }

    fn abort() -> Result<(), Error> {
        Ok(with(T::abort)?)
    }

    fn recover(token: Vec<u8>) -> Result<bool, Error> {
        Ok(with(|sink: &mut T| sink.recover(&token))?)
    }
}

pub struct HandlerExport<T>(PhantomData<T>);

impl<T: Handler> handler::Guest for HandlerExport<T> {
    fn open(context: Context) -> Result<(), Error> {
        open_with(context, T::open).map(install)
    }

    fn handle(failure: handler::Failure) -> Option<handler::Verdict> {
        with(|handler: &mut T| handler.handle(&failure.into())).map(Into::into)
    }
}

impl<T: Handler> handler_batch::Guest for HandlerExport<T> {
    fn is_stateless() -> bool {
        with(|handler: &mut T| handler.is_stateless())
    }

    fn handle_all(all: handler_batch::Failures) -> Vec<Option<handler::Verdict>> {
        with(|handler: &mut T| failures::handle_all(handler, all))
    }
}
