//! The edits that bind a model library's imports to our functions without exporting any of them.

use std::collections::HashSet;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, SymbolInfo, Verneed};
use object::pod::{Pod, bytes_of, bytes_of_slice};
use object::read::elf::{ProgramHeader, Sym};

use super::Result;
use super::library::{Edit, Library, corrupt, name_at};
use super::limits::{MAX_LINKING_ENTRIES, Total};

/// The `.gnu.version` entry of a symbol that asks for no version.
const UNVERSIONED: u16 = 1;

/// The version requirements, split by whether their library stays.
#[derive(Default)]
struct Requirements<'a> {
    kept: Vec<&'a Verneed<LE>>,
    dropped_versions: HashSet<u16>,
    /// File offset of the first requirement, kept or not.
    start: usize,
}

impl<'a> Library<'a> {
    /// Edits that make a copy of the file loadable beside anything else in the process.
    ///
    /// Each symbol that `resolve` knows becomes a hidden absolute symbol at that address. Each needed library that
    /// `keep` declines is dropped, with the versions required of it. Search paths and the request for an executable
    /// stack go too, and unique symbols become weak so that `dlclose` can unload the library. Its inline functions
    /// become local, which spares the loader a search of the whole process for each.
    pub fn binding_edits(
        &self,
        resolve: impl Fn(&str) -> Option<usize>,
        keep: impl Fn(&str) -> bool,
    ) -> Result<Vec<Edit>> {
        let requirements = self.requirements(&keep)?;
        let mut edits = self.symbol_edits(resolve);
        edits.extend(self.version_edits(&requirements)?);
        edits.push(self.dynamic_edit(&keep, &requirements)?);
        for segment in self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_GNU_STACK) {
            // Loading would otherwise make every thread's stack executable, or fail from glibc 2.41 on.
            edits.push(self.edit(segment, |segment| segment.p_flags.set(LE, elf::PF_R | elf::PF_W)));
        }
        Ok(edits)
    }

    /// `part` must be borrowed from the file.
    fn offset_of<T: ?Sized>(&self, part: &T) -> usize {
        std::ptr::from_ref(part).addr() - self.bytes.as_ptr().addr()
    }

    fn edit<T: Pod>(&self, original: &T, change: impl FnOnce(&mut T)) -> Edit {
        let mut changed = *original;
        change(&mut changed);
        Edit { offset: self.offset_of(original), bytes: bytes_of(&changed).to_vec() }
    }

    fn symbol_edits(&self, resolve: impl Fn(&str) -> Option<usize>) -> Vec<Edit> {
        let edit = |&(name, symbol): &(&str, &elf::Sym64<LE>)| {
            if symbol.is_weak() && symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE) {
                return Some(
                    self.edit(symbol, |symbol| symbol.st_info = SymbolInfo::new(elf::STB_LOCAL, elf::STT_FUNC)),
                );
            }
            if let Some(address) = resolve(name) {
                return Some(self.edit(symbol, |symbol| {
                    symbol.st_info = SymbolInfo::new(elf::STB_LOCAL, symbol.st_type());
                    symbol.st_other = symbol.st_other.with_visibility(elf::STV_HIDDEN);
                    symbol.st_shndx.set(LE, elf::SHN_ABS);
                    symbol.st_value.set(LE, address as u64);
                }));
            }
            (symbol.st_bind() == elf::STB_GNU_UNIQUE)
                .then(|| self.edit(symbol, |symbol| symbol.st_info = SymbolInfo::new(elf::STB_WEAK, symbol.st_type())))
        };
        self.symbols.iter().filter_map(edit).collect()
    }

    fn requirements(&self, keep: impl Fn(&str) -> bool) -> Result<Requirements<'a>> {
        let mut requirements = Requirements::default();
        let Some((libraries, _)) = self.sections.gnu_verneed(LE, self.bytes).map_err(corrupt)? else {
            return Ok(requirements);
        };
        let mut count = Total::new(MAX_LINKING_ENTRIES, "required versions");
        for (index, library) in libraries.enumerate() {
            let (library, versions) = library.map_err(corrupt)?;
            count.add(1 + usize::from(library.vn_cnt.get(LE)))?;
            if index == 0 {
                requirements.start = self.offset_of(library);
            }
            if keep(name_at(self.strings, library.vn_file.get(LE))?) {
                requirements.kept.push(library);
                continue;
            }
            for version in versions {
                requirements.dropped_versions.insert(version.map_err(corrupt)?.vna_other(LE).index().0);
            }
        }
        Ok(requirements)
    }

    /// Unlinks the requirements on dropped libraries, over which the loader would end the process.
    fn version_edits(&self, requirements: &Requirements<'a>) -> Result<Vec<Edit>> {
        let mut edits = Vec::new();
        for (index, &library) in requirements.kept.iter().enumerate() {
            let next = requirements.kept.get(index + 1);
            let distance = next.map_or(0, |&next| self.offset_of(next) - self.offset_of(library));
            edits.push(self.edit(library, |library| library.vn_next.set(LE, distance as u32)));
        }
        let versions = self.sections.gnu_versym(LE, self.bytes).map_err(corrupt)?.map_or(&[][..], |(table, _)| table);
        for version in versions {
            if requirements.dropped_versions.contains(&version.0.get(LE).index().0) {
                edits.push(Edit { offset: self.offset_of(version), bytes: UNVERSIONED.to_le_bytes().to_vec() });
            }
        }
        Ok(edits)
    }

    /// The dynamic section without the entries that go, padded with terminators.
    fn dynamic_edit(&self, keep: impl Fn(&str) -> bool, requirements: &Requirements<'a>) -> Result<Edit> {
        let defines_versions = self.dynamic.iter().any(|entry| entry.d_tag.get(LE) == elf::DT_VERDEF);
        let first_kept = requirements.kept.first().map(|&library| self.offset_of(library) - requirements.start);
        let mut entries: Vec<Dyn64<LE>> = Vec::new();
        for mut entry in self.dynamic.iter().copied() {
            let value = entry.d_val.get(LE);
            let new_value = match entry.d_tag.get(LE) {
                elf::DT_RPATH | elf::DT_RUNPATH => None,
                elf::DT_NEEDED => keep(name_at(self.strings, value)?).then_some(value),
                elf::DT_VERNEED => first_kept.map(|skipped| value.wrapping_add(skipped as u64)),
                elf::DT_VERNEEDNUM => first_kept.map(|_| requirements.kept.len() as u64),
                elf::DT_VERSYM => (first_kept.is_some() || defines_versions).then_some(value),
                _ => Some(value),
            };
            if let Some(value) = new_value {
                entry.d_val.set(LE, value);
                entries.push(entry);
            }
        }
        let mut bytes = bytes_of_slice(&entries).to_vec();
        bytes.resize(size_of_val(self.dynamic), 0);
        Ok(Edit { offset: self.offset_of(self.dynamic), bytes })
    }
}
