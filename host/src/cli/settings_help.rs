//! Lists a plugin's settings for a person, from its JSON Schema.

use serde_json::Value;

/// Descriptions are wrapped to fit a terminal of the usual width.
const LINE_CHARACTERS: usize = 80;

/// Indented lines, which are yet to be made safe for a terminal.
pub(super) fn lines(schema: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    Schema(schema).list_settings(schema, 1, &mut lines);
    lines
}

/// A whole schema, within which `$ref`s are followed.
struct Schema<'a>(&'a Value);

impl<'a> Schema<'a> {
    /// A stranger's schema may refer to itself, or fan out without end.
    const MAX_DEPTH: usize = 3;
    const MAX_ALTERNATIVES: usize = 64;
    const MAX_LINES: usize = 2000;

    /// Lists the required settings first.
    fn list_settings(&self, node: &'a Value, depth: usize, lines: &mut Vec<String>) {
        let indent = " ".repeat(4 * depth - 2);
        let required = node["required"].as_array();
        let is_required =
            |name: &str| required.is_some_and(|keys| keys.iter().any(|key| key == name));
        let mut settings = Vec::from_iter(node["properties"].as_object().into_iter().flatten());
        settings.sort_by_key(|(name, _)| !is_required(name));
        for (name, setting) in settings {
            if lines.len() > Self::MAX_LINES {
                lines.push(format!("{indent}and more, which --json shows"));
                return;
            }
            let alternatives = self.alternatives(setting);
            let note = match &setting["default"] {
                _ if is_required(name) => ", required".to_owned(),
                Value::Null => String::new(),
                default => format!(", default {default}"),
            };
            let types = self.types(&alternatives);
            lines.push(format!("{indent}{name}: {types}{note}"));
            let description = setting["description"].as_str().unwrap_or("");
            wrap(description, &format!("{indent}    "), lines);
            let with_items = |&node: &&'a Value| [vec![node], self.alternatives(&node["items"])];
            let mut nested = alternatives.iter().flat_map(with_items).flatten();
            if depth < Self::MAX_DEPTH
                && let Some(node) = nested.find(|node| node["properties"].is_object())
            {
                self.list_settings(node, depth + 1, lines);
            }
        }
    }

    /// In the words of TOML, in which settings are written.
    fn types(&self, alternatives: &[&'a Value]) -> String {
        let mut names = type_names(alternatives);
        let items = alternatives.iter().find_map(|node| node.get("items"));
        let items = items.map(|items| type_names(&self.alternatives(items)));
        let list = match items.as_deref() {
            Some([only]) => format!("list of {only}"),
            Some(items) if !items.is_empty() && items.iter().all(|item| names.contains(item)) => {
                "list of these".to_owned()
            }
            Some(items) if !items.is_empty() => format!("list of ({})", items.join(" | ")),
            _ => "list".to_owned(),
        };
        for name in names.iter_mut().filter(|name| *name == "list") {
            name.clone_from(&list);
        }
        names.join(" | ")
    }

    fn alternatives(&self, node: &'a Value) -> Vec<&'a Value> {
        let (mut found, mut open) = (Vec::new(), vec![node]);
        for _ in 0..Self::MAX_ALTERNATIVES {
            let Some(node) = open.pop() else { break };
            let pointer = node["$ref"].as_str().and_then(|it| it.strip_prefix('#'));
            let choice = node["anyOf"].as_array().or(node["oneOf"].as_array());
            match (pointer.and_then(|pointer| self.0.pointer(pointer)), choice) {
                (Some(target), _) => open.push(target),
                (None, Some(alternatives)) => open.extend(alternatives.iter().rev()),
                (None, None) => found.push(node),
            }
        }
        found
    }
}

fn wrap(text: &str, indent: &str, lines: &mut Vec<String>) {
    let first = lines.len();
    for word in text.split_whitespace() {
        match lines[first..].last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < LINE_CHARACTERS => {
                line.extend([" ", word])
            }
            _ => lines.push(format!("{indent}{word}")),
        }
    }
}

fn type_names(alternatives: &[&Value]) -> Vec<String> {
    fn each(value: &Value) -> std::slice::Iter<'_, Value> {
        let one = std::slice::from_ref(value);
        value.as_array().map_or(one, Vec::as_slice).iter()
    }
    let type_name = |name: &Value| match name.as_str() {
        Some("array") => "list".to_owned(),
        Some("object") => "table".to_owned(),
        name => name.unwrap_or("any").to_owned(),
    };
    let mut names = Vec::new();
    for node in alternatives {
        match node.get("enum").or(node.get("const")) {
            Some(values) => names.extend(each(values).map(Value::to_string)),
            None => names.extend(each(&node["type"]).map(type_name)),
        }
    }
    names.retain(|name| name != "null");
    names.dedup();
    names
}
