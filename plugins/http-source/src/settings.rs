use std::collections::BTreeMap;

use penstock_sdk::{Error, Period, Result, connection, http};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = http::describe_tls)]
pub struct Settings {
    /// The first page, starting with http:// or https://. A user and password in it are sent by
    /// Basic authentication.
    pub url: String,
    /// Sent with every request to the host of `url`.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Gets an access token for the requests, by OAuth 2.0 client credentials.
    pub oauth: Option<http::OAuth>,
    /// A JSON Pointer to the array of records in a page, such as "/data". Without it, the page is
    /// that array, or one record.
    pub records: Option<String>,
    /// A JSON Pointer to the next page's URL or cursor. Without it, the Link header is followed.
    pub next: Option<String>,
    /// The query parameter that takes the cursor from `next`. It is "cursor" by default.
    pub cursor_param: Option<String>,
    /// The query parameter that takes a page's number, counted from 1 or from its value in `url`.
    pub page_param: Option<String>,
    /// The query parameter that takes how many records to pass over.
    pub offset_param: Option<String>,
    /// A JSON Pointer to a boolean that says whether more pages follow, such as "/has_more".
    pub more: Option<String>,
    /// A JSON Pointer to a time or number in each record that rises, such as "/updated_at".
    pub since: Option<String>,
    /// The query parameter that takes the value of `since` to go on from. It is "since" by default.
    pub since_param: Option<String>,
    /// A JSON Pointer to the field that becomes each record's key.
    pub key: Option<String>,
    /// How long to wait after the last page before looking for more. Without it, the source ends there.
    pub interval: Option<Period>,
    /// The least time between two requests, for an API with a quota that it does not announce.
    pub request_interval: Option<Period>,
    #[serde(flatten)]
    pub connection: connection::Settings,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let refuse = |setting, why: &str| Err(Error::invalid_setting(setting, why));
        let pointers = [
            ("records", &self.records),
            ("next", &self.next),
            ("more", &self.more),
            ("since", &self.since),
            ("key", &self.key),
        ];
        for (setting, pointer) in pointers {
            if let Some(name) = pointer
                .as_ref()
                .filter(|it| !it.is_empty() && !it.starts_with('/'))
            {
                let example = name.trim_start_matches(['$', '.']).replace('.', "/");
                return refuse(
                    setting,
                    &format!("it must be a JSON Pointer, such as \"/{example}\""),
                );
            }
        }
        let ways = [&self.next, &self.page_param, &self.offset_param];
        if ways.into_iter().flatten().count() > 1 {
            let setting = if self.next.is_some() {
                "next"
            } else {
                "page_param"
            };
            return refuse(
                setting,
                "set only one of `next`, `page_param` and `offset_param`",
            );
        }
        if self.cursor_param.is_some() && self.next.is_none() {
            return refuse(
                "cursor_param",
                "it needs `next`, which says where a page has its cursor",
            );
        }
        if self.since_param.is_some() && self.since.is_none() {
            return refuse(
                "since_param",
                "it needs `since`, which says where a record has its value",
            );
        }
        if self.interval.is_some_and(|it| it.0.is_zero()) {
            return refuse("interval", "it must be more than zero");
        }
        Ok(())
    }

    pub fn cursor_param(&self) -> &str {
        self.cursor_param.as_deref().unwrap_or("cursor")
    }

    pub fn since_param(&self) -> &str {
        self.since_param.as_deref().unwrap_or("since")
    }

    /// The parameter that takes a number, if the source counts pages or records itself.
    pub fn counter(&self) -> Option<&str> {
        self.page_param.as_deref().or(self.offset_param.as_deref())
    }
}
