//! A call's inputs: read from files, or made up.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use devbound::{Program, TensorInfo};
use serde_json::{Value, json};

use crate::array::Array;
use crate::names::{label, list_paths};
use crate::ranges::Ranges;
use crate::shapes::{self, Size};
use crate::{npy, npz};

#[derive(clap::Args)]
pub struct InputArguments {
    /// A .npy file for the named input or else for the next one, or a .npz of named inputs [default: made-up inputs]
    #[arg(long = "input", short = 'i', value_name = "[NAME=]FILE")]
    files: Vec<PathBuf>,
    /// The shape of a made-up input, as in 0=8x32 or mask=8x32. With ranges, as in 0=2..8x32, bench draws each call's
    /// sizes [default: as the others demand, or else the least from 2]
    #[arg(long = "shape", value_name = "INPUT=SIZES", value_parser = shapes::parse, conflicts_with = "files")]
    shapes: Vec<(String, Vec<Size>)>,
}

pub struct Inputs {
    pub arrays: Vec<Array>,
    /// The file of each, unless they are made up.
    pub files: Vec<PathBuf>,
    paths: Vec<String>,
}

/// An array that is yet to be read, its file, and the input that it is for unless it is the next.
struct Given {
    input: Option<usize>,
    file: PathBuf,
    source: Source,
}

enum Source {
    Npy(Vec<u8>),
    /// An archive, and a place in it.
    Npz(Rc<RefCell<npz::Archive>>, usize),
}

impl Source {
    fn read(self, TensorInfo { dtype, max_shape, .. }: &TensorInfo) -> Result<Array> {
        match self {
            Self::Npy(bytes) => npy::read(&bytes[..], bytes.len() as u64, *dtype, max_shape),
            Self::Npz(archive, index) => archive.borrow_mut().read(index, *dtype, max_shape),
        }
    }
}

struct Wanted {
    inputs: Vec<TensorInfo>,
    paths: Vec<String>,
}

impl Wanted {
    fn of(program: &Program) -> Result<Self> {
        Ok(Self { inputs: program.inputs()?, paths: program.interface()?.input_paths })
    }

    /// By its path, by the compiled code's name, or by its index, as `numpy.savez` writes that too.
    fn find(&self, name: &str) -> Option<usize> {
        let number = ["input", "arr_"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        (self.paths.iter().position(|path| path == name))
            .or_else(|| self.inputs.iter().position(|input| input.name == name))
            .or_else(|| number.parse().ok().filter(|&index| index < self.inputs.len()))
    }

    fn require(&self, name: &str) -> Result<usize> {
        self.find(name)
            .with_context(|| format!("the model has no input {name:?}; it takes {}", list_paths(&self.paths)))
    }

    /// A file may have `=` in its name, and so may an input.
    fn split<'a>(&self, argument: &'a Path) -> Result<(Option<usize>, &'a Path)> {
        let bytes = argument.as_os_str().as_bytes();
        let halves =
            |at: usize| (String::from_utf8_lossy(&bytes[..at]), Path::new(OsStr::from_bytes(&bytes[at + 1..])));
        let splits = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] == b'=' && !argument.exists()).map(halves));
        let named = splits.iter().rfind(|(name, _)| self.find(name).is_some());
        match named.or_else(|| splits.iter().find(|(_, file)| file.exists())) {
            Some((name, file)) => Ok((Some(self.require(name)?), file)),
            None => Ok((None, argument)),
        }
    }

    fn open(&self, position: usize, argument: &Path) -> Result<Vec<Given>> {
        let (input, file) = self.split(argument)?;
        let bytes =
            std::fs::read(file).with_context(|| format!("input {}, {}", input.unwrap_or(position), file.display()))?;
        if !npz::is_npz(&bytes) {
            return Ok(vec![Given { input, file: file.into(), source: Source::Npy(bytes) }]);
        }
        ensure!(input.is_none(), "{} names its arrays itself; give it without a name", file.display());
        let members = || {
            let archive = Rc::new(RefCell::new(npz::Archive::open(bytes)?));
            let names = archive.borrow_mut().names()?;
            let named = |(index, name): (usize, &String)| {
                let source = Source::Npz(archive.clone(), index);
                Ok(Given { input: Some(self.require(name)?), file: file.into(), source })
            };
            names.iter().enumerate().map(named).collect::<Result<_>>()
        };
        members().with_context(|| file.display().to_string())
    }

    /// One for each input. Those without a name take the places that are left, in order.
    fn arrange(&self, given: Vec<Given>) -> Result<Vec<Given>> {
        let (count, mut places) = (given.len(), Vec::from_iter(self.inputs.iter().map(|_| None)));
        let (named, unnamed): (Vec<_>, Vec<_>) = given.into_iter().partition(|given| given.input.is_some());
        let has_names = !named.is_empty();
        for (index, given) in named.into_iter().filter_map(|given| Some((given.input?, given))) {
            ensure!(places[index].replace(given).is_none(), "{} is given twice", label("input", index, &self.paths));
        }
        places.iter_mut().filter(|place| place.is_none()).zip(unnamed).for_each(|(place, given)| *place = Some(given));
        let missing = Vec::from_iter(self.paths.iter().zip(&places).filter(|it| it.1.is_none()).map(|it| it.0.clone()));
        ensure!(!has_names || missing.is_empty(), "no --input gives {}; give all inputs or none", list_paths(&missing));
        ensure!(
            count == places.len(),
            "the number of --input files is {count}, but the model takes {}; give all of them or none",
            places.len()
        );
        Ok(places.into_iter().flatten().collect())
    }
}

