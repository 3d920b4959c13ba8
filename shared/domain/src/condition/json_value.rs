//! JSON text as CEL values. Arrays and objects are read on demand, so cost depends on what an expression accesses.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;

use cel::ExecutionError;
use cel::common::traits::{self, Adder, Container, Indexer, Iterable, Sizer};
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelNull, CelString, CelUInt, Kind, LIST_TYPE, MAP_TYPE, Type,
};
use cel::common::value::{CowVal, Val};

use super::budget::{COPY_COST, ITEM_COST, charge_cost};
use crate::util::json::{Children, RawJson};

/// An object with more fields than this is scanned for each lookup instead of being indexed.
const MAX_INDEXED_FIELDS: usize = 20_000;
/// The cost of visiting an array item that is not retained.
const VISIT_COST: usize = 16;

type BoxedValue<'a> = Box<dyn Val + 'a>;
type FieldIndex<'a> = BTreeMap<Cow<'a, str>, (RawJson<'a>, OnceLock<BoxedValue<'a>>)>;

/// Integers become `int`, since a `uint` cannot be added to a literal such as 1.
pub fn convert_json(json: RawJson<'_>) -> BoxedValue<'_> {
    match json.as_json_text().as_bytes().first() {
        Some(b'[' | b'{') => Box::new(JsonContainer::new(json)),
        Some(b'"') => Box::new(CelString::from(json.as_str().unwrap_or_default())),
        Some(first @ (b't' | b'f')) => Box::new(CelBool::from(*first == b't')),
        _ => json.as_number().map_or(Box::new(CelNull), |number| convert_number(&number)),
    }
}

pub fn convert_number(number: &serde_json::Number) -> BoxedValue<'static> {
    match number.as_i64() {
        Some(integer) => Box::new(CelInt::from(integer)),
        None => Box::new(CelDouble::from(number.as_f64().unwrap_or_default())),
    }
}

/// Like [`convert_json`], and charges for the allocation.
fn convert_child(json: RawJson<'_>) -> Result<BoxedValue<'_>, ExecutionError> {
    let text = json.as_json_text();
    let copied_bytes = if text.starts_with('"') && text.contains('\\') { text.len() } else { 0 };
    charge_cost(ITEM_COST + copied_bytes * COPY_COST)?;
    Ok(convert_json(json))
}

/// CEL equality for any mix of built-in and JSON containers. The built-in ones only equal their own type.
pub fn are_equal(left: &dyn Val, right: &dyn Val) -> bool {
    let kind = left.get_type().kind();
    let (Some(left_items), Some(right_items)) = (left.as_iterable(), right.as_iterable()) else {
        return left.as_iterable().is_none() && left.equals(right);
    };
    let get_size = |value: &dyn Val| value.as_sizer().map(|sizer| *sizer.size().inner());
    if kind != right.get_type().kind() || get_size(left) != get_size(right) {
        return false;
    }
    let (mut left_items, mut right_items) = (left_items.iter(), right_items.iter());
    while let Some(item) = left_items.next() {
        let is_equal = match left.as_indexer().zip(right.as_indexer()).filter(|_| kind == Kind::Map) {
            Some((left_map, right_map)) => match (left_map.get(item), right_map.get(item)) {
                (Ok(left_value), Ok(right_value)) => are_equal(&*left_value, &*right_value),
                _ => false,
            },
            None => right_items.next().is_some_and(|other| are_equal(item, other)),
        };
        if !is_equal {
            return false;
        }
    }
    true
}

/// A JSON array or object. Where a trait method cannot return an error, it stops early on an exceeded budget, and the
/// evaluation's result is discarded.
struct JsonContainer<'a> {
    json: RawJson<'a>,
    size: OnceLock<usize>,
    /// `None` for an object with over [`MAX_INDEXED_FIELDS`].
    fields: OnceLock<Option<FieldIndex<'a>>>,
    first_segment: OnceLock<Box<Segment<'a>>>,
}

/// Converted array items or object keys. The interpreter's iterators yield references, so these must be retained.
struct Segment<'a> {
    values: Vec<BoxedValue<'a>>,
    unread: Children<'a>,
    next: OnceLock<Box<Segment<'a>>>,
}

impl<'a> Segment<'a> {
    /// Converts up to `capacity` children, every `step`th of `unread`.
    fn read(mut unread: Children<'a>, step: usize, capacity: usize) -> Box<Self> {
        let mut values = Vec::new();
        while values.len() < capacity {
            let length_before = unread.get_unread_length();
            let Some(child) = unread.next() else { break };
            unread.by_ref().take(step - 1).for_each(drop);
            match charge_cost(length_before - unread.get_unread_length()).and_then(|()| convert_child(child)) {
                Ok(value) => values.push(value),
                Err(_) => break,
            }
        }
        Box::new(Self { values, unread, next: OnceLock::new() })
    }
}

impl<'a> JsonContainer<'a> {
    fn new(json: RawJson<'a>) -> Self {
        Self { json, size: OnceLock::new(), fields: OnceLock::new(), first_segment: OnceLock::new() }
    }

    fn charge_scan(&self) -> Result<(), ExecutionError> {
        charge_cost(self.json.as_json_text().len())
    }

