//! A gzip stream. flate2's own reader of several members fails on zeros that pad the last.

use std::io::{self, BufRead, ErrorKind, Read};

use flate2::bufread::GzDecoder;

/// A read is interrupted between two members.
pub struct Members<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Members<R> {
    pub fn new(packed: R) -> Members<R> {
        Members(Some(GzDecoder::new(packed)))
    }
}

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let member = self.0.as_mut().expect("it is only taken to be replaced");
        let count = member.read(buffer)?;
        if count > 0 || buffer.is_empty() {
            return Ok(count);
        }
        let rest = member.get_mut().fill_buf()?;
        match rest.iter().take_while(|&&byte| byte == 0).count() {
            _ if rest.is_empty() => return Ok(0),
            0 => self.0 = self.0.take().map(|it| GzDecoder::new(it.into_inner())),
            padding => member.get_mut().consume(padding),
        }
        Err(ErrorKind::Interrupted.into())
    }
}
