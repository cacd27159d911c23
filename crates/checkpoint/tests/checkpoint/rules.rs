//! Rules: what each does, what is accounted for, and what is refused.

use splashdown_checkpoint::rules::{Reshaped, Rules};
use splashdown_checkpoint::{Checkpoint, DType, Key, Kind, Leaf, Result};

use crate::support::{counting, listing, names, tree};

fn apply(source: &Checkpoint, rules: &[&str]) -> Result<Reshaped> {
    rules.iter().try_fold(Rules::new(), |rules, fields| rules.rule(fields))?.apply(source)
}

#[test]
fn each_operation_gives_what_numpy_does() {
    let cases: [(&str, &[usize], &[u8]); 9] = [
        ("transpose = [-1, 0]", &[3, 2], &[0, 3, 1, 4, 2, 5]),
        ("reshape = [3, -1, 1]", &[3, 2, 1], &[0, 1, 2, 3, 4, 5]),
        ("flip = [1]", &[2, 3], &[2, 1, 0, 5, 4, 3]),
        ("slice = '-1,1:'", &[2], &[4, 5]),
        ("scale = 2", &[2, 3], &[0, 2, 4, 6, 8, 10]),
        ("add = 1.0", &[2, 3], &[1, 2, 3, 4, 5, 6]),
        ("cast = 'bf16'", &[2, 3], &[0, 1, 2, 3, 4, 5]),
        ("match = 'w', split = 1, sizes = [1, 2], rename = 'w${part}'", &[2, 2], &[1, 2, 4, 5]),
        ("match = 'w', unstack = -1, rename = 'w${part}'", &[2], &[2, 5]),
    ];
    for (rule, shape, values) in cases {
        let result = apply(&tree([counting("w", &[2, 3])]), &[rule]).unwrap().checkpoint;
        let last = result.leaves().last().unwrap();
        assert_eq!(last.shape().unwrap(), shape, "{rule}");
        assert!(
            last.read_f32().unwrap().into_iter().eq(values.iter().map(|&x| f32::from(x))),
            "{rule}"
        );
    }
}

#[test]
fn joining_undoes_splitting_in_the_order_of_the_numbers_or_the_parts() {
    let source = tree([counting("layers.qkv", &[2, 12, 6])]);
    let rules = [
        "match = '^layers', unstack = 1, rename = 'layer_${part}'",
        "match = 'qkv', split = -1, parts = ['q', 'k', 'v'], rename = '${part}'",
        r"match = '\.(?<part>[qkv])$', concat = 1, parts = ['q', 'k', 'v'], rename = '.qkv'",
        r"match = 'layer_(?<part>\d+)', stack = -2, rename = 'layers'",
    ];
    assert_eq!(apply(&source, &rules[..2]).unwrap().checkpoint.leaves().len(), 36);
    let back = apply(&source, &rules).unwrap();
    assert_eq!(listing(&back.checkpoint), listing(&source));
    assert_eq!(back.history("layers.qkv").unwrap().sources, ["layers.qkv"]);
}

#[test]
fn every_leaf_is_written_or_left_out() {
    let source = tree(["a.w", "b.w", "c"].map(|name| counting(name, &[2])));
    let rules = [
        "match = 'w', keep = true",
        "match = '^a', drop = true",
        "match = 'b', unstack = 0, rename = 'b${part}'",
        "match = 'b0', drop = true",
    ];
    let result = apply(&source, &rules).unwrap();
    assert!(result.left_out.iter().map(|leaf| &leaf.name).eq(["c", "a.w", "b0.w"]));
    assert_eq!(result.history("b1.w").unwrap().sources, ["b.w"]);
}

#[test]
fn a_cast_touches_only_floating_arrays_and_counts_what_overflows() {
    let values = vec![1e5, -7e4, 65519.0, f32::INFINITY, f32::NAN];
    let source = tree([
        Leaf::from_f32(Key::split("w"), &[5], values).unwrap(),
        Leaf::from_bytes(Key::split("count"), DType::I32, &[1], [1; 4]).unwrap(),
        counting("rate", &[]).with_kind(Kind::Scalar).unwrap(),
    ]);
    let result = Rules::new().cast(DType::F16).unwrap().apply(&source).unwrap();
    let types = result.checkpoint.leaves().iter().map(|leaf| leaf.dtype().unwrap());
    assert!(types.eq([DType::I32, DType::F32, DType::F16]));
    assert_eq!(result.checkpoint.leaves()[2].read_f32().unwrap()[2], 65504.0);
    assert_eq!(result.overflows(), [("w", 2)]);
}