    fn get_field_index(&self) -> Option<&FieldIndex<'a>> {
        let build_index = || {
            self.charge_scan().ok()?;
            let mut index = FieldIndex::new();
            for (key, value) in self.json.iter_fields() {
                charge_cost(ITEM_COST).ok().filter(|()| index.len() < MAX_INDEXED_FIELDS)?;
                index.insert(key, (value, OnceLock::new()));
            }
            Some(index)
        };
        self.fields.get_or_init(build_index).as_ref()
    }

    fn find_field<'b, 'v>(&'b self, name: &str) -> Result<Option<CowVal<'b, 'v>>, ExecutionError>
    where
        'a: 'v,
    {
        let Some(index) = self.get_field_index() else {
            self.charge_scan()?;
            return self.json.find_field(name).map(|json| Ok(CowVal::Owned(convert_child(json)?))).transpose();
        };
        let Some((json, converted)) = index.get(name) else { return Ok(None) };
        let value = match converted.get() {
            Some(value) => value,
            None => convert_child(*json).map(|value| converted.get_or_init(|| value))?,
        };
        Ok(Some(CowVal::Borrowed(&**value)))
    }

    fn get_item(&self, key: &dyn Val) -> Result<BoxedValue<'a>, ExecutionError> {
        let integral_double =
            key.downcast_ref::<CelDouble>().map(|double| *double.inner()).filter(|x| x.fract() == 0.0);
        let index = (key.downcast_ref::<CelInt>().map(|integer| *integer.inner()))
            .or(key.downcast_ref::<CelUInt>().map(|integer| i64::try_from(*integer.inner()).unwrap_or(i64::MAX)))
            .or(integral_double.map(|double| double as i64))
            .ok_or_else(|| ExecutionError::UnexpectedType {
                got: key.get_type().name().to_owned(),
                want: "int".to_owned(),
            })?;
        let mut items = self.json.iter_items();
        let item = usize::try_from(index).ok().and_then(|index| items.nth(index));
        charge_cost(self.json.as_json_text().len() - items.get_unread_length())?;
        convert_child(item.ok_or(ExecutionError::IndexOutOfBounds(index.into()))?)
    }
}

impl fmt::Debug for JsonContainer<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.get_type().name())
    }
}

impl Val for JsonContainer<'_> {
    fn get_type(&self) -> &Type {
        if self.json.is_array() { &LIST_TYPE } else { &MAP_TYPE }
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_adder<'b, 'v>(&'b self) -> Option<&'b (dyn Adder + 'v)>
    where
        Self: 'v,
    {
        self.json.is_array().then_some(self)
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        are_equal(self, other)
    }

    fn clone_as_boxed<'v>(&self) -> BoxedValue<'v>
    where
        Self: 'v,
    {
        Box::new(Self::new(self.json))
    }
}

impl Sizer for JsonContainer<'_> {
    fn size(&self) -> CelInt {
        let count_children = || match self.json.is_object().then(|| self.get_field_index()) {
            Some(Some(index)) => index.len(),
            _ if self.charge_scan().is_err() => 0,
            Some(None) => self.json.iter_fields().count(),
            None => self.json.iter_items().count(),
        };
        CelInt::from(*self.size.get_or_init(count_children) as i64)
    }
}

impl Indexer for JsonContainer<'_> {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        if self.json.is_array() {
            return Ok(CowVal::Owned(self.get_item(key)?));
        }
        match key.downcast_ref::<CelString>().map(CelString::inner) {
            Some(name) => self.find_field(name)?.ok_or_else(|| ExecutionError::no_such_key(name)),
            None => {
                Err(ExecutionError::UnexpectedType { got: key.get_type().name().to_owned(), want: "string".to_owned() })
            }
        }
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<BoxedValue<'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

impl Container for JsonContainer<'_> {
    fn contains(&self, value: &dyn Val) -> Result<bool, ExecutionError> {
        if self.json.is_object() {
            let name = value.downcast_ref::<CelString>();
            return name.map_or(Ok(false), |name| Ok(self.find_field(name.inner())?.is_some()));
        }
        for item in self.json.iter_items() {
            charge_cost(VISIT_COST + item.as_json_text().len())?;
            if are_equal(&*convert_json(item), value) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Adder for JsonContainer<'_> {
    fn add<'b, 'v>(&'b self, right: &(dyn Val + 'v)) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.charge_scan()?;
        let mut items: Vec<BoxedValue<'v>> = Vec::new();
        for item in self.json.iter_items() {
            items.push(convert_child(item)?);
        }
        Ok(CowVal::Owned(CelList::from(items).add(right)?.into_owned()))
    }
}

impl Iterable for JsonContainer<'_> {
    fn iter<'b, 'v>(&'b self) -> Box<dyn traits::Iterator<'b, 'v> + 'b>
    where
        Self: 'v,
    {
        let step = if self.json.is_object() { 2 } else { 1 };
        let segment = self.first_segment.get_or_init(|| Segment::read(self.json.iter_children(), step, 4));
        Box::new(SegmentIterator { segment, index: 0, step })
    }
}

struct SegmentIterator<'b, 'a> {
    segment: &'b Segment<'a>,
    index: usize,
    step: usize,
}

impl<'b, 'v, 'a: 'v> traits::Iterator<'b, 'v> for SegmentIterator<'b, 'a> {
    fn next(&mut self) -> Option<&'b (dyn Val + 'v)> {
        let Segment { values, unread, next } = self.segment;
        if self.index == values.len() && !values.is_empty() {
            // Doubling keeps the linked list short enough to drop recursively.
            self.segment = next.get_or_init(|| Segment::read(unread.clone(), self.step, 2 * values.len()));
            self.index = 0;
        }
        let value = &**self.segment.values.get(self.index)?;
        self.index += 1;
        // The caller may clone the value, and a string with escapes owns its text.
        let owned_string = value.downcast_ref::<CelString>().filter(|string| string.as_borrowed().is_none());
        charge_cost(ITEM_COST + owned_string.map_or(0, |string| string.inner().len() * COPY_COST)).ok()?;
        Some(value)
    }
}