impl InputArguments {
    pub fn has_ranges(&self) -> bool {
        self.shapes.iter().flat_map(|(_, sizes)| sizes).any(|size| size.range().is_some())
    }

    pub fn ranges<'p>(&self, program: &'p Program) -> Result<Ranges<'p>> {
        Ranges::new(program, &self.sizes_by_input(&Wanted::of(program)?)?)
    }

    pub fn read(&self, program: &Program) -> Result<Inputs> {
        ensure!(!self.has_ranges(), "only bench draws sizes from a range; give --shape one number for each size");
        let wanted = Wanted::of(program)?;
        if self.files.is_empty() {
            return Ok(Inputs { arrays: self.made_up(program, &wanted)?, files: Vec::new(), paths: wanted.paths });
        }
        let (mut given, mut arrays, mut files) = (Vec::new(), Vec::new(), Vec::new());
        for (position, argument) in self.files.iter().enumerate() {
            given.extend(wanted.open(position, argument)?);
        }
        for (index, Given { file, source, .. }) in wanted.arrange(given)?.into_iter().enumerate() {
            let subject = || format!("{}, {}", label("input", index, &wanted.paths), file.display());
            arrays.push(source.read(&wanted.inputs[index]).with_context(subject)?);
            files.push(file);
        }
        Ok(Inputs { arrays, files, paths: wanted.paths })
    }

    fn sizes_by_input(&self, wanted: &Wanted) -> Result<Vec<Option<&[Size]>>> {
        let mut given = vec![None; wanted.inputs.len()];
        for (name, shape) in &self.shapes {
            let index = name.parse().or_else(|_| wanted.require(name))?;
            let Some(place) = given.get_mut(index) else {
                bail!("--shape names input {index}, but the model has {}, counted from 0", wanted.inputs.len());
            };
            *place = Some(&shape[..]);
        }
        Ok(given)
    }

    fn made_up(&self, program: &Program, wanted: &Wanted) -> Result<Vec<Array>> {
        let shapes = shapes::complete(program, &shapes::fixed_sizes(&self.sizes_by_input(wanted)?))?;
        wanted.inputs.iter().zip(shapes).map(|(input, shape)| Array::made_up(input.dtype, shape)).collect()
    }
}

impl Inputs {
    /// A line and an object for each input.
    pub fn describe(&self) -> (Vec<String>, Vec<Value>) {
        let describe = |(index, array): (usize, &Array)| {
            let (file, stored) =
                (self.files.get(index).map(|file| file.to_string_lossy()), npy::stored_as(array.dtype));
            let origin = match &file {
                None => "made up".into(),
                Some(file) if stored == array.dtype => format!("from {file}"),
                Some(file) => format!("from the {stored} in {file}"),
            };
            let mut object = array.to_json();
            (object["file"], object["path"]) = (json!(file), json!(self.paths[index]));
            (format!("{}: {array}, {origin}", label("input", index, &self.paths)), object)
        };
        self.arrays.iter().enumerate().map(describe).unzip()
    }
}
