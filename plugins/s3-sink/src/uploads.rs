//! Files as multipart uploads.
//!
//! Stores differ on completing an upload twice and on listing uploads. So whether one was completed
//! is told by its object, whose key is never used again, and the list serves only to clean up.

use std::collections::BTreeMap;

use penstock_sdk::codecs::encode::{Name, Roll, Roller, Store};
use penstock_sdk::http::{Response, UNREADABLE_ANSWER};
use penstock_sdk::{Cause, Error, Result, Size, code};
use quick_xml::escape::escape;

use crate::client::{Client, is_missing};
use crate::xml;

/// The least that S3 takes for any part but the last. Some stores want those all of one size.
const PART_BYTES: usize = 5 << 20;

/// An upload has at most 10,000 parts, and a file may pass its size by a little.
const MAX_ROLL_SIZE: Size = Size(32 << 30);

/// S3's limit, and that of the stores that keep objects as files.
const MAX_KEY_BYTES: usize = 1024;
const MAX_SEGMENT_BYTES: usize = 255;

/// How the sink's own object's name begins. Query engines pass over names with a dot in front.
const HIDDEN: &str = ".penstock-";

pub struct Uploads {
    client: Client,
    folder: String,
    /// The id for each key that has been begun and not completed.
    open: BTreeMap<String, String>,
}

pub struct Object {
    key: String,
    upload: Upload,
    /// Less than a part.
    unsent: Vec<u8>,
}

#[derive(serde::Deserialize, serde::Serialize)]
pub struct Upload {
    id: String,
    etags: Vec<String>,
}

/// Checks the settings.
pub fn check(roller: &Roller<Uploads>, roll: Roll) -> Result<()> {
    if roll.size > MAX_ROLL_SIZE {
        let why = format!("it is at most {MAX_ROLL_SIZE}");
        return Err(Error::invalid_setting("roll.size", why));
    }
    match fault(&roller.example("x").unique) {
        Some(why) => Err(Error::invalid_setting(
            "url",
            format!("it gives a key that {why}"),
        )),
        None => Ok(()),
    }
}

fn fault(key: &str) -> Option<&'static str> {
    key.split('/').find_map(|segment| match segment {
        "" | "." | ".." => Some("has an empty part, `.` or `..`"),
        _ if segment.len() > MAX_SEGMENT_BYTES || key.len() > MAX_KEY_BYTES => {
            Some("is over 1,024 bytes, or has a part over 255")
        }
        _ if segment.contains(char::is_control) => Some("has a control character"),
        _ => None,
    })
}

impl Uploads {
    pub fn new(client: Client, folder: &str) -> Self {
        Self {
            client,
            folder: folder.to_owned(),
            open: BTreeMap::new(),
        }
    }

    fn send_part(&mut self, object: &mut Object) -> Result<()> {
        let (part, upload) = (std::mem::take(&mut object.unsent), &mut object.upload);
        let number = (upload.etags.len() + 1).to_string();
        let query = [("partNumber", &*number), ("uploadId", &upload.id)];
        let response = match self.client.send("PUT", &object.key, &query, &part) {
            // Someone has aborted it, and the transaction can be sent again.
            Err(error) if is_missing(&error) => {
                return Err(Error::transient(code::UNAVAILABLE, error.message));
            }
            response => response?,
        };
        let etag = response.header("etag");
        (upload.etags).push(etag.ok_or_else(|| lacks(&response, "ETag"))?.to_owned());
        Ok(())
    }

    fn abort(&mut self, key: &str, id: &str) -> Result<()> {
        unless_missing(self.client.send("DELETE", key, &[("uploadId", id)], b"")).map(drop)
    }

    /// Aborts the open uploads whose key and id are unwanted. It gives no prefix, which MinIO would
    /// take for a whole key.
    fn abort_listed(&mut self, is_unwanted: impl Fn(&str, &str) -> bool) -> Result<()> {
        let mut after = <(String, String)>::default();
        loop {
            let mut query = vec![("key-marker", &*after.0), ("upload-id-marker", &after.1)];
            query.retain(|(_, marker)| !marker.is_empty());
            query.push(("uploads", ""));
            let response = self.client.send("GET", "", &query, b"")?;
            let page = response.body()?;
            for (key, id) in xml::texts(page, "Key")
                .iter()
                .zip(xml::texts(page, "UploadId"))
            {
                if is_unwanted(key, &id) {
                    self.abort(key, &id)?;
                }
            }
            let text = |name| xml::text(page, name).unwrap_or_default();
            let next = (text("NextKeyMarker"), text("NextUploadIdMarker"));
            if text("IsTruncated") != "true" || next == after {
                return Ok(());
            }
            after = next;
        }
    }

