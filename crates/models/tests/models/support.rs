use splashdown_checkpoint::{Checkpoint, Leaf};
use splashdown_models::{Array, Options};

pub fn fixture(path: &str) -> Checkpoint {
    Checkpoint::open(&format!("{}/../../fixtures/models/{path}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

pub fn checkpoint(model: &str) -> Checkpoint {
    fixture(&format!("{model}/checkpoint"))
}

/// The inputs and the outputs of a model's oracle.
pub fn expected(model: &str) -> Checkpoint {
    fixture(&format!("{model}/expected.safetensors"))
}

/// The pictures of an `N, C, H, W` leaf, or the frames of one clip.
pub fn pictures(expected: &Checkpoint, name: &str) -> Array {
    let leaf = expected.leaf(name).unwrap();
    let leaf = leaf.transpose(&[0, 2, 1, 3, 4]).unwrap_or_else(|_| leaf.clone());
    let shape: [usize; 4] = *leaf.shape().unwrap().last_chunk().unwrap();
    Array::new(shape, leaf.read_f32().unwrap()).unwrap()
}

pub fn options(settings: &[(&str, &str)]) -> Options {
    let mut options = Options::default();
    settings.iter().for_each(|(name, value)| options.settings.set(name, value).unwrap());
    options
}

/// The checkpoint with each leaf replaced by what `change` makes of it.
pub fn changed<I>(checkpoint: &Checkpoint, change: impl Fn(Leaf) -> I) -> Checkpoint
where
    I: IntoIterator<Item = Leaf>,
{
    checkpoint.with_leaves(checkpoint.leaves().iter().cloned().flat_map(change).collect()).unwrap()
}

/// `leaf`, with this shape and this value throughout.
pub fn filled(leaf: &Leaf, shape: &[usize], value: f32) -> Leaf {
    Leaf::from_f32(leaf.path().to_vec(), shape, vec![value; shape.iter().product()]).unwrap()
}

/// The largest difference, as a share of the largest expected value.
#[track_caller]
pub fn error(found: &Array, expected: &Array) -> f32 {
    assert_eq!(found.shape(), expected.shape());
    let pairs = found.values().iter().zip(expected.values());
    let worst = pairs.map(|(found, expected)| (found - expected).abs()).max_by(f32::total_cmp);
    worst.unwrap() / expected.values().iter().fold(0.0, |largest, x| x.abs().max(largest))
}

#[track_caller]
pub fn assert_close(found: &Array, expected: &Array) {
    let error = error(found, expected);
    assert!(error < 1e-4, "off by {error:e} of the largest value");
}

#[track_caller]
pub fn assert_fails<T>(result: splashdown_models::Result<T>, words: &[&str]) {
    let message = result.err().expect("it should fail").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "no {words:?} in: {message}");
}
