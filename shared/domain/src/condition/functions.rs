//! The internal functions that [`super::program`] inserts calls to. No expression can name them: they start with `@`.

use std::any::Any;

use cel::common::types::{
    CelBool, CelBytes, CelInt, CelList, CelMap, CelString, DYN_TYPE, INT_TYPE, Kind, STRING_TYPE, Type,
};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{Env, ExecutionError};

use super::budget::{COPY_COST, ITEM_COST, charge_cost};
use super::json_value::are_equal;
use crate::util::text::CompiledPattern;

/// Charges for reading its argument, and returns it.
pub const CHARGE_READ: &str = "@charge_read";
/// Charges for copying its argument, and returns it.
pub const CHARGE_COPY: &str = "@charge_copy";
/// Charges for an argument of `indexOf` or `lastIndexOf`, which expand text to 4 bytes a character, and returns it.
pub const CHARGE_HAYSTACK: &str = "@charge_haystack";
/// Like [`CHARGE_HAYSTACK`], for the substring. The search is quadratic in the worst case.
pub const CHARGE_NEEDLE: &str = "@charge_needle";
pub const EQUALS: &str = "@equals";
pub const IS_MEMBER: &str = "@is_member";
pub const MATCHES: &str = "@matches";
pub const SPLIT: &str = "@split";

const CALL_COST: usize = 32;
/// The cost of compiling a pattern that is not a literal.
const COMPILE_COST: usize = 1 << 20;

type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
type CallResult<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub fn register_functions(environment: &mut Env) {
    let overloads: [(&str, Vec<Type>, cel::common::functions::Function); 9] = [
        (CHARGE_READ, vec![DYN_TYPE], |arguments| charge_argument(arguments, |size| size)),
        (CHARGE_COPY, vec![DYN_TYPE], |arguments| charge_argument(arguments, |size| size * COPY_COST)),
        (CHARGE_HAYSTACK, vec![DYN_TYPE], |arguments| charge_argument(arguments, |size| size * 4 * COPY_COST)),
        (CHARGE_NEEDLE, vec![DYN_TYPE], |arguments| charge_argument(arguments, |size| size.saturating_mul(size))),
        (EQUALS, vec![DYN_TYPE, DYN_TYPE], |arguments| wrap_bool(are_equal(&*arguments[0], &*arguments[1]))),
        (IS_MEMBER, vec![DYN_TYPE, DYN_TYPE], test_membership),
        (MATCHES, vec![DYN_TYPE, DYN_TYPE], match_pattern),
        (SPLIT, vec![DYN_TYPE, STRING_TYPE], split_string),
        (SPLIT, vec![DYN_TYPE, STRING_TYPE, INT_TYPE], split_string),
    ];
    for (name, parameters, function) in overloads {
        let id = format!("{name}/{}", parameters.len());
        environment.add_overload(name, &id, parameters, function).expect("each overload is added once");
    }
}

fn wrap_bool<'b, 'v>(value: bool) -> CallResult<'b, 'v> {
    Ok(CowVal::owned(CelBool::from(value)))
}

fn charge_argument<'b, 'v>(mut arguments: Arguments<'b, 'v>, compute_cost: fn(usize) -> usize) -> CallResult<'b, 'v> {
    let value = arguments.swap_remove(0);
    charge_cost(compute_cost(measure_size(&*value)).saturating_add(CALL_COST))?;
    Ok(value)
}

/// The bytes in a deep copy of `value`. JSON containers count as 0: they charge for their own operations.
fn measure_size(value: &dyn Val) -> usize {
    let measure_item = |item: &dyn Val| ITEM_COST / COPY_COST + measure_size(item);
    if let Some(string) = value.downcast_ref::<CelString>() {
        string.inner().len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.iter().map(|item| measure_item(&**item)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.iter().map(|(key, item)| measure_size(key.inner()) + measure_item(&**item)).sum()
    } else {
        0
    }
}

fn build_overload_error(function: &str, arguments: &Arguments<'_, '_>) -> ExecutionError {
    let types = arguments.iter().map(|argument| argument.get_type().name().to_owned());
    ExecutionError::no_such_overload(function, types.collect())
}

fn test_membership<'b, 'v>(arguments: Arguments<'b, 'v>) -> CallResult<'b, 'v> {
    let (element, container) = (&*arguments[0], &*arguments[1]);
    match container.downcast_ref::<CelList>() {
        Some(list) if matches!(element.get_type().kind(), Kind::List | Kind::Map) => {
            wrap_bool(list.iter().any(|item| are_equal(&**item, element)))
        }
        _ => wrap_bool(
            container.as_container().ok_or_else(|| build_overload_error("in", &arguments))?.contains(element)?,
        ),
    }
}

fn match_pattern<'b, 'v>(arguments: Arguments<'b, 'v>) -> CallResult<'b, 'v> {
    let overload_error = || build_overload_error("matches", &arguments);
    let text = arguments[0].downcast_ref::<CelString>().ok_or_else(overload_error)?.inner();
    let pattern = match arguments[1].downcast_ref::<CompiledPattern>() {
        Some(precompiled) => precompiled,
        None => {
            let source = arguments[1].downcast_ref::<CelString>().ok_or_else(overload_error)?;
            charge_cost(COMPILE_COST)?;
            &CompiledPattern::compile_computed(source.inner())
                .map_err(|error| ExecutionError::function_error("matches", error))?
        }
    };
    charge_cost(text.len().saturating_mul(pattern.get_position_count()))?;
    wrap_bool(pattern.is_match(text))
}

/// `text.split(separator, max_parts)`, charged for each part before it is allocated.
fn split_string<'b, 'v>(arguments: Arguments<'b, 'v>) -> CallResult<'b, 'v> {
    let get_string = |index: usize| {
        let string = arguments[index].downcast_ref::<CelString>();
        string.map(CelString::inner).ok_or_else(|| build_overload_error("split", &arguments))
    };
    let (text, separator) = (get_string(0)?, get_string(1)?);
    let max_parts = arguments.get(2).and_then(|count| usize::try_from(*count.downcast_ref::<CelInt>()?.inner()).ok());
    let mut unread = Some(text).filter(|text| max_parts != Some(0) && !(text.is_empty() && separator.is_empty()));
    let mut parts: Vec<Box<dyn Val>> = Vec::new();
    while let Some(text) = unread {
        let halves = match separator {
            _ if max_parts == Some(parts.len() + 1) => None,
            "" => Some(text.split_at(text.ceil_char_boundary(1))).filter(|(_, suffix)| !suffix.is_empty()),
            _ => text.split_once(separator),
        };
        let part = halves.map_or(text, |(prefix, _)| prefix);
        charge_cost(ITEM_COST + part.len() * COPY_COST)?;
        parts.push(Box::new(CelString::from(part.to_owned())));
        unread = halves.map(|(_, suffix)| suffix);
    }
    Ok(CowVal::owned(CelList::from(parts)))
}

/// A literal pattern is passed to [`MATCHES`] as a variable.
impl Val for CompiledPattern {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &STRING_TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for CompiledPattern {}
