//! Turns `.proto` files into descriptors.

use std::collections::HashMap;

use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost::encoding::string;
use protox::prost_reflect::FileDescriptor;
use protox::prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto};
use protox::{Compiler, Error};

use crate::codecs::scalar::parse_base64;

/// The files that a registry takes for granted besides `google/protobuf/`, each after `// NAME`.
const BUILT_IN: &str = include_str!("built_in.txt");

struct Files(HashMap<String, String>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        GoogleFileResolver::new()
            .open_file(name)
            .or_else(|missing| {
                let text = self.0.get(name).cloned().or_else(|| built_in(name));
                parse(name, &text.ok_or(missing)?)
            })
    }
}

/// Gives the last file.
pub(super) fn compile(files: &[(&str, &str)]) -> Result<FileDescriptor, String> {
    let (root, _) = files.last().ok_or("there is no file")?;
    let owned = files.iter().map(|&(name, text)| (name.into(), text.into()));
    let mut compiler = Compiler::with_file_resolver(Files(owned.collect()));
    compiler.open_file(root).map_err(explain)?;
    let file = compiler.descriptor_pool().get_file_by_name(root);
    file.ok_or_else(|| format!("{root:?} is not a plain name"))
}

/// The names of the files that this one imports, but for those that are built in.
pub fn imports(name: &str, text: &str) -> Result<Vec<String>, String> {
    let mut names = FileDescriptorProto::from(parse(name, text).map_err(explain)?).dependency;
    names.retain(|name| !name.starts_with("google/protobuf/") && built_in(name).is_none());
    Ok(names)
}

fn parse(name: &str, text: &str) -> Result<File, Error> {
    let mut encoded = Vec::new();
    if parse_base64(text, &mut encoded).is_some() {
        // Others import it by this name, and the last of two names counts.
        string::encode(1, &name.to_owned(), &mut encoded);
        return File::decode_file_descriptor_proto(&*encoded).map_err(Error::new);
    }
    // The parser ends a comment only at a line feed.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut file = FileDescriptorProto::from(File::from_source(name, &text)?);
    file.source_code_info = None;
    put_entries_last(&mut file.message_type);
    Ok(file.into())
}

/// The framing's indexes count the messages that a file spells out, and not those made for maps.
fn put_entries_last(messages: &mut [DescriptorProto]) {
    messages.sort_by_key(|it| it.options.as_ref().is_some_and(|it| it.map_entry()));
    for message in messages {
        put_entries_last(&mut message.nested_type);
    }
}

fn built_in(name: &str) -> Option<String> {
    let mut files = BUILT_IN.split("// ").filter_map(|it| it.split_once('\n'));
    let (_, text) = files.find(|it| it.0 == name)?;
    Some(format!("syntax = 'proto3'; {text}"))
}

/// This form has the file and the line.
fn explain(error: Error) -> String {
    format!("{error:?}").replace(char::is_control, " ")
}