    fn manifest(&self, writer: &str) -> String {
        format!("{}{HIDDEN}{writer}.manifest", self.folder)
    }
}

impl Store for Uploads {
    type File = Object;
    type Staged = Upload;

    /// `prepare` and `commit` each make a request for every one, within `limits.call`.
    const MAX_FILES: usize = 500;

    fn admit(&self, name: &Name) -> Result<()> {
        fault(&name.unique).map_or(Ok(()), |why| {
            let message = format!(
                "`url` gives this record a key that {why}: {:?}",
                name.unique
            );
            Err(Error::bad_record(code::INVALID_RECORD, message))
        })
    }

    fn create(&mut self, name: &Name) -> Result<Object> {
        let key = name.unique.clone();
        let response = self.client.send("POST", &key, &[("uploads", "")], b"")?;
        let id = xml::text(response.body()?, "UploadId");
        let id = id.ok_or_else(|| lacks(&response, "UploadId"))?;
        self.open.insert(key.clone(), id.clone());
        if self.client.has_resent {
            or_warn(self.abort_listed(|other, other_id| other == key && other_id != id))?;
        }
        let etags = Vec::new();
        Ok(Object {
            key,
            upload: Upload { id, etags },
            unsent: Vec::new(),
        })
    }

    fn append(&mut self, object: &mut Object, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(PART_BYTES - object.unsent.len()));
            object.unsent.reserve_exact(piece.len());
            object.unsent.extend_from_slice(piece);
            if object.unsent.len() == PART_BYTES {
                self.send_part(object)?;
            }
        }
        Ok(())
    }

    fn held(object: &Object) -> usize {
        object.unsent.capacity()
    }

    fn finish(&mut self, mut object: Object) -> Result<Upload> {
        if !object.unsent.is_empty() {
            self.send_part(&mut object)?;
        }
        Ok(object.upload)
    }

    fn publish(&mut self, name: &Name, upload: &Upload, is_repeat: bool) -> Result<bool> {
        let key = &name.unique;
        self.open.remove(key);
        if is_repeat && self.exists(key)? {
            return Ok(true);
        }
        let parts = String::from_iter((1..).zip(&upload.etags).map(|(number, etag)| {
            let etag = escape(etag);
            format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>")
        }));
        let body = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
        match (self.client).send("POST", key, &[("uploadId", &upload.id)], body.as_bytes()) {
            Ok(response) if xml::text(response.body()?, "ETag").is_some() => Ok(true),
            // An attempt whose answer was lost may have done it.
            _ if self.exists(key)? => Ok(true),
            Err(error) if is_missing(&error) => Ok(false),
            Err(error) => Err(error),
            Ok(response) => {
                let finding = ", but did not complete the upload";
                Err(response.error(Cause::Transient, code::UNAVAILABLE, finding, b""))
            }
        }
    }

    fn exists(&mut self, key: &str) -> Result<bool> {
        Ok(unless_missing(self.client.send("HEAD", key, &[], b""))?.is_some())
    }

    fn discard(&mut self, writer: &str) -> Result<()> {
        let mut open = std::mem::take(&mut self.open).into_iter();
        or_warn(open.try_for_each(|(key, id)| self.abort(&key, &id)))?;
        or_warn(self.abort_listed(|key, _| Name::is_of(writer, key)))
    }

    fn read_manifest(&mut self, writer: &str) -> Result<Option<Vec<u8>>> {
        let key = self.manifest(writer);
        let response = unless_missing(self.client.send("GET", &key, &[], b""))?;
        response.map(|it| Ok(it.body()?.to_vec())).transpose()
    }

    fn write_manifest(&mut self, writer: &str, manifest: &[u8]) -> Result<()> {
        let key = self.manifest(writer);
        self.client.send("PUT", &key, &[], manifest).map(drop)
    }
}

fn unless_missing(response: Result<Response>) -> Result<Option<Response>> {
    match response {
        Err(error) if is_missing(&error) => Ok(None),
        response => response.map(Some),
    }
}

/// An upload that stays open costs storage and no record, so a refusal to clean up stops nothing.
fn or_warn(cleaned: Result<()>) -> Result<()> {
    match cleaned {
        Err(error) if error.cause == Cause::Fatal => {
            eprintln!(
                "warning: cannot abort unfinished uploads: {}",
                error.message
            );
            Ok(())
        }
        cleaned => cleaned,
    }
}

fn lacks(response: &Response, what: &str) -> Error {
    let error = response.error(
        Cause::Fatal,
        UNREADABLE_ANSWER,
        &format!(" with no {what}"),
        b"",
    );
    error.with_advice("check that `endpoint` is the store's S3 API")
}
