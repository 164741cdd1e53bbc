//! Finds what would fail the first record, and changes nothing. A user who may only write is
//! refused most of these questions, which is no fault.

use penstock_sdk::http::{Client, Request, UNREADABLE_ANSWER};
use penstock_sdk::json::{Tree, write_string};
use penstock_sdk::template::escape;
use penstock_sdk::{Cause, Error, Result, code};

use crate::actions::Verb;
use crate::outcome::{self, ONLY_CREATES};
use crate::settings::Settings;

/// No document has come this far, so a write on this condition meets every obstacle and then fails.
const NEVER: &str = r#""_id":"check","if_seq_no":9000000000000000000,"if_primary_term":1"#;

pub fn run(
    client: &mut Client,
    settings: &Settings,
    index: Option<&str>,
    bulk: &Request<'static>,
) -> Result<()> {
    let mut ask = |method, path: &str, name: Option<&str>| {
        let mut path = path.to_owned();
        let escaped = name.map_or(Ok(()), |name| escape::url(name, &mut path));
        escaped.map_err(|why| Error::invalid_config(format!("the name {name:?} {why}")))?;
        client.send(settings.request(client, method, &path)?)
    };
    let (about, mut tree) = (ask("GET", "", None)?, Tree::default());
    if about.status() != 403
        && !tree
            .parse(about.body()?)
            .is_ok_and(|it| it.get("version").is_some())
    {
        let finding = ", but not as OpenSearch or Elasticsearch does";
        let error = about.error(Cause::Fatal, UNREADABLE_ANSWER, finding, b"");
        return Err(error.with_advice("`url` is the cluster's address, with no index"));
    }
    if let Some(name) = settings.pipeline.as_deref()
        && ask("GET", "_ingest/pipeline/", Some(name))?.status() == 404
    {
        let why = format!("the cluster has no ingest pipeline {name:?}");
        return Err(Error::invalid_setting("pipeline", why));
    }
    let Some(index) = index else { return Ok(()) };
    match ask("HEAD", "", Some(index))?.status() {
        200 => try_write(client, index, bulk),
        404 => {
            let cluster = ask(
                "GET",
                "_cluster/settings?flat_settings&include_defaults",
                None,
            )?;
            let layers = tree.parse(cluster.raw_body().0).ok();
            let creates = ["transient", "persistent", "defaults"]
                .into_iter()
                .find_map(|layer| layers?.get(layer)?.string_at("action.auto_create_index"));
            if creates.as_deref() == Some("false") {
                let message =
                    format!("the cluster has no index {index:?}, and creates none itself");
                return Err(Error::fatal(code::UNKNOWN_TOPIC, message));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn try_write(client: &mut Client, index: &str, bulk: &Request<'static>) -> Result<()> {
    let mut body = br#"{"index":{"_index":"#.to_vec();
    write_string(index, &mut body);
    body.extend(format!(",{NEVER}}}}}\n{{}}\n").as_bytes());
    let response = client.send(bulk.clone().body(crate::NDJSON, &body))?;
    // As for a create, the conflict is no failure.
    let failure = outcome::failures(&response, &[(0, Verb::Create)])?.pop();
    match failure {
        Some((_, it)) if it.cause != Cause::BadRecord && !it.message.contains(ONLY_CREATES) => {
            Err(it)
        }
        _ => Ok(()),
    }
}
