//! HDF5, in which Keras saves weights. A group is a branch, and a dataset is a leaf.
//!
//! `links` lists each group's members, and a library opens them. Keras stores each dataset in one piece, which is then read as any other
//! plain array is.

mod links;

use std::{
    collections::HashMap,
    io::Read,
    sync::{Arc, Mutex},
};

use hdf5_pure::{Dataset, Datatype, DatatypeByteOrder, File, FormatError, Group, Layout, Source};
use splashdown_array::{
    ArraySource, BlockEmitter, Chunk, Codec, DType, Decode, Grid, Key, Kind, LazyArray, Leaf,
    ReadPlan, Region, SharedSink, limits,
};
use splashdown_base::parallel::lock;
use splashdown_base::{Error, Result};
use splashdown_storage::{Blob, Cursor, Location};

use crate::context::OpenContext;
use crate::descr::{Descr, Element};
use crate::nested::Collector;
use links::{Links, Target};

pub(crate) const MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";
/// A chunked dataset is decoded in slabs of whole rows of chunks, of about this size.
const USUAL_SLAB_BYTES: usize = 16 << 20;
const MAX_SLAB_BYTES: u64 = 256 << 20;

const LEFT_OUT: &str = "left out datasets that hold no numbers";
const GROUP_LINKS: &str = "left out links to groups, whose datasets are here by their own names";
const FILLED: &str = "these have chunks that are not stored and read as the fill value";

pub(crate) fn open(file: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let cursor = Cursor::new(file)?;
    let (size, input) = (cursor.size, Input(Arc::new(Mutex::new((cursor, None)))));
    let opened = File::from_source(input.clone()).map_err(|error| input.explain(error))?;
    let superblock = opened.superblock();
    let links = Links {
        input: Cursor::new(file)?,
        address_bytes: superblock.offset_size.into(),
        length_bytes: superblock.length_size.into(),
    };
    let (tree, void_dtype) = (Collector::new(file, size), context.options.void_dtype);
    let mut walk = Walk { file, size, input, root: opened.root(), links, tree, void_dtype };
    walk.group(&opened.root(), superblock.root_group_address)?;
    walk.tree.report(context)
}

/// The file and its last storage error, which is kept because the library reduces errors to text.
#[derive(Clone)]
struct Input(Arc<Mutex<(Cursor, Option<Error>)>>);

impl Input {
    fn explain(&self, error: hdf5_pure::Error) -> Error {
        let text = error.to_string();
        match &lock(&self.0).1 {
            Some(failure) => failure.clone(),
            None if text.to_lowercase().contains("unsupported") => {
                Error::unsupported(format!("its HDF5 cannot be read ({text})"))
            }
            None => Error::damaged(format!("its HDF5 is cut off or corrupt ({text})")),
        }
    }
}

impl Source for Input {
    fn len(&self) -> u64 {
        lock(&self.0).0.size
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<(), FormatError> {
        let (cursor, failure) = &mut *lock(&self.0);
        cursor.position = offset;
        cursor.read_exact(out).map_err(|error| {
            *failure = Error::inside(&error).or(failure.take());
            FormatError::Source(error.to_string())
        })
    }
}

enum Member {
    Dataset(Box<Dataset>),
    /// A group, and the address of its header.
    Group(Group, u64),
    NoData,
}

struct Walk<'a> {
    file: &'a Location,
    size: u64,
    input: Input,
    root: Group,
    links: Links,
    tree: Collector,
    void_dtype: Option<DType>,
}

