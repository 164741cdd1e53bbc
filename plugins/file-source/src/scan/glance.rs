//! Looks at a few files alone, which is enough while they only grow.

use std::collections::BTreeSet;
use std::rc::Rc;

use penstock_sdk::codecs::decode::ReadResult;

use super::state::{Findings, Scan};
use crate::disk::{self, Entry};
use crate::pattern::{Found, Listing};
use crate::registry::{Place, Serial};
use crate::shared::Shared;

/// Gives the contents of these names, or `None` if it takes a scan to tell what has happened.
pub async fn glance(shared: Rc<Shared>, names: BTreeSet<Rc<str>>) -> Option<Vec<Serial>> {
    let listing = Rc::new(Listing::default());
    let mut scan = Scan::new(&shared, &listing, Findings::default());
    scan.folders.trust_times();
    let mut serials = Vec::new();
    for name in names {
        shared.deadline.pause().await;
        serials.push(scan.follow(name).await.ok()??);
    }
    Some(serials)
}

impl Scan<'_> {
    async fn follow(&mut self, name: Rc<str>) -> ReadResult<Option<Serial>> {
        let config = &self.shared.config;
        let Some((serial, found)) = self.grown(name).filter(|_| config.settle.is_none()) else {
            return Ok(None);
        };
        let (content, _) = self.copy(serial);
        if self.diverged_copy(&content, &found).await?.is_some() {
            return Ok(None);
        }
        let Some(home) = self.try_home(&content, &found).await? else {
            return Ok(None);
        };
        if let Some((opened, guard)) = home.checked {
            let mut registry = self.registry();
            if registry[serial].rest_on(&opened, config)? {
                registry.touch(serial);
            }
            registry[serial].guard = Some(guard);
        } else {
            self.registry()[serial].see(found.stat);
        }
        Ok(Some(serial))
    }

    /// The content at a name, if that is the same file still, and no shorter.
    fn grown(&self, path: Rc<str>) -> Option<(Serial, Found)> {
        let registry = self.registry();
        let topic = registry.topics.get(&path).filter(|it| !it.is_dormant)?;
        let (&serial, older) = topic.contents.split_last()?;
        let stat_of = |path: &str| match disk::look(path) {
            Ok(Entry::File(stat)) if !stat.has_other_names => Some(stat),
            _ => None,
        };
        let (content, stat) = (&registry[serial], stat_of(&path)?);
        let seen = content.seen.filter(|_| content.place == Place::Named)?;
        // The last lines of a rotated file come first, and their notification may be on its way.
        let is_still = |&it: &Serial| stat_of(&registry[it].path) == registry[it].seen;
        let is_grown = (stat == seen || stat.grew_from(&seen)) && older.iter().all(is_still);
        is_grown.then_some((serial, Found { path, stat }))
    }
}
