//! Random equations, against the position that each element should have.

use splashdown_checkpoint::rules::Rules;
use splashdown_checkpoint::{Checkpoint, Key, Leaf};

const AXES: [&str; 4] = ["a", "b", "c", "d"];

/// One side of an equation: the axes in its name, and those that each of its own axes merges.
struct Side {
    name: &'static str,
    indices: Vec<usize>,
    dims: Vec<Vec<usize>>,
}

impl Side {
    fn random(name: &'static str, rng: &mut fastrand::Rng) -> Side {
        let mut axes: Vec<usize> = (0..AXES.len()).collect();
        rng.shuffle(&mut axes);
        let indices = axes.split_off(rng.usize(2..=axes.len()));
        let dims = axes.chunk_by(|_, _| rng.bool()).map(<[_]>::to_vec).collect();
        Side { name, indices, dims }
    }

    fn text(&self) -> String {
        let indices: String = self.indices.iter().map(|&it| format!(".{{{}}}", AXES[it])).collect();
        let merged =
            |dim: &Vec<usize>| dim.iter().map(|&it| AXES[it]).collect::<Vec<_>>().join(" ");
        let dims: String = self.dims.iter().map(|dim| format!("({}) ", merged(dim))).collect();
        format!("{}{indices} [{dims}]", self.name)
    }

    /// Its leaves, in which each element is made of its index on each axis as a digit.
    fn leaves(&self, sizes: &[usize]) -> Vec<Leaf> {
        let numbers = |axes: &[usize]| {
            axes.iter().fold(vec![0], |all, &axis| {
                let digits = || (0..sizes[axis]).map(|at| at * 10usize.pow(axis as u32));
                all.iter().flat_map(|number| digits().map(move |digit| number + digit)).collect()
            })
        };
        let length = |dim: &Vec<usize>| dim.iter().map(|&axis| sizes[axis]).product();
        let shape: Vec<usize> = self.dims.iter().map(length).collect();
        let leaf = |outer: usize| {
            let digit = |&axis: &usize| format!(".{}", outer / 10usize.pow(axis as u32) % 10);
            let name =
                format!("{}{}", self.name, self.indices.iter().map(digit).collect::<String>());
            let values = numbers(&self.dims.concat()).into_iter().map(|it| (outer + it) as f32);
            Leaf::from_f32(Key::split(&name), &shape, values.collect()).unwrap()
        };
        numbers(&self.indices).into_iter().map(leaf).collect()
    }
}

#[test]
fn each_element_goes_where_its_axes_say_in_both_directions() {
    let mut rng = fastrand::Rng::with_seed(15);
    for _ in 0..300 {
        let sizes = AXES.map(|_| rng.usize(1..4));
        let (left, right) = (Side::random("left", &mut rng), Side::random("right", &mut rng));
        let declared: String =
            AXES.iter().zip(sizes).map(|(axis, size)| format!("{axis} = {size}\n")).collect();
        for (inverse, given, made) in [(false, &right, &left), (true, &left, &right)] {
            let (left, right) = (left.text(), right.text());
            let file = format!(
                "version = 2\ninverse = {inverse}\nweights = [{{ map = '{left} = {right}' }}]\n[sizes]\n{declared}"
            );
            let source = Checkpoint::from_leaves(given.leaves(&sizes)).unwrap();
            let rules = Rules::new().toml(&file, "random").unwrap();
            let (found, expected) = (rules.apply(&source).unwrap().checkpoint, made.leaves(&sizes));
            assert_eq!(found.leaves().len(), expected.len(), "{file}");
            for leaf in expected {
                let other = found.leaf(leaf.name()).unwrap();
                assert_eq!(other.shape(), leaf.shape(), "{file}");
                assert_eq!(other.read_f32().unwrap(), leaf.read_f32().unwrap(), "{file}");
            }
        }
    }
}

#[test]
fn a_file_that_would_lose_something_is_refused() {
    for (body, says) in [
        ("weights = [{ map = 'x [a] = y [a b]' }]", "once on each side"),
        ("weights = [{ map = 'x [a a] = y [a a]' }]", "once on each side"),
        ("weights = [{ map = 'x [a] y [a]' }]", "NAME [AXES]"),
        ("weights = [{ map = 'x [(a] = y [a]' }]", "list of axes"),
        ("weights = [{ unused = true, map = 'x [a] = y [a]' }]", "only a constant"),
        ("weights = [{ map = 'x = 0' }]", "NAME [AXES]"),
        ("sizes = { a = 'b', b = 'a' }", "circle"),
        ("weight = []", "unknown field"),
    ] {
        let error =
            Rules::new().toml(format!("version = 2\n{body}"), "mine.toml").unwrap_err().to_string();
        assert!(error.contains("mine.toml") && error.contains(says), "{error}");
    }
}