impl Walk<'_> {
    /// Adds all below `group`, whose header lies at `address`.
    fn group(&mut self, group: &Group, address: u64) -> Result<()> {
        // Links can make a group hold itself, or the same group many times.
        self.tree.spend(4 << 10)?;
        // One bad member fails a whole listing. Members are then looked up one by one, more slowly.
        let mut datasets: HashMap<_, _> = group.iter_datasets().into_iter().flatten().collect();
        let mut groups: HashMap<_, _> = group.iter_groups().into_iter().flatten().collect();
        for (name, target) in self.links.of_group(address)? {
            let depth = self.tree.enter([Key::Name(name.clone())])?;
            let member = match (datasets.remove(&name), groups.remove(&name), target) {
                (Some(dataset), ..) => Ok(Member::Dataset(Box::new(dataset))),
                (_, Some(inner), Target::Hard(address)) => Ok(Member::Group(inner, address)),
                (.., target) => self.look_up(group, &name, target),
            };
            let added = match member {
                Ok(Member::Dataset(dataset)) => self.dataset(*dataset),
                Ok(Member::Group(inner, address)) => Ok(self.group(&inner, address)?),
                Ok(Member::NoData) => Ok(()),
                Err(fault) => Err(fault),
            };
            match added {
                Err(fault) if fault.is_in_data() => self.tree.stored(Kind::Array, Err(fault))?,
                done => done?,
            }
            self.tree.leave(depth);
        }
        Ok(())
    }

    fn look_up(&mut self, group: &Group, name: &str, target: Target) -> Result<Member> {
        let (from, path) = match &target {
            Target::Hard(_) => (group, name),
            Target::Soft(path) if let Some(path) = path.strip_prefix('/') => (&self.root, path),
            Target::Soft(path) => (group, path.as_str()),
            Target::External => return Err(Error::unsupported("it is a link to another file")),
        };
        let error = match from.dataset(path) {
            Ok(dataset) => return Ok(Member::Dataset(Box::new(dataset))),
            Err(error) => error,
        };
        match (from.group(path), &target) {
            (Ok(inner), &Target::Hard(address)) => Ok(Member::Group(inner, address)),
            (Ok(_), _) => self.tree.note(GROUP_LINKS, "").map(|()| Member::NoData),
            (_, &Target::Hard(address)) if self.links.is_named_type(address)? => Ok(Member::NoData),
            (_, Target::Soft(path)) if lock(&self.input.0).1.is_none() => {
                Err(Error::unsupported(format!("it is a link to {path}, where no dataset lies")))
            }
            _ => Err(self.input.explain(error)),
        }
    }

    fn dataset(&mut self, dataset: Dataset) -> Result<()> {
        let (input, file, size) = (self.input.clone(), self.file, self.size);
        let explain = |error| input.explain(error);
        let Some(code) = type_code(&dataset.datatype().map_err(explain)?) else {
            return self.tree.note(LEFT_OUT, "");
        };
        let shape = dataset.shape().map_err(explain)?.into_iter().map(|dim| dim as usize).collect();
        let descr = Descr::new(&code, false, shape)?;
        let (bytes, layout) = (descr.data_bytes()?, dataset.layout().map_err(explain)?);
        let (rows, is_filled) = match &layout {
            Layout::Chunked { chunk_shape, .. } => {
                let cell: Vec<usize> = chunk_shape.iter().map(|&dim| dim as usize).collect();
                if cell.len() != descr.shape.len() || cell.is_empty() || cell.contains(&0) {
                    return Err(Error::damaged("the dataset's chunks do not suit its shape"));
                }
                check_slab(limits::array_bytes(DType::U8, &cell)?)?;
                let (rows, grid) = (cell[0], Grid { bounds: Region::whole(&descr.shape), cell });
                let chunks = dataset.chunks().map_err(explain)?;
                // The library would set memory aside for a chunk before it looks at the file.
                let ends = chunks.iter().map(|it| it.address.saturating_add(it.storage_size));
                if let Some(end) = ends.max().filter(|&end| end > size) {
                    return Err(file.cut_off(end));
                }
                (rows, chunks.len() < grid.len())
            }
            Layout::Contiguous { address, .. } => (1, address.is_none()),
            Layout::Compact { .. } => (1, false),
            _ => return Err(Error::unsupported("the dataset lies in other files")),
        };
        if is_filled && bytes > 0 {
            self.tree.note(FILLED, "")?;
        }
        let kind = if matches!(descr.element, Element::Number(_)) && descr.shape.is_empty() {
            Kind::Scalar
        } else {
            Kind::Array
        };
        descr.collect(&mut self.tree, kind, self.void_dtype, |dtype, shape| match layout {
            Layout::Contiguous { address: Some(start), size: length } => {
                match start.saturating_add(length) {
                    end if end > size => Err(file.cut_off(end)),
                    end => LazyArray::plain(dtype, shape, Blob::Part(file.clone(), start..end)),
                }
            }
            _ => Rows::array(dataset, input.clone(), dtype, shape, rows),
        })
    }
}

