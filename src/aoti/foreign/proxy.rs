//! The calls of a package's proxy executor. The package lists their arguments, and the library passes the tensors and the
//! integers among those, in two flat lists.

use serde_json::Value as Json;

use crate::aoti::c_values::tensor;
use crate::error::{Result, error, fail};
use crate::format::DType;
use crate::ops::{Place, Tensor};
use crate::plan::operators::{Arguments, Value};

/// What only a call tells.
#[derive(Clone, Copy, PartialEq)]
enum Passed {
    Tensor,
    /// An integer that follows from the shapes.
    Size,
}

pub struct ProxyCall {
    pub operator: String,
    arguments: Arguments<Passed>,
    results: Vec<Value<Passed>>,
}

pub fn parse(json: &[u8]) -> Result<Vec<ProxyCall>> {
    let corrupt = || error!(DEVBOUND_ERROR_INVALID_FILE, "the package's list of external operators is corrupt");
    let listed: Json = crate::format::json::parse(json, "the package's list of external operators")?;
    let parse_call = |node: &Json| {
        let operator = node["target"].as_str().ok_or_else(corrupt)?;
        let parse_value = |stated: &Json| {
            value(stated).ok_or_else(|| {
                error!(
                    DEVBOUND_ERROR_UNSUPPORTED,
                    "operator {operator} takes or gives {stated}, which cannot be passed on"
                )
            })
        };
        let argument = |it: &Json| Ok((it["name"].as_str().ok_or_else(corrupt)?.into(), parse_value(&it["arg"])?));
        Ok(ProxyCall {
            operator: operator.into(),
            arguments: items(&node["inputs"]).map(argument).collect::<Result<_>>()?,
            results: items(&node["outputs"]).map(parse_value).collect::<Result<_>>()?,
        })
    };
    items(&listed["nodes"]).map(|node| parse_call(&node["node"])).collect()
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

/// An object with one key, which names its kind.
fn value(stated: &Json) -> Option<Value<Passed>> {
    stated.as_object()?.iter().next().and_then(|(kind, content)| of_kind(kind, content))
}

fn of_kind(kind: &str, content: &Json) -> Option<Value<Passed>> {
    let named = |names: &[(u64, &str)]| names.iter().find(|it| content == it.0).map(|it| Value::Text(it.1.into()));
    Some(match kind {
        "as_none" => Value::None,
        "as_tensor" => Value::Tensor(Passed::Tensor),
        "as_name" => Value::Tensor(Passed::Size),
        "as_int" => Value::Int(content.as_i64()?),
        // JSON has no numbers for these, so the infinities and NaN are strings.
        "as_float" => Value::Float(content.as_f64().or_else(|| content.as_str()?.parse().ok())?),
        "as_bool" => Value::Bool(content.as_bool()?),
        "as_string" => Value::Text(content.as_str()?.into()),
        "as_sym_int" | "as_optional_tensor" => value(content)?,
        "as_scalar_type" => Value::DType(dtype(content.as_i64()?)?),
        "as_layout" => named(&[(7, "strided")])?,
        "as_memory_format" => {
            named(&[(1, "contiguous_format"), (2, "channels_last"), (3, "channels_last_3d"), (4, "preserve_format")])?
        }
        "as_device" if content["type"] == "cpu" || content["type"] == "cuda" => {
            Value::Device { is_host: content["type"] == "cpu" }
        }
        plural => {
            let kind = plural.strip_suffix('s')?;
            Value::List(content.as_array()?.iter().map(|item| of_kind(kind, item)).collect::<Option<_>>()?)
        }
    })
}

/// The exporter's numbers are not those of the C interface.
fn dtype(code: i64) -> Option<DType> {
    match code {
        1..=12 => DType::from_torch(code as i32 - 1),
        13 => Some(DType::Bfloat16),
        28 => Some(DType::Uint16),
        29 => Some(DType::Float8E4m3fn),
        30 => Some(DType::Float8E5m2),
        _ => None,
    }
}

/// What is left of the two lists.
struct Given<'g> {
    integers: std::slice::Iter<'g, i64>,
    handles: std::slice::Iter<'g, *mut Tensor>,
    /// Whether an integer of the package's list was not the next one of the library's.
    differs: bool,
    has_sizes: bool,
}

impl Given<'_> {
    fn handle(&mut self) -> Result<*mut Tensor> {
        self.handles.next().copied().ok_or_else(|| error!(DEVBOUND_ERROR_MODEL, "it is passed too few tensors"))
    }

    /// # Safety
    /// The handles must be null or alive.
    unsafe fn fill(&mut self, stated: &Value<Passed>) -> Result<Value<Tensor>> {
        // SAFETY: passed on from the caller.
        unsafe {
            Ok(match stated {
                Value::Tensor(Passed::Tensor) => Value::Tensor(tensor(self.handle()?.as_ref())?.clone()),
                Value::Tensor(Passed::Size) => {
                    let size = self.integers.next();
                    self.has_sizes = true;
                    self.differs |= size.is_none();
                    Value::Int(size.copied().unwrap_or(0))
                }
                Value::Int(number) => {
                    self.differs |= self.integers.next() != Some(number);
                    Value::Int(*number)
                }
                Value::List(items) => Value::List(items.iter().map(|item| self.fill(item)).collect::<Result<_>>()?),
                other => other.map(&mut |_| unreachable!("it has no tensor")),
            })
        }
    }
}

impl ProxyCall {
    /// The arguments, and the handles that the results go to.
    ///
    /// # Safety
    /// The handles must be null or alive.
    unsafe fn read(&self, mut given: Given) -> Result<(Arguments<Tensor>, Vec<*mut Tensor>)> {
        // SAFETY: passed on from the caller.
        unsafe {
            let arguments = self.arguments.iter().map(|(name, stated)| Ok((name.clone(), given.fill(stated)?)));
            let arguments = arguments.collect::<Result<_>>()?;
            let places = given.handles.as_slice();
            self.results.iter().try_for_each(|stated| given.fill(stated).map(drop))?;
            // Which integers the library passes depends on the schema, which the package lacks. Only a size needs them.
            if given.handles.len() > 0 || given.has_sizes && (given.differs || given.integers.len() > 0) {
                fail!(DEVBOUND_ERROR_UNSUPPORTED, "the library passes it other arguments than the package lists");
            }
            // An argument that is changed and returned is passed again, as it is.
            let is_blank = |place: &*mut Tensor| place.as_ref().is_some_and(|it| it.storage.place == Place::Nowhere);
            Ok((arguments, places.iter().copied().filter(is_blank).collect()))
        }
    }

    /// `compute` gets the arguments, and how many results are wanted.
    ///
    /// # Safety
    /// As for [`ProxyCall::read`].
    pub unsafe fn run(
        &self,
        integers: &[i64],
        handles: &[*mut Tensor],
        compute: impl FnOnce(&Arguments<Tensor>, usize) -> Result<Vec<Tensor>>,
    ) -> Result<()> {
        let given = Given { integers: integers.iter(), handles: handles.iter(), differs: false, has_sizes: false };
        // SAFETY: passed on from the caller.
        let read = unsafe { self.read(given) };
        let (arguments, places) = read.map_err(|error| error.about(format_args!("operator {}", self.operator)))?;
        let results = compute(&arguments, places.len())?;
        // SAFETY: each is alive, and nothing borrows it.
        places.into_iter().zip(results).for_each(|(place, result)| unsafe { *place = result });
        Ok(())
    }
}
