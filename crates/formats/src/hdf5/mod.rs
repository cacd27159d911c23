//! HDF5, in which Keras saves weights. A group is a branch, and a dataset is a leaf.
//!
//! A library parses the file's structures. The values are read here, so that they are fetched and
//! decoded as those of any other format are.

mod chunks;
mod input;
mod links;
mod types;

use hdf5_reader::messages::dataspace::DataspaceType;
use hdf5_reader::messages::datatype::VarLenKind;
use hdf5_reader::messages::{HdfMessage, layout::DataLayout, link::LinkTarget};
use hdf5_reader::{Dataset, Datatype, group::Group};
use splashdown_array::{Container, DType, Key, Kind, LazyArray, Leaf};
use splashdown_base::{Error, Result};
use splashdown_storage::Location;

use crate::archive;
use crate::context::OpenContext;
use crate::descr::{Descr, Element, keys_of};
use crate::nested::Collector;
use chunks::{Chunks, Index};
use input::{Input, explain};

const MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";

const GROUP_LINKS: &str = "left out links to groups, whose datasets are here by their own names";
const FILLED: &str = "these have chunks that are not stored and read as the fill value";

/// The format may begin after a block of the user's. A tar file's first member begins there too.
pub(crate) fn starts(head: &[u8]) -> bool {
    let has_magic = |at: usize| head.get(at..).is_some_and(|rest| rest.starts_with(MAGIC));
    has_magic(0) || ([512, 1024, 2048].into_iter().any(has_magic) && !archive::is_tar(head))
}

pub(crate) fn open(file: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let input = Input::open(file)?;
    let root = input.hdf5.root_group().map_err(explain)?;
    let tree = Collector::new(file, input.size);
    let mut walk = Walk { input, tree, void_dtype: context.options.void_dtype };
    walk.group(&root)?;
    walk.tree.report(context)
}

enum Member {
    Dataset(Box<Dataset>),
    Group(Group),
    NoData,
}

struct Walk {
    input: Input,
    tree: Collector,
    void_dtype: Option<DType>,
}

impl Walk {
    fn group(&mut self, group: &Group) -> Result<()> {
        // Links can make a group hold itself, or the same group many times.
        self.tree.spend(4 << 10)?;
        for (name, target) in links::of_group(&self.input, group.address()).map_err(explain)? {
            let depth = self.tree.enter([Key::Name(name.clone())])?;
            let added = match self.look_up(group, &name, &target) {
                Ok(Member::Dataset(dataset)) => self.dataset(&dataset),
                Ok(Member::Group(inner)) => Ok(self.group(&inner)?),
                Ok(Member::NoData) => Ok(()),
                Err(fault) => Err(fault),
            };
            match added {
                Err(fault) if fault.is_damaged_or_unsupported() => {
                    self.tree.stored(Kind::Array, Err(fault))?
                }
                done => done?,
            }
            self.tree.leave(depth);
        }
        Ok(())
    }

    fn look_up(&mut self, group: &Group, name: &str, target: &LinkTarget) -> Result<Member> {
        match target {
            LinkTarget::External { .. } => Err(Error::unsupported("it is a link to another file")),
            LinkTarget::Soft { path } => match group.dataset(name).map_err(explain) {
                Ok(dataset) => Ok(Member::Dataset(dataset.into())),
                Err(failure) if !failure.is_damaged_or_unsupported() => Err(failure),
                Err(_) if group.group(name).is_ok() => {
                    self.tree.note(GROUP_LINKS, "").map(|()| Member::NoData)
                }
                Err(_) => Err(Error::unsupported(format!(
                    "it is a link to {path}, where no dataset lies"
                ))),
            },
            &LinkTarget::Hard { address } => {
                let header = self.input.hdf5.get_or_parse_header(address).map_err(explain)?;
                let has = |is_it: fn(&HdfMessage) -> bool| header.messages.iter().any(is_it);
                if has(|it| matches!(it, HdfMessage::SymbolTable(_) | HdfMessage::LinkInfo(_))) {
                    group.group(name).map(Member::Group).map_err(explain)
                } else if has(|it| matches!(it, HdfMessage::Datatype(_)))
                    && !has(|it| matches!(it, HdfMessage::Dataspace(_) | HdfMessage::DataLayout(_)))
                {
                    // This is a type that was given a name.
                    Ok(Member::NoData)
                } else {
                    group.dataset(name).map(|it| Member::Dataset(it.into())).map_err(explain)
                }
            }
        }
    }

