use std::ops::Range;

/// Stands for a missing timestamp in a batch where other records have one.
pub const NO_TIMESTAMP: i64 = i64::MIN;

/// One byte string for each record, laid end to end, exactly as it crosses the sandbox boundary.
///
/// A column with no `ends` is null throughout, so it does not know its own length: methods that
/// append are told how many items it has.
#[derive(Clone, Debug, Default)]
pub struct Column {
    pub data: Vec<u8>,
    pub ends: Vec<u32>,
    pub nulls: Vec<u32>,
}

/// One with no nulls.
impl<T: AsRef<[u8]>> FromIterator<T> for Column {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut column = Self::default();
        for (len, item) in items.into_iter().enumerate() {
            column.push(len, Some(item.as_ref()));
        }
        column
    }
}

impl Column {
    /// For columns that have no nulls.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.ends.len()).map(|index| self.bytes(index))
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let end = *self.ends.get(index)? as usize;
        let start = start(&self.ends, index);
        let null = start == end && self.nulls.binary_search(&(index as u32)).is_ok();
        (!null).then(|| &self.data[start..end])
    }

    /// For columns that have no nulls.
    #[inline]
    pub fn bytes(&self, index: usize) -> &[u8] {
        self.get(index).unwrap_or_default()
    }

    #[inline]
    pub fn push(&mut self, len: usize, item: Option<&[u8]>) {
        match item {
            None if self.ends.is_empty() => {}
            None => self.pad_with_nulls(len + 1),
            Some(bytes) => {
                self.pad_with_nulls(len);
                self.data.extend_from_slice(bytes);
                self.ends.push(offset(self.data.len()));
            }
        }
    }

    pub fn extend(&mut self, len: usize, other: &Self, range: Range<usize>) {
        if other.ends.is_empty() || range.is_empty() {
            if !self.ends.is_empty() {
                self.pad_with_nulls(len + range.len());
            }
            return;
        }
        self.pad_with_nulls(len);
        let bytes = append_ends(&mut self.ends, &other.ends, range.clone());
        self.data.extend_from_slice(&other.data[bytes]);
        let before = |index| other.nulls.partition_point(|&null| (null as usize) < index);
        let nulls = &other.nulls[before(range.start)..before(range.end)];
        let rebased = |&null: &u32| (null as usize - range.start + len) as u32;
        self.nulls.extend(nulls.iter().map(rebased));
    }

    pub fn reserve(&mut self, other: &Self) {
        self.data.reserve(other.data.len());
        self.ends.reserve(other.ends.len());
    }

    pub fn reserve_for<'a>(&mut self, items: impl ExactSizeIterator<Item = &'a [u8]>) {
        self.ends.reserve_exact(items.len());
        self.data.reserve_exact(items.map(<[u8]>::len).sum());
    }

    pub fn byte_size(&self) -> usize {
        self.data.len() + 4 * (self.ends.len() + self.nulls.len())
    }

    /// Checks what a guest sent, so that nothing else has to.
    pub fn validate(&self, len: usize) -> Result<(), String> {
        if self.ends.is_empty() {
            return match self.data.is_empty() && self.nulls.is_empty() {
                true => Ok(()),
                false => Err("has data but no `ends`".into()),
            };
        }
        validate_ends(&self.ends, len, self.data.len())?;
        let is_empty_item = |&null: &u32| {
            let null = null as usize;
            null < len && start(&self.ends, null) == self.ends[null] as usize
        };
        if !self.nulls.is_sorted_by(|a, b| a < b) || !self.nulls.iter().all(is_empty_item) {
            return Err("has `nulls` that are not ascending indexes of empty items".into());
        }
        Ok(())
    }

    #[inline]
    fn pad_with_nulls(&mut self, len: usize) {
        if self.ends.len() < len {
            self.nulls.extend(self.ends.len() as u32..len as u32);
            self.ends.resize(len, offset(self.data.len()));
        }
    }
}

/// The headers of a batch. With no `ends`, no record has any.
#[derive(Clone, Debug, Default)]
pub struct Headers {
    pub ends: Vec<u32>,
    pub names: Column,
    pub values: Column,
}