/// NumPy's type string for `datatype`, as h5py would give it.
fn type_code(datatype: &Datatype) -> Option<String> {
    let code = |order: &DatatypeByteOrder, letter: char, size: &u32| match order {
        DatatypeByteOrder::LittleEndian => Some(format!("<{letter}{size}")),
        DatatypeByteOrder::BigEndian => Some(format!(">{letter}{size}")),
        _ => None,
    };
    match datatype {
        Datatype::FixedPoint { size, byte_order, layout }
            if u32::from(layout.bit_precision) == size.saturating_mul(8) =>
        {
            code(byte_order, if layout.signed { 'i' } else { 'u' }, size)
        }
        Datatype::FloatingPoint { size, byte_order, layout } => {
            match (size, layout.mantissa_size) {
                (2, 10) | (4, 23) | (8, 52) => code(byte_order, 'f', size),
                (2, 7) => code(byte_order, 'V', size).map(|code| code.replace("V2", "bfloat16")),
                _ => None,
            }
        }
        Datatype::Opaque { size, .. } => Some(format!("|V{size}")),
        Datatype::String { size, .. } => Some(format!("|S{size}")),
        Datatype::Enumeration { size: 1, members, .. }
            if members.iter().map(|member| &*member.name).eq(["FALSE", "TRUE"]) =>
        {
            Some("|b1".into())
        }
        Datatype::Enumeration { base_type, .. } => type_code(base_type),
        Datatype::Compound { size, members } => match &members[..] {
            [real, imaginary]
                if (&*real.name, &*imaginary.name, real.byte_offset) == ("r", "i", 0) =>
            {
                let part = type_code(&real.datatype)?;
                part.contains('f').then(|| format!("{}c{size}", &part[..1]))
            }
            _ => None,
        },
        _ => None,
    }
}

fn check_slab(bytes: u64) -> Result<()> {
    if bytes > MAX_SLAB_BYTES {
        let limit = MAX_SLAB_BYTES >> 20;
        return Err(Error::unsupported(format!(
            "a row of its chunks is over the limit of {limit} MiB"
        )));
    }
    Ok(())
}

/// A dataset that the library has to decode, in slabs along its first axis.
struct Rows {
    dataset: Dataset,
    input: Input,
    slabs: Grid,
    item_size: usize,
}

impl Rows {
    /// `rows` is the height of the dataset's chunks.
    fn array(
        dataset: Dataset,
        input: Input,
        dtype: DType,
        shape: &[usize],
        rows: usize,
    ) -> Result<LazyArray> {
        let mut cell: Vec<usize> = shape.iter().map(|&dim| dim.max(1)).collect();
        if let Some(height) = cell.first_mut() {
            *height = rows.min(*height);
        }
        let bytes = limits::array_bytes(dtype, &cell)?;
        check_slab(bytes)?;
        if let Some(height) = cell.first_mut() {
            *height *= (USUAL_SLAB_BYTES / bytes as usize).max(1);
        }
        let slabs = Grid { bounds: Region::whole(shape), cell };
        if slabs.len() as u64 > limits::CHUNKS {
            return Err(Error::unsupported(format!(
                "it has over the limit of {} chunks",
                limits::CHUNKS
            )));
        }
        LazyArray::new(dtype, shape, Rows { dataset, input, slabs, item_size: dtype.size() })
    }
}

impl ArraySource for Rows {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        // The blob only names the file, for errors. The library finds the bytes.
        let blob = Some(Blob::Part(lock(&self.input.0).0.file.clone(), 0..0));
        self.slabs.cells_in(region).into_iter().try_for_each(|slab| {
            let (part, item_size) = (self.slabs.clipped_cell(slab), self.item_size);
            plan.add(self, slab, region, &sink, || {
                Ok(Chunk { region: part, item_size, blob: blob.clone() })
            })
        })
    }

    fn is_sequential(&self) -> bool {
        true
    }
}

impl Decode for Rows {
    fn decode(&self, Chunk { region, .. }: &Chunk, emitter: &mut BlockEmitter) -> Result<()> {
        let rows = region.ranges().next().unwrap_or(0..1);
        let bytes = self.dataset.read_raw_rows(rows.start as u64, rows.len() as u64);
        let bytes = bytes.map_err(|error| self.input.explain(error))?;
        emitter.emit_stored(region, &Blob::memory(bytes), Codec::Raw)
    }
}
