//! Making the commands' inputs, and reading their outputs.

use std::{fs, path::Path};

use image::{Rgb, RgbImage};
use splashdown_checkpoint::{Checkpoint, DType};
use splashdown_formats::npy_header;

use crate::support::{Said, User, fixture};

#[derive(Clone, Debug, PartialEq)]
pub struct Numbers {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Numbers {
    pub fn of(file: &str, leaf: &str) -> Self {
        let file = Checkpoint::open(file).unwrap();
        let leaf = file.leaf(leaf).unwrap();
        Self { shape: leaf.shape().unwrap().to_vec(), values: leaf.read_f32().unwrap() }
    }

    /// What a model's oracle took or gave.
    pub fn expected(model: &str, name: &str) -> Self {
        Self::of(&fixture(&format!("models/{model}/expected.safetensors")), name)
    }

    pub fn waves(shape: &[usize]) -> Self {
        let values = (0..shape.iter().product()).map(|at: usize| (at as f32 * 0.37).sin());
        Self { shape: shape.to_vec(), values: values.collect() }
    }

    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    #[track_caller]
    pub fn assert_close(&self, other: &Self) {
        assert_eq!(self.shape, other.shape);
        let errors = self.values.iter().zip(&other.values).map(|(a, b)| (a - b).abs());
        let worst = errors.max_by(f32::total_cmp).unwrap();
        assert!(worst < 2e-4, "off by {worst}");
    }
}

impl User {
    /// One who has a copy of a folder among the fixtures, whose files a test may change.
    pub fn with_copy(folder: &str, to: &str) -> Self {
        let (user, from) = (Self::new(), fixture(folder));
        for name in user.files(&from) {
            user.write(&format!("{to}/{name}"), fs::read(format!("{from}/{name}")).unwrap());
        }
        user
    }

    /// Runs a line in which `@unet` stands for that model among the fixtures.
    #[track_caller]
    pub fn types(&self, status: i32, line: &str) -> Said {
        let model = |name| fixture(&format!("models/{name}/checkpoint"));
        let words = line.split(' ').map(|word| word.strip_prefix('@').map_or(word.into(), model));
        self.run(status, &words.collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>())
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.file(name).parent().unwrap()).unwrap();
        fs::write(self.file(name), bytes).unwrap();
    }

    pub fn save(&self, name: &str, numbers: &Numbers) {
        let header = npy_header(DType::F32, &numbers.shape).unwrap();
        self.write(name, [&header, bytemuck::cast_slice(&numbers.values)].concat());
    }

    pub fn load(&self, name: &str) -> Numbers {
        Numbers::of(self.file(name).to_str().unwrap(), "")
    }

    /// Saves a picture that differs for each `seed`.
    pub fn draw(&self, name: &str, [width, height]: [u32; 2], seed: u32) -> RgbImage {
        let level =
            |x: u32, y: u32, channel: u32| ((x * 17 + y * 29 + seed * 31) * (channel + 1)) as u8;
        let picture =
            RgbImage::from_fn(width, height, |x, y| Rgb([0, 1, 2].map(|c| level(x, y, c))));
        self.write(name, []);
        picture.save(self.file(name)).unwrap();
        picture
    }

    pub fn picture(&self, name: &str) -> RgbImage {
        image::open(self.file(name)).unwrap().into_rgb8()
    }

    /// Every file in and below a folder, hidden ones too.
    pub fn files(&self, folder: &str) -> Vec<String> {
        fn below(path: &Path, root: &Path) -> Vec<String> {
            match path.read_dir() {
                Ok(entries) => entries.flat_map(|it| below(&it.unwrap().path(), root)).collect(),
                Err(_) => {
                    vec![path.strip_prefix(root).unwrap().to_str().unwrap().replace('\\', "/")]
                }
            }
        }
        let mut files = below(&self.file(folder), &self.file(folder));
        files.sort();
        files
    }
}