    fn dataset(&mut self, dataset: &Dataset) -> Result<()> {
        let header = self.input.hdf5.get_or_parse_header(dataset.address()).map_err(explain)?;
        let mut layout = None;
        let mut filters = Vec::new();
        let mut fill = None;
        for message in &header.messages {
            match message {
                HdfMessage::Dataspace(space) if space.dataspace_type == DataspaceType::Null => {
                    return self.tree.bare(Kind::None);
                }
                HdfMessage::ExternalFiles(_) => {
                    return Err(Error::unsupported("the dataset lies in other files"));
                }
                HdfMessage::DataLayout(message) => layout = Some(&message.layout),
                HdfMessage::FilterPipeline(pipeline) => filters = pipeline.filters.clone(),
                HdfMessage::FillValue(message) => fill = message.value.as_deref().or(fill),
                _ => {}
            }
        }
        let mut shape: Vec<usize> = dataset.shape().iter().map(|&dim| dim as usize).collect();
        if let Datatype::VarLen { kind: VarLenKind::String, .. } = dataset.dtype() {
            return self.texts(dataset, &shape);
        }
        let stored = dataset.raw_datatype().map_err(explain)?;
        let (datatype, stored) = types::unwrap_arrays(dataset.dtype(), &stored, &mut shape);
        let code = types::code(datatype, stored);
        let code = code.ok_or_else(|| {
            Error::unsupported("it holds records, references, ragged rows or unusual numbers")
        })?;
        let descr = Descr::new(&code, false, shape)?;
        let is_scalar = matches!(descr.element, Element::Number(_)) && descr.shape.is_empty();
        let kind = if is_scalar { Kind::Scalar } else { Kind::Array };
        let item_size = dataset.raw_element_size().map_err(explain)?;
        let input = &self.input;
        let mut has_gaps = false;
        descr.collect(&mut self.tree, kind, self.void_dtype, |dtype, shape| {
            let fill = fill_element(fill, dtype)?;
            let chunks = match layout.expect("the library opens no dataset without one") {
                DataLayout::Compact { data } => {
                    return LazyArray::from_bytes(dtype, shape, data.clone());
                }
                &DataLayout::Contiguous { address, size } if !input.is_undefined(address) => {
                    return LazyArray::plain(dtype, shape, input.part(address, size)?);
                }
                DataLayout::Contiguous { .. } => Chunks::unwritten(shape, fill),
                DataLayout::Chunked { address, dims, chunk_indexing, .. } => {
                    let index = Index {
                        address: *address,
                        kind: chunk_indexing.as_ref(),
                        // The size of an element may follow as one more axis.
                        chunk_shape: &dims[..dims.len().min(dataset.ndim())],
                        shape: dataset.shape(),
                        max_shape: dataset.max_dims().unwrap_or(dataset.shape()),
                        item_size,
                    };
                    Chunks::new(input, &index, shape, filters, fill)?
                }
            };
            has_gaps = chunks.has_gaps();
            LazyArray::new(dtype, shape, chunks)
        })?;
        if has_gaps { self.tree.note(FILLED, "") } else { Ok(()) }
    }

    /// Adds a leaf for each of the texts of any length in `dataset`.
    fn texts(&mut self, dataset: &Dataset, shape: &[usize]) -> Result<()> {
        if shape.contains(&0) {
            return self.tree.bare(Kind::Empty(Container::List));
        }
        self.tree.spend(dataset.raw_byte_len().map_err(explain)?)?;
        for (index, text) in dataset.read_strings().map_err(explain)?.into_iter().enumerate() {
            let depth = self.tree.enter(keys_of(index, shape))?;
            self.tree.bare(Kind::String(text))?;
            self.tree.leave(depth);
        }
        Ok(())
    }
}

/// The element of `dtype` that stands for what was not written, given the dataset's own, if any.
fn fill_element(own: Option<&[u8]>, dtype: DType) -> Result<Vec<u8>> {
    match own {
        Some(element) if element.len() == dtype.size() => Ok(element.to_vec()),
        Some(text) if text.iter().any(|&byte| byte != 0) => {
            Err(Error::unsupported("its fill value is a text or an array"))
        }
        _ => Ok(vec![0; dtype.size()]),
    }
}
