//! The REST API of a Confluent Schema Registry.

use std::collections::{BTreeMap, HashMap, HashSet};

use penstock_sdk::http::{self, Client};
use penstock_sdk::{Cause, Context, Error, Result, code, connection};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::definition::{Definition, File, Format};
use crate::frame::Id;

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// More than a schema needs, and few enough to fetch in one call of the plugin.
const MAX_REFERENCES: usize = 500;

/// Its errors are transient if the registry is down, and otherwise fatal.
pub struct Registry {
    client: Client,
    /// The path that the API is under.
    base: String,
    headers: BTreeMap<String, String>,
}

/// The members of any answer that tells of a schema.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Version {
    id: u32,
    version: i32,
    #[serde(flatten)]
    entry: Entry,
}

#[derive(Deserialize, Serialize)]
struct Reference {
    name: String,
    subject: String,
    version: i32,
}

impl Registry {
    pub(crate) fn new(
        url: &str,
        [user, password]: [Option<String>; 2],
        headers: &BTreeMap<String, String>,
        connection: &connection::Settings,
        context: &Context,
    ) -> Result<Self> {
        let mut url = http::parse_url(url).map_err(renamed)?;
        if url.query.is_some() {
            return Err(Error::invalid_setting(
                "registry",
                "it must have no query; remove the `?` and what follows",
            ));
        }
        (url.user, url.password) = (user.or(url.user), password.or(url.password));
        let client = Client::new(&url, connection, context).map_err(renamed)?;
        drop(
            client
                .request("GET", "/")
                .headers(headers)
                .map_err(renamed)?,
        );
        Ok(Self {
            client,
            base: url.path.trim_end_matches('/').to_owned(),
            headers: headers.clone(),
        })
    }

    /// `None` if the registry has no such schema.
    pub fn schema(&mut self, id: Id) -> Result<Option<Definition>> {
        let path = match id {
            Id::Number(1..0x8000_0000) => format!("schemas/ids/{id}"),
            Id::Number(_) => return Ok(None),
            Id::Guid(_) => format!("schemas/guids/{id}"),
        };
        let entry = self.call(&path, None)?;
        entry.map(|entry| self.complete(entry)).transpose()
    }

    /// The subjects that a schema is registered under.
    pub fn subjects(&mut self, id: Id) -> Result<Vec<String>> {
        let subjects = self.call(&format!("schemas/ids/{id}/subjects"), None)?;
        Ok(subjects.unwrap_or_default())
    }

    /// A subject's latest schema, behind its id.
    pub fn latest(&mut self, subject: &str) -> Result<Option<(u32, Definition)>> {
        let latest = self.call(&format!("{}/versions/latest", path_of(subject)), None)?;
        latest
            .map(|Version { id, entry, .. }| Ok((id, self.complete(entry)?)))
            .transpose()
    }

    /// The id of a schema under a subject. With `register`, it is added if it is not there. What
    /// it refers to goes under subjects of their own names, as Confluent's serializers have it.
    pub fn id_of(&mut self, subject: &str, definition: &Definition, register: bool) -> Result<u32> {
        let mut versions = HashMap::new();
        for file in &definition.references {
            let found = self.find(&file.name, definition.format, file, &versions, register)?;
            versions.insert(&*file.name, found.version);
        }
        Ok(self
            .find(
                subject,
                definition.format,
                &definition.root,
                &versions,
                register,
            )?
            .id)
    }

    /// Looks before it registers, which takes no right to write.
    fn find(
        &mut self,
        subject: &str,
        format: Format,
        file: &File,
        versions: &HashMap<&str, i32>,
        register: bool,
    ) -> Result<Version> {
        let reference = |name: &String| {
            let (name, subject, version) = (name.clone(), name.clone(), *versions.get(&**name)?);
            Some(Reference {
                name,
                subject,
                version,
            })
        };
        let references = Vec::from_iter(file.needs.iter().filter_map(reference));
        let mut body = json!({"schema": file.text, "references": references});
        match format {
            Format::Protobuf => body["schemaType"] = "PROTOBUF".into(),
            Format::JsonSchema => body["schemaType"] = "JSON".into(),
            Format::Avro | Format::ConnectJson => {}
        }
        let (path, body) = (path_of(subject), body.to_string());
        if let Some(found) = self.call(&path, Some(&body))? {
            return Ok(found);
        }
        if !register {
            return Err(Error::invalid_config(format!(
                "the registry does not have this schema under the subject {subject:?}; register it there, or remove `register = false`"
            )));
        }
        let registered =
            self.call::<serde::de::IgnoredAny>(&format!("{path}/versions"), Some(&body));
        registered.map_err(|error| explain_refusal(error, subject))?;
        // A replica may not have it yet.
        self.call(&path, Some(&body))?.ok_or_else(|| {
            let message = format!("the registry does not yet list the new schema of {subject:?}");
            Error::transient(code::UNAVAILABLE, message)
        })
    }