#[test]
fn a_rule_that_does_not_suit_says_why() {
    let int = Leaf::from_bytes(Key::split("n"), DType::I8, &[1], [1]).unwrap();
    let source = tree([
        counting("l0", &[2, 3]),
        counting("l2", &[2, 3]),
        counting("m0", &[2]),
        counting("m1", &[3]),
        int,
    ]);
    let cases = [
        ("match = 'nothing', drop = true", "`nothing` matches no leaf"),
        ("match = 'l.', rename = 'l'", "`l0` and `l2` the same name"),
        ("match = 'l0', transpose = [0, 0]", "no order of the axes"),
        ("match = 'l0', flip = [2]", "no axis 2"),
        ("match = 'l0', reshape = [4, -1]", "cannot be reshaped to [4, -1]"),
        ("match = 'l0', reshape = [-1, -1]", "cannot be reshaped"),
        ("match = 'l0', split = 1, parts = ['a', 'b'], rename = '${part}'", "does not fall into 2"),
        ("match = 'l0', unstack = 0, rename = 'x'", "need names"),
        ("match = 'l(?<part>.)', stack = 0, rename = 'l'", "part 1 is missing"),
        ("match = 'm(?<part>.)', stack = 0, rename = 'm'", "do not fit together"),
        ("match = 'n', scale = 2", "only floating-point"),
        ("match = 'n', cast = 'float16'", "no floating-point array"),
        ("cast = 'int8'", "only floating-point"),
        ("flip = [0], add = 1", "one thing"),
        ("match = 'n'", "does nothing"),
    ];
    for (rule, cause) in cases {
        let error = apply(&source, &[rule]).unwrap_err();
        assert!(error.cause().contains(cause), "{rule}: {error}");
    }
}

#[test]
fn a_file_works_however_it_was_saved_and_its_errors_give_the_line() {
    let saved = |text: &str| {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        [text.into(), windows.into_bytes(), wide]
    };
    let (source, good) =
        (tree([counting("größe", &[1])]), "version = 1\n[[rule]]\nmatch = 'öß'\nrename = 'oss'\n");
    for bytes in saved(good) {
        assert_eq!(
            Rules::new().toml(bytes, "f").unwrap().apply(&source).unwrap().checkpoint.leaves()[0]
                .name(),
            "grosse"
        );
    }
    let faults = [
        ("[[rule]]\ndrop = true\ntranspoze = [1]", 7),
        ("[[rule]]\ndrop = true\nmatch = '('", 7),
        ("[[rule]]\nmatch = 'a'\nrename = '$2'", 7),
        ("[[rule]]\nflip = 'x", 6),
        ("\n[[rule]]\nmatch = 'nothing'\ndrop = true", 6),
    ];
    for (fault, line) in faults {
        for bytes in saved(&format!("{good}{fault}")) {
            let error =
                Rules::new().toml(bytes, "f").and_then(|rules| rules.apply(&source)).unwrap_err();
            assert_eq!(error.file().unwrap(), format!("f, line {line}"), "{error}");
        }
    }
    assert!(Rules::new().toml("version = 3\nnew = 1", "f").unwrap_err().cause().contains("newer"));
}

#[test]
fn the_torch_preset_refuses_an_ambiguous_kernel_until_a_rule_settles_it() {
    let source =
        tree([counting("layers.kernel.value", &[2, 3, 4]), counting("norm.scale.value", &[4])]);
    let error = apply(&source, &["preset = 'torch'"]).unwrap_err();
    assert!(error.cause().contains("layers.kernel: the layout is ambiguous"), "{error}");
    let unstack = "match = '^layers', unstack = 0, rename = 'layers.${part}'";
    let result = apply(&source, &[unstack, "preset = 'torch'"]).unwrap();
    assert_eq!(result.checkpoint.leaf("layers.1.weight").unwrap().shape().unwrap(), [4, 3]);
    assert!(result.checkpoint.get("norm.weight").is_some());
    assert!(result.notes[0].contains("dense"), "{:?}", result.notes);
}

#[test]
fn a_chain_of_arithmetic_rounds_once() {
    let values = vec![1e-3, 3e-5, -7e-4, 1e-9];
    let source = tree([Leaf::from_f32(vec!["w".into()], &[1, 4], values.clone()).unwrap()]);
    let after =
        |rules: &[&str]| apply(&source, rules).unwrap().checkpoint.leaves()[0].read_f32().unwrap();
    let close =
        |found: Vec<f32>| found.iter().zip(&values).all(|(a, b)| (a / b - 1.0).abs() < 1e-6);
    assert!(close(after(&["add = 1.0", "transpose = [1, 0]", "add = -1.0"])));
    assert!(close(after(&["scale = 1e60", "scale = 1e-60"])));
    // A cast is asked for, so it does round.
    assert_eq!(after(&["add = 1.0", "cast = 'bf16'", "add = -1.0"]), [0.0; 4]);
}

