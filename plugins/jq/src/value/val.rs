//! The value type, its conversions and its order.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::rc::Rc;

use smol_str::SmolStr;

use super::document::{Node, path_step};
use super::map::{Key, Map};
use super::number::Number;

pub type Object = Map<Val>;

#[derive(Clone, Default)]
pub enum Val {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    Str(SmolStr),
    Array(Rc<Vec<Val>>),
    Object(Rc<Object>),
    /// Of any type, and as it stands in its document.
    Node(Node),
    /// The null that a parent gave for a member that it lacks, so that an error can name that.
    Missing(Rc<(Val, SmolStr)>),
    /// A null that makes the output's value null.
    Tombstone,
}

/// In the order in which they sort.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Null,
    False,
    True,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Null,
        Self::False,
        Self::True,
        Self::Number,
        Self::String,
        Self::Array,
        Self::Object,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::False | Self::True => "boolean",
            Self::Number => "number",
            Self::String => "string",
            Self::Array => "array",
            Self::Object => "object",
        }
    }
}

impl Val {
    #[inline]
    pub fn kind(&self) -> Kind {
        match self {
            Self::Null | Self::Missing(_) | Self::Tombstone => Kind::Null,
            Self::Bool(false) => Kind::False,
            Self::Bool(true) => Kind::True,
            Self::Number(_) => Kind::Number,
            Self::Str(_) => Kind::String,
            Self::Array(_) => Kind::Array,
            Self::Object(_) => Kind::Object,
            Self::Node(node) => match node.first_byte() {
                b'n' => Kind::Null,
                b'f' => Kind::False,
                b't' => Kind::True,
                b'"' => Kind::String,
                b'[' => Kind::Array,
                b'{' => Kind::Object,
                _ => Kind::Number,
            },
        }
    }

    pub fn is_null(&self) -> bool {
        self.kind() == Kind::Null
    }

    pub fn is_truthy(&self) -> bool {
        self.kind() > Kind::False
    }

    #[inline(always)]
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            Self::Node(node) if node.first_byte() == b'"' => Some(node.string()),
            _ => None,
        }
    }

    pub fn as_number(&self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number.clone()),
            Self::Node(node) if self.kind() == Kind::Number => Some(Number::from_json(node.json())),
            _ => None,
        }
    }

    pub fn as_f64(&self) -> Option<f64> {
        self.as_number().map(|number| number.to_f64())
    }

    pub fn as_array(&self) -> Option<Cow<'_, [Self]>> {
        match self {
            Self::Array(elements) => Some(Cow::Borrowed(elements)),
            _ => self.clone().into_array().ok().map(Cow::Owned),
        }
    }

    pub fn as_object(&self) -> Option<Cow<'_, Object>> {
        match self {
            Self::Object(object) => Some(Cow::Borrowed(object)),
            _ => self.clone().into_object().ok().map(Cow::Owned),
        }
    }

    /// Like the two below, it gives back a value of another type.
    pub fn into_key(self) -> Result<Key, Self> {
        match self {
            Self::Str(text) => Ok(Key::Str(text)),
            Self::Node(node) if node.first_byte() == b'"' => Ok(Key::Node(node)),
            other => Err(other),
        }
    }

    pub fn into_array(self) -> Result<Vec<Self>, Self> {
        match self {
            Self::Array(elements) => Ok(Rc::unwrap_or_clone(elements)),
            Self::Node(node) if node.first_byte() == b'[' => {
                Ok(node.children().map(Self::Node).collect())
            }
            other => Err(other),
        }
    }

    pub fn into_object(self) -> Result<Object, Self> {
        match self {
            Self::Object(object) => Ok(Rc::unwrap_or_clone(object)),
            Self::Node(node) if node.first_byte() == b'{' => {
                // With room for one more, which is why most objects are taken apart.
                let mut object = Object::with_capacity(node.count_children() / 2 + 1);
                let mut children = node.children();
                while let (Some(name), Some(value)) = (children.next(), children.next()) {
                    object.insert(Key::Node(name), Self::Node(value));
                }
                Ok(object)
            }
            other => Err(other),
        }
    }

    pub fn object<const N: usize>(members: [(&str, Self); N]) -> Self {
        let members = members.into_iter().map(|(name, it)| (name.into(), it));
        Self::from(members.collect::<Object>())
    }

    /// Where it is or would be in the record, if it is taken from there as it is.
    pub fn path(&self) -> Option<String> {
        match self {
            Self::Node(node) => node.path(),
            Self::Missing(missing) => Some(missing.0.path()? + &path_step(&missing.1)),
            _ => None,
        }
    }

    /// The order of `sort`, in which NaN equals itself.
    pub fn compare(&self, other: &Self) -> Ordering {
        // Rounding keeps order, so only a tie needs the exact numbers.
        if let (Self::Node(node), Self::Number(Number::Int(integer))) = (self, other)
            && let Ok(float) = node.json().parse::<f64>()
            && float != *integer as f64
        {
            return float.total_cmp(&(*integer as f64));
        }
        self.kind().cmp(&other.kind()).then_with(|| {
            if let (Some(left), Some(right)) = (self.as_str(), other.as_str()) {
                left.cmp(right)
            } else if let (Some(left), Some(right)) = (self.as_number(), other.as_number()) {
                left.compare(&right)
            } else if let (Some(left), Some(right)) = (self.as_array(), other.as_array()) {
                compare_each(left.iter().zip(&*right)).then(left.len().cmp(&right.len()))
            } else if let (Some(left), Some(right)) = (self.as_object(), other.as_object()) {
                let (left, right) = (sorted(&left), sorted(&right));
                let names = left.iter().map(|it| it.0).cmp(right.iter().map(|it| it.0));
                let values = left.iter().zip(&right).map(|(one, other)| (one.1, other.1));
                names.then_with(|| compare_each(values))
            } else {
                Ordering::Equal
            }
        })
    }

    fn is_nan(&self) -> bool {
        matches!(self, Self::Number(number) if number.is_nan())
    }
}

