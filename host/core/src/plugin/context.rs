use crate::store::StateStore;

/// The step of the sink that takes a pipeline's dead letters.
pub const DEAD_LETTERS: &str = "dead_letters";

/// What a plugin is opened with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Context {
    /// The name of the pipeline, consumer or producer.
    pub pipeline: String,
    /// This plugin's place in it: `source`, `sink`, `transform-1`, `handler-2`.
    pub step: String,
    /// Tells copies of one pipeline apart. It is saved with the state, so restarts keep it.
    pub instance: String,
    /// The plugin is opened only to check its settings, and must change nothing.
    pub check: bool,
    /// What the plugin is opened for.
    pub purpose: Purpose,
    /// What a transform or a sink keeps between records. Outside a pipeline it begins empty.
    pub store: StateStore,
    /// How often an operator has moved the source, after which records may rightly come again.
    pub seeks: u64,
}

impl Context {
    #[doc(hidden)]
    pub fn new(pipeline: &str, step: &str, instance: &str, purpose: Purpose) -> Self {
        Self {
            pipeline: pipeline.to_owned(),
            step: step.to_owned(),
            instance: instance.to_owned(),
            check: purpose == Purpose::Check,
            purpose,
            store: StateStore::default(),
            seeks: 0,
        }
    }

    /// The same with an empty store, for an instance whose work does not count.
    #[doc(hidden)]
    pub fn detached(&self) -> Self {
        Self {
            store: StateStore::default(),
            ..self.clone()
        }
    }
}

/// What a plugin is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// To run in a pipeline.
    Pipeline,
    /// To serve a program's `Consumer` or `Producer`.
    Program,
    /// To replay dead letters.
    Replay,
    /// To show or move a stopped pipeline's positions. Nothing will be read.
    Inspect,
    /// To be tried on its own, by `penstock try`.
    Trial,
    /// To check its settings.
    Check,
}

impl Purpose {
    /// As a component is told it, in the detail `purpose`.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Pipeline => "pipeline",
            Self::Program => "program",
            Self::Replay => "replay",
            Self::Inspect => "inspect",
            Self::Trial => "trial",
            Self::Check => "check",
        }
    }
}
