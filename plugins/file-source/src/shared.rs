//! What the source shares with work that lasts for several calls.

use std::cell::{RefCell, RefMut};

use crate::deadline::Deadline;
use crate::links::Links;
use crate::registry::Registry;
use crate::scan::KnownFolders;
use crate::settings::Config;

pub struct Shared {
    pub config: Config,
    pub links: Links,
    pub deadline: Deadline,
    pub registry: RefCell<Registry>,
    pub folders: RefCell<KnownFolders>,
}

impl Shared {
    pub fn registry(&self) -> RefMut<'_, Registry> {
        self.registry.borrow_mut()
    }
}