fn compare_each<'a>(pairs: impl Iterator<Item = (&'a Val, &'a Val)>) -> Ordering {
    let mut orderings = pairs.map(|(left, right)| left.compare(right));
    orderings.find(|it| it.is_ne()).unwrap_or(Ordering::Equal)
}

fn sorted(object: &Object) -> Vec<(&str, &Val)> {
    let members = object.members().iter();
    let mut members: Vec<_> = members.map(|(key, value)| (key.as_str(), value)).collect();
    members.sort_unstable_by_key(|member| member.0);
    members
}

impl PartialEq for Val {
    fn eq(&self, other: &Self) -> bool {
        match (self.as_str(), other.as_str()) {
            (Some(left), Some(right)) => left == right,
            _ => self.compare(other).is_eq() && !self.is_nan(),
        }
    }
}

impl PartialOrd for Val {
    /// As in jq, NaN is less than itself.
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(match self.compare(other) {
            Ordering::Equal if self.is_nan() => Ordering::Less,
            ordering => ordering,
        })
    }
}

macro_rules! conversions {
    ($($from:ty => $convert:expr,)*) => {$(
        impl From<$from> for Val {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    bool => Self::Bool,
    Number => Self::Number,
    i64 => |integer| Self::Number(Number::Int(integer)),
    isize => |integer| Self::from(integer as i64),
    usize => |integer| Self::from(integer as i64),
    f64 => |float| Self::Number(Number::Float(float)),
    &str => |text| Self::Str(SmolStr::new(text)),
    String => |text| Self::Str(SmolStr::from(text)),
    Vec<Val> => |elements| Self::Array(Rc::new(elements)),
    Object => |object| Self::Object(Rc::new(object)),
    Key => |key| match key {
        Key::Node(node) => Self::Node(node),
        Key::Str(text) => Self::Str(text),
    },
}

impl FromIterator<Val> for Val {
    fn from_iter<I: IntoIterator<Item = Val>>(elements: I) -> Self {
        Self::from(Vec::from_iter(elements))
    }
}
