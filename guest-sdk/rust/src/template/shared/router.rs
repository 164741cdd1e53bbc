//! A template, with a bound on its destinations.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::escape::Escape;
use super::field::Fields;
use super::refusal::Refusal;
use super::syntax::Template;

/// A destination stops counting once it has been out of use for this long, and at most twice that.
/// So one for each day never reaches the limit, and one for each record soon does.
const MEMORY: Duration = Duration::from_secs(60 * 60);

/// Gives each record's destination, and stops a template that would make them without end.
#[derive(Debug)]
pub struct Router {
    template: Template,
    escape: Escape,
    limit: usize,
    /// With whether each was used since `swept`.
    known: HashMap<String, bool>,
    swept: Instant,
    current: String,
}

impl Router {
    /// `limit` is the sink's setting `max_destinations`.
    pub fn new(template: Template, escape: Escape, limit: usize) -> Self {
        Self {
            template,
            escape,
            limit,
            known: HashMap::new(),
            swept: Instant::now(),
            current: String::new(),
        }
    }

    /// The template that it was made with.
    pub fn template(&self) -> &Template {
        &self.template
    }

    /// A record's destination.
    pub fn route(&mut self, record: &impl Fields) -> Result<&str, Refusal> {
        if self.template.constant().is_some() {
            return Ok(self.template.prefix());
        }
        self.current.clear();
        (self.template).render(record, self.escape, &mut self.current)?;
        match self.known.get_mut(&self.current) {
            Some(is_in_use) => *is_in_use = true,
            None => self.admit()?,
        }
        Ok(&self.current)
    }

    fn admit(&mut self) -> Result<(), Refusal> {
        if self.swept.elapsed() >= MEMORY {
            self.known.retain(|_, is_in_use| std::mem::take(is_in_use));
            self.swept = Instant::now();
        }
        if self.known.len() >= self.limit {
            return Err(Refusal::Setting(format!(
                "`{}` gives more than {} destinations, the next being {:?}; route by a field with fewer values, or raise `max_destinations`",
                self.template.setting(),
                self.limit,
                self.current
            )));
        }
        self.known.insert(self.current.clone(), true);
        Ok(())
    }
}
