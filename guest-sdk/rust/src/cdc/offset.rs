//! Places in a log, and their ids.

/// Begins an id of any epoch but the first.
const LATER_EPOCH: u8 = 0xff;

/// A place in a log: that of a record, or one between records.
pub trait Offset {
    /// Whether it is further on in the log.
    fn is_after(&self, other: &Self) -> bool;

    /// The record's id, from which the source can resume. Ids must sort as their offsets do.
    fn to_id(&self) -> impl AsRef<[u8]>;
}

/// Makes rising ids of offsets that do not always rise, as those of one server and the next do not.
///
/// The epoch counts the breaks. Until the first, an id is just that of the offset, so ids that were
/// saved without this type still resume. The offset's own ids must not begin with the byte 255.
///
/// ```
/// use penstock_sdk::cdc::{Offset, Rising};
///
/// struct Page(u8);
/// # impl Offset for Page {
/// #     fn is_after(&self, other: &Self) -> bool { self.0 > other.0 }
/// #     fn to_id(&self) -> impl AsRef<[u8]> { [1, self.0] }
/// # }
///
/// let saved = Rising::parse(&[1, 90], |id| Some(Page(*id.get(1)?))).unwrap();
/// let next = saved.then(Page(3));
/// assert_eq!((saved.epoch, next.epoch), (0, 1));
/// assert!(saved.to_id().as_ref() < next.to_id().as_ref());
///
/// let read = Rising::parse(next.to_id().as_ref(), |id| Some(Page(*id.get(1)?))).unwrap();
/// assert_eq!((read.epoch, read.offset.0), (1, 3));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rising<O> {
    /// Offsets are compared only within one epoch. A connector that knows of a break, such as a
    /// failover, adds one itself.
    pub epoch: u64,
    /// The source's own position.
    pub offset: O,
}

impl<O: Offset> Rising<O> {
    /// Reads an id. `offset` reads the part that is the offset's own.
    pub fn parse(id: &[u8], offset: impl FnOnce(&[u8]) -> Option<O>) -> Option<Self> {
        let (epoch, rest) = match id {
            [LATER_EPOCH, rest @ ..] => {
                let (epoch, rest) = rest.split_first_chunk()?;
                (Some(u64::from_be_bytes(*epoch)).filter(|&it| it > 0)?, rest)
            }
            _ => (0, id),
        };
        offset(rest).map(|offset| Self { epoch, offset })
    }

    /// The place of what is read next, in a new epoch if its offset alone would not say so.
    #[must_use]
    pub fn then(&self, offset: O) -> Self {
        let epoch = (self.epoch).saturating_add((!offset.is_after(&self.offset)).into());
        Self { epoch, offset }
    }
}

impl<O: Offset> Offset for Rising<O> {
    fn is_after(&self, other: &Self) -> bool {
        self.epoch > other.epoch
            || (self.epoch == other.epoch && self.offset.is_after(&other.offset))
    }

    fn to_id(&self) -> impl AsRef<[u8]> {
        let own = self.offset.to_id();
        match self.epoch {
            0 => own.as_ref().to_vec(),
            epoch => [&[LATER_EPOCH], &epoch.to_be_bytes()[..], own.as_ref()].concat(),
        }
    }
}
