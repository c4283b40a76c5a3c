//! The functions of Triton, of CUDA's library and of Inductor's helpers.

use super::Reading;
use super::statements::Reader;
use super::symbols::Symbol;
use super::syntax::Expression;
use crate::format::DType;
use crate::loops::types::{self, is_float};
use crate::loops::{Binary, Op, Origin, Unary, ValueId};

/// Keywords that change no value.
const HINTS: [&str; 3] = ["eviction_policy", "cache_modifier", "sem"];

struct Arguments<'s> {
    positional: Vec<Symbol<'s>>,
    named: Vec<(&'s str, Symbol<'s>)>,
}

impl<'s> Arguments<'s> {
    fn get(&self, place: usize, name: &str) -> Option<&Symbol<'s>> {
        self.positional.get(place).or_else(|| self.named.iter().find(|it| it.0 == name).map(|it| &it.1))
    }

    fn names_only(&self, known: &[&str]) -> bool {
        self.named.iter().all(|(name, _)| known.contains(name))
    }
}

impl<'s> Reader<'s> {
    /// A method is the function of `tl` that takes its `receiver` first.
    pub(super) fn call(
        &mut self,
        module: &str,
        name: &str,
        receiver: Option<&Expression<'s>>,
        given: &[Expression<'s>],
    ) -> Reading<Symbol<'s>> {
        let mut arguments = Arguments { positional: Vec::new(), named: Vec::new() };
        for argument in receiver.into_iter().chain(given) {
            match argument {
                Expression::Keyword(name, _) if HINTS.contains(name) => {}
                Expression::Keyword(name, value) => arguments.named.push((name, self.evaluate(value)?)),
                value => arguments.positional.push(self.evaluate(value)?),
            }
        }
        let understood = match module {
            "tl" => self.call_triton(name, &arguments)?,
            "triton_helpers" => self.call_helper(name, &arguments.positional)?,
            "libdevice" | "tl_math" => self.call_math(module, name, &arguments.positional)?.map(Symbol::Value),
            _ => match (name, &arguments.positional[..]) {
                ("float", [Symbol::Text(text)]) => text.parse().ok().map(Symbol::Real),
                _ => None,
            },
        };
        understood.map_or_else(|| self.call_unknown(name, &arguments.positional), Ok)
    }

