//! All of the public API of 9119696. `scripts/released_rust.py` wrote this; never edit it.

// splashdown::main
const _: () = { use splashdown::main as _; };
const _: () = { fn f(a0: impl std::iter::IntoIterator<Item = impl Into<std::ffi::OsString> + Clone>) -> u8 { splashdown::main(a0) } };

// splashdown_checkpoint::Block
const _: () = { use splashdown_checkpoint::Block as _; };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Block<'a>) -> &'a splashdown_checkpoint::Region { if let splashdown_checkpoint::Block { region: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Block<'a>) -> &'a [u8] { if let splashdown_checkpoint::Block { bytes: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Block<'a>) -> impl Send { x } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Block<'a>) -> impl Sync { x } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Block<'a>) -> impl Unpin { x } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Block<'a>) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Block<'a>) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Block<'a>) -> impl Clone { x } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Block<'a>) -> impl Copy { x } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Block<'a>) -> impl std::fmt::Debug { x } };

// splashdown_checkpoint::Change
const _: () = { use splashdown_checkpoint::Change as _; };
const _: () = { fn f(x: splashdown_checkpoint::Change) -> splashdown_checkpoint::Leaf { if let splashdown_checkpoint::Change { a: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Change) -> splashdown_checkpoint::Leaf { if let splashdown_checkpoint::Change { b: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Change) -> Option<splashdown_checkpoint::Errors> { if let splashdown_checkpoint::Change { errors: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Change) -> bool { if let splashdown_checkpoint::Change { tolerated: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Change) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Change) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Change) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Change) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Change) -> impl std::fmt::Debug { x } };

// splashdown_checkpoint::Checkpoint
const _: () = { use splashdown_checkpoint::Checkpoint as _; };
const _: () = { fn f(a0: &str) -> splashdown_checkpoint::Result<splashdown_checkpoint::Checkpoint> { <splashdown_checkpoint::Checkpoint>::open(a0) } };
const _: () = { fn f(a0: &str, a1: &splashdown_checkpoint::OpenOptions) -> splashdown_checkpoint::Result<splashdown_checkpoint::Checkpoint> { <splashdown_checkpoint::Checkpoint>::open_with(a0, a1) } };
const _: () = { fn f(a0: Vec<splashdown_checkpoint::Leaf>) -> splashdown_checkpoint::Result<splashdown_checkpoint::Checkpoint> { <splashdown_checkpoint::Checkpoint>::from_leaves(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Checkpoint, a1: Vec<splashdown_checkpoint::Leaf>) -> splashdown_checkpoint::Result<splashdown_checkpoint::Checkpoint> { <splashdown_checkpoint::Checkpoint>::with_leaves(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Checkpoint) -> &'this [splashdown_checkpoint::Leaf] { <splashdown_checkpoint::Checkpoint>::leaves(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Checkpoint, a1: &str) -> Option<&'this splashdown_checkpoint::Leaf> { <splashdown_checkpoint::Checkpoint>::get(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Checkpoint, a1: &str) -> splashdown_checkpoint::Result<&'this splashdown_checkpoint::Leaf> { <splashdown_checkpoint::Checkpoint>::leaf(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Checkpoint) -> &'this splashdown_checkpoint::Info { <splashdown_checkpoint::Checkpoint>::info(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Checkpoint) -> splashdown_checkpoint::Result<()> { <splashdown_checkpoint::Checkpoint>::check(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Checkpoint, a1: &str) -> splashdown_checkpoint::Result<Option<Vec<u8>>> { <splashdown_checkpoint::Checkpoint>::read_beside(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Checkpoint) -> splashdown_checkpoint::Result<Vec<splashdown_checkpoint::Sharding>> { <splashdown_checkpoint::Checkpoint>::shardings(a0) } };
const _: () = { fn f(x: splashdown_checkpoint::Checkpoint) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Checkpoint) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Checkpoint) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Checkpoint) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Checkpoint) -> impl std::fmt::Debug { x } };

// splashdown_checkpoint::Container
const _: () = { use splashdown_checkpoint::Container as _; };
const _: () = { fn f() -> splashdown_checkpoint::Container { splashdown_checkpoint::Container::Dict } };
const _: () = { fn f() -> splashdown_checkpoint::Container { splashdown_checkpoint::Container::List } };
const _: () = { fn f() -> splashdown_checkpoint::Container { splashdown_checkpoint::Container::Tuple } };
const _: () = { fn f(x: splashdown_checkpoint::Container) { match x { splashdown_checkpoint::Container::Dict { .. } | splashdown_checkpoint::Container::List { .. } | splashdown_checkpoint::Container::Tuple { .. } | _ => {} } } };
const _: () = { fn f(a0: splashdown_checkpoint::Container) -> &'static str { <splashdown_checkpoint::Container>::name(a0) } };
const _: () = { fn f(x: splashdown_checkpoint::Container) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Container) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Container) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Container) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Container) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Container) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Container) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_checkpoint::Container) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Container) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Container) -> impl Eq { x } };