fn absent(name: &str, kind: Kind) -> Leaf {
    Leaf::without_data(Key::split(name), kind).unwrap()
}

#[test]
fn an_operation_passes_over_leaves_without_data_and_renames_them() {
    let empty = Kind::Empty(splashdown_checkpoint::Container::Tuple);
    let others = [("a.b", Kind::None), ("a.e", empty), ("a.s", Kind::String("x".into()))];
    let others = others.map(|(name, kind)| absent(name, kind));
    let source = tree(others.into_iter().chain([counting("a.w", &[2, 3])]));
    for action in ["slice = '0'", "transpose = [1, 0]", "reshape = [-1]", "flip = [0]", "scale = 2"]
    {
        let result = apply(&source, &[&format!("match = '^a', rename = 'z', {action}")]).unwrap();
        assert_eq!(names(&result.checkpoint), ["z.b", "z.e", "z.s", "z.w"], "{action}");
        let error = apply(&source, &[&format!("match = 'b', {action}")]).unwrap_err();
        assert!(error.cause().contains("matches no array"), "{error}");
    }
    let unstack = "match = '^a', unstack = 0, rename = 'a${part}'";
    let parts = apply(&source, &[unstack]).unwrap().checkpoint;
    assert_eq!(parts.leaf("a1.b").unwrap().kind(), &Kind::None);
    let back = apply(&parts, &[r"match = '^a(?<part>\d)', stack = 0, rename = 'a'"]).unwrap();
    assert_eq!(listing(&back.checkpoint), listing(&source));
    let uneven = tree([counting("a0.w", &[2]), absent("a1.w", Kind::None)]);
    assert!(apply(&uneven, &[r"match = '^a(?<part>\d)', stack = 0, rename = 'a'"]).is_err());
}

#[test]
fn equations_find_a_leaf_however_its_name_is_spelled() {
    let spellings =
        ["p.kernel", "p.kernel.value", "p/kernel", "p/kernel/value", "/p/kernel", "p,kernel"];
    for wanted in ["p.kernel", "p.kernel.value"] {
        let file = format!("version = 2\nweights = [{{ map = 'w [o i] = {wanted} [i o]' }}]");
        for name in spellings {
            let source = tree([counting(name, &[2, 3]), absent("p.bias", Kind::None)]);
            let result = Rules::new().toml(&file, "f").unwrap().apply(&source).unwrap();
            assert_eq!(result.checkpoint.leaf("w").unwrap().shape().unwrap(), [3, 2]);
            assert_eq!(result.history("w").unwrap().sources, [name]);
            assert_eq!(result.left_out[0].name, "p.bias");
        }
        let twice = tree([counting("p.kernel", &[2, 3]), counting("p.kernel.value", &[2, 3])]);
        assert!(Rules::new().toml(&file, "f").unwrap().apply(&twice).is_err());
    }
}

#[test]
fn the_torch_preset_merges_collections_and_a_rename_may_still_name_them() {
    let after = |given: &[&str], rules: &[&str]| {
        let shape = |name: &str| if name.ends_with("kernel") { vec![2, 3] } else { vec![3] };
        let source = tree(given.iter().map(|name| counting(name, &shape(name))));
        let result = apply(&source, &[&["preset = 'torch'"], rules].concat()).unwrap();
        names(&result.checkpoint).join(" ")
    };
    let state = [
        "params/d/kernel",
        "batch_stats/n/mean",
        "batch_stats/n/var",
        "opt_state/mu/d/kernel",
        "step",
    ];
    let plain = "d.weight n.num_batches_tracked n.running_mean n.running_var";
    assert_eq!(after(&state, &[]), plain);
    assert_eq!(after(&state, &[r"match = '^params\.', rename = ''"]), plain);
    let prefixed = after(&state, &[r"match = '^params\.', rename = 'm.'"]);
    assert_eq!(prefixed, format!("m.{}", plain.replace(' ', " m.")));
    assert_eq!(after(&["params.params.d.kernel", "params.cache.k"], &[]), "d.weight");
    assert_eq!(after(&["g.params.d.kernel", "h.params.d.kernel"], &[]), "g.d.weight h.d.weight");
    assert_eq!(after(&["params.d.kernel", "ema.d.kernel"], &[]), "ema.d.weight params.d.weight");
}