    fn call_triton(&mut self, name: &str, arguments: &Arguments<'s>) -> Reading<Option<Symbol<'s>>> {
        let symbol = match (name, &arguments.positional[..]) {
            ("make_tensor_descriptor", [pointer]) if arguments.names_only(&["shape", "strides", "block_shape"]) => {
                self.descriptor(pointer, ["shape", "strides", "block_shape"].map(|name| arguments.get(1, name)))?
            }
            ("load", [Symbol::Descriptor(descriptor), corner]) => Symbol::Tile(self.tile(descriptor, corner)?.into()),
            ("store", [Symbol::Descriptor(descriptor), corner, value]) => {
                let (tile, value) = (self.tile(descriptor, corner)?, self.value(value)?);
                let access = self.access_in(&tile)?;
                self.build.store(Op::Store, access, value);
                Symbol::Other
            }
            ("reshape" | "broadcast_to" | "trans", [Symbol::Tile(tile), list]) => tile.apply(name, list)?,
            ("load", [pointer, ..]) if arguments.names_only(&["mask", "other"]) => {
                Symbol::Value(self.load(pointer, arguments.get(1, "mask"), arguments.get(2, "other"))?)
            }
            ("store" | "atomic_add", [pointer, value, ..]) if arguments.names_only(&["mask"]) => {
                let op = if name == "store" { Op::Store } else { Op::AtomicAdd };
                self.store(op, pointer, value, arguments.get(2, "mask")).map(|()| Symbol::Other)?
            }
            ("to", [value, Symbol::Type(dtype)]) if let [("bitcast", Symbol::Truth(true))] = arguments.named[..] => {
                Symbol::Value(self.bitcast(value, *dtype)?)
            }
            _ if !arguments.named.is_empty() => return Ok(None),
            ("program_id" | "num_programs" | "arange", _) => Symbol::Tiling(DType::Int32),
            ("debug_barrier" | "static_assert" | "pointer_type", _) => Symbol::Other,
            ("broadcast_to", [value, ..]) => value.clone(),
            ("to", [Symbol::Tiling(_), Symbol::Type(dtype)])
            | ("full", [_, Symbol::Tiling(_), Symbol::Type(dtype)]) => Symbol::Tiling(*dtype),
            ("to", [pointer @ Symbol::Pointer(tensor, _), _]) => {
                self.escape(*tensor);
                pointer.clone()
            }
            // Truth values are reduced as bytes.
            ("to", [Symbol::Partial(result), Symbol::Type(dtype)]) if self.build.dtype(*result) == DType::Bool => {
                Symbol::Partial(self.build.convert(*result, *dtype))
            }
            ("full", [_, Symbol::Integer(number), Symbol::Type(dtype)]) if !is_float(*dtype) => {
                Symbol::Value(self.build.integer(*number as i64, *dtype, Origin::Sizes))
            }
            ("to", [value, Symbol::Type(dtype)]) | ("full", [_, value, Symbol::Type(dtype)]) => {
                Symbol::Value(self.value_as(value, *dtype)?)
            }
            ("zeros", [_, Symbol::Type(dtype)]) => Symbol::Value(self.build.integer(0, *dtype, Origin::Sizes)),
            ("where", [condition, then, otherwise]) => self.select(condition, then, otherwise)?,
            ("maximum", [one, other, Symbol::Text("ALL")]) => self.combine(Binary::Max, one, other)?,
            ("minimum", [one, other, Symbol::Text("ALL")]) => self.combine(Binary::Min, one, other)?,
            ("sum", [block, axis]) => Symbol::Value(self.reduce(Binary::Add, block, axis)?),
            ("xor_sum", [block, axis]) => Symbol::Value(self.reduce(Binary::Xor, block, axis)?),
            ("device_assert", [condition, Symbol::Text(message)]) => {
                self.assert(condition, message).map(|()| Symbol::Other)?
            }
            ("sigmoid" | "sqrt" | "sqrt_rn" | "rsqrt" | "abs" | "fma" | "div_rn", operands) => {
                return Ok(self.call_math("tl", name, operands)?.map(Symbol::Value));
            }
            _ => return Ok(None),
        };
        Ok(Some(symbol))
    }

    fn bitcast(&mut self, symbol: &Symbol, to: DType) -> Reading<ValueId> {
        let value = self.value(symbol)?;
        match self.build.dtype(value) {
            from if from == to => Ok(value),
            from if types::bits(from) == types::bits(to) => Ok(self.build.add(Op::Bitcast(value), to)),
            _ => Err("takes a number's bits as a type of another width".into()),
        }
    }

    fn select(&mut self, condition: &Symbol, then: &Symbol<'s>, otherwise: &Symbol) -> Reading<Symbol<'s>> {
        let condition = self.value_as(condition, DType::Bool)?;
        // An accumulator stays as it is beyond the domain.
        if matches!((then, otherwise), (Symbol::Partial(_), Symbol::Carried(_)))
            && self.build.constant(condition) == Some(1.0)
        {
            return Ok(then.clone());
        }
        let (then, otherwise) = self.values(then, otherwise)?;
        Ok(Symbol::Value(self.build.select(condition, then, otherwise)))
    }

    fn call_helper(&mut self, name: &str, arguments: &[Symbol<'s>]) -> Reading<Option<Symbol<'s>>> {
        let value = match (name, arguments) {
            ("maximum", [one, other]) => return self.combine(Binary::Max, one, other).map(Some),
            ("minimum", [one, other]) => return self.combine(Binary::Min, one, other).map(Some),
            ("promote_to_tensor", [value]) => self.value(value)?,
            ("div_floor_integer", [left, right]) => self.rounding_down(Binary::Divide, left, right)?,
            ("remainder_integer", [left, right]) => self.rounding_down(Binary::Remainder, left, right)?,
            ("max2", [block, axis]) => self.reduce(Binary::Max, block, axis)?,
            ("min2", [block, axis]) => self.reduce(Binary::Min, block, axis)?,
            ("prod", [block, axis]) => self.reduce(Binary::Multiply, block, axis)?,
            ("any", [block, axis]) => self.reduce(Binary::Or, block, axis)?,
            _ => return self.compound_reduction(name, arguments),
        };
        Ok(Some(Symbol::Value(value)))
    }

    fn call_math(&mut self, module: &str, name: &str, arguments: &[Symbol]) -> Reading<Option<ValueId>> {
        let operands = arguments.iter().map(|argument| self.value(argument)).collect::<Reading<Vec<_>>>()?;
        let Some(&first) = operands.first() else { return Ok(None) };
        let dtype = self.build.dtype(first);
        let build = &mut self.build;
        let unary = match (name, arguments) {
            ("abs", [_]) if is_float(dtype) || types::is_signed(dtype) => Unary::Abs,
            ("abs", [_]) => return Ok(Some(first)),
            _ if !is_float(dtype) => return Ok(None),
            ("floor", [_]) => Unary::Floor,
            ("ceil", [_]) => Unary::Ceil,
            ("trunc", [_]) => Unary::Trunc,
            ("nearbyint" | "rint", [_]) => Unary::Round,
            ("sqrt" | "sqrt_rn", [_]) => Unary::Sqrt,
            ("rsqrt", [_]) if dtype != DType::Float64 => Unary::Rsqrt,
            ("exp", [_]) if dtype != DType::Float64 && module != "libdevice" => Unary::FastExp,
            ("div_rn", [left, right]) => return self.true_quotient(left, right).map(Some),
            ("sigmoid", [_]) => return self.sigmoid(first).map(Some),
            ("isnan", [_]) => return Ok(Some(build.binary(Binary::NotEqual, first, first))),
            ("isinf", [_]) => {
                let (size, infinity) = (build.unary(Unary::Abs, first), build.real(f64::INFINITY, dtype));
                return Ok(Some(build.binary(Binary::Equal, size, infinity)));
            }
            ("signbit", [_]) => {
                let [one, zero] = [1.0, 0.0].map(|number| build.real(number, dtype));
                let sign = self.math("copysign", &[one, first]);
                return Ok(Some(self.build.binary(Binary::Less, sign, zero)));
            }
            ("llrint", [_]) => {
                let rounded = build.unary(Unary::Round, first);
                return Ok(Some(build.convert(rounded, DType::Int64)));
            }
            _ => return Ok(Some(self.math(name, &operands))),
        };
        Ok(Some(self.build.unary(unary, first)))
    }

    fn sigmoid(&mut self, value: ValueId) -> Reading<ValueId> {
        let negated = Symbol::Value(self.build.unary(Unary::Negate, value));
        let power = self.call_math("tl", "exp", &[negated])?.ok_or("takes the sigmoid of an integer")?;
        let sum = self.combine(Binary::Add, &Symbol::Integer(1), &Symbol::Value(power))?;
        self.true_quotient(&Symbol::Integer(1), &sum)
    }

    /// A function of which only the results' types are known, and that it touches no memory but by the pointers it gets.
    fn call_unknown(&mut self, name: &str, arguments: &[Symbol<'s>]) -> Reading<Symbol<'s>> {
        let like =
            |reader: &Self, symbols: &[Symbol]| symbols.iter().map(|it| reader.dtype(it)).collect::<Reading<Vec<_>>>();
        let (dtypes, is_tuple) = match (name, arguments) {
            ("associative_scan" | "reduce", [Symbol::Tuple(values), ..]) => (like(self, values)?, true),
            ("sort_with_index", [_, _, ..]) => (like(self, &arguments[..2])?, true),
            ("associative_scan" | "reduce" | "select_one", [_, ..]) => (like(self, &arguments[..1])?, false),
            (_, [_, ..]) if name.starts_with("_triton_helper_fn") => {
                (like(self, &arguments[..arguments.len().div_ceil(2)])?, arguments.len() > 2)
            }
            (_, [_, _, ..]) if name.starts_with("exclusive_scan") => (like(self, &arguments[1..2])?, false),
            ("bucketize_binary_search", [_, _, _, _, _, _, Symbol::Type(dtype), ..]) => (vec![*dtype], false),
            ("rand" | "randn", _) => (vec![DType::Float32], false),
            ("randint64", _) => (vec![DType::Int64], false),
            _ => return Err(format!("calls {name}, in a way that is not known")),
        };
        let mut operands = Vec::new();
        for argument in arguments {
            let parts = if let Symbol::Tuple(parts) = argument { parts } else { std::slice::from_ref(argument) };
            for part in parts {
                match *part {
                    Symbol::Pointer(tensor, _) => self.escape(tensor),
                    Symbol::Value(_) | Symbol::Carried(_) | Symbol::Partial(_) => operands.push(self.value(part)?),
                    _ => {}
                }
            }
        }
        self.build.note_gap(format!("uses {name}"));
        let mut results =
            dtypes.into_iter().map(|dtype| Symbol::Value(self.build.unknown(name, operands.clone(), dtype)));
        Ok(if is_tuple { Symbol::Tuple(results.collect()) } else { results.next().unwrap_or(Symbol::Other) })
    }
}
