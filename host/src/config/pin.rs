//! Ties a pipeline to one version, or one build, of a plugin.

use penstock_core::Identity;

use super::SpecError;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Pin {
    pub version: Option<String>,
    pub sha256: Option<String>,
}

impl Pin {
    pub fn check(
        &self,
        Identity {
            name,
            version,
            hash,
        }: &Identity,
    ) -> Result<(), SpecError> {
        let refuse = |key: &str, pinned: &str, found: &str| {
            let why = match hash.is_empty() {
                true => format!(
                    "`{name}` is native and comes with Penstock, so it has no `{key}`; remove that"
                ),
                false => format!(
                    "`{name}` is pinned to {key} = {pinned:?}, but the plugin has {found:?}; put \
                     the pinned one in the plugin folder, or change the pin"
                ),
            };
            Err(SpecError::at(key, why))
        };
        match (&self.version, &self.sha256) {
            (Some(pinned), _) if hash.is_empty() || !covers(pinned, version) => {
                refuse("version", pinned, version)
            }
            (_, Some(pinned)) if hash.is_empty() || !pinned.eq_ignore_ascii_case(hash) => {
                refuse("sha256", pinned, hash)
            }
            _ => Ok(()),
        }
    }
}

/// `1.2` covers `1.2.7`, and not `1.20.0` or a prerelease.
fn covers(pinned: &str, version: &str) -> bool {
    let is_numbers = |rest: &str| {
        rest.starts_with('.') && rest.chars().all(|it| it == '.' || it.is_ascii_digit())
    };
    version
        .strip_prefix(pinned)
        .is_some_and(|rest| rest.is_empty() || is_numbers(rest))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_is_pinned_in_whole_numbers() {
        let covered = |version: &&str| super::covers("1.2", version);
        let versions = ["1.2", "1.2.7", "1.20.0", "1.2.0-rc.1", "1", "11.2"];
        assert_eq!(
            Vec::from_iter(versions.into_iter().filter(covered)),
            ["1.2", "1.2.7"]
        );
    }
}
