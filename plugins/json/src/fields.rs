//! The fields that the settings name, as a tree that the scanner walks beside a value.

use penstock_sdk::{Error, Result};

/// The node of the whole value.
pub const ROOT: usize = 0;

pub struct Fields {
    /// For each node, the steps that lead out of it.
    nodes: Vec<Vec<Step>>,
}

pub struct Step {
    pub name: String,
    /// The name as an index into an array, if it can be one.
    pub index: Option<usize>,
    pub node: usize,
}

#[derive(Clone)]
pub struct Field {
    /// As the user wrote it.
    pub name: String,
    pub node: usize,
}

impl Default for Fields {
    fn default() -> Self {
        Self {
            nodes: vec![Vec::new()],
        }
    }
}

impl Fields {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn steps(&self, node: usize) -> &[Step] {
        &self.nodes[node]
    }

    /// Adds a top-level name, or a JSON Pointer if it starts with `/`.
    pub fn add(&mut self, name: &str) -> Result<Field> {
        let node = match name.strip_prefix('/') {
            None => self.step(ROOT, name.to_owned(), None),
            Some(pointer)
                if pointer
                    .split('~')
                    .skip(1)
                    .all(|rest| rest.starts_with(['0', '1'])) =>
            {
                pointer.split('/').fold(ROOT, |node, part| {
                    let index = part
                        .parse()
                        .ok()
                        .filter(|index: &usize| index.to_string() == part);
                    self.step(node, part.replace("~1", "/").replace("~0", "~"), index)
                })
            }
            Some(_) => {
                return Err(Error::invalid_config(format!(
                    "{name:?} is not a JSON Pointer: write `~` as `~0`, and `/` in a name as `~1`"
                )));
            }
        };
        Ok(Field {
            name: name.to_owned(),
            node,
        })
    }

    fn step(&mut self, from: usize, name: String, index: Option<usize>) -> usize {
        if let Some(step) = self.nodes[from].iter_mut().find(|step| step.name == name) {
            step.index = step.index.or(index);
            return step.node;
        }
        let node = self.nodes.len();
        self.nodes.push(Vec::new());
        self.nodes[from].push(Step { name, index, node });
        node
    }
}
