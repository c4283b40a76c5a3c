//! Follows a kernel's body from one statement to the next.
//!
//! Inductor's names carry meaning: along the axis `x`, it has `xnumel`, `xindex`, `xmask` and `XBLOCK`.

use rustc_hash::FxHashMap;

use super::symbols::Symbol;
use super::syntax::{Expression, Statement};
use super::{Header, Reading};
use crate::format::DType;
use crate::loops::build::Builder;
use crate::loops::{Axes, Axis, Kernel, Op, Parameter, types};

/// A kernel with more stays opaque, so that its proofs stay quick.
const MOST_VALUES: usize = 1 << 14;
const MOST_PARAMETERS: usize = 1 << 10;
const MODULES: [&str; 4] = ["tl", "libdevice", "tl_math", "triton_helpers"];

pub struct Reader<'s> {
    pub(super) build: Builder,
    names: FxHashMap<&'s str, Symbol<'s>>,
    /// The axes whose index has been defined.
    indexed: Axes,
    /// Whether the code needs the blocks' sizes and places, as it does to move whole tiles.
    moves_tiles: bool,
}

impl<'s> Reader<'s> {
    pub(super) fn new(header: &Header<'s>) -> Reading<Self> {
        let mut reader = Self {
            build: Builder::default(),
            names: FxHashMap::default(),
            indexed: 0,
            moves_tiles: header.moves_tiles,
        };
        let signature = header.facts.get("signature").map_or(&[][..], Expression::entries);
        if signature.len() > MOST_PARAMETERS {
            return Err("has too many parameters".into());
        }
        for (place, entry) in signature.iter().enumerate() {
            let (Expression::Text(name), Expression::Text(kind)) = *entry else {
                return Err("has a signature of an unknown form".into());
            };
            let symbol = match header.facts.get("constants").and_then(|constants| constants.get(name)) {
                Some(constant) => reader.evaluate(constant)?,
                None if kind == "constexpr" => reader.block_size(name),
                None => reader.add_parameter(name, kind, multiple_of(header, place))?,
            };
            if let Some(axis) = name.strip_suffix("numel") {
                reader.add_axis(axis, &symbol, header.block(axis))?;
            }
            reader.names.insert(name, symbol);
        }
        for entry in header.descriptors.entries() {
            reader.describe_parameter(entry)?;
        }
        Ok(reader)
    }

