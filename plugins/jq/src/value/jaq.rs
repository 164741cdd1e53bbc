//! What jaq asks of a value type.

use std::iter;

use jaq_core::box_iter::BoxIter;
use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{ValT, ValX};

use super::error::{Outcome, cannot_iterate, describe, expected, fail};
use super::index::{get, slice, update};
use super::map::Key;
use super::number::Number;
use super::val::{Kind, Object, Val};
use super::write::to_json;

impl Val {
    /// For a new object.
    pub fn key(self) -> Outcome<Key> {
        let refuse = |it: Self| fail([&it], format!("Cannot use {} as object key", describe(&it)));
        self.into_key().map_err(refuse)
    }

    /// `.[] |= change`, where `None` deletes.
    pub fn update_each<E: From<super::error::Error>>(
        self,
        mut change: impl FnMut(Self) -> Result<Option<Self>, E>,
    ) -> Result<Self, E> {
        if self.kind() == Kind::Array {
            let changed = self.array()?.into_iter().map(change);
            return changed.filter_map(Result::transpose).collect();
        }
        let mut object = self.into_object().map_err(|it| cannot_iterate(&it))?;
        let mut outcome = Ok(());
        object.retain(|_, value| {
            if outcome.is_ok() {
                match change(std::mem::take(value)) {
                    Ok(Some(new)) => *value = new,
                    Ok(None) => return false,
                    Err(error) => outcome = Err(error),
                }
            }
            true
        });
        outcome.map(|()| object.into())
    }
}

impl From<Range<Val>> for Val {
    fn from(range: Range<Val>) -> Self {
        let (start, end) = (
            range.start.unwrap_or_default(),
            range.end.unwrap_or_default(),
        );
        Self::object([("start", start), ("end", end)])
    }
}

impl ValT for Val {
    fn from_num(text: &str) -> Outcome {
        let number = Number::parse(text).map(Self::from);
        number.ok_or_else(|| expected("a number", &text.into()))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(members: I) -> Outcome {
        let members = members.into_iter().map(|(key, it)| Ok((key.key()?, it)));
        members.collect::<Outcome<Object>>().map(Self::from)
    }

    fn key_values(self) -> BoxIter<'static, Outcome<(Self, Self)>> {
        match self.into_object().map_err(Self::elements) {
            Ok(object) => Box::new(object.into_iter().map(|(key, it)| Ok((key.into(), it)))),
            Err(Ok(elements)) => Box::new((0_usize..).map(Self::from).zip(elements).map(Ok)),
            Err(Err(error)) => Box::new(iter::once(Err(error))),
        }
    }

    fn values(self) -> BoxIter<'static, Outcome> {
        match self.elements() {
            Ok(elements) => Box::new(elements.into_iter().map(Ok)),
            Err(error) => Box::new(iter::once(Err(error))),
        }
    }

    fn index(self, key: &Self) -> Outcome {
        get(&self, key)
    }

    fn range(self, range: Range<&Self>) -> Outcome {
        let open = &Self::Null;
        slice(
            &self,
            range.start.unwrap_or(open),
            range.end.unwrap_or(open),
        )
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        match opt {
            Opt::Optional if self.kind() < Kind::Array => Ok(self),
            _ => self.update_each(|old| change(old).next().transpose()),
        }
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        key: &Self,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        match opt {
            Opt::Optional if get(&self, key).is_err() => Ok(self),
            _ => update(self, key, |old| change(old).next().transpose()),
        }
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let key = Self::from(range.start.cloned()..range.end.cloned());
        self.map_index(&key, opt, change)
    }

    fn as_bool(&self) -> bool {
        self.is_truthy()
    }

    fn into_string(self) -> Self {
        match self.kind() {
            Kind::String => self,
            _ => to_json(&self),
        }
    }
}
