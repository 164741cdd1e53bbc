//! The few values that are needed from S3's answers.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;

/// The text of each element of this name, up to anything malformed.
pub fn texts(xml: &[u8], name: &str) -> Vec<String> {
    let xml = String::from_utf8_lossy(xml);
    let (mut reader, mut texts) = (Reader::from_str(&xml), Vec::new());
    loop {
        match reader.read_event() {
            Ok(Event::Start(start)) if start.local_name().as_ref() == name => {
                let text = reader.read_text(start.name()).ok();
                match text.as_deref().map(unescape) {
                    Some(Ok(text)) => texts.push(text.into_owned()),
                    _ => return texts,
                }
            }
            Ok(Event::Eof) | Err(_) => return texts,
            Ok(_) => {}
        }
    }
}

/// That of the first.
pub fn text(xml: &[u8], name: &str) -> Option<String> {
    texts(xml, name).into_iter().next()
}
