//! Seeded GeoJSON features of over 700 bytes, like a feed of earthquakes, and what two jq programs
//! make of them. Names are in alphabetical order, since Benthos writes them so.

use std::io::{self, Write};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::generate::{CITIES, Expected, SEED};

/// Gives a feature's output, if it has one.
pub type Program = fn(Value) -> Option<Value>;

pub fn features(file: &mut impl Write, count: u64, program: Program) -> io::Result<Expected> {
    let (mut rng, mut expected) = (Rng::with_seed(SEED), Expected::default());
    for number in 0..count {
        let feature = feature(number, &mut rng);
        writeln!(file, "{feature}")?;
        if let Some(output) = program(feature) {
            expected.good.add(format!("{output}\n").as_bytes());
        }
    }
    Ok(expected)
}

/// As peers/pick.jq.
pub fn pick(feature: Value) -> Option<Value> {
    let properties = &feature["properties"];
    (properties["mag"].as_f64()? >= 1.0).then(|| {
        json!({
            "id": feature["id"],
            "mag": properties["mag"],
            "place": properties["place"],
            "time": properties["time"],
            "where": feature["geometry"]["coordinates"],
        })
    })
}

/// As peers/rewrite.jq.
pub fn rewrite(value: Value) -> Option<Value> {
    Some(match value {
        Value::Null | Value::Bool(_) => json!(""),
        Value::String(text) => json!(text.to_ascii_uppercase()),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => json!(integer * 2),
            None => json!(number.as_f64()? * 2.0),
        },
        Value::Array(elements) => elements.into_iter().map(rewrite).collect::<Option<_>>()?,
        Value::Object(members) => {
            let members = members.into_iter();
            (members.map(|(name, it)| Some((name, rewrite(it)?)))).collect::<Option<_>>()?
        }
    })
}

fn feature(number: u64, rng: &mut Rng) -> Value {
    // Neither it nor its double is whole, which each contender would write in its own way.
    let mut decimal = |whole: u32, scale: u32| {
        f64::from(rng.u32(..whole * scale / 10) * 10 + rng.u32(1..5)) / f64::from(scale)
    };
    let coordinates = [
        -decimal(180, 100_000),
        decimal(90, 10_000),
        decimal(60, 100),
    ];
    let (mag, dmin, rms) = (decimal(5, 100), decimal(2, 10_000) + 1.0, decimal(1, 100));
    let id = format!("ci{}", 37_000_000 + number);
    let place = format!("{}km W of {}", rng.u8(1..99), CITIES[rng.usize(..4)]);
    let time = 1_517_000_000_000 + number * 1009;
    json!({
        "geometry": { "coordinates": coordinates, "type": "Point" },
        "id": id,
        "properties": {
            "alert": null,
            "cdi": null,
            "code": id[2..],
            "detail": format!("https://quakes.example.org/earthquakes/feed/v1.0/detail/{id}.geojson"),
            "dmin": dmin,
            "felt": null,
            "gap": rng.u16(1..360),
            "ids": format!(",{id},"),
            "mag": mag,
            "magType": "ml",
            "mmi": null,
            "net": "ci",
            "nst": rng.u8(1..99),
            "place": place,
            "rms": rms,
            "sig": rng.u16(1..999),
            "sources": ",ci,",
            "status": "automatic",
            "time": time,
            "title": format!("M {mag} - {place}"),
            "tsunami": 0,
            "type": "earthquake",
            "types": ",geoserve,nearby-cities,origin,phase-data,scitech-link,",
            "tz": -480,
            "updated": time + rng.u64(..999_999),
            "url": format!("https://quakes.example.org/earthquakes/eventpage/{id}"),
        },
        "type": "Feature",
    })
}
