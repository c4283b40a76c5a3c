//! What a file says about a model beside its code: the exporter's metadata, and which model it is.
//!
//! What cannot be read is left out, unless it may hold the exporter's guards or declarations.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::mapping::Files;
use super::origin::NamedData;
use crate::error::Result;
use crate::format::archive::Member;
use crate::format::digest::Digest;
use crate::format::json;
use crate::format::payload::Payload;
use crate::format::pt2::Pt2;
use crate::format::pte::{Method, Pte};

/// The keys under which the metadata has the nesting of the inputs and of the outputs.
pub const NESTING_KEYS: [&str; 2] = ["in_spec", "out_spec"];

#[derive(Clone)]
pub struct Notes {
    pub method: String,
    /// The same for every method of a file, on every GPU. Saved states hold it, so **how it is made must never
    /// change**.
    pub identity: String,
    pub metadata: BTreeMap<String, String>,
}

/// A digest of the digests that a file has already, so that it costs a load next to nothing.
#[derive(Default)]
struct Identity(Sha256);

impl Identity {
    fn add(&mut self, bytes: &[u8]) {
        self.0.update((bytes.len() as u64).to_le_bytes());
        self.0.update(bytes);
    }

    fn add_from(&mut self, files: &Files, part: &[u8]) -> Result<()> {
        self.0.update((part.len() as u64).to_le_bytes());
        files.stream(part, |chunk| {
            self.0.update(chunk);
            Ok(())
        })
    }

    /// Where the key has no digest, the first page stands in for one. A library has its build ID there.
    fn add_named(&mut self, files: &Files, key: &str, bytes: &[u8]) -> Result<()> {
        const PAGE: usize = 4096;
        self.add(key.as_bytes());
        self.add(&(bytes.len() as u64).to_le_bytes());
        if Digest::in_key(key).is_some() { Ok(()) } else { self.add_from(files, &bytes[..bytes.len().min(PAGE)]) }
    }

    fn finish(self) -> String {
        hex::encode(self.0.finalize())
    }
}

impl Notes {
    pub fn of_program(files: &Files, program: &Pte, name: &str, method: &Method) -> Result<Self> {
        let mut identity = Identity::default();
        for (key, bytes) in program.all_named_data().sorted_by_key(|&(key, _)| key) {
            identity.add_named(files, key, bytes)?;
        }
        // A payload has the keys of its weights.
        for (name, payload) in program.payloads() {
            identity.add(name.as_bytes());
            identity.add_from(files, payload)?;
        }
        let specs = method.compile_specs.iter().filter_map(|&(key, value)| Some((key, str::from_utf8(value).ok()?)));
        let nesting = NESTING_KEYS.into_iter().zip(program.nesting(name).into_iter().flatten());
        let texts = specs.chain(nesting).map(|(key, text)| (key, text.to_owned()));
        let metadata = program.constants().chain(texts).map(|(key, text)| (key.into(), text)).collect();
        Ok(Self { method: name.into(), identity: identity.finish(), metadata })
    }

    pub fn of_delegate(
        files: &Files,
        name: &str,
        bytes: &[u8],
        payload: &Payload,
        data: &dyn NamedData,
    ) -> Result<Self> {
        let mut identity = Identity::default();
        identity.add(bytes);
        for key in payload.variants.iter().map(|variant| &variant.library_key) {
            if let Some(library) = Digest::in_key(key).is_none().then(|| data.get(key).ok()).flatten() {
                identity.add_named(files, key, &library)?;
            }
        }
        Ok(Self { method: name.into(), identity: identity.finish(), metadata: BTreeMap::new() })
    }

    /// Zipping a package again changes nothing here. Its metadata is added later.
    pub fn of_package(archive: &Pt2, name: &str) -> Self {
        let mut identity = Identity::default();
        for member in archive.essence() {
            identity.add(member.name().as_bytes());
            identity.add(&member.unpacked_bytes.to_le_bytes());
            identity.add(member.digest.map(|digest| digest.to_string()).unwrap_or_default().as_bytes());
        }
        Self { method: name.into(), identity: identity.finish(), metadata: BTreeMap::new() }
    }

    pub fn add_metadata(&mut self, files: &Files, member: &Member) -> Result<()> {
        json::check(files.hold(member.stored)?, "the package's metadata")?;
        member.verify()?;
        let object = match json::parse(member.stored, "the package's metadata") {
            Err(error) if memchr::memmem::find(member.stored, b"devbound.").is_some() => return Err(error.into()),
            object => object.ok(),
        };
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let entries: BTreeMap<String, Value> = object.unwrap_or_default();
        self.metadata.extend(entries.into_iter().map(|(key, value)| (key, text(value))));
        Ok(())
    }
}
