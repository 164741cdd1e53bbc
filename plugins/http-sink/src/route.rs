//! The path and the headers of each record's request.

use std::collections::HashMap;

use penstock_sdk::connection::Url;
use penstock_sdk::http::{self, Client, Request};
use penstock_sdk::template::{Template, escape};
use penstock_sdk::{Batch, Error, Record, Result};

use crate::body::Indexed;
use crate::outcome;
use crate::settings::Settings;

/// The path with its query, and then the value of each header.
pub type Destination = Vec<String>;

pub struct Routes {
    target: Template,
    headers: Vec<(String, Template)>,
    /// The settings' own text between the placeholders, by which a secret may stand.
    fixed: Vec<String>,
}

impl Routes {
    /// Also gives the server's URL.
    pub fn new(settings: &Settings) -> Result<(Self, Url)> {
        let (origin, target) = split_origin(settings.url.trim());
        if origin.contains("{{") {
            let why = "a placeholder may stand only in the path or the query, as a record must \
                       not choose the server or the login; in a password, write `{` as %7B";
            return Err(Error::invalid_setting("url", why));
        }
        let mut routes = Self {
            target: Template::parse("url", target)?,
            headers: Vec::new(),
            fixed: Vec::new(),
        };
        let url = http::parse_url(&format!("{origin}{}", routes.target.example("x")))?;
        if routes.target.constant().is_none() {
            routes.fixed.extend(secrets_in_target(target));
        }
        for (name, value) in &settings.headers {
            let template = Template::parse_text("headers", value)?;
            if template.constant().is_none() {
                if name.eq_ignore_ascii_case("host") {
                    let why = "Host takes no placeholder, as a record must not choose the server";
                    return Err(Error::invalid_setting("headers", why));
                }
                let text = without_placeholders(value);
                let words = text.split([GAP, ' ', '\n']).map(str::to_owned);
                routes.fixed.extend(words);
            }
            routes.headers.push((name.clone(), template));
        }
        Ok((routes, url))
    }

    pub fn is_constant(&self) -> bool {
        (self.templates()).all(|(template, _)| template.constant().is_some())
    }

    /// The only destination, if there are no placeholders.
    pub fn example(&self) -> Destination {
        let templates = self.templates();
        templates.map(|(it, _)| it.example("x")).collect()
    }

    /// All of a request but its body.
    pub fn request(&self, client: &Client, destination: &Destination) -> Result<Request<'static>> {
        let mut request = client.request("POST", &destination[0]);
        for ((name, _), value) in self.headers.iter().zip(&destination[1..]) {
            request = request.header(name, value)?;
        }
        let request = (self.fixed.iter()).fold(request, |request, text| request.hiding(text));
        Ok(request.wanting_body_if(outcome::promises_report))
    }

    /// Gives the records by destination, both in their order, and rejects those that have none.
    pub fn group<'a>(&self, batch: &mut Batch<'a>) -> Vec<(Destination, Vec<Indexed<'a>>)> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for (index, record) in Vec::from_iter(batch.records()) {
            match self.destination(record) {
                Ok(destination) => groups.entry(destination).or_default().push((index, record)),
                Err(error) => batch.reject(index, error),
            }
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, records)| records[0].0);
        groups
    }

    fn destination(&self, record: Record<'_>) -> Result<Destination> {
        let render = |(template, escape): (&Template, _)| {
            let mut text = String::new();
            template.render(&record, escape, &mut text)?;
            Ok(text)
        };
        self.templates().map(render).collect()
    }

    fn templates(&self) -> impl Iterator<Item = (&Template, escape::Escape)> {
        let (in_url, in_header): (escape::Escape, escape::Escape) = (escape::url, escape::line);
        let headers = self.headers.iter().map(move |(_, it)| (it, in_header));
        std::iter::once((&self.target, in_url)).chain(headers)
    }
}

/// Splits a URL before its path or its query.
fn split_origin(url: &str) -> (&str, &str) {
    let end = url.find("://").map(|at| at + "://".len());
    let end = end.and_then(|start| Some(start + url[start..].find(['/', '?'])?));
    url.split_at(end.unwrap_or(url.len()))
}

/// Stands for a placeholder. Neither a URL nor a header may hold it.
const GAP: char = '\0';

fn without_placeholders(text: &str) -> String {
    let parts = text.split("{{");
    let parts = parts.map(|part| part.split_once("}}").map_or(part, |(_, after)| after));
    Vec::from_iter(parts).join(&GAP.to_string())
}

/// What an error would hide if no placeholder stood next to it.
fn secrets_in_target(target: &str) -> Vec<String> {
    let target = without_placeholders(target);
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let segments = path.split(['/', GAP]);
    let keys = segments.filter(|it| it.len() >= http::MIN_SECRET_PATH_BYTES);
    let pairs = query.split('&');
    let values = pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    let values = values.flat_map(|value| value.split(GAP));
    keys.chain(values).map(str::to_owned).collect()
}
