//! `s3-sink` against MinIO. The same tests run against SeaweedFS. curl reads what was written.

pub mod commits;
pub mod objects;
mod relay;

use std::path::Path;
use std::process::Command;

use crate::server::*;
use crate::support::*;

macro_rules! store_tests {
    ($store:literal) => {
        $crate::minio::store_tests!($store;
            commits::the_sink_conforms
            commits::a_kill_at_any_request_of_a_commit_leaves_each_record_once
            commits::records_arrive_once_under_random_kills_with_keys_from_the_clock
            commits::a_store_that_fails_every_other_request_gets_each_record_once
            commits::an_upload_that_is_aborted_in_a_commit_stops_the_pipeline
            objects::large_objects_go_in_parts_and_roll_at_their_size
            objects::a_trickle_makes_one_object
            objects::a_value_stays_one_name_in_a_key
            objects::credentials_come_from_granted_variables_and_refusals_say_what_to_do
        );
    };
    ($store:literal; $($module:ident::$test:ident)*) => {$(
        #[test]
        fn $test() {
            let folder = $crate::server::folder_of($store);
            $crate::minio::$module::$test(&$crate::minio::Bucket::new(&folder));
        }
    )*};
}
pub(crate) use store_tests;

store_tests!("minio");

const KEY: &str = "access_key_id = 'penstock'\nsecret_access_key = 'sluice-gate'\n";

#[derive(Clone)]
pub struct Bucket {
    address: String,
    name: String,
}

impl Bucket {
    /// A new one, on the server in `folder`.
    pub fn new(folder: &Path) -> Self {
        let bucket = Self {
            address: format!("127.0.0.1:{}", fact(folder, "port")),
            name: unique("bucket").replace('_', "-"),
        };
        bucket.request("PUT", "");
        bucket
    }

    /// The `[sink]` table. `settings` are more lines of its config.
    pub fn sink(&self, path: &str, settings: &str) -> String {
        let Self { address, name } = self;
        format!(
            "[sink]\nplugin = 's3-sink'\nallow = {{ net = ['{address}'] }}\n[sink.config]\n\
             url = 's3://{name}/{path}'\nendpoint = 'http://{address}'\n{KEY}{settings}\n"
        )
    }

    /// curl signs `target` as it is, so that has to be in its canonical form.
    fn request(&self, method: &str, target: &str) -> Vec<u8> {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail-with-body", "--noproxy", "*"])
            .args([
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
                "--user",
                "penstock:sluice-gate",
            ])
            .args([
                "--header",
                "x-amz-content-sha256: UNSIGNED-PAYLOAD",
                "--request",
                method,
            ])
            .arg(format!("http://{}/{}{target}", self.address, self.name));
        let output = curl.output().unwrap();
        let body = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{method} {target}: {body}");
        output.stdout
    }

    /// The XML from each `element` on.
    fn list(&self, target: &str, element: &str) -> Vec<String> {
        let xml = String::from_utf8(self.request("GET", target)).unwrap();
        assert!(!xml.contains("<IsTruncated>true"));
        xml.split(&format!("<{element}>"))
            .skip(1)
            .map(str::to_owned)
            .collect()
    }

    /// Without the sink's manifest.
    fn keys(&self, prefix: &str) -> Vec<String> {
        let objects = self.list("?list-type=2", "Contents");
        let mut keys = Vec::from_iter(objects.iter().map(|xml| first(xml, "Key")));
        keys.retain(|key| key.starts_with(prefix) && !key.contains(".penstock-"));
        keys
    }

    pub fn objects(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        let get = |key: String| {
            let bytes = self.request("GET", &format!("/{}", escape(&key)));
            (key, bytes)
        };
        self.keys(prefix).into_iter().map(get).collect()
    }

    /// Of all objects, sorted.
    fn lines(&self, prefix: &str) -> Vec<String> {
        let objects = self.objects(prefix).into_iter();
        sorted(&String::from_utf8(objects.flat_map(|it| it.1).collect()).unwrap())
    }

    /// The key and the id of each. MinIO lists those of other buckets too, so `prefix` is unique.
    pub fn open_uploads(&self, prefix: &str) -> Vec<(String, String)> {
        let upload = |xml: String| (first(&xml, "Key"), first(&xml, "UploadId"));
        let uploads = self.list("?uploads=", "Upload").into_iter().map(upload);
        uploads.filter(|it| it.0.starts_with(prefix)).collect()
    }
}

fn first(xml: &str, element: &str) -> String {
    let (_, rest) = xml.split_once(&format!("<{element}>")).unwrap();
    rest.split('<').next().unwrap().replace("&amp;", "&")
}

fn escape(key: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    key.bytes().map(escape).collect()
}

fn sorted(text: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
    lines.sort();
    lines
}

/// JSON Lines with the fields `id` and `part`, of which there are three.
fn rows(ids: std::ops::Range<u32>) -> String {
    let row = |id| format!("{{\"id\":{id},\"part\":{}}}\n", id % 3);
    ids.map(row).collect()
}

/// Starts `p.toml`, and kills it at a random moment after it has begun an upload under `prefix`.
/// `feed` gives it more to read.
pub fn run_and_kill(
    project: &Project,
    bucket: &Bucket,
    prefix: &str,
    random: &mut fastrand::Rng,
    feed: impl FnOnce(),
) {
    let begun = || {
        let open = bucket.open_uploads(prefix).into_iter().map(|it| it.0);
        Vec::from_iter(open.chain(bucket.keys(prefix)))
    };
    let before = begun();
    feed();
    let mut running = project.start("run p.toml");
    wait_until("a new upload", || {
        running.has_ended() || begun().iter().any(|key| !before.contains(key))
    });
    std::thread::sleep(std::time::Duration::from_millis(random.u64(..250)));
    let killed = running.kill();
    assert_eq!(killed.code, None, "{}", killed.stderr);
}
