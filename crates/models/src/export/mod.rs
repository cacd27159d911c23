//! A model as plain data, for a back end outside this process's Rust code, such as JAX.
//!
//! The graphs are the ones that our own back ends run, except that they name only stored weights.
//! A model that was trained through them can therefore be saved again.

mod program;

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};
use splashdown_base::json::to_python;
use splashdown_checkpoint::write::{WriteOptions, save};
use splashdown_checkpoint::{Checkpoint, Leaf, ModelConfig, Reader};
use splashdown_kernels::Graph;

pub(crate) use self::program::program;
use crate::{Result, nets::Shortcut};

/// A model's weights, and all that does not depend on the size of its input.
#[derive(Clone, Debug)]
pub struct Export {
    /// The stored weights, with their names and layouts in Flax.
    pub leaves: Vec<Leaf>,
    /// The model's sizes, and the constants of what lies outside its graphs.
    pub description: Json,
    /// The text of each file that says what the weights cannot.
    pub files: BTreeMap<String, String>,
    pub(crate) fixed: Vec<Shortcut>,
}

impl Export {
    /// The operators of one of this model's graphs.
    pub fn program(&self, graph: &Graph) -> Json {
        program(graph, &self.fixed)
    }

    /// Writes `leaves`, which take the place of the model's, with the model's files beside them.
    pub fn save(
        &self,
        leaves: Vec<Leaf>,
        destination: &str,
        mut write: WriteOptions,
    ) -> Result<()> {
        write.files = self.files.clone();
        let tree = Checkpoint::from_leaves(leaves)?;
        Ok(Reader::reporting("saving", tree.leaves(), |reader| {
            save(&tree, destination, &write, reader)
        })?)
    }
}

/// The text of a JSON file with these `options`, less any credentials among them.
pub(crate) fn config_text(options: Map<String, Json>) -> String {
    let text = to_python(format!("{:#}\n", Json::Object(options)));
    ModelConfig::parse(text.as_bytes()).without_credentials().map_or(text, |(clean, _)| clean)
}
