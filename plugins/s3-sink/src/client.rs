//! Signed requests to one bucket, and what their failures mean.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use penstock_sdk::Cause::{Fatal, Transient};
use penstock_sdk::http::{self, Response};
use penstock_sdk::{Context, Error, Result, code};

use crate::settings::{Settings, of_endpoint};
use crate::signature::{Canonical, Signer};
use crate::xml;

/// S3 fails a request now and then, and an error that reached the host would cost the whole
/// transaction. So one that fails quickly is sent again, after each of these waits.
const WAITS: [Duration; 3] = [
    Duration::from_millis(50),
    Duration::from_millis(250),
    Duration::from_secs(1),
];
const QUICK_FAILURE: Duration = Duration::from_secs(5);

/// The detail that holds S3's own word for an error.
const S3_CODE: &str = "s3.code";

const CHECK_KEY: &str = "check `access_key_id` and `secret_access_key`, or their AWS variables; a \
    temporary key also needs a current `session_token`, or AWS_SESSION_TOKEN in `allow.env`";
const CHECK_POLICY: &str = "the key needs s3:PutObject, s3:GetObject, s3:AbortMultipartUpload, \
    s3:ListBucket and s3:ListBucketMultipartUploads";

pub struct Client {
    http: http::Client,
    signer: Signer,
    bucket: String,
    /// Empty, or `/` and the bucket.
    root: String,
    /// The store may have acted on the last request more than once.
    pub has_resent: bool,
}

impl Client {
    /// Connects to nothing.
    pub fn new(bucket: &str, settings: &Settings, context: &Context) -> Result<Self> {
        let url = settings.address(bucket)?;
        let http = http::Client::new(&url, &settings.connection, context).map_err(of_endpoint)?;
        Ok(Self {
            http: http.without_resends(),
            signer: Signer {
                credentials: settings.credentials(context)?,
                region: settings.region()?,
                host: http::host_header(&url),
            },
            bucket: bucket.to_owned(),
            root: url.path,
            has_resent: false,
        })
    }

    /// Gives a response only if it is a whole success. An empty `key` means the bucket.
    pub fn send(
        &mut self,
        method: &'static str,
        key: &str,
        query: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Response> {
        let request = Canonical::new(method, &format!("{}/{key}", self.root), query, body);
        let (started, mut waits) = (Instant::now(), WAITS.into_iter());
        self.has_resent = false;
        loop {
            let outcome = self.send_once(&request, body);
            let may_pass = |error: &Error| error.cause == Transient && error.retry_after.is_none();
            let tries_again =
                outcome.as_ref().is_err_and(may_pass) && started.elapsed() < QUICK_FAILURE;
            match waits.next().filter(|_| tries_again) {
                Some(wait) => std::thread::sleep(wait),
                None => return outcome,
            }
            self.has_resent = true;
        }
    }

    fn send_once(&mut self, canonical: &Canonical, body: &[u8]) -> Result<Response> {
        let mut request = self.http.request(canonical.method, &canonical.target());
        for (name, value) in self.signer.sign(canonical, Timestamp::now()) {
            request = request.header(name, &value)?;
        }
        if !body.is_empty() {
            request = request.body("application/octet-stream", body);
        }
        let response = self.http.send(request.wanting_body_if(|_| true));
        let response = response.map_err(of_endpoint)?;
        // Completing an upload can fail after its status has been sent.
        let failed_late = canonical.method == "POST" && s3_code(&response).is_some();
        if failed_late || !response.is_success() {
            return Err(self.error(&response));
        }
        response.body()?;
        Ok(response)
    }

    fn error(&self, response: &Response) -> Error {
        let (xml, s3_code) = (response.raw_body().0, s3_code(response).unwrap_or_default());
        let region = response.header("x-amz-bucket-region").map(str::to_owned);
        let region = region.or_else(|| xml::text(xml, "Region"));
        let is_a_word = |it: &String| {
            it.bytes()
                .all(|it| it.is_ascii_alphanumeric() || it == b'-')
        };
        let region =
            region.filter(|it| !it.is_empty() && *it != self.signer.region && is_a_word(it));
        let advice;
        let (cause, code, advice) = match (&*s3_code, response.status(), region) {
            ("NoSuchUpload", 200, _) => (Fatal, code::UNAVAILABLE, ""),
            ("RequestTimeout" | "OperationAborted" | "IncompleteBody", ..)
            | ("XAmzContentSHA256Mismatch", ..)
            | (_, 200..=299 | 408 | 429 | 500 | 502.., _) => (Transient, code::UNAVAILABLE, ""),
            ("NoSuchBucket", ..) => {
                advice = format!("create the bucket {:?}, or correct `url`", self.bucket);
                (Fatal, code::INVALID_CONFIG, &*advice)
            }
            (_, 300..=400, Some(region)) => {
                advice = format!("set region = {region:?}");
                (Fatal, code::INVALID_CONFIG, &*advice)
            }
            ("RequestTimeTooSkewed", ..) => {
                (Fatal, code::UNAUTHORIZED, "correct this machine's clock")
            }
            ("AccessDenied", ..) | ("", 403, _) => (Fatal, code::UNAUTHORIZED, CHECK_POLICY),
            ("ExpiredToken" | "InvalidToken", ..) | (_, 401 | 403, _) => {
                (Fatal, code::UNAUTHORIZED, CHECK_KEY)
            }
            ("", ..) | (_, 300..=399, _) => (
                Fatal,
                code::INVALID_CONFIG,
                "check that `endpoint` is the store's S3 API",
            ),
            _ => (Fatal, "request-refused", ""),
        };
        // The rest of the body may quote the whole request.
        let words = [
            s3_code.clone(),
            xml::text(xml, "Message").unwrap_or_default(),
        ]
        .join(" ");
        let error = response.error(cause, code, "", words.trim_end_matches('.').as_bytes());
        let error = error.with_detail(S3_CODE, s3_code);
        match advice {
            "" => error,
            advice => error.with_advice(advice),
        }
    }
}

/// Whether S3 said that there is no such object or upload. The answer to `HEAD` has only a status.
pub fn is_missing(error: &Error) -> bool {
    match error.detail(S3_CODE) {
        Some("") => error.detail("http.status") == Some("404"),
        code => matches!(code, Some("NoSuchKey" | "NoSuchUpload")),
    }
}

fn s3_code(response: &Response) -> Option<String> {
    xml::text(response.raw_body().0, "Code")
}
