//! A buffer that a sender fills in place.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytes::{Buf, Bytes, BytesMut};

use crate::message::PAYLOAD_ALIGN;
use crate::segment::Extent;

/// A buffer from [`IConnection::loan`](crate::IConnection::loan), to fill and then pass to
/// [`send_loan`](crate::IConnection::send_loan). Dropping it sends nothing.
///
/// It starts at a multiple of [`PAYLOAD_ALIGN`], and holds arbitrary bytes, such as earlier messages.
///
/// ```
/// use std::time::Duration;
///
/// use microburst_transport::{Config, Handshake, IContext, SharedMemory, TcpContext};
///
/// let mut config = Config::default();
/// config.shared_memory = SharedMemory::WhenPossible;
/// let (mut context, handshake) = (TcpContext::new(config)?, Handshake::new("camera"));
/// let mut server = context.bind(&handshake, 0)?;
/// let port = server.local_addr().expect("it is bound").port();
/// let mut client = context.connect(&handshake, "127.0.0.1", port)?;
///
/// let mut image = client.loan(1920 * 1080, Duration::MAX)?;
/// image.fill(0x80);
/// client.send_loan(7, image)?;
/// assert_eq!(server.recv()?.payload.len(), 1920 * 1080);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Loan(pub(crate) Memory);

pub(crate) enum Memory {
    Heap(BytesMut),
    Shared(Extent),
}

impl Loan {
    /// A loan in an allocation of its own.
    pub(crate) fn allocate(len: usize) -> Self {
        let mut buffer = BytesMut::zeroed(len + PAYLOAD_ALIGN);
        buffer.advance(buffer.as_ptr().addr().wrapping_neg() % PAYLOAD_ALIGN);
        buffer.truncate(len);
        Self(Memory::Heap(buffer))
    }

    /// Shortens it to at most `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        match &mut self.0 {
            Memory::Heap(buffer) => buffer.truncate(len),
            Memory::Shared(extent) => extent.truncate(len),
        }
    }
}

/// The same bytes, uncopied. This is how a transport of your own takes a loan back.
impl From<Loan> for Bytes {
    fn from(loan: Loan) -> Self {
        match loan.0 {
            Memory::Heap(buffer) => buffer.freeze(),
            Memory::Shared(extent) => Self::from_owner(extent),
        }
    }
}

impl Deref for Loan {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Memory::Heap(buffer) => buffer,
            Memory::Shared(extent) => extent.as_ref(),
        }
    }
}

impl DerefMut for Loan {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Memory::Heap(buffer) => buffer,
            Memory::Shared(extent) => extent.as_mut(),
        }
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("len", &self.len()).finish_non_exhaustive()
    }
}
