//! Finds links, and works out where they lead.

use percent_encoding::percent_decode_str;

use super::secrets::escape;

/// The value of a parameter in the query of a target such as `/items?page=2`, decoded.
pub fn parameter(target: &str, name: &str) -> Option<String> {
    let pair = pairs(target).find(|pair| is_named(pair, name))?;
    Some(decode(pair.split_once('=')?.1))
}

/// The target with this parameter, escaped, in place of any of that name.
pub fn with_parameter(target: &str, name: &str, value: &str) -> String {
    let added = format!("{}={}", escape(name), escape(value));
    let kept = pairs(target).filter(|pair| !is_named(pair, name));
    with_pairs(target, kept.chain([&*added]))
}

pub(super) fn pairs(target: &str) -> impl Iterator<Item = &str> {
    let (_, query) = target.split_once('?').unwrap_or_default();
    query.split('&').filter(|pair| !pair.is_empty())
}

pub(super) fn with_pairs<'a>(target: &str, pairs: impl Iterator<Item = &'a str>) -> String {
    match Vec::from_iter(pairs).join("&") {
        query if query.is_empty() => path(target).to_owned(),
        query => format!("{}?{query}", path(target)),
    }
}

pub(super) fn name(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name)
}

pub(super) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn is_named(pair: &str, wanted: &str) -> bool {
    decode(name(pair)) == wanted
}

fn path(target: &str) -> &str {
    target.split_once('?').map_or(target, |(path, _)| path)
}

/// Reads the value of a `Link` header (RFC 8288), whose URLs and quoted text may hold commas.
pub(super) fn find<'a>(mut links: &'a str, relation: &str) -> Option<&'a str> {
    loop {
        let (link, rest) = links.split_once('<')?.1.split_once('>')?;
        let parameters = unquoted_parts(rest, ',').next()?;
        let relations = unquoted_parts(parameters, ';').find_map(|parameter| {
            let (name, value) = parameter.split_once('=')?;
            name.trim().eq_ignore_ascii_case("rel").then_some(value)
        });
        let mut relations = relations.unwrap_or_default().split([' ', '"', '\'']);
        if relations.any(|it| it.eq_ignore_ascii_case(relation)) {
            return Some(link.trim());
        }
        links = &rest[parameters.len()..];
    }
}

fn unquoted_parts(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.split(move |letter| {
        is_quoted ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        letter == separator && !is_quoted
    })
}

/// The target that a reference with no host leads to, from the page at `base` (RFC 3986).
pub(super) fn join(base: &str, reference: &str) -> String {
    let (written, query) = reference.split_at(path(reference).len());
    let whole = match written {
        "" if query.is_empty() => return base.to_owned(),
        "" => path(base).to_owned(),
        _ if written.starts_with('/') => written.to_owned(),
        _ => format!(
            "{}/{written}",
            path(base).rsplit_once('/').unwrap_or_default().0
        ),
    };
    let mut segments = Vec::new();
    for segment in whole.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    format!("/{}{query}", segments.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relation_is_found_among_others() {
        for (links, next) in [
            (
                r#"</1>; rel="prev", </3?a=1,2>; rel="next""#,
                Some("/3?a=1,2"),
            ),
            ("</3>;REL=Next", Some("/3")),
            (r#"</3>; rel="last next""#, Some("/3")),
            (
                r#"</1>; title="a\", <b>; rel=next"; rel=prev, </3>; rel=next"#,
                Some("/3"),
            ),
            (r#"</3>; rel="next-archive", </4>"#, None),
            ("<", None),
        ] {
            assert_eq!(find(links, "next"), next, "{links}");
        }
    }

    #[test]
    fn a_reference_is_relative_to_its_page() {
        for (reference, target) in [
            ("?p=2", "/v1/items?p=2"),
            ("more?p=a/../b", "/v1/more?p=a/../b"),
            ("../../v2/./items/", "/v2/items/"),
            ("/other", "/other"),
            ("", "/v1/items?p=1"),
        ] {
            assert_eq!(join("/v1/items?p=1", reference), target);
        }
    }

    #[test]
    fn a_parameter_stays_one_value() {
        let target = with_parameter("/a?p[n]=1&q=2", "p[n]", "x&y=+");
        assert_eq!(target, "/a?q=2&p%5Bn%5D=x%26y%3D%2B");
        assert_eq!(parameter(&target, "p[n]").unwrap(), "x&y=+");
    }
}
