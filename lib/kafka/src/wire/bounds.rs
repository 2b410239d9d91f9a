//! Walks a request without building it. `kafka-protocol` allocates for whatever count it reads, so it sees only
//! requests in which every counted element is present, and which have few enough.

use std::ops::RangeInclusive;

pub(super) struct Shape {
    pub versions: RangeInclusive<i16>,
    /// Of all its arrays and tagged fields together.
    pub max_elements: usize,
    pub body: Field,
}

pub(super) enum Field {
    /// Numbers, flags and ids of so many bytes.
    Fixed(usize),
    Text,
    Blob,
    List(&'static Field),
    Struct(&'static [Field]),
    /// With the tagged fields, from 0, that the decoder knows. It reads those whatever length they claim.
    Tagged(&'static [Field], &'static [Field]),
    Since(i16, &'static Field),
    Until(i16, &'static Field),
}

type Checked<T = ()> = Result<T, &'static str>;

/// What follows the last field is ignored, as Kafka does.
pub(super) fn check(request: &[u8], shape: &Shape, version: i16, is_flexible: bool) -> Checked {
    let mut walk = Walk { rest: request, version, is_flexible: false, spare_elements: shape.max_elements };
    // The header's client id keeps its old form in every version.
    walk.field(&Field::Struct(&[Field::Fixed(8), Field::Text]))?;
    walk.is_flexible = is_flexible;
    walk.tags(&[])?;
    walk.field(&shape.body)
}

struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    is_flexible: bool,
    spare_elements: usize,
}

impl<'a> Walk<'a> {
    fn field(&mut self, field: &Field) -> Checked {
        match *field {
            Field::Fixed(bytes) => self.take(bytes).map(drop),
            Field::Text => self.length(2).and_then(|bytes| self.take(bytes)).map(drop),
            Field::Blob => self.length(4).and_then(|bytes| self.take(bytes)).map(drop),
            Field::List(element) => {
                let count = self.length(4)?;
                self.spend(count)?;
                (0..count).try_for_each(|_| self.field(element))
            }
            Field::Struct(fields) => self.field(&Field::Tagged(fields, &[])),
            Field::Tagged(fields, known) => {
                fields.iter().try_for_each(|field| self.field(field))?;
                self.tags(known)
            }
            Field::Since(first, field) if self.version >= first => self.field(field),
            Field::Until(last, field) if self.version <= last => self.field(field),
            Field::Since(..) | Field::Until(..) => Ok(()),
        }
    }

    fn tags(&mut self, known: &[Field]) -> Checked {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        self.spend(count)?;
        for _ in 0..count {
            let (tag, bytes, before) = (self.varint()?, self.varint()?, self.rest.len());
            self.field(known.get(tag).unwrap_or(&Field::Fixed(bytes)))?;
            if before - self.rest.len() != bytes {
                return Err("a tagged field is not as long as it claims");
            }
        }
        Ok(())
    }

    fn spend(&mut self, count: usize) -> Checked {
        self.spare_elements = self.spare_elements.checked_sub(count).ok_or("it has too many elements")?;
        Ok(())
    }

    /// Null counts as empty. Old versions write it in `width` bytes.
    fn length(&mut self, width: usize) -> Checked<usize> {
        if self.is_flexible {
            return Ok(self.varint()?.saturating_sub(1));
        }
        match self.take(width)? {
            bytes if bytes.iter().all(|byte| *byte == 0xff) => Ok(0),
            [0x80..=0xff, ..] => Err("a length is negative"),
            bytes => Ok(bytes.iter().fold(0, |length, byte| length << 8 | usize::from(*byte))),
        }
    }

    fn varint(&mut self) -> Checked<usize> {
        let mut value = 0_u64;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.take(1)?[0];
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && value <= u32::MAX.into() {
                return Ok(value as usize);
            } else if byte < 0x80 {
                break;
            }
        }
        Err("a number is too large")
    }

    fn take(&mut self, bytes: usize) -> Checked<&'a [u8]> {
        self.rest.split_off(..bytes).ok_or("it is cut short")
    }
}
