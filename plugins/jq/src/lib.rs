//! The `jq` transform: filters, reshapes and splits records with a jq program.

mod builtins;
mod compile;
mod lookup;
mod settings;
#[cfg(test)]
mod tests;
mod transform;
mod value;

penstock_sdk::export_transform!(transform::Jq);
