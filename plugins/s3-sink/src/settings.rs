//! The settings, and the AWS variables that stand in for some. Nothing else is looked at or asked.

use penstock_sdk::codecs::encode;
use penstock_sdk::connection::{self, Url};
use penstock_sdk::{Context, Error, Result, http};

use crate::signature::Credentials;

const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET: &str = "AWS_SECRET_ACCESS_KEY";
const SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";
const REGION: &str = "AWS_REGION";

/// What stores without regions expect.
const DEFAULT_REGION: &str = "us-east-1";

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = describe_tls)]
pub struct Settings {
    /// Where objects go, such as "s3://lake/events/day={{ .at:%Y-%m-%d }}/". The bucket must exist.
    pub url: String,
    /// The address of a store other than Amazon's, such as "http://minio:9000". By default
    /// AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL.
    endpoint: Option<String>,
    /// The bucket's region. By default AWS_REGION or AWS_DEFAULT_REGION, or else "us-east-1".
    region: Option<String>,
    /// By default AWS_ACCESS_KEY_ID. Each variable needs an `env` grant.
    access_key_id: Option<String>,
    /// By default AWS_SECRET_ACCESS_KEY.
    secret_access_key: Option<String>,
    /// For temporary credentials. If the key is from the variables, by default AWS_SESSION_TOKEN.
    session_token: Option<String>,
    /// Whether the bucket goes in the path, and not before the host's name. By default it does with
    /// an `endpoint`, or if its name has a dot.
    path_style: Option<bool>,
    #[serde(flatten)]
    pub files: encode::Settings,
    #[serde(flatten)]
    pub connection: connection::Settings,
}

impl Settings {
    pub fn bucket_and_path(&self) -> Result<(&str, &str)> {
        let refuse = |why| Err(Error::invalid_setting("url", why));
        let Some(rest) = self.url.strip_prefix("s3://") else {
            return refuse("it must be s3://BUCKET/FOLDER/; a server's address goes in `endpoint`");
        };
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        if !is_name(bucket) {
            return refuse(
                "a bucket's name has only letters, digits, `-`, `.` and `_`; placeholders go after \
                 it, and a server's address in `endpoint`",
            );
        }
        Ok((bucket, path))
    }

    pub fn region(&self) -> Result<String> {
        let region = (self.region.clone()).or_else(|| variable(&[REGION, "AWS_DEFAULT_REGION"]));
        let region = region.unwrap_or_else(|| DEFAULT_REGION.to_owned());
        match is_name(&region) && !region.contains('.') {
            true => Ok(region),
            false => Err(Error::invalid_setting(
                "region",
                "write it as \"eu-west-1\"",
            )),
        }
    }

    /// The bucket's address, whose path is empty or the bucket.
    pub fn address(&self, bucket: &str) -> Result<Url> {
        let given = self.endpoint.clone();
        let given = given.or_else(|| variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
        // Amazon's certificate does not cover a name with more dots.
        let is_in_path = (self.path_style).unwrap_or(given.is_some() || bucket.contains('.'));
        let amazon = format!("https://s3.{}.amazonaws.com", self.region()?);
        let mut url = http::parse_url(&given.unwrap_or(amazon)).map_err(of_endpoint)?;
        let has_login = url.user.is_some() || url.password.is_some();
        if has_login || url.query.is_some() || !matches!(&*url.path, "" | "/") {
            let why = "it is only a scheme, a host and a port; the bucket goes in `url`";
            return Err(Error::invalid_setting("endpoint", why));
        }
        (url.host, url.path) = match is_in_path {
            true => (url.host, format!("/{bucket}")),
            false => (format!("{bucket}.{}", url.host), String::new()),
        };
        Ok(url)
    }

    /// A key is whole in the settings or whole in the variables.
    pub fn credentials(&self, context: &Context) -> Result<Credentials> {
        let mut parts = [
            &self.access_key_id,
            &self.secret_access_key,
            &self.session_token,
        ]
        .map(|part| part.as_deref().and_then(trimmed));
        if let [None, None, token] = parts {
            let token = token.or_else(|| variable(&[SESSION_TOKEN]));
            parts = [variable(&[KEY_ID]), variable(&[SECRET]), token];
        }
        let [Some(key_id), Some(secret), session_token] = parts else {
            let mut message = format!(
                "there are no credentials: set both `access_key_id` and `secret_access_key`, or \
                 else the variables {KEY_ID} and {SECRET}"
            );
            if let Err(error) = context.require_env(&[KEY_ID, SECRET, SESSION_TOKEN, REGION]) {
                message += &format!(". As it is, {}", error.message);
            }
            return Err(Error::invalid_config(message));
        };
        let sent = [
            ("access_key_id", Some(&key_id)),
            ("session_token", session_token.as_ref()),
        ];
        for (setting, text) in sent {
            if text.is_some_and(|text| text.contains(char::is_control)) {
                let why = "it holds a line break or another control character";
                return Err(Error::invalid_setting(setting, why));
            }
        }
        Ok(Credentials {
            key_id,
            secret,
            session_token,
        })
    }
}

/// The SDK's errors take a server's address to be in `url`.
pub fn of_endpoint(mut error: Error) -> Error {
    error.message = error.message.replace("`url`", "`endpoint`");
    error
}

fn describe_tls(schema: &mut schemars::Schema) {
    if let Some(description) = schema.pointer_mut("/properties/tls/description") {
        *description = "Not needed, as the scheme in `endpoint` decides.".into();
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphanumeric())
        && (text.bytes()).all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it))
}

/// The first of these that is set.
fn variable(names: &[&str]) -> Option<String> {
    (names.iter()).find_map(|name| trimmed(&std::env::var(name).ok()?))
}

/// A secret that was read from a file often ends in a newline.
fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
