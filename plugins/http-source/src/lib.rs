//! The `http-source` plugin: polls a REST API for JSON records, page by page.

mod answer;
mod settings;
mod since;
#[cfg(test)]
mod tests;
mod walk;

use std::time::Duration;

use penstock_sdk::http::{self, Api};
use penstock_sdk::{Context, Error, Page, Paged, PagedSource, Period, Progress, Result};

use answer::Answer;
use settings::Settings;
use walk::{Cursor, Place, Stage, Walk};

/// The least wait after a refusal, whatever the server says.
const SHORTEST_RATE_LIMIT: Duration = Duration::from_secs(1);

/// A feed may give a new cursor for ever, so the wait between empty pages doubles from the first of
/// these. With no `interval`, it ends at the second.
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LAST_BACKOFF: Duration = Duration::from_secs(5);

struct HttpSource {
    settings: Settings,
    api: Api,
    /// The number of the first page, or its offset.
    first: u64,
    walk: Walk,
    backoff: Duration,
}

impl PagedSource for HttpSource {
    type Settings = Settings;
    type Cursor = Cursor;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        settings.check()?;
        let Settings {
            url,
            headers,
            oauth,
            connection,
            ..
        } = &settings;
        let api = Api::new(url, headers, oauth.as_ref(), connection, context)?;
        let first =
            (settings.counter()).and_then(|name| http::parameter(&api.url().target(), name));
        let first = first.map_or(Ok(settings.page_param.is_some().into()), |it| {
            it.parse::<u32>()
        });
        let why = "the first page or offset in its query must be a whole number";
        Ok(Self {
            first: first
                .map_err(|_| Error::invalid_setting("url", why))?
                .into(),
            settings,
            api,
            walk: Walk::default(),
            backoff: Duration::ZERO,
        })
    }

    fn topic(&self) -> String {
        "http".into()
    }

    /// Without the query, whose key or page size may change.
    fn origin(&self) -> String {
        let url = self.api.url();
        let segments = url
            .path
            .split('/')
            .map(|it| match it.len() < http::MIN_SECRET_PATH_BYTES {
                true => it.to_owned(),
                false => format!("#{:08x}", xxhash_rust::xxh3::xxh3_64(it.as_bytes()) >> 32),
            });
        let since = self
            .settings
            .since
            .as_ref()
            .map(|it| format!(", since {it}"));
        let path = Vec::from_iter(segments).join("/");
        format!("{}{path}{}", url.host, since.unwrap_or_default())
    }

    fn fetch(&mut self, cursor: &mut Cursor, page: &mut Page) -> Result<Progress> {
        let response = self.api.get(&self.target(cursor)?)?;
        let spacing = self.settings.request_interval.map(|it| it.0);
        let mut wait = response.rate_limit().max(spacing).unwrap_or_default();
        let is_looking = self.walk.stage == Stage::LookBeyond;
        let is_numbered = matches!(cursor.place, Place::Beyond(_));
        let mut answer = match response.status() {
            // This is no failure, which the handlers would give up on after a while.
            403 | 429 if response.rate_limit().is_some() => {
                wait = wait.max(SHORTEST_RATE_LIMIT);
                let shown = Period(Duration::from_secs(wait.as_secs()));
                eprintln!("warning: the API's rate limit is reached; waiting for {shown}");
                return Ok(Progress::Idle(wait));
            }
            // What some APIs say of a page beyond the last, or of a time to come.
            404 if is_looking || is_numbered => Answer::default(),
            400 | 422 if is_looking && self.settings.page_param.is_none() => Answer::default(),
            _ => Answer::read(&response, &self.settings, &self.api)?,
        };
        let is_blank =
            answer.items.is_empty() && answer.next.is_some() && answer.has_more.is_none();
        let stepped = self.walk.step(&self.settings, cursor, &mut answer);
        let has_caught_up = stepped.inspect_err(|_| self.walk = Walk::default())?;
        (answer.items.into_iter()).for_each(|item| page.add(item.key, item.value));

        let interval = self.settings.interval.map(|it| it.0);
        self.backoff = match is_blank {
            true => (self.backoff * 2)
                .max(FIRST_BACKOFF)
                .min(interval.unwrap_or(LAST_BACKOFF)),
            false => Duration::ZERO,
        };
        Ok(match (has_caught_up, interval, wait.max(self.backoff)) {
            (true, None, _) => Progress::Finished,
            (true, Some(interval), wait) => Progress::Idle(wait.max(interval)),
            (false, _, Duration::ZERO) => Progress::More,
            (false, _, wait) => Progress::Idle(wait),
        })
    }
}

impl HttpSource {
    fn target(&self, cursor: &Cursor) -> Result<String> {
        let (settings, mut target) = (&self.settings, self.api.url().target());
        let is_looking = self.walk.stage == Stage::LookBeyond;
        let since = match is_looking && settings.page_param.is_none() {
            true => cursor.since.beyond(),
            false => cursor.since.asked.clone().map(|it| it.0),
        };
        if let Some(since) = since {
            target = http::with_parameter(&target, settings.since_param(), &since);
        }
        let numbered = |name, passed: u64| {
            let number = self.first + passed + u64::from(is_looking);
            http::with_parameter(&target, name, &number.to_string())
        };
        Ok(match (&cursor.place, settings.counter()) {
            (Place::First, None) => target,
            (Place::Link(link), None) => link.clone(),
            (Place::Token(token), None) => {
                http::with_parameter(&target, settings.cursor_param(), token)
            }
            (Place::First, Some(name)) => numbered(name, 0),
            (Place::Beyond(passed), Some(name)) => numbered(name, *passed),
            _ => {
                let why = "the saved place is of another way of paging; undo the change to the \
                           settings, or read it all again after `penstock reset`";
                return Err(Error::fatal(penstock_sdk::code::HISTORY_LOST, why));
            }
        })
    }
}

penstock_sdk::export_push_source!(Paged<HttpSource>);
