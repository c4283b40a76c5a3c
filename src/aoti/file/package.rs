//! Reads one model out of a `.pt2`.

use std::collections::HashMap;

use super::checks::{Check, explain};
use super::mapping::Files;
use super::notes::Notes;
use super::origin::{Data, NamedData, choose};
use crate::error::{Error, Result, error};
use crate::format::archive::{self, Member};
use crate::format::library::{Library as Elf, outline};
use crate::format::payload::Weights;
use crate::format::pickle;
use crate::format::pt2::{Model, Pt2, Selection};
use crate::host;

pub struct Package<'a> {
    pub model: Model<'a>,
    pub elf: Elf<'a>,
    /// The C++ that the library was compiled from.
    pub source: Option<&'a str>,
    /// The list of the proxy executor's calls.
    pub proxy_calls: Option<&'a [u8]>,
    pub pickled: Option<Pickled<'a>>,
    /// It covers any weights inside the library, and must pass before the library's code runs.
    pub library_check: Option<Check<'a>>,
    /// Of the weights that are outside the library. All else has been checked.
    pub weight_checks: Vec<Check<'a>>,
    pub has_siblings: bool,
    pub notes: Notes,
}

pub struct Pickled<'a> {
    pub weights: Weights,
    storages: HashMap<String, &'a [u8]>,
}

impl NamedData for Pickled<'_> {
    fn get(&self, key: &str) -> Result<Data<'_>> {
        Ok(Box::new(self.storages[key]))
    }
}

pub fn parse<'a>(files: &Files, bytes: &'a [u8]) -> Result<Pt2<'a>> {
    Ok(Pt2::from_members(archive::members(bytes, files.reader(bytes))?)?)
}

pub fn with_package<T>(
    files: &Files,
    bytes: &[u8],
    wanted: Option<&str>,
    then: impl FnOnce(&Package) -> Result<T>,
) -> Result<T> {
    let archive = parse(files, bytes)?;
    let names = archive.model_names();
    let name = choose(wanted, &names, "model")?;
    let has_siblings = names.len() > 1;
    let members = archive.members_for(name)?;
    let notes = Notes::of_package(&archive, name);
    if members.iter().all(|member| member.is_plain) {
        return then(&read(files, &archive, notes, has_siblings)?);
    }
    let mut unpacked = Vec::new();
    let room = archive::unpacked_bytes(&members)?;
    unpacked.try_reserve_exact(room).map_err(|_| host::out_of_memory(format_args!("{room} bytes, to unpack it")))?;
    archive::unpack(&members, files.reader(bytes), &mut unpacked)?;
    then(&read(files, &parse(files, &unpacked)?, notes, has_siblings)?)
}

fn check_of<'a>(member: &Member<'a>) -> Option<Check<'a>> {
    member.digest.map(|digest| Check { subject: member.name().into(), bytes: member.stored, digest })
}

fn read<'a>(files: &Files, archive: &Pt2<'a>, mut notes: Notes, has_siblings: bool) -> Result<Package<'a>> {
    let selection = archive.select(&notes.method)?;
    selection.metadata.map_or(Ok(()), |member| notes.add_metadata(files, member))?;
    let library_check = check_of(selection.library);
    files.hold_all(selection.small().map(|member| member.stored))?;
    selection.small().try_for_each(Member::verify)?;
    let held =
        hold_library(files, selection.library.stored).map_err(|error| explain(files, library_check.as_slice(), error));
    let elf = held?;
    let model = selection.model()?;

    let mut weight_checks = Vec::from_iter(selection.weights_blob.and_then(check_of));
    // A package can have its weights both ways, and a library that holds them uses its own.
    let is_elsewhere = elf.weight_bytes() == 0 && selection.weights_blob.is_none();
    let pickled = if is_elsewhere { read_pickled(files, archive, &selection, &mut weight_checks)? } else { None };
    let source = selection.source.and_then(|source| str::from_utf8(source.stored).ok());
    let proxy_calls = selection.operators.map(|member| member.stored);
    Ok(Package { model, elf, source, proxy_calls, pickled, library_check, weight_checks, has_siblings, notes })
}

/// Holds all but the weights in it.
fn hold_library<'a>(files: &Files, library: &'a [u8]) -> Result<Elf<'a>> {
    outline(library, |part| files.hold(part).map(drop))?;
    let elf = Elf::parse(library)?;
    // One that has its weights appended keeps a note of them in their place, and a mark after them.
    let weights = &library[elf.constants_range().unwrap_or_default()];
    files.hold_head(weights)?;
    files.hold(&library[library.len().saturating_sub(size_of::<u64>())..])?;
    files.hold_all(elf.code_ranges().map(|range| &library[range]))?;
    Ok(elf)
}

fn read_pickled<'a>(
    files: &Files,
    archive: &Pt2<'a>,
    selection: &Selection<'_, 'a>,
    checks: &mut Vec<Check<'a>>,
) -> Result<Option<Pickled<'a>>> {
    let Some(config) = selection.weights_config else { return Ok(None) };
    let mut found = HashMap::new();
    let mut weights = Vec::new();
    for view in pickle::views(config.stored)? {
        if !found.contains_key(&view.file) {
            let member = archive.weight_file(&view.file)?;
            let check = check_of(member);
            let storage = read_storage(files, member.stored).map_err(|error| {
                explain(files, check.as_slice(), error.about(format_args!("the weight {:?}", view.name)))
            });
            found.insert(view.file.clone(), storage?);
            checks.extend(check);
        }
        let (storage, bytes) = &found[&view.file];
        weights.push(view.of(storage, bytes.len())?);
    }
    let storages = found.into_iter().map(|(file, (_, bytes))| (file, bytes)).collect();
    Ok(Some(Pickled { weights: Weights::Named(weights), storages }))
}

/// A saved tensor is an archive of its own.
fn read_storage<'a>(files: &Files, saved: &'a [u8]) -> Result<(pickle::Storage, &'a [u8])> {
    let members = archive::members(saved, files.reader(saved))?;
    let find = |ending: &str| -> Result<&'a [u8]> {
        let lacks = || error!(DEVBOUND_ERROR_INVALID_FILE, "its file lacks {ending}");
        members.iter().find(|member| member.path.ends_with(ending)).ok_or_else(lacks)?.contents().map_err(Error::from)
    };
    let mut pickled = Vec::new();
    files
        .stream(find("/data.pkl")?, |chunk| Ok(pickled.try_reserve(chunk.len()).map(|()| pickled.extend(chunk))?))?;
    let storage = pickle::storage(&pickled)?;
    find(&format!("/data/{}", storage.key)).map(|bytes| (storage, bytes))
}