    fn complete(&mut self, entry: Entry) -> Result<Definition> {
        let format = match entry.schema_type.as_deref() {
            None | Some("AVRO") => Format::Avro,
            Some("PROTOBUF") => Format::Protobuf,
            Some("JSON") => Format::JsonSchema,
            Some(other) => {
                return Err(Error::invalid_config(format!(
                    "the registry has a schema of the unknown type {other:?}"
                )));
            }
        };
        let mut references = Vec::new();
        let root = self.file(
            "schema".to_owned(),
            entry,
            &mut HashSet::new(),
            &mut references,
        )?;
        Ok(Definition {
            format,
            references,
            root,
        })
    }

    fn file(
        &mut self,
        name: String,
        entry: Entry,
        started: &mut HashSet<(String, String)>,
        done: &mut Vec<File>,
    ) -> Result<File> {
        let mut needs = Vec::new();
        for Reference {
            name,
            subject,
            version,
        } in entry.references.unwrap_or_default()
        {
            needs.push(name.clone());
            // Records outlive the versions that are deleted.
            let path = format!("{}/versions/{version}?deleted=true", path_of(&subject));
            if !started.insert((name.clone(), path.clone())) {
                continue;
            }
            if started.len() > MAX_REFERENCES {
                return Err(Error::invalid_config(format!(
                    "a schema has over {MAX_REFERENCES} references"
                )));
            }
            let entry = self.call(&path, None)?.ok_or_else(|| {
                Error::invalid_config(format!("a schema refers to version {version} of {subject:?}, which the registry does not have"))
            })?;
            let file = self.file(name, entry, started, done)?;
            done.push(file);
        }
        Ok(File {
            name,
            text: entry.schema,
            needs,
        })
    }

    /// `None` if the registry itself says that it has no such thing. Any other 404 is a wrong
    /// address, and must not make every record a bad one.
    fn call<T: DeserializeOwned>(&mut self, path: &str, body: Option<&str>) -> Result<Option<T>> {
        let method = if body.is_some() { "POST" } else { "GET" };
        let request = self
            .client
            .request(method, &format!("{}/{path}", self.base));
        let mut request = request.headers(&self.headers)?.wanting_body_if(|_| true);
        if let Some(body) = body {
            request = request.body(CONTENT_TYPE, body.as_bytes());
        }
        let response = self.client.send(request).map_err(of_the_registry)?;
        let (answer, end) = response.raw_body();
        let is_absence =
            |it: serde_json::Value| matches!(it["error_code"].as_u64(), Some(40400..40500));
        match response.status() {
            404 if serde_json::from_slice(answer).is_ok_and(is_absence) => return Ok(None),
            404 if end == http::BodyEnd::CutOff => {
                return Err(of_the_registry(response.error(
                    Cause::Transient,
                    code::UNAVAILABLE,
                    ", but its body was cut off",
                    b"",
                )));
            }
            _ => {}
        }
        let answer = response.body().map_err(of_the_registry)?;
        serde_json::from_slice(answer).map(Some).map_err(|_| {
            let error = response.error(
                Cause::Fatal,
                code::INVALID_CONFIG,
                " in a form that is not a registry's",
                answer,
            );
            of_the_registry(error.with_advice("check `url`"))
        })
    }
}

/// The name that subjects are made of. A record from Kafka has a topic such as `orders-3`.
pub fn without_partition(topic: &str) -> &str {
    let split = topic
        .rsplit_once('-')
        .filter(|it| it.1.parse::<u32>().is_ok());
    split.map_or(topic, |it| it.0)
}

fn path_of(subject: &str) -> String {
    format!("subjects/{}", utf8_percent_encode(subject, ESCAPED))
}

fn explain_refusal(mut error: Error, subject: &str) -> Error {
    let advice = match error.detail("http.status") {
        Some("409") => "change the subject's compatibility level, or set another `subject`",
        Some("401" | "403") => "or register the schema yourself",
        _ => return error,
    };
    error.message = format!(
        "a new schema for the subject {subject:?} was refused: {}",
        error.message
    );
    error.with_advice(advice)
}

/// No record is to blame, so the code is one for which the host offers none to a handler.
fn of_the_registry(error: Error) -> Error {
    let mut error = renamed(error);
    error.message = format!("the schema registry: {}", error.message);
    if error.cause == Cause::Fatal
        && ![code::UNAUTHORIZED, code::TLS_FAILED].contains(&&*error.code)
    {
        error.code = code::INVALID_CONFIG.to_owned();
    }
    error
}

/// The HTTP layer calls the address `url`.
fn renamed(mut error: Error) -> Error {
    let message = error
        .message
        .replace("`headers` or `url`", "`user` and `password`, or `headers`");
    error.message = message.replace("`url`", "`registry`");
    error
}