    fn block_size(&self, name: &str) -> Symbol<'s> {
        let block = self.axis_of(name, "BLOCK").and_then(|axis| self.build.kernel.axes[axis].block);
        block.filter(|_| self.moves_tiles).map_or(Symbol::Tiling(DType::Int32), |block| Symbol::Integer(block.into()))
    }

    /// For a pointer that the wrapper passes as a descriptor, as in `'in_ptr0': {'shape': [64], ...}`.
    fn describe_parameter(&mut self, (name, facts): &(Expression<'s>, Expression<'s>)) -> Reading<()> {
        let name = if let Expression::Text(name) = *name { name } else { "" };
        let pointer = self.evaluate(&Expression::Name(name))?;
        let mut list = |key| {
            let item = |item: &Expression<'s>| match *item {
                Expression::Text(name) => self.evaluate(&Expression::Name(name)),
                _ => self.evaluate(item),
            };
            facts
                .get(key)
                .map_or(&[][..], Expression::items)
                .iter()
                .map(item)
                .collect::<Reading<_>>()
                .map(Symbol::Tuple)
        };
        let lists = [list("shape")?, list("strides")?, list("block_shape")?];
        let descriptor = self.descriptor(&pointer, lists.each_ref().map(Some))?;
        if let Symbol::Pointer(id, _) = pointer {
            self.build.kernel.parameters[id].described_rank = facts.get("shape").map(|shape| shape.items().len());
        }
        self.names.insert(name, descriptor);
        Ok(())
    }

    fn add_parameter(&mut self, name: &str, kind: &str, multiple_of: i64) -> Reading<Symbol<'s>> {
        let is_pointer = kind.starts_with('*');
        let dtype = types::named(kind.trim_start_matches('*')).ok_or_else(|| format!("takes a {kind}"))?;
        let parameter =
            Parameter { name: name.into(), dtype, is_pointer, multiple_of, escapes: false, described_rank: None };
        let id = self.build.kernel.parameters.push(parameter);
        Ok(if is_pointer { Symbol::Pointer(id, None) } else { Symbol::Value(self.build.add(Op::Argument(id), dtype)) })
    }

    fn add_axis(&mut self, name: &str, length: &Symbol, block: Option<i64>) -> Reading<()> {
        if self.build.kernel.axes.len() == Axes::BITS as usize {
            return Err("has too many axes".into());
        }
        let length = self.value(length)?;
        let is_reduced = name.starts_with('r');
        self.build.kernel.axes.push(Axis {
            name: name.into(),
            length,
            is_reduced,
            block,
            is_one_block: false,
            is_masked: false,
        });
        Ok(())
    }

    pub(super) fn finish(self) -> Reading<Kernel> {
        let kernel = self.build.finish();
        let is_stated = |axis: &Axis| {
            let length = &kernel.values[axis.length];
            matches!(length.op, Op::Integer(0..) | Op::Argument(_)) && types::is_signed(length.dtype)
        };
        if u32::from(self.indexed) + 1 != 1 << kernel.axes.len() || !kernel.axes.iter().all(is_stated) {
            return Err("has axes of an unknown form".into());
        }
        Ok(kernel)
    }

    pub(super) fn run(&mut self, statements: &[Statement<'s>]) -> Reading<()> {
        for statement in statements {
            match statement {
                Statement::Evaluate(call) => _ = self.evaluate(call)?,
                Statement::Assign { names, unpacks: false, is_constant, value } => {
                    self.assign(names[0], value, *is_constant)?;
                }
                Statement::Assign { names, value, .. } => match self.evaluate(value)? {
                    Symbol::Tuple(parts) if parts.len() == names.len() => {
                        self.names.extend(names.iter().copied().zip(parts))
                    }
                    _ => return Err("unpacks what is not a tuple".into()),
                },
                Statement::For { name, range, body } => self.run_loop(name, range, body)?,
            }
            if self.build.kernel.values.len() > MOST_VALUES {
                return Err(format!("has over {MOST_VALUES} operations"));
            }
        }
        Ok(())
    }

    /// The axis for which this is the name of something.
    fn axis_of(&self, name: &str, something: &str) -> Option<usize> {
        let prefix = name.strip_suffix(something)?;
        self.build.kernel.axes.iter().position(|axis| axis.name.eq_ignore_ascii_case(prefix))
    }

    fn assign(&mut self, name: &'s str, expression: &Expression<'s>, is_constant: bool) -> Reading<()> {
        let mut symbol = self.evaluate(expression)?;
        if let Some(axis) = self.axis_of(name, "index") {
            let Symbol::Tiling(dtype) = symbol else { return Err(format!("has an {name} of an unknown form")) };
            self.indexed |= 1 << axis;
            symbol = Symbol::Value(self.build.add(Op::Index(axis), dtype));
        } else if let Some(axis) = self.axis_of(name, "mask") {
            self.build.kernel.axes[axis].is_masked = matches!(expression.as_binary(), Some((_, "<", _)));
            symbol = Symbol::Mask(1 << axis, self.build.truth(true));
        } else if let Some(axis) = self.axis_of(name, "offset").filter(|_| self.moves_tiles) {
            symbol = Symbol::Value(self.place_in_block(axis)?.1);
        } else if let Some(axis) = self.axis_of(name, "numel") {
            self.build.kernel.axes[axis].length = self.value(&symbol)?;
        } else if let (Some(axis), &Symbol::Integer(block @ 1..)) = (self.axis_of(name, "BLOCK"), &symbol) {
            let axis = &mut self.build.kernel.axes[axis];
            axis.block = block.try_into().ok();
            axis.is_one_block = axis.is_reduced;
        }
        // Triton makes a tensor of a number that is assigned. A tile is loaded here, before any later store.
        if !is_constant && matches!(symbol, Symbol::Integer(_) | Symbol::Real(_) | Symbol::Truth(_) | Symbol::Tile(_)) {
            symbol = Symbol::Value(self.value(&symbol)?);
        }
        self.names.insert(name, symbol);
        Ok(())
    }

    /// A loop goes along a reduced axis, a block at a time. Its body is what happens at each point.
    fn run_loop(&mut self, name: &'s str, range: &Expression<'s>, body: &[Statement<'s>]) -> Reading<()> {
        let axis = self.axis_of(name, "offset").filter(|&axis| self.build.kernel.axes[axis].is_reduced);
        let bounds = if let Expression::Call(_, bounds) = range { &bounds[..] } else { &[] };
        let (Some(axis), [Expression::Integer(0), Expression::Name(end), Expression::Name(step), ..]) = (axis, bounds)
        else {
            return Err("has a loop of an unknown form".into());
        };
        if self.moves_tiles {
            return Err("moves tiles in a loop".into());
        }
        if [self.axis_of(end, "numel"), self.axis_of(step, "BLOCK")] != [Some(axis); 2] {
            return Err("has a loop over a part of an axis".into());
        }
        self.build.kernel.axes[axis].is_one_block = false;
        self.names.insert(name, Symbol::Tiling(self.build.dtype(self.build.kernel.axes[axis].length)));
        for statement in body {
            let Statement::Assign { names, .. } = statement else { continue };
            for name in names {
                if let Some(symbol) = self.names.get_mut(name)
                    && let Symbol::Value(before) = *symbol
                {
                    *symbol = Symbol::Carried(before);
                }
            }
        }
        self.run(body)
    }

    pub(super) fn evaluate(&mut self, expression: &Expression<'s>) -> Reading<Symbol<'s>> {
        Ok(match expression {
            Expression::Integer(number) => Symbol::Integer(*number),
            Expression::Real(number) => Symbol::Real(*number),
            Expression::Text(text) => Symbol::Text(text),
            Expression::Name("True") => Symbol::Truth(true),
            Expression::Name("False") => Symbol::Truth(false),
            Expression::Name("None") | Expression::Colon | Expression::Dictionary(_) => Symbol::Other,
            Expression::Name(name) if name.starts_with("_triton_helper_fn") => Symbol::Other,
            Expression::Name(name) => {
                self.names.get(name).ok_or_else(|| format!("uses the unknown name {name}"))?.clone()
            }
            Expression::List(items) => {
                Symbol::Tuple(items.iter().map(|item| self.evaluate(item)).collect::<Reading<_>>()?)
            }
            Expression::Keyword(_, value) => self.evaluate(value)?,
            Expression::Attribute(owner, name) => match (&**owner, *name) {
                (Expression::Name("tl"), name) => types::named(name).map_or(Symbol::Other, Symbol::Type),
                (Expression::Attribute(_, "PropagateNan"), name) => Symbol::Text(name),
                (_, "shape") => Symbol::Other,
                (owner, "dtype") => self.evaluate(owner).and_then(|owner| self.dtype(&owner)).map(Symbol::Type)?,
                _ => return Err(format!("uses the attribute {name}")),
            },
            // It only says along which axes a value varies, which its operands show too.
            Expression::Subscript(value, places) => {
                if !places.iter().all(|place| matches!(place, Expression::Colon | Expression::Name("None"))) {
                    return Err("takes a part of a block".into());
                }
                match self.evaluate(value)? {
                    Symbol::Tile(tile) => tile.with_new_dimensions(places.iter().map(|it| *it == Expression::Colon))?,
                    other => other,
                }
            }
            Expression::Prefix(sign, operand) => {
                self.evaluate(operand).and_then(|operand| self.prefix(*sign, &operand))?
            }
            Expression::IfSame(parts) => match (self.evaluate(&parts[1])?, self.evaluate(&parts[2])?) {
                (Symbol::Type(one), Symbol::Type(other)) => self.evaluate(&parts[if one == other { 0 } else { 3 }])?,
                _ => return Err("has a branch on what is not a type".into()),
            },
            Expression::Chain(first, rest) => self.chain(first, rest)?,
            Expression::Call(function, arguments) => match &**function {
                Expression::Attribute(owner, name) => match **owner {
                    Expression::Name(module) if MODULES.contains(&module) => {
                        self.call(module, name, None, arguments)?
                    }
                    _ => self.call("tl", name, Some(owner), arguments)?,
                },
                Expression::Name(name) => self.call("", name, None, arguments)?,
                _ => return Err("calls what is not a function".into()),
            },
        })
    }
}

/// What Triton was told of the parameter at that place, as in `[{(2,): [['tt.divisibility', 16]]}]`.
fn multiple_of(header: &Header, place: usize) -> i64 {
    let configs = header.facts.get("configs").map_or(&[][..], Expression::items);
    let entries = configs.iter().flat_map(Expression::entries);
    let hints = entries.filter(|(key, _)| key.items() == [Expression::Integer(place as i128)]);
    let divisor = |hint: &Expression| match *hint.items() {
        [Expression::Text("tt.divisibility"), Expression::Integer(divisor @ 1..)] => divisor.try_into().ok(),
        _ => None,
    };
    hints.flat_map(|(_, hints)| hints.items()).find_map(divisor).unwrap_or(1)
}
