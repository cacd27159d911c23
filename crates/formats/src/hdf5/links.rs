//! Listing all that a group links to.
//!
//! The library's own listing passes over links to other files, links to nothing and damaged objects,
//! which would then vanish without a word. So this one is put together from its parsers.

use std::ffi::CStr;

use hdf5_reader::btree_v2::{self, BTreeV2Header, BTreeV2Record};
use hdf5_reader::error::{Error, Result};
use hdf5_reader::fractal_heap::{FractalHeap, FractalHeapDirectBlockCache};
use hdf5_reader::messages::link::{self, LinkTarget};
use hdf5_reader::messages::{
    HdfMessage, link_info::LinkInfoMessage, symbol_table_msg::SymbolTableMessage,
};
use hdf5_reader::{btree_v1, io::Cursor, local_heap::LocalHeap, symbol_table::SymbolTableNode};

use super::input::Input;

/// The kind of a symbol table's entry that is a soft link.
const SOFT_ENTRY: u32 = 2;

/// The name and target of each link of the group whose header lies at `address`.
pub(super) fn of_group(input: &Input, address: u64) -> Result<Vec<(String, LinkTarget)>> {
    let mut links = Vec::new();
    for message in &input.hdf5.get_or_parse_header(address)?.messages {
        match message {
            HdfMessage::Link(link) => links.push((link.name.clone(), link.target.clone())),
            HdfMessage::SymbolTable(table) => links.extend(in_symbol_table(input, table)?),
            HdfMessage::LinkInfo(info) if !input.is_undefined(info.fractal_heap_address) => {
                links.extend(in_heap(input, info)?);
            }
            _ => {}
        }
    }
    Ok(links)
}

/// The links of an old group: a B-tree of symbol nodes, whose names lie in a local heap.
fn in_symbol_table(input: &Input, table: &SymbolTableMessage) -> Result<Vec<(String, LinkTarget)>> {
    let file = input.hdf5.storage();
    let (offset, length) = input.widths();
    let heap = LocalHeap::parse_at_storage(file, table.heap_address, offset, length)?;
    let names = file.read_range(heap.data_segment_address, heap.data_segment_size as usize)?;
    let name_at = |start: u64| {
        let name =
            names.get(start as usize..).and_then(|rest| CStr::from_bytes_until_nul(rest).ok());
        let name = name.and_then(|name| name.to_str().ok()).map(str::to_owned);
        name.ok_or_else(|| Error::InvalidData("a name in a group is cut off or not UTF-8".into()))
    };
    let root = table.btree_address;
    let mut links = Vec::new();
    for (_, node) in
        btree_v1::collect_btree_v1_leaves_storage(file, root, offset, length, None, &[], None)?
    {
        // The node's eight bytes of header end with the number of its entries.
        let count = Cursor::new(&file.read_range(node.saturating_add(6), 2)?).read_u16_le()?;
        let bytes =
            file.read_range(node, 8 + usize::from(count) * (2 * usize::from(offset) + 24))?;
        for entry in SymbolTableNode::parse(&mut Cursor::new(&bytes), offset, length)?.entries {
            let target = if entry.cache_type == SOFT_ENTRY {
                let start = Cursor::new(&entry.scratch).read_u32_le()?;
                LinkTarget::Soft { path: name_at(start.into())? }
            } else {
                LinkTarget::Hard { address: entry.object_header_address }
            };
            links.push((name_at(entry.link_name_offset)?, target));
        }
    }
    Ok(links)
}

/// The links of a new group that has too many for its header: a B-tree of their places in a fractal
/// heap.
fn in_heap(input: &Input, info: &LinkInfoMessage) -> Result<Vec<(String, LinkTarget)>> {
    let file = input.hdf5.storage();
    let (offset, length) = input.widths();
    let heap = FractalHeap::parse_at_storage(file, info.fractal_heap_address, offset, length)?;
    let index =
        BTreeV2Header::parse_at_storage(file, info.btree_name_index_address, offset, length)?;
    let mut blocks = FractalHeapDirectBlockCache::default();
    let mut links = Vec::new();
    for record in
        btree_v2::collect_btree_v2_records_storage(file, &index, offset, length, None, &[], None)?
    {
        if let BTreeV2Record::LinkNameHash { heap_id, .. } = record {
            let bytes =
                heap.get_object_storage_cached(&heap_id, file, offset, length, &mut blocks)?;
            let link = link::parse(&mut Cursor::new(&bytes), offset, length, bytes.len())?;
            links.push((link.name, link.target));
        }
    }
    Ok(links)
}
