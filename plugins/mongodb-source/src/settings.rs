use penstock_sdk::{Size, cdc, connection};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The servers, as in `mongodb://user@host1:27017,host2:27017/shop?authSource=admin`.
    pub url: String,
    /// The password of the user in `url`.
    pub password: Option<String>,
    /// The database to watch, if not the one in `url`. With neither, all are watched.
    pub database: Option<String>,
    /// The collections of that database to watch. By default, all of them.
    pub collections: Option<Vec<String>>,
    /// Where the first run begins: with a `snapshot` of the documents, at the `latest` change, or at
    /// the `earliest` in the oplog.
    #[serde(default)]
    pub start: cdc::Start,
    /// Where `before` and `after` come from: the images that the server has kept, if `available`
    /// or as `required`, or for `after` a `lookup` of the document as it is now. `auto` takes the
    /// images, and reads an updated document that has none.
    #[serde(default)]
    pub images: Images,
    /// How values are written: as `plain` JSON, or as canonical `extended` JSON, with their types.
    #[serde(default)]
    pub values: Values,
    /// Watch a database although it has time series collections, whose changes the server leaves out.
    #[serde(default)]
    pub ignore_time_series: bool,
    /// A change whose JSON is longer than this is a bad record.
    #[serde(default = "default_max_record_bytes")]
    pub max_record_bytes: Size,
    #[serde(flatten)]
    pub cdc: cdc::Settings,
    #[serde(flatten)]
    pub connection: connection::Settings,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Images {
    #[default]
    Auto,
    Available,
    Required,
    Lookup,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Values {
    #[default]
    Plain,
    Extended,
}

/// The server's own limit on a document. The default `limits.memory` has room for it.
fn default_max_record_bytes() -> Size {
    Size(16 << 20)
}
