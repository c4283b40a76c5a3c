//! AOTInductor's `.pt2` package: a zip archive whose members are borrowed in place.

use std::collections::BTreeMap;
use std::io::Cursor;

use super::archive::{self, Member};
use super::limits::{MAX_MODELS, at_most};
use super::{Result, TensorSpec, json, lossy, wrapper_source};

const MODELS_FOLDER: &str = "data/aotinductor/";
const WEIGHTS_FOLDER: &str = "data/weights/";

/// Whether the bytes start as a zip archive does.
pub fn is_pt2(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04")
}

pub struct Pt2<'a> {
    models: BTreeMap<String, Vec<Member<'a>>>,
    /// Pickled weights, by file name.
    weights: BTreeMap<String, Member<'a>>,
}

#[derive(Clone, Debug)]
pub struct Model<'a> {
    pub library: &'a [u8],
    /// The kernel images kept beside the library, by file name.
    pub kernels: Vec<(String, &'a [u8])>,
    pub weights_blob: Option<&'a [u8]>,
    /// `None` if the package lacks the wrapper's source, which alone describes them.
    pub inputs: Option<Vec<TensorSpec>>,
    /// The operators that the library would hand to PyTorch's proxy executor.
    pub proxied_operators: Vec<String>,
}

/// The members that one model is read from.
pub(crate) struct Selection<'p, 'a> {
    pub library: &'p Member<'a>,
    pub source: Option<&'p Member<'a>>,
    pub weights_blob: Option<&'p Member<'a>>,
    pub weights_config: Option<&'p Member<'a>>,
    /// The exporter's notes, as a JSON object.
    pub metadata: Option<&'p Member<'a>>,
    kernels: Vec<&'p Member<'a>>,
    /// The proxy executor's calls, as a JSON object.
    pub operators: Option<&'p Member<'a>>,
}

impl<'a> Selection<'_, 'a> {
    /// Those with no weights in them.
    pub fn small(&self) -> impl Iterator<Item = &Member<'a>> {
        self.kernels.iter().copied().chain([self.source, self.weights_config, self.operators].into_iter().flatten())
    }

    /// It reads only the small members, and checks none.
    pub fn model(&self) -> Result<Model<'a>> {
        let contents = |member: Option<&Member<'a>>| member.map(Member::contents).transpose();
        let kernel = |member: &&Member<'a>| Ok((member.name().to_owned(), member.contents()?));
        let inputs = contents(self.source)?.map(|source| wrapper_source::inputs(&lossy(source)));
        Ok(Model {
            library: self.library.contents()?,
            kernels: self.kernels.iter().map(kernel).collect::<Result<_>>()?,
            weights_blob: contents(self.weights_blob)?,
            inputs: inputs.transpose()?.flatten(),
            proxied_operators: contents(self.operators)?.map_or(Ok(Vec::new()), proxied_operators)?,
        })
    }
}

impl<'a> Pt2<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if !is_pt2(bytes) {
            return Err(malformed!("this is not a .pt2 package: it is not a zip archive"));
        }
        Self::from_members(archive::members(bytes, Cursor::new(bytes))?)
    }

    /// A model's files are `[ARCHIVE/]data/aotinductor/MODEL/[FOLDERS/]FILE`.
    pub(crate) fn from_members(members: Vec<Member<'a>>) -> Result<Self> {
        let (mut models, mut weights) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for member in members {
            if let Some((model, _)) = member.path.split_once(MODELS_FOLDER).and_then(|(_, rest)| rest.split_once('/')) {
                models.entry(model.to_owned()).or_default().push(member);
            } else if member.path.contains(WEIGHTS_FOLDER) {
                weights.insert(member.name().to_owned(), member);
            }
        }
        if models.is_empty() {
            return Err(unsupported!(
                "the archive holds no compiled model; make one with torch._inductor.aoti_compile_and_package"
            ));
        }
        at_most(MAX_MODELS, models.len(), "models")?;
        Ok(Self { models, weights })
    }

    pub fn model_names(&self) -> Vec<&str> {
        self.models.keys().map(String::as_str).collect()
    }

    /// The model's files must not be compressed, and their CRCs are checked.
    pub fn model(&self, name: &str) -> Result<Model<'a>> {
        let selection = self.select(name)?;
        selection.small().chain([selection.library]).chain(selection.weights_blob).try_for_each(Member::verify)?;
        selection.model()
    }

    pub(crate) fn select(&self, name: &str) -> Result<Selection<'_, 'a>> {
        let Some(members) = self.models.get(name) else {
            return Err(unsupported!("the package has no model {name:?}; name one of {:?}", self.model_names()));
        };
        let ending = |suffix: &'static str| members.iter().filter(move |member| member.path.ends_with(suffix));
        Ok(Selection {
            library: ending(".so").next().ok_or_else(|| {
                unsupported!("model {name:?} has no compiled Linux library; export it without package_cpp_only")
            })?,
            source: ending(".wrapper.cpp").next(),
            weights_blob: ending("_weights.blob").next(),
            weights_config: ending("/weights_config.json").next(),
            metadata: ending(".wrapper_metadata.json").next(),
            kernels: [".cubin", ".fatbin", ".ptx"].into_iter().flat_map(ending).collect(),
            operators: ending(".wrapper.json").next(),
        })
    }

    /// All that reading the model may take.
    pub(crate) fn members_for(&self, name: &str) -> Result<Vec<&Member<'a>>> {
        let Selection { library, source, weights_blob, weights_config, metadata, kernels, operators } =
            self.select(name)?;
        let pickled = self.weights.values().filter(|_| weights_config.is_some());
        let single = [Some(library), source, weights_blob, weights_config, metadata, operators].into_iter().flatten();
        Ok(single.chain(kernels).chain(pickled).collect())
    }

    /// The libraries and the weights of all models.
    pub(crate) fn essence(&self) -> impl Iterator<Item = &Member<'a>> {
        let models = self.models.keys().filter_map(|name| self.select(name).ok());
        models.flat_map(|model| [Some(model.library), model.weights_blob]).flatten().chain(self.weights.values())
    }

    pub(crate) fn weight_file(&self, name: &str) -> Result<&Member<'a>> {
        self.weights.get(name).ok_or_else(|| malformed!("the package lacks {WEIGHTS_FOLDER}{name}"))
    }
}

fn proxied_operators(text: &[u8]) -> Result<Vec<String>> {
    let list: serde_json::Value = json::parse(text, "the package's list of external operators")?;
    let nodes = list["nodes"].as_array().into_iter().flatten();
    let mut operators: Vec<String> = nodes.filter_map(|node| Some(node["node"]["target"].as_str()?.into())).collect();
    operators.sort();
    operators.dedup();
    Ok(operators)
}