impl Headers {
    #[inline]
    pub fn get(&self, index: usize) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        let end = self.ends.get(index);
        let range = end.map_or(0..0, |&end| start(&self.ends, index)..end as usize);
        range.map(|header| {
            let name = str::from_utf8(self.names.bytes(header)).expect("names were validated");
            (name, self.values.get(header))
        })
    }

    /// The bytes of one record's names and values.
    #[inline]
    pub fn size_of(&self, index: usize) -> usize {
        let size = |column: &Column, end: u32| match column.ends.is_empty() {
            true => 0,
            false => {
                start(&column.ends, end as usize) - start(&column.ends, start(&self.ends, index))
            }
        };
        (self.ends.get(index)).map_or(0, |&end| size(&self.names, end) + size(&self.values, end))
    }

    pub fn push<'a>(
        &mut self,
        len: usize,
        headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
    ) {
        let before = self.count();
        for (name, value) in headers {
            let count = self.count();
            self.names.push(count, Some(name.as_bytes()));
            self.values.push(count, value);
        }
        if self.count() > 0 || !self.ends.is_empty() {
            self.ends.resize(len, offset(before));
            self.ends.push(offset(self.count()));
        }
    }

    pub fn extend(&mut self, len: usize, other: &Self, range: Range<usize>) {
        let count = self.count();
        if other.ends.is_empty() || range.is_empty() {
            if !self.ends.is_empty() {
                self.ends.resize(len + range.len(), offset(count));
            }
            return;
        }
        self.ends.resize(len, offset(count));
        let headers = append_ends(&mut self.ends, &other.ends, range);
        self.names.extend(count, &other.names, headers.clone());
        self.values.extend(count, &other.values, headers);
    }

    /// All but those that pass `test`, which is given a record's index, a name and a value.
    /// `None` if none does.
    pub fn without(&self, test: impl Fn(usize, &[u8], Option<&[u8]>) -> bool) -> Option<Self> {
        let of = |index| start(&self.ends, index)..self.ends[index] as usize;
        let goes = |index, at| test(index, self.names.bytes(at), self.values.get(at));
        (0..self.ends.len()).find(|&index| of(index).any(|at| goes(index, at)))?;
        let mut kept = Self::default();
        kept.names.reserve(&self.names);
        kept.values.reserve(&self.values);
        for index in 0..self.ends.len() {
            for at in of(index).filter(|&at| !goes(index, at)) {
                let count = kept.count();
                kept.names.push(count, self.names.get(at));
                kept.values.push(count, self.values.get(at));
            }
            kept.ends.push(offset(kept.count()));
        }
        Some(Some(kept).filter(|it| it.count() > 0).unwrap_or_default())
    }

    /// With one more, called `name`, for each record that has a value. `None` if none has.
    pub fn with(&self, name: &str, values: &[Option<&[u8]>]) -> Option<Self> {
        values.iter().flatten().next()?;
        let mut all = Self::default();
        for (index, value) in values.iter().enumerate() {
            all.push(
                index,
                self.get(index).chain(value.map(|it| (name, Some(it)))),
            );
        }
        Some(all)
    }

    pub fn byte_size(&self) -> usize {
        4 * self.ends.len() + self.names.byte_size() + self.values.byte_size()
    }

    pub fn validate(&self, len: usize) -> Result<(), String> {
        let count = self.count();
        if !self.ends.is_empty() || count > 0 {
            validate_ends(&self.ends, len, count)?;
        }
        self.names.validate(count).map_err(in_column("names"))?;
        self.values.validate(count).map_err(in_column("values"))?;
        let is_text = |name: &[u8]| str::from_utf8(name).is_ok();
        if !(0..count).all(|header| self.names.get(header).is_some_and(is_text)) {
            return Err("has a name that is null or not UTF-8".into());
        }
        Ok(())
    }

    #[inline]
    fn count(&self) -> usize {
        self.names.ends.len()
    }
}

/// The columns other than ids, apart because a transform replaces only these.
#[derive(Clone, Debug, Default)]
pub struct Body {
    pub keys: Column,
    pub values: Column,
    pub headers: Headers,
    pub timestamps: Vec<i64>,
}

impl Body {
    #[inline]
    pub fn push<'a>(
        &mut self,
        len: usize,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
        timestamp: Option<i64>,
    ) {
        self.keys.push(len, key);
        self.values.push(len, value);
        self.headers.push(len, headers);
        if timestamp.is_some() || !self.timestamps.is_empty() {
            self.timestamps.resize(len, NO_TIMESTAMP);
            self.timestamps.push(timestamp.unwrap_or(NO_TIMESTAMP));
        }
    }

    pub fn byte_size(&self) -> usize {
        let columns = self.keys.byte_size() + self.values.byte_size();
        columns + self.headers.byte_size() + size_of_val(self.timestamps.as_slice())
    }
}

#[inline]
fn start(ends: &[u32], index: usize) -> usize {
    let before = index.checked_sub(1);
    before.map_or(0, |before| ends[before] as usize)
}

#[inline]
fn offset(len: usize) -> u32 {
    u32::try_from(len).expect("a batch holds less than 4 GiB")
}

/// Appends `from[range]`, rebased, and gives the span that those items cover.
fn append_ends(to: &mut Vec<u32>, from: &[u32], range: Range<usize>) -> Range<usize> {
    let span = start(from, range.start)..from[range.end - 1] as usize;
    let base = to.last().map_or(0, |&end| end as usize);
    let shift = offset(base + span.len()).wrapping_sub(span.end as u32);
    to.extend(from[range].iter().map(|end| end.wrapping_add(shift)));
    span
}

/// Says in which column a fault lies.
pub fn in_column(name: &str) -> impl Fn(String) -> String {
    move |why| format!("`{name}` {why}")
}

fn validate_ends(ends: &[u32], len: usize, total: usize) -> Result<(), String> {
    if ends.len() != len {
        return Err(format!("has {} items where {len} are due", ends.len()));
    }
    if !ends.is_sorted() || start(ends, len) != total {
        return Err("has `ends` that fall, or do not stop at the end of the data".into());
    }
    Ok(())
}