// splashdown_checkpoint::DType
const _: () = { use splashdown_checkpoint::DType as _; };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::Bool } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::I2 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::I4 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::I8 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::I16 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::I32 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::I64 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::U2 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::U4 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::U8 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::U16 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::U32 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::U64 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F4E2M1Fn } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F8E3M4 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F8E4M3 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F8E4M3Fn } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F8E4M3Fnuz } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F8E4M3B11Fnuz } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F8E5M2 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F8E5M2Fnuz } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F8E8M0Fnu } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::BF16 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F16 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F32 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::F64 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::C64 } };
const _: () = { fn f() -> splashdown_checkpoint::DType { splashdown_checkpoint::DType::C128 } };
const _: () = { fn f(x: splashdown_checkpoint::DType) { match x { splashdown_checkpoint::DType::Bool { .. } | splashdown_checkpoint::DType::I2 { .. } | splashdown_checkpoint::DType::I4 { .. } | splashdown_checkpoint::DType::I8 { .. } | splashdown_checkpoint::DType::I16 { .. } | splashdown_checkpoint::DType::I32 { .. } | splashdown_checkpoint::DType::I64 { .. } | splashdown_checkpoint::DType::U2 { .. } | splashdown_checkpoint::DType::U4 { .. } | splashdown_checkpoint::DType::U8 { .. } | splashdown_checkpoint::DType::U16 { .. } | splashdown_checkpoint::DType::U32 { .. } | splashdown_checkpoint::DType::U64 { .. } | splashdown_checkpoint::DType::F4E2M1Fn { .. } | splashdown_checkpoint::DType::F8E3M4 { .. } | splashdown_checkpoint::DType::F8E4M3 { .. } | splashdown_checkpoint::DType::F8E4M3Fn { .. } | splashdown_checkpoint::DType::F8E4M3Fnuz { .. } | splashdown_checkpoint::DType::F8E4M3B11Fnuz { .. } | splashdown_checkpoint::DType::F8E5M2 { .. } | splashdown_checkpoint::DType::F8E5M2Fnuz { .. } | splashdown_checkpoint::DType::F8E8M0Fnu { .. } | splashdown_checkpoint::DType::BF16 { .. } | splashdown_checkpoint::DType::F16 { .. } | splashdown_checkpoint::DType::F32 { .. } | splashdown_checkpoint::DType::F64 { .. } | splashdown_checkpoint::DType::C64 { .. } | splashdown_checkpoint::DType::C128 { .. } | _ => {} } } };
const _: () = { const C: &[splashdown_checkpoint::DType] = <splashdown_checkpoint::DType>::ALL; };
const _: () = { fn f(a0: splashdown_checkpoint::DType) -> &'static str { <splashdown_checkpoint::DType>::name(a0) } };
const _: () = { fn f(a0: splashdown_checkpoint::DType) -> usize { <splashdown_checkpoint::DType>::size(a0) } };
const _: () = { fn f(a0: splashdown_checkpoint::DType) -> bool { <splashdown_checkpoint::DType>::is_float(a0) } };
const _: () = { fn f(a0: splashdown_checkpoint::DType) -> bool { <splashdown_checkpoint::DType>::is_complex(a0) } };
const _: () = { fn f(a0: splashdown_checkpoint::DType, a1: &[u8], a2: &mut [f32]) { <splashdown_checkpoint::DType>::decode_f32(a0, a1, a2) } };
const _: () = { fn f(a0: splashdown_checkpoint::DType, a1: &[u8], a2: &mut [f64]) { <splashdown_checkpoint::DType>::decode_f64(a0, a1, a2) } };
const _: () = { fn f(a0: splashdown_checkpoint::DType, a1: &[u8]) -> splashdown_checkpoint::Number { <splashdown_checkpoint::DType>::number(a0, a1) } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl std::hash::Hash { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl PartialOrd { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl Ord { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl std::fmt::Display { x } };
const _: () = { fn f(x: splashdown_checkpoint::DType) -> impl std::str::FromStr<Err = splashdown_checkpoint::Error> { x } };

// splashdown_checkpoint::Depth
const _: () = { use splashdown_checkpoint::Depth as _; };
const _: () = { fn f() -> splashdown_checkpoint::Depth { splashdown_checkpoint::Depth::Quick } };
const _: () = { fn f() -> splashdown_checkpoint::Depth { splashdown_checkpoint::Depth::Full } };
const _: () = { fn f() -> splashdown_checkpoint::Depth { splashdown_checkpoint::Depth::Digests } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) { match x { splashdown_checkpoint::Depth::Quick { .. } | splashdown_checkpoint::Depth::Full { .. } | splashdown_checkpoint::Depth::Digests { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Depth) -> impl Eq { x } };

// splashdown_checkpoint::Diff
const _: () = { use splashdown_checkpoint::Diff as _; };
const _: () = { fn f(x: splashdown_checkpoint::Diff) -> Vec<splashdown_checkpoint::Leaf> { if let splashdown_checkpoint::Diff { only_in_a: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Diff) -> Vec<splashdown_checkpoint::Leaf> { if let splashdown_checkpoint::Diff { only_in_b: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Diff) -> Vec<splashdown_checkpoint::Change> { if let splashdown_checkpoint::Diff { changed: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Diff) -> usize { if let splashdown_checkpoint::Diff { identical: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Diff) -> bool { <splashdown_checkpoint::Diff>::is_same(a0) } };
const _: () = { fn f(x: splashdown_checkpoint::Diff) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Diff) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Diff) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Diff) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Diff) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Diff) -> impl Default { x } };

// splashdown_checkpoint::Error
const _: () = { use splashdown_checkpoint::Error as _; };
const _: () = { fn f(a0: splashdown_checkpoint::ErrorKind, a1: impl std::fmt::Display) -> splashdown_checkpoint::Error { <splashdown_checkpoint::Error>::new(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Error) -> splashdown_checkpoint::ErrorKind { <splashdown_checkpoint::Error>::kind(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Error) -> &'this str { <splashdown_checkpoint::Error>::cause(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Error) -> Option<&'this str> { <splashdown_checkpoint::Error>::file(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Error) -> Option<&'this str> { <splashdown_checkpoint::Error>::leaf(a0) } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl std::fmt::Display { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl std::error::Error { x } };
const _: () = { fn f(x: splashdown_checkpoint::Error) -> impl From<std::io::Error> { x } };
const _: () = { fn f(x: std::io::Error) -> impl From<splashdown_checkpoint::Error> { x } };

// splashdown_checkpoint::ErrorKind
const _: () = { use splashdown_checkpoint::ErrorKind as _; };
const _: () = { fn f() -> splashdown_checkpoint::ErrorKind { splashdown_checkpoint::ErrorKind::NotFound } };
const _: () = { fn f() -> splashdown_checkpoint::ErrorKind { splashdown_checkpoint::ErrorKind::Exists } };
const _: () = { fn f() -> splashdown_checkpoint::ErrorKind { splashdown_checkpoint::ErrorKind::NoSuchKey } };
const _: () = { fn f() -> splashdown_checkpoint::ErrorKind { splashdown_checkpoint::ErrorKind::Damaged } };
const _: () = { fn f() -> splashdown_checkpoint::ErrorKind { splashdown_checkpoint::ErrorKind::Unsupported } };
const _: () = { fn f() -> splashdown_checkpoint::ErrorKind { splashdown_checkpoint::ErrorKind::Invalid } };
const _: () = { fn f() -> splashdown_checkpoint::ErrorKind { splashdown_checkpoint::ErrorKind::Denied } };
const _: () = { fn f() -> splashdown_checkpoint::ErrorKind { splashdown_checkpoint::ErrorKind::Io } };
const _: () = { fn f() -> splashdown_checkpoint::ErrorKind { splashdown_checkpoint::ErrorKind::Interrupted } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) { match x { splashdown_checkpoint::ErrorKind::NotFound { .. } | splashdown_checkpoint::ErrorKind::Exists { .. } | splashdown_checkpoint::ErrorKind::NoSuchKey { .. } | splashdown_checkpoint::ErrorKind::Damaged { .. } | splashdown_checkpoint::ErrorKind::Unsupported { .. } | splashdown_checkpoint::ErrorKind::Invalid { .. } | splashdown_checkpoint::ErrorKind::Denied { .. } | splashdown_checkpoint::ErrorKind::Io { .. } | splashdown_checkpoint::ErrorKind::Interrupted { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::ErrorKind) -> impl Eq { x } };

// splashdown_checkpoint::Errors
const _: () = { use splashdown_checkpoint::Errors as _; };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> u64 { if let splashdown_checkpoint::Errors { different: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> u64 { if let splashdown_checkpoint::Errors { beyond_tolerance: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> f64 { if let splashdown_checkpoint::Errors { max_absolute: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> f64 { if let splashdown_checkpoint::Errors { max_relative: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> impl Default { x } };
const _: () = { fn f(x: splashdown_checkpoint::Errors) -> impl PartialEq { x } };

// splashdown_checkpoint::Format
const _: () = { use splashdown_checkpoint::Format as _; };
const _: () = { fn f() -> splashdown_checkpoint::Format { splashdown_checkpoint::Format::Orbax } };
const _: () = { fn f() -> splashdown_checkpoint::Format { splashdown_checkpoint::Format::Msgpack } };
const _: () = { fn f() -> splashdown_checkpoint::Format { splashdown_checkpoint::Format::Safetensors } };
const _: () = { fn f() -> splashdown_checkpoint::Format { splashdown_checkpoint::Format::Npy } };
const _: () = { fn f() -> splashdown_checkpoint::Format { splashdown_checkpoint::Format::Npz } };
const _: () = { fn f() -> splashdown_checkpoint::Format { splashdown_checkpoint::Format::Torch } };
const _: () = { fn f() -> splashdown_checkpoint::Format { splashdown_checkpoint::Format::Memory } };
const _: () = { fn f(x: splashdown_checkpoint::Format) { match x { splashdown_checkpoint::Format::Orbax { .. } | splashdown_checkpoint::Format::Msgpack { .. } | splashdown_checkpoint::Format::Safetensors { .. } | splashdown_checkpoint::Format::Npy { .. } | splashdown_checkpoint::Format::Npz { .. } | splashdown_checkpoint::Format::Torch { .. } | splashdown_checkpoint::Format::Memory { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl Default { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Format) -> impl std::fmt::Display { x } };

// splashdown_checkpoint::Histogram
const _: () = { use splashdown_checkpoint::Histogram as _; };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> f64 { if let splashdown_checkpoint::Histogram { start: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> f64 { if let splashdown_checkpoint::Histogram { width: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> Vec<u64> { if let splashdown_checkpoint::Histogram { counts: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> impl Default { x } };
const _: () = { fn f(x: splashdown_checkpoint::Histogram) -> impl PartialEq { x } };

// splashdown_checkpoint::Info
const _: () = { use splashdown_checkpoint::Info as _; };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> String { if let splashdown_checkpoint::Info { location: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> splashdown_checkpoint::Format { if let splashdown_checkpoint::Info { format: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> Vec<String> { if let splashdown_checkpoint::Info { features: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> Vec<u64> { if let splashdown_checkpoint::Info { steps: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> Vec<String> { if let splashdown_checkpoint::Info { unfinished: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> Option<u64> { if let splashdown_checkpoint::Info { step: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> Vec<String> { if let splashdown_checkpoint::Info { items: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> Vec<String> { if let splashdown_checkpoint::Info { other_items: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> Option<u64> { if let splashdown_checkpoint::Info { committed_ns: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> bool { if let splashdown_checkpoint::Info { data_absent: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> Vec<splashdown_checkpoint::Error> { if let splashdown_checkpoint::Info { problems: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> Vec<String> { if let splashdown_checkpoint::Info { warnings: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Info) -> impl Default { x } };

// splashdown_checkpoint::Key
const _: () = { use splashdown_checkpoint::Key as _; };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> String { if let splashdown_checkpoint::Key::Name { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: String) -> splashdown_checkpoint::Key { splashdown_checkpoint::Key::Name(_0) } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> usize { if let splashdown_checkpoint::Key::Index { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: usize) -> splashdown_checkpoint::Key { splashdown_checkpoint::Key::Index(_0) } };
const _: () = { fn f(x: splashdown_checkpoint::Key) { match x { splashdown_checkpoint::Key::Name { .. } | splashdown_checkpoint::Key::Index { .. } | _ => {} } } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Key) -> std::borrow::Cow<'this, str> { <splashdown_checkpoint::Key>::text(a0) } };
const _: () = { fn f(a0: &str) -> Vec<splashdown_checkpoint::Key> { <splashdown_checkpoint::Key>::split(a0) } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl std::hash::Hash { x } };
const _: () = { fn f<'any>(x: splashdown_checkpoint::Key) -> impl From<&'any str> { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl std::fmt::Display { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl Ord { x } };
const _: () = { fn f(x: splashdown_checkpoint::Key) -> impl PartialOrd { x } };

// splashdown_checkpoint::Kind
const _: () = { use splashdown_checkpoint::Kind as _; };
const _: () = { fn f() -> splashdown_checkpoint::Kind { splashdown_checkpoint::Kind::Array } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> String { if let splashdown_checkpoint::Kind::PrngKey { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: String) -> splashdown_checkpoint::Kind { splashdown_checkpoint::Kind::PrngKey(_0) } };
const _: () = { fn f() -> splashdown_checkpoint::Kind { splashdown_checkpoint::Kind::Scalar } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> String { if let splashdown_checkpoint::Kind::String { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: String) -> splashdown_checkpoint::Kind { splashdown_checkpoint::Kind::String(_0) } };
const _: () = { fn f() -> splashdown_checkpoint::Kind { splashdown_checkpoint::Kind::None } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> splashdown_checkpoint::Container { if let splashdown_checkpoint::Kind::Empty { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: splashdown_checkpoint::Container) -> splashdown_checkpoint::Kind { splashdown_checkpoint::Kind::Empty(_0) } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) { match x { splashdown_checkpoint::Kind::Array { .. } | splashdown_checkpoint::Kind::PrngKey { .. } | splashdown_checkpoint::Kind::Scalar { .. } | splashdown_checkpoint::Kind::String { .. } | splashdown_checkpoint::Kind::None { .. } | splashdown_checkpoint::Kind::Empty { .. } | _ => {} } } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Kind) -> &'static str { <splashdown_checkpoint::Kind>::name(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Kind) -> bool { <splashdown_checkpoint::Kind>::has_data(a0) } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Kind) -> impl Eq { x } };

// splashdown_checkpoint::Leaf
const _: () = { use splashdown_checkpoint::Leaf as _; };
const _: () = { fn f(a0: Vec<splashdown_checkpoint::Key>, a1: splashdown_checkpoint::DType, a2: &[usize], a3: impl std::convert::AsRef<[u8]> + Send + Sync + 'static) -> splashdown_checkpoint::Result<splashdown_checkpoint::Leaf> { <splashdown_checkpoint::Leaf>::from_bytes(a0, a1, a2, a3) } };
const _: () = { fn f(a0: Vec<splashdown_checkpoint::Key>, a1: &[usize], a2: Vec<f32>) -> splashdown_checkpoint::Result<splashdown_checkpoint::Leaf> { <splashdown_checkpoint::Leaf>::from_f32(a0, a1, a2) } };
const _: () = { fn f(a0: Vec<splashdown_checkpoint::Key>, a1: splashdown_checkpoint::Kind) -> splashdown_checkpoint::Result<splashdown_checkpoint::Leaf> { <splashdown_checkpoint::Leaf>::without_data(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::Leaf, a1: splashdown_checkpoint::Kind) -> splashdown_checkpoint::Result<splashdown_checkpoint::Leaf> { <splashdown_checkpoint::Leaf>::with_kind(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::Leaf, a1: Vec<splashdown_checkpoint::Key>) -> splashdown_checkpoint::Leaf { <splashdown_checkpoint::Leaf>::with_path(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> &'this [splashdown_checkpoint::Key] { <splashdown_checkpoint::Leaf>::path(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> &'this str { <splashdown_checkpoint::Leaf>::name(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> &'this splashdown_checkpoint::Kind { <splashdown_checkpoint::Leaf>::kind(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> Option<splashdown_checkpoint::DType> { <splashdown_checkpoint::Leaf>::dtype(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> Option<&'this [usize]> { <splashdown_checkpoint::Leaf>::shape(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> Option<&'this [usize]> { <splashdown_checkpoint::Leaf>::shard_shape(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> Option<&'this [usize]> { <splashdown_checkpoint::Leaf>::chunk_shape(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> u64 { <splashdown_checkpoint::Leaf>::elements(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> u64 { <splashdown_checkpoint::Leaf>::bytes(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> Option<splashdown_checkpoint::Error> { <splashdown_checkpoint::Leaf>::fault(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf, a1: &splashdown_checkpoint::Region) -> splashdown_checkpoint::Result<splashdown_checkpoint::Leaf> { <splashdown_checkpoint::Leaf>::slice(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf, a1: &[usize]) -> splashdown_checkpoint::Result<splashdown_checkpoint::Leaf> { <splashdown_checkpoint::Leaf>::transpose(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> splashdown_checkpoint::Result<Vec<u8>> { <splashdown_checkpoint::Leaf>::read_bytes(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Leaf) -> splashdown_checkpoint::Result<Vec<f32>> { <splashdown_checkpoint::Leaf>::read_f32(a0) } };
const _: () = { fn f(x: splashdown_checkpoint::Leaf) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Leaf) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Leaf) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Leaf) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Leaf) -> impl std::fmt::Debug { x } };

// splashdown_checkpoint::Number
const _: () = { use splashdown_checkpoint::Number as _; };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> bool { if let splashdown_checkpoint::Number::Bool { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: bool) -> splashdown_checkpoint::Number { splashdown_checkpoint::Number::Bool(_0) } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> i128 { if let splashdown_checkpoint::Number::Int { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: i128) -> splashdown_checkpoint::Number { splashdown_checkpoint::Number::Int(_0) } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> f64 { if let splashdown_checkpoint::Number::Float { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: f64) -> splashdown_checkpoint::Number { splashdown_checkpoint::Number::Float(_0) } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> f64 { if let splashdown_checkpoint::Number::Complex { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> f64 { if let splashdown_checkpoint::Number::Complex { 1: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: f64, _1: f64) -> splashdown_checkpoint::Number { splashdown_checkpoint::Number::Complex(_0, _1) } };
const _: () = { fn f(x: splashdown_checkpoint::Number) { match x { splashdown_checkpoint::Number::Bool { .. } | splashdown_checkpoint::Number::Int { .. } | splashdown_checkpoint::Number::Float { .. } | splashdown_checkpoint::Number::Complex { .. } => {} } } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Number) -> impl PartialEq { x } };

// splashdown_checkpoint::OpenOptions
const _: () = { use splashdown_checkpoint::OpenOptions as _; };
const _: () = { fn f() -> splashdown_checkpoint::OpenOptions { <splashdown_checkpoint::OpenOptions>::new() } };
const _: () = { fn f(a0: splashdown_checkpoint::OpenOptions, a1: impl Into<Option<u64>>) -> splashdown_checkpoint::OpenOptions { <splashdown_checkpoint::OpenOptions>::step(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::OpenOptions, a1: impl Into<String>) -> splashdown_checkpoint::OpenOptions { <splashdown_checkpoint::OpenOptions>::item(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::OpenOptions, a1: impl Into<String>) -> splashdown_checkpoint::OpenOptions { <splashdown_checkpoint::OpenOptions>::include(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::OpenOptions, a1: impl Into<String>) -> splashdown_checkpoint::OpenOptions { <splashdown_checkpoint::OpenOptions>::exclude(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::OpenOptions, a1: bool) -> splashdown_checkpoint::OpenOptions { <splashdown_checkpoint::OpenOptions>::salvage(a0, a1) } };
const _: () = { fn f(x: splashdown_checkpoint::OpenOptions) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::OpenOptions) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::OpenOptions) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::OpenOptions) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::OpenOptions) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::OpenOptions) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::OpenOptions) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::OpenOptions) -> impl Default { x } };

// splashdown_checkpoint::Reader
const _: () = { use splashdown_checkpoint::Reader as _; };
const _: () = { fn f<'a>() -> splashdown_checkpoint::Reader<'a> { <splashdown_checkpoint::Reader<'a>>::new() } };
const _: () = { fn f<'a>(a0: splashdown_checkpoint::Reader<'a>, a1: usize) -> splashdown_checkpoint::Reader<'a> { <splashdown_checkpoint::Reader<'a>>::threads(a0, a1) } };
const _: () = { fn f<'a>(a0: splashdown_checkpoint::Reader<'a>, a1: usize) -> splashdown_checkpoint::Reader<'a> { <splashdown_checkpoint::Reader<'a>>::memory(a0, a1) } };
const _: () = { fn f<'a>(a0: splashdown_checkpoint::Reader<'a>, a1: impl Into<std::path::PathBuf>) -> splashdown_checkpoint::Reader<'a> { <splashdown_checkpoint::Reader<'a>>::spill_folder(a0, a1) } };
const _: () = { fn f<'a>(a0: splashdown_checkpoint::Reader<'a>, a1: &'a (dyn Fn(u64) -> bool + Sync)) -> splashdown_checkpoint::Reader<'a> { <splashdown_checkpoint::Reader<'a>>::progress(a0, a1) } };
const _: () = { fn f<'this, 'a>(a0: &'this splashdown_checkpoint::Reader<'a>, a1: &[splashdown_checkpoint::Leaf], a2: impl Fn(usize, splashdown_checkpoint::Block<'_>) -> splashdown_checkpoint::Result<()> + Sync) -> splashdown_checkpoint::Result<()> { <splashdown_checkpoint::Reader<'a>>::blocks(a0, a1, a2) } };
const _: () = { fn f<'this, 'a>(a0: &'this splashdown_checkpoint::Reader<'a>, a1: &[splashdown_checkpoint::Leaf], a2: Vec<&mut [u8]>) -> splashdown_checkpoint::Result<()> { <splashdown_checkpoint::Reader<'a>>::fill(a0, a1, a2) } };
const _: () = { fn f<'this, 'a>(a0: &'this splashdown_checkpoint::Reader<'a>, a1: &[splashdown_checkpoint::Leaf], a2: impl Fn(usize, u64, &[u8]) -> splashdown_checkpoint::Result<()> + Sync) -> splashdown_checkpoint::Result<()> { <splashdown_checkpoint::Reader<'a>>::in_order(a0, a1, a2) } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Reader<'a>) -> impl Send { x } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Reader<'a>) -> impl Sync { x } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Reader<'a>) -> impl Unpin { x } };
const _: () = { fn f<'a>(x: splashdown_checkpoint::Reader<'a>) -> impl Clone { x } };
const _: () = { fn f<'any>(x: splashdown_checkpoint::Reader<'any>) -> impl std::fmt::Debug { x } };
const _: () = { fn f<'any>(x: splashdown_checkpoint::Reader<'any>) -> impl Default { x } };

// splashdown_checkpoint::Region
const _: () = { use splashdown_checkpoint::Region as _; };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> Vec<usize> { if let splashdown_checkpoint::Region { start: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> Vec<usize> { if let splashdown_checkpoint::Region { shape: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_start: Vec<usize>, _shape: Vec<usize>) -> splashdown_checkpoint::Region { splashdown_checkpoint::Region { start: _start, shape: _shape } } };
const _: () = { fn f(a0: &[usize]) -> splashdown_checkpoint::Region { <splashdown_checkpoint::Region>::whole(a0) } };
const _: () = { fn f(a0: impl std::iter::IntoIterator<Item = std::ops::Range<usize>>) -> splashdown_checkpoint::Region { <splashdown_checkpoint::Region>::from_ranges(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Region) -> impl std::iter::DoubleEndedIterator<Item = std::ops::Range<usize>> + std::iter::ExactSizeIterator { <splashdown_checkpoint::Region>::ranges(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Region) -> usize { <splashdown_checkpoint::Region>::len(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Region) -> bool { <splashdown_checkpoint::Region>::is_empty(a0) } };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Region) -> impl Eq { x } };

// splashdown_checkpoint::Report
const _: () = { use splashdown_checkpoint::Report as _; };
const _: () = { fn f(x: splashdown_checkpoint::Report) -> Vec<splashdown_checkpoint::Error> { if let splashdown_checkpoint::Report { problems: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Report) -> Vec<splashdown_checkpoint::Verdict> { if let splashdown_checkpoint::Report { verdicts: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::Report) -> bool { <splashdown_checkpoint::Report>::is_ok(a0) } };
const _: () = { fn f(x: splashdown_checkpoint::Report) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Report) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Report) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Report) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Report) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Report) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Report) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Report) -> impl Default { x } };

// splashdown_checkpoint::Result
const _: () = { use splashdown_checkpoint::Result as _; };
const _: () = { fn f<T, E>(x: splashdown_checkpoint::Result<T, E>) -> std::result::Result<T, E> { x } };

// splashdown_checkpoint::Salvaged
const _: () = { use splashdown_checkpoint::Salvaged as _; };
const _: () = { fn f(x: splashdown_checkpoint::Salvaged) -> splashdown_checkpoint::Checkpoint { if let splashdown_checkpoint::Salvaged { sound: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Salvaged) -> Vec<splashdown_checkpoint::Error> { if let splashdown_checkpoint::Salvaged { left: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Salvaged) -> Vec<splashdown_checkpoint::Error> { if let splashdown_checkpoint::Salvaged { problems: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Salvaged) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Salvaged) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Salvaged) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Salvaged) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Salvaged) -> impl std::fmt::Debug { x } };

// splashdown_checkpoint::Sharding
const _: () = { use splashdown_checkpoint::Sharding as _; };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> Vec<(String, i64)> { if let splashdown_checkpoint::Sharding { mesh: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> String { if let splashdown_checkpoint::Sharding { placement: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> usize { if let splashdown_checkpoint::Sharding { arrays: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::Sharding) -> impl Eq { x } };

// splashdown_checkpoint::Stats
const _: () = { use splashdown_checkpoint::Stats as _; };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> u64 { if let splashdown_checkpoint::Stats { finite: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> u64 { if let splashdown_checkpoint::Stats { zeros: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> u64 { if let splashdown_checkpoint::Stats { nan: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> u64 { if let splashdown_checkpoint::Stats { infinite: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> f64 { if let splashdown_checkpoint::Stats { min: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> f64 { if let splashdown_checkpoint::Stats { max: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> f64 { if let splashdown_checkpoint::Stats { mean: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> f64 { if let splashdown_checkpoint::Stats { std: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> splashdown_checkpoint::Histogram { if let splashdown_checkpoint::Stats { histogram: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Stats) -> impl Default { x } };

// splashdown_checkpoint::Tolerance
const _: () = { use splashdown_checkpoint::Tolerance as _; };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> f64 { if let splashdown_checkpoint::Tolerance { absolute: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> f64 { if let splashdown_checkpoint::Tolerance { relative: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(a0: f64, a1: f64) -> splashdown_checkpoint::Tolerance { <splashdown_checkpoint::Tolerance>::new(a0, a1) } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> impl Default { x } };
const _: () = { fn f(x: splashdown_checkpoint::Tolerance) -> impl PartialEq { x } };

// splashdown_checkpoint::Verdict
const _: () = { use splashdown_checkpoint::Verdict as _; };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> Vec<splashdown_checkpoint::Error> { if let splashdown_checkpoint::Verdict { faults: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> bool { if let splashdown_checkpoint::Verdict { unchecked: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> u64 { if let splashdown_checkpoint::Verdict { omitted_chunks: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> u64 { if let splashdown_checkpoint::Verdict { nan: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> u64 { if let splashdown_checkpoint::Verdict { infinite: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> Option<String> { if let splashdown_checkpoint::Verdict { sha256: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::Verdict) -> impl Default { x } };

// splashdown_checkpoint::diff
const _: () = { use splashdown_checkpoint::diff as _; };
const _: () = { fn f(a0: &splashdown_checkpoint::Checkpoint, a1: &splashdown_checkpoint::Checkpoint, a2: splashdown_checkpoint::Tolerance, a3: &splashdown_checkpoint::Reader<'_>) -> splashdown_checkpoint::Result<splashdown_checkpoint::Diff> { splashdown_checkpoint::diff(a0, a1, a2, a3) } };

// splashdown_checkpoint::download
const _: () = { use splashdown_checkpoint::download as _; };
const _: () = { fn f(a0: &str, a1: &splashdown_checkpoint::OpenOptions, a2: &(dyn Fn(u64, u64) -> bool + Sync)) -> splashdown_checkpoint::Result<String> { splashdown_checkpoint::download(a0, a1, a2) } };

// splashdown_checkpoint::rules::History
const _: () = { use splashdown_checkpoint::rules::History as _; };
const _: () = { fn f(x: splashdown_checkpoint::rules::History) -> Vec<String> { if let splashdown_checkpoint::rules::History { sources: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::rules::History) -> Vec<String> { if let splashdown_checkpoint::rules::History { steps: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::rules::History) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::History) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::History) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::History) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::History) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::History) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::History) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::History) -> impl Default { x } };

// splashdown_checkpoint::rules::LeftOut
const _: () = { use splashdown_checkpoint::rules::LeftOut as _; };
const _: () = { fn f(x: splashdown_checkpoint::rules::LeftOut) -> String { if let splashdown_checkpoint::rules::LeftOut { name: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::rules::LeftOut) -> String { if let splashdown_checkpoint::rules::LeftOut { reason: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::rules::LeftOut) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::LeftOut) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::LeftOut) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::LeftOut) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::LeftOut) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::LeftOut) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::LeftOut) -> impl std::fmt::Debug { x } };

// splashdown_checkpoint::rules::Reshaped
const _: () = { use splashdown_checkpoint::rules::Reshaped as _; };
const _: () = { fn f(x: splashdown_checkpoint::rules::Reshaped) -> splashdown_checkpoint::Checkpoint { if let splashdown_checkpoint::rules::Reshaped { checkpoint: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Reshaped) -> Vec<splashdown_checkpoint::rules::LeftOut> { if let splashdown_checkpoint::rules::Reshaped { left_out: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Reshaped) -> Vec<String> { if let splashdown_checkpoint::rules::Reshaped { notes: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::rules::Reshaped, a1: &str) -> Option<&'this splashdown_checkpoint::rules::History> { <splashdown_checkpoint::rules::Reshaped>::history(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::rules::Reshaped) -> Vec<(&'this str, u64)> { <splashdown_checkpoint::rules::Reshaped>::overflows(a0) } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Reshaped) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Reshaped) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Reshaped) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Reshaped) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Reshaped) -> impl std::fmt::Debug { x } };

// splashdown_checkpoint::rules::Rules
const _: () = { use splashdown_checkpoint::rules::Rules as _; };
const _: () = { const C: &[&str] = <splashdown_checkpoint::rules::Rules>::PRESETS; };
const _: () = { fn f() -> splashdown_checkpoint::rules::Rules { <splashdown_checkpoint::rules::Rules>::new() } };
const _: () = { fn f(a0: splashdown_checkpoint::rules::Rules, a1: &str) -> splashdown_checkpoint::Result<splashdown_checkpoint::rules::Rules> { <splashdown_checkpoint::rules::Rules>::file(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::rules::Rules, a1: impl std::convert::AsRef<[u8]>, a2: &str) -> splashdown_checkpoint::Result<splashdown_checkpoint::rules::Rules> { <splashdown_checkpoint::rules::Rules>::toml(a0, a1, a2) } };
const _: () = { fn f(a0: splashdown_checkpoint::rules::Rules, a1: &str) -> splashdown_checkpoint::Result<splashdown_checkpoint::rules::Rules> { <splashdown_checkpoint::rules::Rules>::rule(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::rules::Rules, a1: &str, a2: &str) -> splashdown_checkpoint::Result<splashdown_checkpoint::rules::Rules> { <splashdown_checkpoint::rules::Rules>::rename(a0, a1, a2) } };
const _: () = { fn f(a0: splashdown_checkpoint::rules::Rules, a1: splashdown_checkpoint::DType) -> splashdown_checkpoint::Result<splashdown_checkpoint::rules::Rules> { <splashdown_checkpoint::rules::Rules>::cast(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::rules::Rules, a1: &str) -> splashdown_checkpoint::Result<splashdown_checkpoint::rules::Rules> { <splashdown_checkpoint::rules::Rules>::preset(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::rules::Rules, a1: &splashdown_checkpoint::Checkpoint) -> splashdown_checkpoint::Result<splashdown_checkpoint::rules::Reshaped> { <splashdown_checkpoint::rules::Rules>::apply(a0, a1) } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Rules) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Rules) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Rules) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Rules) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Rules) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Rules) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Rules) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::rules::Rules) -> impl Default { x } };

// splashdown_checkpoint::salvage
const _: () = { use splashdown_checkpoint::salvage as _; };
const _: () = { fn f(a0: &splashdown_checkpoint::Checkpoint, a1: &splashdown_checkpoint::Reader<'_>) -> splashdown_checkpoint::Result<splashdown_checkpoint::Salvaged> { splashdown_checkpoint::salvage(a0, a1) } };

// splashdown_checkpoint::sha256
const _: () = { use splashdown_checkpoint::sha256 as _; };
const _: () = { fn f(a0: &[splashdown_checkpoint::Leaf], a1: &splashdown_checkpoint::Reader<'_>) -> splashdown_checkpoint::Result<Vec<Option<String>>> { splashdown_checkpoint::sha256(a0, a1) } };

// splashdown_checkpoint::stats
const _: () = { use splashdown_checkpoint::stats as _; };
const _: () = { fn f(a0: &[splashdown_checkpoint::Leaf], a1: &splashdown_checkpoint::Reader<'_>) -> splashdown_checkpoint::Result<Vec<Option<splashdown_checkpoint::Stats>>> { splashdown_checkpoint::stats(a0, a1) } };

// splashdown_checkpoint::verify
const _: () = { use splashdown_checkpoint::verify as _; };
const _: () = { fn f(a0: &splashdown_checkpoint::Checkpoint, a1: splashdown_checkpoint::Depth, a2: &splashdown_checkpoint::Reader<'_>) -> splashdown_checkpoint::Result<splashdown_checkpoint::Report> { splashdown_checkpoint::verify(a0, a1, a2) } };

// splashdown_checkpoint::write::Conversion
const _: () = { use splashdown_checkpoint::write::Conversion as _; };
const _: () = { fn f(a0: &str, a1: &str, a2: &splashdown_checkpoint::write::ConvertOptions, a3: &splashdown_checkpoint::Reader<'_>) -> splashdown_checkpoint::Result<splashdown_checkpoint::write::Conversion> { <splashdown_checkpoint::write::Conversion>::plan(a0, a1, a2, a3) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::write::Conversion) -> &'this splashdown_checkpoint::rules::Reshaped { <splashdown_checkpoint::write::Conversion>::result(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::write::Conversion) -> &'this str { <splashdown_checkpoint::write::Conversion>::destination(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::write::Conversion) -> &'this [splashdown_checkpoint::Error] { <splashdown_checkpoint::write::Conversion>::damage(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::write::Conversion) -> &'this [String] { <splashdown_checkpoint::write::Conversion>::warnings(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::write::Conversion, a1: &splashdown_checkpoint::Reader<'_>) -> splashdown_checkpoint::Result<()> { <splashdown_checkpoint::write::Conversion>::run(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::write::Conversion, a1: u64) -> splashdown_checkpoint::Result<splashdown_checkpoint::write::Job> { <splashdown_checkpoint::write::Conversion>::share(a0, a1) } };
const _: () = { fn f(a0: &str, a1: &str, a2: &splashdown_checkpoint::write::ConvertOptions, a3: &str, a4: usize, a5: &splashdown_checkpoint::Reader<'_>) -> splashdown_checkpoint::Result<String> { <splashdown_checkpoint::write::Conversion>::run_part(a0, a1, a2, a3, a4, a5) } };
const _: () = { fn f(x: splashdown_checkpoint::write::Conversion) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Conversion) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Conversion) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Conversion) -> impl std::fmt::Debug { x } };

// splashdown_checkpoint::write::ConvertOptions
const _: () = { use splashdown_checkpoint::write::ConvertOptions as _; };
const _: () = { fn f() -> splashdown_checkpoint::write::ConvertOptions { <splashdown_checkpoint::write::ConvertOptions>::new() } };
const _: () = { fn f(a0: splashdown_checkpoint::write::ConvertOptions, a1: splashdown_checkpoint::OpenOptions) -> splashdown_checkpoint::write::ConvertOptions { <splashdown_checkpoint::write::ConvertOptions>::open(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::ConvertOptions, a1: splashdown_checkpoint::rules::Rules) -> splashdown_checkpoint::write::ConvertOptions { <splashdown_checkpoint::write::ConvertOptions>::rules(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::ConvertOptions, a1: impl Into<String>) -> splashdown_checkpoint::write::ConvertOptions { <splashdown_checkpoint::write::ConvertOptions>::like(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::ConvertOptions, a1: impl Into<Option<u64>>) -> splashdown_checkpoint::write::ConvertOptions { <splashdown_checkpoint::write::ConvertOptions>::into_step(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::ConvertOptions, a1: splashdown_checkpoint::write::WriteOptions) -> splashdown_checkpoint::write::ConvertOptions { <splashdown_checkpoint::write::ConvertOptions>::write(a0, a1) } };
const _: () = { fn f(x: splashdown_checkpoint::write::ConvertOptions) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::ConvertOptions) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::ConvertOptions) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::ConvertOptions) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::ConvertOptions) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::ConvertOptions) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::ConvertOptions) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::ConvertOptions) -> impl Default { x } };

// splashdown_checkpoint::write::Cut
const _: () = { use splashdown_checkpoint::write::Cut as _; };
const _: () = { fn f(x: splashdown_checkpoint::write::Cut) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Cut) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Cut) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Cut) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Cut) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Cut) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Cut) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Cut) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Cut) -> impl std::str::FromStr<Err = splashdown_checkpoint::Error> { x } };

// splashdown_checkpoint::write::Job
const _: () = { use splashdown_checkpoint::write::Job as _; };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::write::Job) -> usize { <splashdown_checkpoint::write::Job>::parts(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_checkpoint::write::Job) -> String { <splashdown_checkpoint::write::Job>::ticket(a0) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::Job, a1: &[String]) -> splashdown_checkpoint::Result<()> { <splashdown_checkpoint::write::Job>::commit(a0, a1) } };
const _: () = { fn f(x: splashdown_checkpoint::write::Job) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Job) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Job) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::Job) -> impl std::fmt::Debug { x } };

// splashdown_checkpoint::write::WriteOptions
const _: () = { use splashdown_checkpoint::write::WriteOptions as _; };
const _: () = { fn f() -> splashdown_checkpoint::write::WriteOptions { <splashdown_checkpoint::write::WriteOptions>::new() } };
const _: () = { fn f(a0: splashdown_checkpoint::write::WriteOptions, a1: impl Into<Option<splashdown_checkpoint::Format>>) -> splashdown_checkpoint::write::WriteOptions { <splashdown_checkpoint::write::WriteOptions>::format(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::WriteOptions, a1: bool) -> splashdown_checkpoint::write::WriteOptions { <splashdown_checkpoint::write::WriteOptions>::replace(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::WriteOptions, a1: bool) -> splashdown_checkpoint::write::WriteOptions { <splashdown_checkpoint::write::WriteOptions>::durable(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::WriteOptions, a1: impl Into<String>, a2: impl Into<String>) -> splashdown_checkpoint::write::WriteOptions { <splashdown_checkpoint::write::WriteOptions>::file(a0, a1, a2) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::WriteOptions, a1: impl Into<Option<u64>>) -> splashdown_checkpoint::write::WriteOptions { <splashdown_checkpoint::write::WriteOptions>::max_shard_bytes(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::WriteOptions, a1: impl Into<Option<u8>>) -> splashdown_checkpoint::write::WriteOptions { <splashdown_checkpoint::write::WriteOptions>::zarr(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::WriteOptions, a1: bool) -> splashdown_checkpoint::write::WriteOptions { <splashdown_checkpoint::write::WriteOptions>::ocdbt(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::WriteOptions, a1: impl Into<Option<u64>>) -> splashdown_checkpoint::write::WriteOptions { <splashdown_checkpoint::write::WriteOptions>::chunk_bytes(a0, a1) } };
const _: () = { fn f(a0: splashdown_checkpoint::write::WriteOptions, a1: splashdown_checkpoint::write::Cut) -> splashdown_checkpoint::write::WriteOptions { <splashdown_checkpoint::write::WriteOptions>::cut(a0, a1) } };
const _: () = { fn f(x: splashdown_checkpoint::write::WriteOptions) -> impl Send { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::WriteOptions) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::WriteOptions) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::WriteOptions) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::WriteOptions) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::WriteOptions) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::WriteOptions) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_checkpoint::write::WriteOptions) -> impl Default { x } };

// splashdown_checkpoint::write::save
const _: () = { use splashdown_checkpoint::write::save as _; };
const _: () = { fn f(a0: &splashdown_checkpoint::Checkpoint, a1: &str, a2: &splashdown_checkpoint::write::WriteOptions, a3: &splashdown_checkpoint::Reader<'_>) -> splashdown_checkpoint::Result<()> { splashdown_checkpoint::write::save(a0, a1, a2, a3) } };

// splashdown_checkpoint::write::save_step
const _: () = { use splashdown_checkpoint::write::save_step as _; };
const _: () = { fn f(a0: &str, a1: u64, a2: &[(&str, &splashdown_checkpoint::Checkpoint)], a3: &splashdown_checkpoint::write::WriteOptions, a4: &splashdown_checkpoint::Reader<'_>) -> splashdown_checkpoint::Result<()> { splashdown_checkpoint::write::save_step(a0, a1, a2, a3, a4) } };

// splashdown_gpu::Adapter
const _: () = { use splashdown_gpu::Adapter as _; };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> String { if let splashdown_gpu::Adapter { name: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> splashdown_gpu::AdapterKind { if let splashdown_gpu::Adapter { kind: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> &'static str { if let splashdown_gpu::Adapter { api: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> String { if let splashdown_gpu::Adapter { driver: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> u64 { if let splashdown_gpu::Adapter { binding_limit: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> bool { if let splashdown_gpu::Adapter { half_precision: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> bool { if let splashdown_gpu::Adapter { subgroups: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> bool { if let splashdown_gpu::Adapter { cooperative_matrices: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f() -> splashdown_kernels::Result<splashdown_gpu::Adapter> { <splashdown_gpu::Adapter>::preferred() } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> impl Send { x } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_gpu::Adapter) -> impl Eq { x } };

// splashdown_gpu::AdapterKind
const _: () = { use splashdown_gpu::AdapterKind as _; };
const _: () = { fn f() -> splashdown_gpu::AdapterKind { splashdown_gpu::AdapterKind::Discrete } };
const _: () = { fn f() -> splashdown_gpu::AdapterKind { splashdown_gpu::AdapterKind::Integrated } };
const _: () = { fn f() -> splashdown_gpu::AdapterKind { splashdown_gpu::AdapterKind::Other } };
const _: () = { fn f() -> splashdown_gpu::AdapterKind { splashdown_gpu::AdapterKind::Software } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) { match x { splashdown_gpu::AdapterKind::Discrete { .. } | splashdown_gpu::AdapterKind::Integrated { .. } | splashdown_gpu::AdapterKind::Other { .. } | splashdown_gpu::AdapterKind::Software { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl Send { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl PartialOrd { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl Ord { x } };
const _: () = { fn f(x: splashdown_gpu::AdapterKind) -> impl std::fmt::Display { x } };

// splashdown_gpu::Gpu
const _: () = { use splashdown_gpu::Gpu as _; };
const _: () = { fn f(a0: std::sync::Arc<dyn splashdown_kernels::Weights>, a1: splashdown_gpu::GpuOptions) -> splashdown_kernels::Result<splashdown_gpu::Gpu> { <splashdown_gpu::Gpu>::new(a0, a1) } };
const _: () = { fn f(x: splashdown_gpu::Gpu) -> impl Send { x } };
const _: () = { fn f(x: splashdown_gpu::Gpu) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_gpu::Gpu) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_gpu::Gpu) -> impl splashdown_kernels::Backend { x } };

// splashdown_gpu::GpuOptions
const _: () = { use splashdown_gpu::GpuOptions as _; };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> Option<splashdown_gpu::Adapter> { if let splashdown_gpu::GpuOptions { adapter: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> Option<std::num::NonZero<usize>> { if let splashdown_gpu::GpuOptions { threads: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> bool { if let splashdown_gpu::GpuOptions { half_precision: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> splashdown_kernels::Reuse { if let splashdown_gpu::GpuOptions { reuse: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> Option<usize> { if let splashdown_gpu::GpuOptions { memory_limit: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> bool { if let splashdown_gpu::GpuOptions { profile: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> Option<std::sync::Arc<std::sync::atomic::AtomicBool>> { if let splashdown_gpu::GpuOptions { interrupt: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> impl Send { x } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_gpu::GpuOptions) -> impl Default { x } };

// splashdown_gpu::adapters
const _: () = { use splashdown_gpu::adapters as _; };
const _: () = { fn f() -> &'static [splashdown_gpu::Adapter] { splashdown_gpu::adapters() } };

// splashdown_kernels::Activation
const _: () = { use splashdown_kernels::Activation as _; };
const _: () = { fn f() -> splashdown_kernels::Activation { splashdown_kernels::Activation::Silu } };
const _: () = { fn f() -> splashdown_kernels::Activation { splashdown_kernels::Activation::Gelu } };
const _: () = { fn f() -> splashdown_kernels::Activation { splashdown_kernels::Activation::Relu } };
const _: () = { fn f() -> splashdown_kernels::Activation { splashdown_kernels::Activation::Clamp } };
const _: () = { fn f(x: splashdown_kernels::Activation) { match x { splashdown_kernels::Activation::Silu { .. } | splashdown_kernels::Activation::Gelu { .. } | splashdown_kernels::Activation::Relu { .. } | splashdown_kernels::Activation::Clamp { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_kernels::Activation) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Activation) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Activation) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Activation) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Activation) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Activation) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Activation) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_kernels::Activation) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::Activation) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_kernels::Activation) -> impl Eq { x } };

// splashdown_kernels::Array
const _: () = { use splashdown_kernels::Array as _; };
const _: () = { fn f(a0: impl Into<splashdown_kernels::Shape>, a1: Vec<f32>) -> splashdown_kernels::Result<splashdown_kernels::Array> { <splashdown_kernels::Array>::new(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_kernels::Array) -> splashdown_kernels::Shape { <splashdown_kernels::Array>::shape(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_kernels::Array) -> &'this [f32] { <splashdown_kernels::Array>::values(a0) } };
const _: () = { fn f<'this>(a0: &'this mut splashdown_kernels::Array) -> &'this mut [f32] { <splashdown_kernels::Array>::values_mut(a0) } };
const _: () = { fn f(a0: splashdown_kernels::Array) -> Vec<f32> { <splashdown_kernels::Array>::into_values(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_kernels::Array) -> std::slice::ChunksExact<'this, f32> { <splashdown_kernels::Array>::pictures(a0) } };
const _: () = { fn f(x: splashdown_kernels::Array) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Array) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Array) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Array) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Array) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Array) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Array) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::Array) -> impl PartialEq { x } };

// splashdown_kernels::Backend
const _: () = { use splashdown_kernels::Backend as _; };
const _: () = { fn f<'this, T: splashdown_kernels::Backend>(a0: &'this T, a1: &splashdown_kernels::Array) -> splashdown_kernels::Result<splashdown_kernels::Tensor> { <T as splashdown_kernels::Backend>::upload(a0, a1) } };
const _: () = { fn f<'this, T: splashdown_kernels::Backend>(a0: &'this T, a1: &splashdown_kernels::Tensor) -> splashdown_kernels::Result<splashdown_kernels::Array> { <T as splashdown_kernels::Backend>::download(a0, a1) } };
const _: () = { fn f<'this, T: splashdown_kernels::Backend>(a0: &'this T, a1: &splashdown_kernels::Graph) -> splashdown_kernels::Result<()> { <T as splashdown_kernels::Backend>::check(a0, a1) } };
const _: () = { fn f<'this, T: splashdown_kernels::Backend>(a0: &'this T, a1: &splashdown_kernels::Graph, a2: Vec<splashdown_kernels::Tensor>) -> splashdown_kernels::Result<Vec<splashdown_kernels::Tensor>> { <T as splashdown_kernels::Backend>::run(a0, a1, a2) } };
const _: () = { fn f<'this, T: splashdown_kernels::Backend>(a0: &'this T) -> Option<String> { <T as splashdown_kernels::Backend>::profile(a0) } };
const _: () = { fn f(_: &dyn splashdown_kernels::Backend) {} };

// splashdown_kernels::Conv
const _: () = { use splashdown_kernels::Conv as _; };
const _: () = { fn f(a0: splashdown_kernels::Window, a1: splashdown_kernels::Weight) -> splashdown_kernels::Conv { <splashdown_kernels::Conv>::new(a0, a1) } };
const _: () = { fn f(a0: splashdown_kernels::Conv, a1: splashdown_kernels::Weight) -> splashdown_kernels::Conv { <splashdown_kernels::Conv>::bias(a0, a1) } };
const _: () = { fn f(a0: splashdown_kernels::Conv, a1: usize, a2: usize) -> splashdown_kernels::Conv { <splashdown_kernels::Conv>::causal(a0, a1, a2) } };
const _: () = { fn f(x: splashdown_kernels::Conv) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Conv) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Conv) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Conv) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Conv) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Conv) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Conv) -> impl std::fmt::Debug { x } };

// splashdown_kernels::Cpu
const _: () = { use splashdown_kernels::Cpu as _; };
const _: () = { fn f<'this>(a0: &'this splashdown_kernels::Cpu, a1: &splashdown_kernels::Graph, a2: Vec<splashdown_kernels::Tensor>, a3: splashdown_kernels::Tensor) -> splashdown_kernels::Result<splashdown_kernels::Gradients> { <splashdown_kernels::Cpu>::gradients(a0, a1, a2, a3) } };
const _: () = { fn f(a0: std::sync::Arc<dyn splashdown_kernels::Weights>, a1: splashdown_kernels::CpuOptions) -> splashdown_kernels::Result<splashdown_kernels::Cpu> { <splashdown_kernels::Cpu>::new(a0, a1) } };
const _: () = { fn f(x: splashdown_kernels::Cpu) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Cpu) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Cpu) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Cpu) -> impl splashdown_kernels::Backend { x } };

// splashdown_kernels::CpuOptions
const _: () = { use splashdown_kernels::CpuOptions as _; };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> Option<std::num::NonZero<usize>> { if let splashdown_kernels::CpuOptions { threads: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> Option<splashdown_kernels::Isa> { if let splashdown_kernels::CpuOptions { isa: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> splashdown_kernels::Reuse { if let splashdown_kernels::CpuOptions { reuse: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> Option<usize> { if let splashdown_kernels::CpuOptions { memory_limit: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> bool { if let splashdown_kernels::CpuOptions { profile: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> Option<std::sync::Arc<std::sync::atomic::AtomicBool>> { if let splashdown_kernels::CpuOptions { interrupt: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::CpuOptions) -> impl Default { x } };

// splashdown_kernels::Error
const _: () = { use splashdown_kernels::Error as _; };
const _: () = { fn f(x: splashdown_kernels::Error) -> Box<dyn std::error::Error + Send + Sync> { if let splashdown_kernels::Error::Weights { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: Box<dyn std::error::Error + Send + Sync>) -> splashdown_kernels::Error { splashdown_kernels::Error::Weights(_0) } };
const _: () = { fn f(x: splashdown_kernels::Error) -> String { if let splashdown_kernels::Error::Shape { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: String) -> splashdown_kernels::Error { splashdown_kernels::Error::Shape(_0) } };
const _: () = { fn f(x: splashdown_kernels::Error) -> usize { if let splashdown_kernels::Error::Memory { needed: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::Error) -> usize { if let splashdown_kernels::Error::Memory { limit: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::Error) -> String { if let splashdown_kernels::Error::Device { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: String) -> splashdown_kernels::Error { splashdown_kernels::Error::Device(_0) } };
const _: () = { fn f() -> splashdown_kernels::Error { splashdown_kernels::Error::Interrupted } };
const _: () = { fn f(x: splashdown_kernels::Error) { match x { splashdown_kernels::Error::Weights { .. } | splashdown_kernels::Error::Shape { .. } | splashdown_kernels::Error::Memory { .. } | splashdown_kernels::Error::Device { .. } | splashdown_kernels::Error::Interrupted { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_kernels::Error) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Error) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Error) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Error) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::Error) -> impl std::error::Error { x } };
const _: () = { fn f(x: splashdown_kernels::Error) -> impl std::fmt::Display { x } };

// splashdown_kernels::Gradients
const _: () = { use splashdown_kernels::Gradients as _; };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> f64 { if let splashdown_kernels::Gradients { loss: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> std::collections::BTreeMap<String, Vec<f32>> { if let splashdown_kernels::Gradients { weights: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> impl Default { x } };
const _: () = { fn f(x: splashdown_kernels::Gradients) -> impl PartialEq { x } };

// splashdown_kernels::Graph
const _: () = { use splashdown_kernels::Graph as _; };
const _: () = { fn f() -> splashdown_kernels::Graph { <splashdown_kernels::Graph>::new() } };
const _: () = { fn f<'this>(a0: &'this splashdown_kernels::Graph, a1: impl Into<splashdown_kernels::Shape>) -> splashdown_kernels::Value<'this> { <splashdown_kernels::Graph>::input(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_kernels::Graph, a1: splashdown_kernels::Value<'_>) { <splashdown_kernels::Graph>::output(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_kernels::Graph, a1: impl Into<String>, a2: &[usize]) -> splashdown_kernels::Weight { <splashdown_kernels::Graph>::weight(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this splashdown_kernels::Graph) -> Vec<splashdown_kernels::Weight> { <splashdown_kernels::Graph>::weights(a0) } };
const _: () = { fn f<'g>(a0: &'g splashdown_kernels::Graph, a1: &[(splashdown_kernels::Value<'g>, usize)]) -> splashdown_kernels::Value<'g> { <splashdown_kernels::Graph>::pictures(a0, a1) } };
const _: () = { fn f(x: splashdown_kernels::Graph) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Graph) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Graph) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Graph) -> impl Default { x } };

// splashdown_kernels::Isa
const _: () = { use splashdown_kernels::Isa as _; };
const _: () = { fn f() -> splashdown_kernels::Isa { splashdown_kernels::Isa::Scalar } };
const _: () = { fn f() -> splashdown_kernels::Isa { splashdown_kernels::Isa::Avx2 } };
const _: () = { fn f() -> splashdown_kernels::Isa { splashdown_kernels::Isa::Avx512 } };
const _: () = { fn f() -> splashdown_kernels::Isa { splashdown_kernels::Isa::Neon } };
const _: () = { fn f(x: splashdown_kernels::Isa) { match x { splashdown_kernels::Isa::Scalar { .. } | splashdown_kernels::Isa::Avx2 { .. } | splashdown_kernels::Isa::Avx512 { .. } | splashdown_kernels::Isa::Neon { .. } | _ => {} } } };
const _: () = { fn f() -> Vec<splashdown_kernels::Isa> { <splashdown_kernels::Isa>::available() } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl std::str::FromStr<Err = splashdown_kernels::Error> { x } };
const _: () = { fn f(x: splashdown_kernels::Isa) -> impl std::fmt::Display { x } };

// splashdown_kernels::Padding
const _: () = { use splashdown_kernels::Padding as _; };
const _: () = { fn f() -> splashdown_kernels::Padding { splashdown_kernels::Padding::After } };
const _: () = { fn f() -> splashdown_kernels::Padding { splashdown_kernels::Padding::Around } };
const _: () = { fn f(x: splashdown_kernels::Padding) { match x { splashdown_kernels::Padding::After { .. } | splashdown_kernels::Padding::Around { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_kernels::Padding) -> impl std::hash::Hash { x } };

// splashdown_kernels::Result
const _: () = { use splashdown_kernels::Result as _; };
const _: () = { fn f<T>(x: splashdown_kernels::Result<T>) -> std::result::Result<T, splashdown_kernels::Error> { x } };

// splashdown_kernels::Reuse
const _: () = { use splashdown_kernels::Reuse as _; };
const _: () = { fn f() -> splashdown_kernels::Reuse { splashdown_kernels::Reuse::Nothing } };
const _: () = { fn f() -> splashdown_kernels::Reuse { splashdown_kernels::Reuse::Weights } };
const _: () = { fn f() -> splashdown_kernels::Reuse { splashdown_kernels::Reuse::Kernels } };
const _: () = { fn f(x: splashdown_kernels::Reuse) { match x { splashdown_kernels::Reuse::Nothing { .. } | splashdown_kernels::Reuse::Weights { .. } | splashdown_kernels::Reuse::Kernels { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl Default { x } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_kernels::Reuse) -> impl Eq { x } };

// splashdown_kernels::Shape
const _: () = { use splashdown_kernels::Shape as _; };
const _: () = { fn f(x: splashdown_kernels::Shape) -> usize { if let splashdown_kernels::Shape { pictures: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> usize { if let splashdown_kernels::Shape { channels: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> usize { if let splashdown_kernels::Shape { height: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> usize { if let splashdown_kernels::Shape { width: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_pictures: usize, _channels: usize, _height: usize, _width: usize) -> splashdown_kernels::Shape { splashdown_kernels::Shape { pictures: _pictures, channels: _channels, height: _height, width: _width } } };
const _: () = { fn f(a0: splashdown_kernels::Shape) -> [usize; 4] { <splashdown_kernels::Shape>::dims(a0) } };
const _: () = { fn f(a0: splashdown_kernels::Shape) -> usize { <splashdown_kernels::Shape>::area(a0) } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl std::hash::Hash { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl From<[usize; 4]> { x } };
const _: () = { fn f(x: splashdown_kernels::Shape) -> impl std::fmt::Display { x } };

// splashdown_kernels::Tensor
const _: () = { use splashdown_kernels::Tensor as _; };
const _: () = { fn f<'this>(a0: &'this splashdown_kernels::Tensor) -> splashdown_kernels::Shape { <splashdown_kernels::Tensor>::shape(a0) } };
const _: () = { fn f(x: splashdown_kernels::Tensor) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Tensor) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Tensor) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Tensor) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Tensor) -> impl std::fmt::Debug { x } };

// splashdown_kernels::Value
const _: () = { use splashdown_kernels::Value as _; };
const _: () = { fn f<'any>(a0: splashdown_kernels::Value<'any>) -> splashdown_kernels::Shape { <splashdown_kernels::Value<'any>>::shape(a0) } };
const _: () = { fn f<'any>(a0: splashdown_kernels::Value<'any>, a1: splashdown_kernels::Conv) -> splashdown_kernels::Value<'any> { <splashdown_kernels::Value<'any>>::conv(a0, a1) } };
const _: () = { fn f<'any>(a0: splashdown_kernels::Value<'any>, a1: usize, a2: f32, a3: splashdown_kernels::Weight, a4: splashdown_kernels::Weight) -> splashdown_kernels::Value<'any> { <splashdown_kernels::Value<'any>>::group_norm(a0, a1, a2, a3, a4) } };
const _: () = { fn f<'any>(a0: splashdown_kernels::Value<'any>, a1: splashdown_kernels::Weight) -> splashdown_kernels::Value<'any> { <splashdown_kernels::Value<'any>>::rms_norm(a0, a1) } };
const _: () = { fn f<'any>(a0: splashdown_kernels::Value<'any>, a1: splashdown_kernels::Activation) -> splashdown_kernels::Value<'any> { <splashdown_kernels::Value<'any>>::activate(a0, a1) } };
const _: () = { fn f<'any>(a0: splashdown_kernels::Value<'any>, a1: splashdown_kernels::Value<'any>) -> splashdown_kernels::Value<'any> { <splashdown_kernels::Value<'any>>::concat(a0, a1) } };
const _: () = { fn f<'any>(a0: splashdown_kernels::Value<'any>, a1: std::ops::Range<usize>) -> splashdown_kernels::Value<'any> { <splashdown_kernels::Value<'any>>::channels(a0, a1) } };
const _: () = { fn f<'any>(a0: splashdown_kernels::Value<'any>, a1: splashdown_kernels::Value<'any>, a2: splashdown_kernels::Value<'any>) -> splashdown_kernels::Value<'any> { <splashdown_kernels::Value<'any>>::attend(a0, a1, a2) } };
const _: () = { fn f<'g>(x: splashdown_kernels::Value<'g>) -> impl Unpin { x } };
const _: () = { fn f<'g>(x: splashdown_kernels::Value<'g>) -> impl Clone { x } };
const _: () = { fn f<'g>(x: splashdown_kernels::Value<'g>) -> impl Copy { x } };
const _: () = { fn f<'any>(x: splashdown_kernels::Value<'any>) -> impl std::ops::Add<Output = splashdown_kernels::Value<'_>> { x } };

// splashdown_kernels::Weight
const _: () = { use splashdown_kernels::Weight as _; };
const _: () = { fn f(x: splashdown_kernels::Weight) -> String { if let splashdown_kernels::Weight { name: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> Vec<usize> { if let splashdown_kernels::Weight { shape: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f<'this>(a0: &'this splashdown_kernels::Weight) -> usize { <splashdown_kernels::Weight>::size(a0) } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_kernels::Weight) -> impl std::hash::Hash { x } };

// splashdown_kernels::Weights
const _: () = { use splashdown_kernels::Weights as _; };
const _: () = { fn f<'this, T: splashdown_kernels::Weights>(a0: &'this T, a1: &str) -> splashdown_kernels::Result<std::sync::Arc<Vec<f32>>> { <T as splashdown_kernels::Weights>::read(a0, a1) } };
const _: () = { struct Theirs; impl splashdown_kernels::Weights for Theirs { fn read(self: &Self, name: &str) -> splashdown_kernels::Result<std::sync::Arc<Vec<f32>>> { panic!() } } };
const _: () = { fn f(_: &dyn splashdown_kernels::Weights) {} };

// splashdown_kernels::Window
const _: () = { use splashdown_kernels::Window as _; };
const _: () = { fn f() -> splashdown_kernels::Window { splashdown_kernels::Window::Point } };
const _: () = { fn f() -> splashdown_kernels::Window { splashdown_kernels::Window::Same } };
const _: () = { fn f(x: splashdown_kernels::Window) -> splashdown_kernels::Padding { if let splashdown_kernels::Window::Down { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: splashdown_kernels::Padding) -> splashdown_kernels::Window { splashdown_kernels::Window::Down(_0) } };
const _: () = { fn f() -> splashdown_kernels::Window { splashdown_kernels::Window::Up } };
const _: () = { fn f(x: splashdown_kernels::Window) -> splashdown_kernels::Padding { if let splashdown_kernels::Window::Transposed { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: splashdown_kernels::Padding) -> splashdown_kernels::Window { splashdown_kernels::Window::Transposed(_0) } };
const _: () = { fn f(x: splashdown_kernels::Window) { match x { splashdown_kernels::Window::Point { .. } | splashdown_kernels::Window::Same { .. } | splashdown_kernels::Window::Down { .. } | splashdown_kernels::Window::Up { .. } | splashdown_kernels::Window::Transposed { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl Send { x } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_kernels::Window) -> impl std::hash::Hash { x } };

// splashdown_models::Adapter
const _: () = { use splashdown_models::Adapter as _; };

// splashdown_models::AdapterKind
const _: () = { use splashdown_models::AdapterKind as _; };

// splashdown_models::Array
const _: () = { use splashdown_models::Array as _; };

// splashdown_models::Clip
const _: () = { use splashdown_models::Clip as _; };
const _: () = { fn f<'this, 'a>(a0: &'this splashdown_models::Clip<'a>) -> usize { <splashdown_models::Clip<'a>>::frames_wanted(a0) } };
const _: () = { fn f<'this, 'a>(a0: &'this mut splashdown_models::Clip<'a>, a1: &splashdown_kernels::Array) -> splashdown_models::Result<splashdown_kernels::Array> { <splashdown_models::Clip<'a>>::push(a0, a1) } };
const _: () = { fn f<'a>(x: splashdown_models::Clip<'a>) -> impl Send { x } };
const _: () = { fn f<'a>(x: splashdown_models::Clip<'a>) -> impl Sync { x } };
const _: () = { fn f<'a>(x: splashdown_models::Clip<'a>) -> impl Unpin { x } };
const _: () = { fn f<'any>(x: splashdown_models::Clip<'any>) -> impl std::fmt::Debug { x } };

// splashdown_models::Denoiser
const _: () = { use splashdown_models::Denoiser as _; };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Denoiser, a1: &splashdown_models::Sampling) -> splashdown_kernels::Shape { <splashdown_models::Denoiser>::shape(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Denoiser, a1: &splashdown_models::Sampling, a2: impl FnMut(usize, usize)) -> splashdown_models::Result<splashdown_kernels::Array> { <splashdown_models::Denoiser>::sample(a0, a1, a2) } };
const _: () = { fn f(a0: &splashdown_checkpoint::Checkpoint, a1: &splashdown_models::Options) -> splashdown_models::Result<splashdown_models::Denoiser> { <splashdown_models::Denoiser>::load(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Denoiser) -> splashdown_models::Kind { <splashdown_models::Denoiser>::kind(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Denoiser) -> &'this splashdown_models::Settings { <splashdown_models::Denoiser>::settings(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Denoiser) -> usize { <splashdown_models::Denoiser>::channels(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Denoiser) -> usize { <splashdown_models::Denoiser>::classes(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Denoiser, a1: &str) -> splashdown_models::Result<usize> { <splashdown_models::Denoiser>::class(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Denoiser, a1: &splashdown_kernels::Array, a2: &[f32], a3: &[usize]) -> splashdown_models::Result<splashdown_kernels::Array> { <splashdown_models::Denoiser>::predict(a0, a1, a2, a3) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Denoiser) -> Option<String> { <splashdown_models::Denoiser>::profile(a0) } };
const _: () = { fn f(x: splashdown_models::Denoiser) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Denoiser) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Denoiser) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Denoiser) -> impl std::fmt::Debug { x } };

// splashdown_models::Device
const _: () = { use splashdown_models::Device as _; };
const _: () = { fn f() -> splashdown_models::Device { splashdown_models::Device::Cpu } };
const _: () = { fn f() -> splashdown_models::Device { splashdown_models::Device::Gpu } };
const _: () = { fn f(x: splashdown_models::Device) { match x { splashdown_models::Device::Cpu { .. } | splashdown_models::Device::Gpu { .. } | _ => {} } } };
const _: () = { const C: &[splashdown_models::Device] = <splashdown_models::Device>::ALL; };
const _: () = { fn f(a0: splashdown_models::Device) -> &'static str { <splashdown_models::Device>::name(a0) } };
const _: () = { fn f(x: splashdown_models::Device) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl Default { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl std::fmt::Display { x } };
const _: () = { fn f(x: splashdown_models::Device) -> impl std::str::FromStr<Err = splashdown_models::Error> { x } };

// splashdown_models::Error
const _: () = { use splashdown_models::Error as _; };
const _: () = { fn f(x: splashdown_models::Error) -> splashdown_checkpoint::Error { if let splashdown_models::Error::Checkpoint { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: splashdown_checkpoint::Error) -> splashdown_models::Error { splashdown_models::Error::Checkpoint(_0) } };
const _: () = { fn f(x: splashdown_models::Error) -> String { if let splashdown_models::Error::Model { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: String) -> splashdown_models::Error { splashdown_models::Error::Model(_0) } };
const _: () = { fn f(x: splashdown_models::Error) -> String { if let splashdown_models::Error::Input { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: String) -> splashdown_models::Error { splashdown_models::Error::Input(_0) } };
const _: () = { fn f(x: splashdown_models::Error) -> String { if let splashdown_models::Error::NotFinite { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: String) -> splashdown_models::Error { splashdown_models::Error::NotFinite(_0) } };
const _: () = { fn f(x: splashdown_models::Error) -> splashdown_kernels::Error { if let splashdown_models::Error::Device { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: splashdown_kernels::Error) -> splashdown_models::Error { splashdown_models::Error::Device(_0) } };
const _: () = { fn f() -> splashdown_models::Error { splashdown_models::Error::Interrupted } };
const _: () = { fn f(x: splashdown_models::Error) { match x { splashdown_models::Error::Checkpoint { .. } | splashdown_models::Error::Model { .. } | splashdown_models::Error::Input { .. } | splashdown_models::Error::NotFinite { .. } | splashdown_models::Error::Device { .. } | splashdown_models::Error::Interrupted { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_models::Error) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Error) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Error) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Error) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_models::Error) -> impl std::error::Error { x } };
const _: () = { fn f(x: splashdown_models::Error) -> impl std::fmt::Display { x } };
const _: () = { fn f(x: splashdown_models::Error) -> impl From<splashdown_checkpoint::Error> { x } };
const _: () = { fn f(x: splashdown_models::Error) -> impl From<splashdown_kernels::Error> { x } };

// splashdown_models::Kind
const _: () = { use splashdown_models::Kind as _; };
const _: () = { fn f() -> splashdown_models::Kind { splashdown_models::Kind::Unet } };
const _: () = { fn f() -> splashdown_models::Kind { splashdown_models::Kind::ImageVae } };
const _: () = { fn f() -> splashdown_models::Kind { splashdown_models::Kind::VideoVae } };
const _: () = { fn f() -> splashdown_models::Kind { splashdown_models::Kind::Ddpm } };
const _: () = { fn f(x: splashdown_models::Kind) { match x { splashdown_models::Kind::Unet { .. } | splashdown_models::Kind::ImageVae { .. } | splashdown_models::Kind::VideoVae { .. } | splashdown_models::Kind::Ddpm { .. } | _ => {} } } };
const _: () = { fn f(a0: splashdown_models::Kind) -> &'static str { <splashdown_models::Kind>::name(a0) } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_models::Kind) -> impl std::fmt::Display { x } };

// splashdown_models::Metrics
const _: () = { use splashdown_models::Metrics as _; };
const _: () = { fn f(x: splashdown_models::Metrics) -> f64 { if let splashdown_models::Metrics { loss: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Metrics) -> f64 { if let splashdown_models::Metrics { gradient_norm: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Metrics) -> f64 { if let splashdown_models::Metrics { learning_rate: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Metrics) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Metrics) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Metrics) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Metrics) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Metrics) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Metrics) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Metrics) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_models::Metrics) -> impl std::fmt::Debug { x } };

// splashdown_models::Normalization
const _: () = { use splashdown_models::Normalization as _; };
const _: () = { fn f() -> splashdown_models::Normalization { splashdown_models::Normalization::Flux } };
const _: () = { fn f() -> splashdown_models::Normalization { splashdown_models::Normalization::Sd3 } };
const _: () = { fn f() -> splashdown_models::Normalization { splashdown_models::Normalization::Sd } };
const _: () = { fn f() -> splashdown_models::Normalization { splashdown_models::Normalization::Sdxl } };
const _: () = { fn f() -> splashdown_models::Normalization { splashdown_models::Normalization::Wan } };
const _: () = { fn f(x: splashdown_models::Normalization) { match x { splashdown_models::Normalization::Flux { .. } | splashdown_models::Normalization::Sd3 { .. } | splashdown_models::Normalization::Sd { .. } | splashdown_models::Normalization::Sdxl { .. } | splashdown_models::Normalization::Wan { .. } | _ => {} } } };
const _: () = { const C: &[splashdown_models::Normalization] = <splashdown_models::Normalization>::ALL; };
const _: () = { fn f(a0: splashdown_models::Normalization) -> &'static str { <splashdown_models::Normalization>::name(a0) } };
const _: () = { fn f(a0: splashdown_models::Normalization) -> usize { <splashdown_models::Normalization>::channels(a0) } };
const _: () = { fn f(a0: splashdown_models::Normalization, a1: &mut splashdown_kernels::Array) -> splashdown_models::Result<()> { <splashdown_models::Normalization>::apply(a0, a1) } };
const _: () = { fn f(a0: splashdown_models::Normalization, a1: &mut splashdown_kernels::Array) -> splashdown_models::Result<()> { <splashdown_models::Normalization>::undo(a0, a1) } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl std::fmt::Display { x } };
const _: () = { fn f(x: splashdown_models::Normalization) -> impl std::str::FromStr<Err = splashdown_models::Error> { x } };

// splashdown_models::Options
const _: () = { use splashdown_models::Options as _; };
const _: () = { fn f(x: splashdown_models::Options) -> splashdown_models::Device { if let splashdown_models::Options { device: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Options) -> splashdown_models::Precision { if let splashdown_models::Options { precision: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Options) -> Option<std::num::NonZero<usize>> { if let splashdown_models::Options { threads: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Options) -> Option<usize> { if let splashdown_models::Options { max_memory: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Options) -> bool { if let splashdown_models::Options { once: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Options) -> bool { if let splashdown_models::Options { profile: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Options) -> Option<std::sync::Arc<std::sync::atomic::AtomicBool>> { if let splashdown_models::Options { interrupt: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Options) -> splashdown_models::Settings { if let splashdown_models::Options { settings: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Options) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Options) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Options) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Options) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Options) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Options) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Options) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_models::Options) -> impl Default { x } };

// splashdown_models::Precision
const _: () = { use splashdown_models::Precision as _; };
const _: () = { fn f() -> splashdown_models::Precision { splashdown_models::Precision::F32 } };
const _: () = { fn f() -> splashdown_models::Precision { splashdown_models::Precision::F16 } };
const _: () = { fn f(x: splashdown_models::Precision) { match x { splashdown_models::Precision::F32 { .. } | splashdown_models::Precision::F16 { .. } | _ => {} } } };
const _: () = { const C: &[splashdown_models::Precision] = <splashdown_models::Precision>::ALL; };
const _: () = { fn f(a0: splashdown_models::Precision) -> &'static str { <splashdown_models::Precision>::name(a0) } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl Default { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl std::fmt::Display { x } };
const _: () = { fn f(x: splashdown_models::Precision) -> impl std::str::FromStr<Err = splashdown_models::Error> { x } };

// splashdown_models::Recipe
const _: () = { use splashdown_models::Recipe as _; };
const _: () = { fn f(x: splashdown_models::Recipe) -> u64 { if let splashdown_models::Recipe { steps: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Recipe) -> usize { if let splashdown_models::Recipe { batch: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Recipe) -> u64 { if let splashdown_models::Recipe { seed: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Recipe) -> f64 { if let splashdown_models::Recipe { learning_rate: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Recipe) -> Option<u64> { if let splashdown_models::Recipe { warmup: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Recipe) -> f64 { if let splashdown_models::Recipe { weight_decay: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Recipe) -> f64 { if let splashdown_models::Recipe { clip_norm: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Recipe) -> f64 { if let splashdown_models::Recipe { ema_decay: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Recipe) -> f64 { if let splashdown_models::Recipe { label_dropout: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Recipe) -> bool { if let splashdown_models::Recipe { flip: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Recipe) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Recipe) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Recipe) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Recipe) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Recipe) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Recipe) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Recipe) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_models::Recipe) -> impl PartialEq { x } };
const _: () = { fn f<'de>(x: splashdown_models::Recipe) -> impl serde::Deserialize<'de> where splashdown_models::Recipe: Default { x } };
const _: () = { fn f(x: splashdown_models::Recipe) -> impl serde::Serialize { x } };
const _: () = { fn f(x: splashdown_models::Recipe) -> impl Default { x } };

// splashdown_models::Result
const _: () = { use splashdown_models::Result as _; };
const _: () = { fn f<T>(x: splashdown_models::Result<T>) -> std::result::Result<T, splashdown_models::Error> { x } };

// splashdown_models::Sampler
const _: () = { use splashdown_models::Sampler as _; };
const _: () = { fn f() -> splashdown_models::Sampler { splashdown_models::Sampler::Ddpm } };
const _: () = { fn f() -> splashdown_models::Sampler { splashdown_models::Sampler::Ddim } };
const _: () = { fn f() -> splashdown_models::Sampler { splashdown_models::Sampler::DpmSolver } };
const _: () = { fn f() -> splashdown_models::Sampler { splashdown_models::Sampler::Euler } };
const _: () = { fn f(x: splashdown_models::Sampler) { match x { splashdown_models::Sampler::Ddpm { .. } | splashdown_models::Sampler::Ddim { .. } | splashdown_models::Sampler::DpmSolver { .. } | splashdown_models::Sampler::Euler { .. } | _ => {} } } };
const _: () = { const C: &[splashdown_models::Sampler] = <splashdown_models::Sampler>::ALL; };
const _: () = { fn f(a0: splashdown_models::Sampler) -> &'static str { <splashdown_models::Sampler>::name(a0) } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl PartialEq { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl Eq { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl std::fmt::Display { x } };
const _: () = { fn f(x: splashdown_models::Sampler) -> impl std::str::FromStr<Err = splashdown_models::Error> { x } };

// splashdown_models::Sampling
const _: () = { use splashdown_models::Sampling as _; };
const _: () = { fn f(x: splashdown_models::Sampling) -> usize { if let splashdown_models::Sampling { count: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Sampling) -> Vec<usize> { if let splashdown_models::Sampling { classes: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Sampling) -> Option<f32> { if let splashdown_models::Sampling { guidance: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Sampling) -> Option<splashdown_models::Sampler> { if let splashdown_models::Sampling { sampler: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Sampling) -> Option<usize> { if let splashdown_models::Sampling { steps: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Sampling) -> u64 { if let splashdown_models::Sampling { seed: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Sampling) -> Option<splashdown_kernels::Array> { if let splashdown_models::Sampling { noise: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Sampling) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Sampling) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Sampling) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Sampling) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Sampling) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Sampling) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Sampling) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_models::Sampling) -> impl Default { x } };

// splashdown_models::Setting
const _: () = { use splashdown_models::Setting as _; };
const _: () = { fn f(x: splashdown_models::Setting) -> &'static str { if let splashdown_models::Setting { name: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Setting) -> &'static str { if let splashdown_models::Setting { default: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Setting) -> &'static str { if let splashdown_models::Setting { help: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Setting) -> &'static [splashdown_models::Kind] { if let splashdown_models::Setting { models: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_models::Setting) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Setting) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Setting) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Setting) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Setting) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Setting) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Setting) -> impl Copy { x } };
const _: () = { fn f(x: splashdown_models::Setting) -> impl std::fmt::Debug { x } };

// splashdown_models::Settings
const _: () = { use splashdown_models::Settings as _; };
const _: () = { const C: &[splashdown_models::Setting] = <splashdown_models::Settings>::ALL; };
const _: () = { const C: &str = <splashdown_models::Settings>::FILE; };
const _: () = { fn f(a0: &splashdown_checkpoint::Checkpoint) -> splashdown_models::Result<splashdown_models::Settings> { <splashdown_models::Settings>::beside(a0) } };
const _: () = { fn f<'this>(a0: &'this mut splashdown_models::Settings, a1: &str, a2: &str) -> splashdown_models::Result<()> { <splashdown_models::Settings>::set(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Settings, a1: &str) -> Option<String> { <splashdown_models::Settings>::get(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Settings) -> Option<[usize; 2]> { <splashdown_models::Settings>::size(a0) } };
const _: () = { fn f(a0: splashdown_models::Settings, a1: &splashdown_models::Settings) -> splashdown_models::Settings { <splashdown_models::Settings>::overridden_by(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Settings) -> String { <splashdown_models::Settings>::to_json(a0) } };
const _: () = { fn f(x: splashdown_models::Settings) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Settings) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Settings) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Settings) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Settings) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_models::Settings) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_models::Settings) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_models::Settings) -> impl Default { x } };
const _: () = { fn f(x: splashdown_models::Settings) -> impl PartialEq { x } };

// splashdown_models::Shape
const _: () = { use splashdown_models::Shape as _; };

// splashdown_models::Trainer
const _: () = { use splashdown_models::Trainer as _; };
const _: () = { fn f(a0: usize, a1: usize, a2: splashdown_models::Recipe, a3: &splashdown_models::Options) -> splashdown_models::Result<splashdown_models::Trainer> { <splashdown_models::Trainer>::new(a0, a1, a2, a3) } };
const _: () = { fn f(a0: &splashdown_checkpoint::Checkpoint, a1: usize, a2: splashdown_models::Recipe, a3: &splashdown_models::Options) -> splashdown_models::Result<splashdown_models::Trainer> { <splashdown_models::Trainer>::fine_tune(a0, a1, a2, a3) } };
const _: () = { fn f(a0: &splashdown_checkpoint::Checkpoint, a1: splashdown_models::Recipe, a2: &splashdown_models::Options) -> splashdown_models::Result<splashdown_models::Trainer> { <splashdown_models::Trainer>::resume(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Trainer) -> u64 { <splashdown_models::Trainer>::steps_done(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Trainer) -> usize { <splashdown_models::Trainer>::channels(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Trainer) -> usize { <splashdown_models::Trainer>::classes(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Trainer) -> &'this splashdown_models::Settings { <splashdown_models::Trainer>::settings(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Trainer, a1: usize) -> impl std::iter::Iterator<Item = Vec<usize>> + Send + use<> { <splashdown_models::Trainer>::batches(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this mut splashdown_models::Trainer, a1: &splashdown_kernels::Array, a2: &[usize]) -> splashdown_models::Result<splashdown_models::Metrics> { <splashdown_models::Trainer>::step(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this mut splashdown_models::Trainer, a1: &splashdown_kernels::Array, a2: &[f32], a3: &[usize], a4: &splashdown_kernels::Array) -> splashdown_models::Result<splashdown_models::Metrics> { <splashdown_models::Trainer>::fit(a0, a1, a2, a3, a4) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Trainer) -> splashdown_models::Result<()> { <splashdown_models::Trainer>::check(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Trainer) -> splashdown_models::Result<Vec<(&'static str, splashdown_checkpoint::Checkpoint)>> { <splashdown_models::Trainer>::items(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Trainer) -> splashdown_models::Result<splashdown_models::Denoiser> { <splashdown_models::Trainer>::denoiser(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Trainer) -> Option<String> { <splashdown_models::Trainer>::profile(a0) } };
const _: () = { fn f(x: splashdown_models::Trainer) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Trainer) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Trainer) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Trainer) -> impl std::fmt::Debug { x } };

// splashdown_models::Vae
const _: () = { use splashdown_models::Vae as _; };
const _: () = { fn f(a0: &splashdown_checkpoint::Checkpoint, a1: &splashdown_models::Options) -> splashdown_models::Result<splashdown_models::Vae> { <splashdown_models::Vae>::load(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae) -> splashdown_models::Kind { <splashdown_models::Vae>::kind(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae) -> usize { <splashdown_models::Vae>::scale(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae) -> usize { <splashdown_models::Vae>::time_scale(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae) -> usize { <splashdown_models::Vae>::pixel_channels(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae) -> usize { <splashdown_models::Vae>::latent_channels(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae, a1: splashdown_models::Normalization) -> splashdown_models::Result<()> { <splashdown_models::Vae>::check_normalization(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae, a1: &splashdown_kernels::Array) -> splashdown_models::Result<splashdown_kernels::Array> { <splashdown_models::Vae>::encode(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae, a1: &splashdown_kernels::Array) -> splashdown_models::Result<splashdown_kernels::Array> { <splashdown_models::Vae>::decode(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae, a1: splashdown_kernels::Shape) -> splashdown_models::Result<splashdown_models::Clip<'this>> { <splashdown_models::Vae>::encoder(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae, a1: splashdown_kernels::Shape) -> splashdown_models::Result<splashdown_models::Clip<'this>> { <splashdown_models::Vae>::decoder(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_models::Vae) -> Option<String> { <splashdown_models::Vae>::profile(a0) } };
const _: () = { fn f(x: splashdown_models::Vae) -> impl Send { x } };
const _: () = { fn f(x: splashdown_models::Vae) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_models::Vae) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_models::Vae) -> impl std::fmt::Debug { x } };

// splashdown_models::adapters
const _: () = { use splashdown_models::adapters as _; };

// splashdown_models::detect
const _: () = { use splashdown_models::detect as _; };
const _: () = { fn f(a0: &splashdown_checkpoint::Checkpoint) -> Option<splashdown_models::Kind> { splashdown_models::detect(a0) } };

// splashdown_ocdbt::Database
const _: () = { use splashdown_ocdbt::Database as _; };
const _: () = { fn f(a0: &[u8], a1: &dyn splashdown_ocdbt::Files) -> std::result::Result<splashdown_ocdbt::Database, splashdown_ocdbt::Error> { <splashdown_ocdbt::Database>::open(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_ocdbt::Database, a1: &[u8]) -> std::result::Result<Option<&'this splashdown_ocdbt::Value>, &'this splashdown_ocdbt::Error> { <splashdown_ocdbt::Database>::get(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this splashdown_ocdbt::Database) -> impl std::iter::Iterator<Item = (&'this [u8], &'this splashdown_ocdbt::Value)> { <splashdown_ocdbt::Database>::entries(a0) } };
const _: () = { fn f<'this>(a0: &'this splashdown_ocdbt::Database) -> impl std::iter::Iterator<Item = &'this splashdown_ocdbt::Error> { <splashdown_ocdbt::Database>::faults(a0) } };
const _: () = { fn f(x: splashdown_ocdbt::Database) -> impl Send { x } };
const _: () = { fn f(x: splashdown_ocdbt::Database) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_ocdbt::Database) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_ocdbt::Database) -> impl std::fmt::Debug { x } };

// splashdown_ocdbt::Error
const _: () = { use splashdown_ocdbt::Error as _; };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> String { if let splashdown_ocdbt::Error::Read { path: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> std::sync::Arc<std::io::Error> { if let splashdown_ocdbt::Error::Read { cause: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> String { if let splashdown_ocdbt::Error::Corrupt { path: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> String { if let splashdown_ocdbt::Error::Corrupt { cause: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_ocdbt::Error) { match x { splashdown_ocdbt::Error::Read { .. } | splashdown_ocdbt::Error::Corrupt { .. } | _ => {} } } };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> impl Send { x } };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> impl std::error::Error { x } };
const _: () = { fn f(x: splashdown_ocdbt::Error) -> impl std::fmt::Display { x } };

// splashdown_ocdbt::Files
const _: () = { use splashdown_ocdbt::Files as _; };
const _: () = { fn f<'this, T: splashdown_ocdbt::Files>(a0: &'this T, a1: &str, a2: std::ops::Range<u64>) -> std::io::Result<Vec<u8>> { <T as splashdown_ocdbt::Files>::read(a0, a1, a2) } };
const _: () = { fn f<'this, T: splashdown_ocdbt::Files>(a0: &'this T, a1: &[(&str, std::ops::Range<u64>)]) -> Vec<std::io::Result<Vec<u8>>> { <T as splashdown_ocdbt::Files>::read_many(a0, a1) } };
const _: () = { struct Theirs; impl splashdown_ocdbt::Files for Theirs { fn read(self: &Self, path: &str, range: std::ops::Range<u64>) -> std::io::Result<Vec<u8>> { panic!() } } };
const _: () = { fn f(_: &dyn splashdown_ocdbt::Files) {} };

// splashdown_ocdbt::Inline
const _: () = { use splashdown_ocdbt::Inline as _; };
const _: () = { fn f(x: splashdown_ocdbt::Inline) -> impl Send { x } };
const _: () = { fn f(x: splashdown_ocdbt::Inline) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_ocdbt::Inline) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_ocdbt::Inline) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_ocdbt::Inline) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_ocdbt::Inline) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_ocdbt::Inline) -> impl std::ops::Deref<Target = [u8]> { x } };
const _: () = { fn f(x: splashdown_ocdbt::Inline) -> impl std::convert::AsRef<[u8]> { x } };
const _: () = { fn f(x: splashdown_ocdbt::Inline) -> impl std::fmt::Debug { x } };

// splashdown_ocdbt::MANIFEST
const _: () = { use splashdown_ocdbt::MANIFEST as _; };
const _: () = { const C: &str = splashdown_ocdbt::MANIFEST; };

// splashdown_ocdbt::Value
const _: () = { use splashdown_ocdbt::Value as _; };
const _: () = { fn f(x: splashdown_ocdbt::Value) -> splashdown_ocdbt::Inline { if let splashdown_ocdbt::Value::Inline { 0: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_0: splashdown_ocdbt::Inline) -> splashdown_ocdbt::Value { splashdown_ocdbt::Value::Inline(_0) } };
const _: () = { fn f(x: splashdown_ocdbt::Value) -> std::sync::Arc<str> { if let splashdown_ocdbt::Value::Indirect { path: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_ocdbt::Value) -> std::ops::Range<u64> { if let splashdown_ocdbt::Value::Indirect { range: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(_path: std::sync::Arc<str>, _range: std::ops::Range<u64>) -> splashdown_ocdbt::Value { splashdown_ocdbt::Value::Indirect { path: _path, range: _range } } };
const _: () = { fn f(x: splashdown_ocdbt::Value) { match x { splashdown_ocdbt::Value::Inline { .. } | splashdown_ocdbt::Value::Indirect { .. } => {} } } };
const _: () = { fn f(x: splashdown_ocdbt::Value) -> impl Send { x } };
const _: () = { fn f(x: splashdown_ocdbt::Value) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_ocdbt::Value) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_ocdbt::Value) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_ocdbt::Value) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_ocdbt::Value) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_ocdbt::Value) -> impl std::fmt::Debug { x } };

// splashdown_ocdbt::write::Builder
const _: () = { use splashdown_ocdbt::write::Builder as _; };
const _: () = { fn f() -> splashdown_ocdbt::write::Builder { <splashdown_ocdbt::write::Builder>::new() } };
const _: () = { fn f<'this>(a0: &'this mut splashdown_ocdbt::write::Builder, a1: impl Into<Vec<u8>>, a2: Vec<u8>) { <splashdown_ocdbt::write::Builder>::inline(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this mut splashdown_ocdbt::write::Builder, a1: impl Into<Vec<u8>>, a2: impl Into<std::sync::Arc<str>>, a3: std::ops::Range<u64>) { <splashdown_ocdbt::write::Builder>::indirect(a0, a1, a2, a3) } };
const _: () = { fn f<'this>(a0: &'this mut splashdown_ocdbt::write::Builder, a1: &str, a2: &splashdown_ocdbt::Database) -> std::result::Result<(), splashdown_ocdbt::Error> { <splashdown_ocdbt::write::Builder>::merge(a0, a1, a2) } };
const _: () = { fn f(a0: splashdown_ocdbt::write::Builder, a1: &str, a2: [u8; 16]) -> std::result::Result<splashdown_ocdbt::write::Encoded, splashdown_ocdbt::write::DuplicateKey> { <splashdown_ocdbt::write::Builder>::finish(a0, a1, a2) } };
const _: () = { fn f(x: splashdown_ocdbt::write::Builder) -> impl Send { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Builder) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Builder) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Builder) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Builder) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Builder) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Builder) -> impl Default { x } };

// splashdown_ocdbt::write::DuplicateKey
const _: () = { use splashdown_ocdbt::write::DuplicateKey as _; };
const _: () = { fn f(x: splashdown_ocdbt::write::DuplicateKey) -> impl Send { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::DuplicateKey) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::DuplicateKey) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::DuplicateKey) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::DuplicateKey) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::DuplicateKey) -> impl Clone { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::DuplicateKey) -> impl std::fmt::Debug { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::DuplicateKey) -> impl std::error::Error { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::DuplicateKey) -> impl std::fmt::Display { x } };

// splashdown_ocdbt::write::Encoded
const _: () = { use splashdown_ocdbt::write::Encoded as _; };
const _: () = { fn f(x: splashdown_ocdbt::write::Encoded) -> Vec<u8> { if let splashdown_ocdbt::write::Encoded { nodes: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_ocdbt::write::Encoded) -> Vec<u8> { if let splashdown_ocdbt::write::Encoded { manifest: v, .. } = x { v } else { panic!() } } };
const _: () = { fn f(x: splashdown_ocdbt::write::Encoded) -> impl Send { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Encoded) -> impl Sync { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Encoded) -> impl Unpin { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Encoded) -> impl std::panic::UnwindSafe { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Encoded) -> impl std::panic::RefUnwindSafe { x } };
const _: () = { fn f(x: splashdown_ocdbt::write::Encoded) -> impl std::fmt::Debug { x } };

// splashdown_ocdbt::write::MAX_INLINE_BYTES
const _: () = { use splashdown_ocdbt::write::MAX_INLINE_BYTES as _; };
const _: () = { const C: usize = splashdown_ocdbt::write::MAX_INLINE_BYTES; };
